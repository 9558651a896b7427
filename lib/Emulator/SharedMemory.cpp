//===- SharedMemory.cpp - Race-checked shared memory ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SharedMemory.h"
#include "Fault.h"

#include <algorithm>

namespace sparse_opt::emulator {

void SharedMemory::reset(size_t size) {
  bytes.resize(size);
  log2CellSize = 4;
  cells.assign((size >> log2CellSize) + 1, Cell());
  now = 0;
  horizon = {};
  commonHorizon = {};
}

void SharedMemory::refine(unsigned size) {
  unsigned shift = log2CellSize - std::countr_zero(size);
  cells.resize(cells.size() << shift);
  for (size_t i = cells.size(); i--;)
    cells[i] = cells[i >> shift];
  log2CellSize -= shift;
}

inline void SharedMemory::update(Cell &cell, Access kind, unsigned warp,
                                 uint32_t address) {
  WarpMask self = WarpMask(1) << warp;
  if (kind == Access::EndAsyncWrite) {
    cell.state = Cell::Written;
    cell.writers = {now, self};
    return;
  }

  const char *name = kind == Access::Read ? "read" : "write";
  auto checkOrderedAfter = [&](Accessors earlier, const char *earlierName) {
    if (earlier.time < commonHorizon[warp])
      return;
    forEachBit(earlier.warps & ~self, [&](unsigned other) {
      if (earlier.time >= horizon[warp][other])
        fail(Status::LaunchFailed, "shared-memory race at offset ", address,
             ": no barrier separates this ", name, " by warp ", warp,
             " from a ", earlierName, " by warp ", other);
    });
  };
  auto join = [&](Accessors &accessors) {
    accessors = {now, (accessors.time == now ? accessors.warps : 0) | self};
  };

  if (cell.state == Cell::InFlight)
    fail(Status::LaunchFailed, "shared-memory race at offset ", address, ": ",
         name, " while a cp.async of warp ",
         std::countr_zero(cell.writers.warps), " is in flight");
  if (cell.state == Cell::Unwritten &&
      (kind == Access::Read || kind == Access::Atomic))
    fail(Status::LaunchFailed, "read of unwritten shared memory at offset ",
         address);
  if (kind != Access::Atomic || cell.state != Cell::Atomic)
    checkOrderedAfter(cell.writers, "write");
  if (kind == Access::Read)
    return join(cell.readers);

  checkOrderedAfter(cell.readers, "read");
  join(cell.writers);
  cell.state = kind == Access::Write    ? Cell::Written
               : kind == Access::Atomic ? Cell::Atomic
                                        : Cell::InFlight;
}

uint8_t *SharedMemory::access(Access kind, unsigned warp, uint32_t address,
                              unsigned size) {
  if (size_t(address) + size > bytes.size())
    fail(Status::IllegalAddress, "out-of-bounds shared access of ", size,
         " bytes at offset ", int32_t(address), " of ", bytes.size(), " bytes");
  if (size >> log2CellSize == 0)
    refine(size);
  for (uint32_t at = address; at < address + size; at += 1 << log2CellSize)
    update(cells[at >> log2CellSize], kind, warp, at);
  return &bytes[address];
}

void SharedMemory::synchronize(WarpMask arrived, WarpMask released) {
  ++now;
  std::array<Time, kMaxWarps> merged = {};
  forEachBit(arrived, [&](unsigned warp) {
    for (unsigned other = 0; other < kMaxWarps; ++other)
      merged[other] = std::max(merged[other], horizon[warp][other]);
    merged[warp] = now;
  });
  forEachBit(released, [&](unsigned warp) {
    horizon[warp] = merged;
    commonHorizon[warp] = std::ranges::min(merged);
  });
}

unsigned countBankConflicts(const Lanes &addresses, LaneMask lanes,
                            unsigned size) {
  // A pass moves 128 bytes, so wide accesses take a part of the warp at a time.
  unsigned log2Width = std::countr_zero(std::max(size, 4u));
  unsigned lanesPerPass = 128 >> log2Width;
  unsigned conflicts = 0;
  for (unsigned first = 0; first < kWarpSize; first += lanesPerPass) {
    uint32_t words[kWarpSize][kWarpSize];
    uint8_t numWords[kWarpSize] = {};
    uint8_t passes = 1;
    forEachBit(lanes & (kAllLanes >> (kWarpSize - lanesPerPass) << first),
               [&](unsigned lane) {
                 uint32_t word = addresses[lane] >> log2Width;
                 unsigned bank = word & (lanesPerPass - 1);
                 uint32_t *end = words[bank] + numWords[bank];
                 if (std::find(words[bank], end, word) != end)
                   return;
                 *end = word;
                 passes = std::max(passes, ++numWords[bank]);
               });
    conflicts += passes - 1;
  }
  return conflicts;
}

} // namespace sparse_opt::emulator
