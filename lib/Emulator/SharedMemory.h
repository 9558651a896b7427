//===- SharedMemory.h - Race-checked shared memory --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_SHAREDMEMORY_H
#define SPARSE_OPT_LIB_EMULATOR_SHAREDMEMORY_H

#include "Kernel.h"
#include "Ordering.h"

namespace sparse_opt::emulator {

enum class Access { Read, Write, Atomic };

/// The shared memory of one block. It remembers the last write to each byte and
/// the reads since, so it finds a race whichever warp happens to run first.
class SharedMemory {
public:
  explicit SharedMemory(History &history) : history(history) {}

  /// Starts a block with `size` unwritten bytes.
  void reset(size_t size);

  /// Checks and records an access that is part of `event`, by a warp that knows
  /// `clock`. `size` is a multiple of 16, or else a power of two, and `address`
  /// is aligned likewise.
  uint8_t *access(Access kind, EventId event, const Clock &clock,
                  uint32_t address, unsigned size);

  /// Checks that there is an mbarrier at `address`, made before `clock`.
  void checkBarrier(const Clock &clock, uint32_t address);
  /// Makes the bytes of the mbarrier at `address` unwritten memory again.
  void eraseBarrier(uint32_t address);

private:
  static constexpr unsigned kLineSize = 16;

  /// A list of reads and strong writes. Neighbouring bytes mostly have the same
  /// history, so lists are shared and never change. List 0 is empty.
  using ListId = uint32_t;
  struct List {
    EventId head = 0;
    ListId tail = 0;
    bool headWrites = false, anyWrites = false;
    /// The last list that was made from this one.
    ListId successor = 0;
  };
  struct Cell {
    EventId writer = 0;
    ListId users = 0;
  };

  Cell &getCell(uint32_t address) {
    return cells[address % kLineSize * cellSizes.size() + address / kLineSize];
  }
  void checkBounds(uint32_t address, unsigned size) const;
  void split(uint32_t line, unsigned size);
  ListId prepend(ListId list, EventId event, bool writes, const Clock &clock);
  void update(Cell &cell, Access kind, EventId id, const Clock &clock,
              uint32_t address);

  History &history;
  std::vector<uint8_t> bytes;
  /// The cells of a line are as large as the smallest access to it since it was
  /// last written whole.
  std::vector<uint8_t> cellSizes;
  std::vector<Cell> cells;
  std::vector<List> lists;
};

/// The extra passes over the 32 banks that `lanes` need to access `size` bytes
/// each.
unsigned countBankConflicts(const Lanes &addresses, LaneMask lanes,
                            unsigned size);

/// Where a swizzle over rows of `width` bytes puts the byte at `address`. A
/// width of 16 is no swizzle.
inline uint32_t swizzle(uint32_t address, unsigned width) {
  return address ^ (address >> 3 & (width - 16));
}

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_SHAREDMEMORY_H
