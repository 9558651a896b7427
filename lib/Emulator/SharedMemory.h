//===- SharedMemory.h - Race-checked shared memory --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_SHAREDMEMORY_H
#define SPARSE_OPT_LIB_EMULATOR_SHAREDMEMORY_H

#include "Kernel.h"

namespace sparse_opt::emulator {

/// A set of the warps of a block.
using WarpMask = uint32_t;
inline constexpr unsigned kMaxWarps = 32;

enum class Access { Read, Write, Atomic, BeginAsyncWrite, EndAsyncWrite };

/// The shared memory of one block. It remembers who last read and wrote each
/// byte, and when, so it finds a race whichever warp happens to run first.
class SharedMemory {
public:
  /// Starts a block with `size` unwritten bytes.
  void reset(size_t size);

  /// Checks and records an access. `size` is a power of two that divides
  /// `address`.
  uint8_t *access(Access kind, unsigned warp, uint32_t address, unsigned size);

  /// Orders all that `arrived` did so far before all that `released` do next.
  void synchronize(WarpMask arrived, WarpMask released);

private:
  /// Counts the barriers that have completed.
  using Time = uint32_t;

  struct Accessors {
    Time time = 0;
    WarpMask warps = 0;
  };
  struct Cell {
    enum State { Unwritten, Written, Atomic, InFlight } state = Unwritten;
    Accessors writers, readers;
  };

  void refine(unsigned size);
  void update(Cell &cell, Access kind, unsigned warp, uint32_t address);

  std::vector<uint8_t> bytes;
  /// A cell covers as many bytes as the block's smallest access so far.
  std::vector<Cell> cells;
  unsigned log2CellSize = 0;
  Time now = 0;
  /// What warp `v` did before time `horizon[w][v]` is visible to warp `w`.
  std::array<std::array<Time, kMaxWarps>, kMaxWarps> horizon;
  /// The minimum of each row of `horizon`.
  std::array<Time, kMaxWarps> commonHorizon;
};

/// The extra passes over the 32 banks that `lanes` need to access `size` bytes
/// each.
unsigned countBankConflicts(const Lanes &addresses, LaneMask lanes,
                            unsigned size);

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_SHAREDMEMORY_H
