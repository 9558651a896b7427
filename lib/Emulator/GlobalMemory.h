//===- GlobalMemory.h - Checked device memory -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_GLOBALMEMORY_H
#define SPARSE_OPT_LIB_EMULATOR_GLOBALMEMORY_H

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace sparse_opt::emulator {

/// Device allocations, with a record of which bytes were written. Addresses are
/// far apart and never reused, so a stray access cannot hit another allocation.
class GlobalMemory {
public:
  uint64_t allocate(size_t size);
  void free(uint64_t address);
  /// Limits the sum of the live allocations.
  void setCapacity(size_t bytes) { capacity = bytes; }

  /// Which write of a kernel a byte comes from. Later writes have higher
  /// stamps, and the host's have 0.
  using Stamp = uint32_t;

  const uint8_t *read(uint64_t address, size_t size);
  /// Returns the bytes for the caller to fill.
  uint8_t *write(uint64_t address, size_t size, Stamp stamp = 0);
  /// The stamps from the valid `address` on, or null if they are all 0.
  const Stamp *getStamps(uint64_t address);

private:
  struct Allocation {
    /// `size` bytes of data, then a flag for each that says it was written.
    std::unique_ptr<uint8_t, decltype(&std::free)> bytes{nullptr, std::free};
    std::unique_ptr<Stamp, decltype(&std::free)> stamps{nullptr, std::free};
    size_t size = 0;
  };
  struct Range {
    uint8_t *data, *written;
  };

  Allocation *lookUp(uint64_t address);
  Range locate(uint64_t address, size_t size, const char *access);

  std::vector<Allocation> allocations;
  size_t capacity = size_t(80) << 30, used = 0;
};

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_GLOBALMEMORY_H
