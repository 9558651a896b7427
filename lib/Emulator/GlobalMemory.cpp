//===- GlobalMemory.cpp - Checked device memory ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GlobalMemory.h"
#include "Fault.h"

#include <algorithm>
#include <cstring>

namespace sparse_opt::emulator {

// Allocation i starts in the middle of region i + 1 of the address space.
static constexpr uint64_t kRegionSize = uint64_t(1) << 36;

static int64_t getOffset(uint64_t address) {
  return address % kRegionSize - kRegionSize / 2;
}

uint64_t GlobalMemory::allocate(size_t size) {
  if (size == 0)
    fail(Status::InvalidValue, "cannot allocate 0 bytes");
  if (size > capacity || used > capacity - size)
    fail(Status::OutOfMemory, "out of memory: ", used, " of the device's ",
         capacity, " bytes are in use");
  Allocation allocation{.size = size};
  if (size < kRegionSize / 2)
    allocation.bytes.reset(static_cast<uint8_t *>(std::calloc(size, 2)));
  if (!allocation.bytes)
    fail(Status::OutOfMemory, "out of memory on the emulator's host");
  allocations.push_back(std::move(allocation));
  used += size;
  return allocations.size() * kRegionSize + kRegionSize / 2;
}

GlobalMemory::Allocation *GlobalMemory::lookUp(uint64_t address) {
  uint64_t index = address / kRegionSize - 1;
  if (index >= allocations.size() || !allocations[index].bytes)
    return nullptr;
  return &allocations[index];
}

void GlobalMemory::free(uint64_t address) {
  Allocation *allocation = lookUp(address);
  if (!allocation || getOffset(address) != 0)
    fail(Status::InvalidValue, Hex{address},
         " is not the start of a live allocation");
  used -= allocation->size;
  *allocation = {};
}

GlobalMemory::Range GlobalMemory::locate(uint64_t address, size_t size,
                                         const char *access) {
  Allocation *allocation = lookUp(address);
  if (!allocation)
    fail(Status::IllegalAddress, "out-of-bounds global ", access, " at ",
         Hex{address}, ", which is in no live allocation");
  int64_t offset = getOffset(address);
  if (size > allocation->size || uint64_t(offset) > allocation->size - size)
    fail(Status::IllegalAddress, "out-of-bounds global ", access, " of ", size,
         " bytes at offset ", offset, " of an allocation of ", allocation->size,
         " bytes");
  uint8_t *data = allocation->bytes.get() + offset;
  return {data, data + allocation->size};
}

const uint8_t *GlobalMemory::read(uint64_t address, size_t size) {
  auto [data, written] = locate(address, size, "read");
  if (auto *gap = static_cast<uint8_t *>(std::memchr(written, 0, size)))
    fail(Status::LaunchFailed, "read of unwritten global memory at offset ",
         getOffset(address) + (gap - written), " of an allocation of ",
         lookUp(address)->size, " bytes");
  return data;
}

uint8_t *GlobalMemory::write(uint64_t address, size_t size, Stamp stamp) {
  auto [data, written] = locate(address, size, "write");
  std::memset(written, 1, size);
  Allocation &allocation = *lookUp(address);
  if (stamp && !allocation.stamps) {
    allocation.stamps.reset(
        static_cast<Stamp *>(std::calloc(allocation.size, sizeof(Stamp))));
    if (!allocation.stamps)
      throw std::bad_alloc();
  }
  if (allocation.stamps)
    std::fill_n(allocation.stamps.get() + getOffset(address), size, stamp);
  return data;
}

const GlobalMemory::Stamp *GlobalMemory::getStamps(uint64_t address) {
  Stamp *stamps = lookUp(address)->stamps.get();
  return stamps ? stamps + getOffset(address) : nullptr;
}

} // namespace sparse_opt::emulator
