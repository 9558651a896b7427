//===- Machine.h - The state that instructions act on -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_MACHINE_H
#define SPARSE_OPT_LIB_EMULATOR_MACHINE_H

#include "Fault.h"
#include "GlobalMemory.h"
#include "Kernel.h"
#include "SharedMemory.h"

namespace sparse_opt::emulator {

/// Totals over all launches. An instruction counts once per warp.
struct Counts {
  uint64_t launches = 0, instructions = 0, mma = 0, sparseMma = 0;
  uint64_t globalBytesRead = 0, globalBytesWritten = 0, bankConflicts = 0;
};

struct Device {
  GlobalMemory memory;
  Counts counts;
};

struct Launch {
  const Kernel &kernel;
  Dim3 gridSize, blockSize;
  size_t dynamicSharedBytes;
  std::vector<uint8_t> parameters;
};

/// Runs the blocks of `launch`, one after another.
void run(Device &device, Launch &launch);

inline void checkWholeWarp(LaneMask lanes) {
  if (lanes != kAllLanes)
    fail(Status::IllegalInstruction,
         "this instruction needs all 32 lanes, but has only ", Hex{lanes});
}

class Block;

class Warp {
public:
  Warp(Block &block, unsigned index);

  /// Puts every lane at the start of the kernel.
  void start(Dim3 blockIndex);
  /// Runs until the warp has exited or waits at a barrier.
  void run();
  /// Prefixes `cause` with the kernel, line, block and thread now executing.
  std::string locate(const std::string &cause) const;

  Lanes &operator[](Slot slot) { return registers[slot]; }

  void write(Slot slot, LaneMask lanes, const Lanes &values);

  /// Sets `slot` to `fn(lane)`. So that it vectorises, this calls `fn` for
  /// inactive lanes too.
  template <typename Fn>
  void compute(Slot slot, LaneMask lanes, Fn fn) {
    Lanes values;
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      values[lane] = fn(lane);
    write(slot, lanes, values);
  }

  /// Calls `fn` for each of `lanes`, and blames that lane for a fault.
  template <typename Fn>
  void forEachLane(LaneMask lanes, Fn fn) {
    forEachBit(lanes, [&](unsigned lane) { fn(blamedLane = lane); });
  }

  /// The lanes in which `condition` holds.
  LaneMask test(Condition condition) const;

  /// A `cp.async` that its thread has not yet waited for.
  struct AsyncCopy {
    uint32_t lane, group, address, size;
  };

  Block &block;
  const unsigned index;
  /// The local memory of each lane in turn.
  std::vector<uint8_t> localMemory;
  std::vector<AsyncCopy> asyncCopies;
  std::array<uint32_t, kWarpSize> numCommittedGroups;
  /// The lanes that have not exited.
  LaneMask liveLanes = 0;

private:
  /// The lanes that share a program counter.
  struct Path {
    uint32_t pc;
    LaneMask lanes;
  };

  void addPath(Path path);
  LaneMask getActiveLanes(Path path) const;
  LaneMask getAwaitedLanes(const Instruction &instruction,
                           LaneMask active) const;
  Path takeNextPath();

  const Kernel &kernel;
  std::vector<Lanes> registers;
  /// Sorted by the rank of their next instruction.
  std::vector<Path> paths;
  LaneMask existingLanes = 0;
  unsigned blamedLine = 0, blamedLane = 0;
};

/// A thread block. One object serves all blocks of a launch.
class Block {
public:
  Block(Device &device, Launch &launch);

  void run(Dim3 index);

  /// Brings `warp` to the barrier `id`, which expects `numThreads` threads or
  /// else all that have not exited.
  void arrive(const Warp &warp, uint32_t id, std::optional<uint32_t> numThreads,
              bool wait);
  bool isWaiting(const Warp &warp) const { return waiting >> warp.index & 1; }

  Device &device;
  Launch &launch;
  SharedMemory sharedMemory;

private:
  struct Barrier {
    WarpMask arrived = 0, waiting = 0;
    std::optional<uint32_t> numThreads;
  };

  void releaseIfComplete(Barrier &barrier);

  std::vector<Warp> warps;
  std::array<Barrier, 16> barriers;
  WarpMask live = 0, waiting = 0;
};

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_MACHINE_H
