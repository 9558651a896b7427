//===- Machine.cpp - Scheduling of warps and lanes ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A warp runs until it waits at a barrier, and then the next one does. Within a
// warp, the lanes whose next instruction has the lowest rank go first, so lanes
// that diverged meet again at the branch's post-dominator or earlier.
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include <algorithm>

namespace sparse_opt::emulator {

Warp::Warp(Block &block, unsigned index)
    : block(block), index(index), kernel(block.launch.kernel) {
  Lanes undefined;
  undefined.fill(kUndefined);
  registers.assign(kernel.numSlots, undefined);
  localMemory.assign(kernel.localBytes * kWarpSize, 0xff);

  const Launch &launch = block.launch;
  for (auto [slot, value] : kernel.constants)
    registers[slot].fill(value);
  for (unsigned axis = 0; axis < 3; ++axis) {
    registers[kBlockSize + axis].fill(launch.blockSize[axis]);
    registers[kGridSize + axis].fill(launch.gridSize[axis]);
  }
  registers[kWarpIndex].fill(index);
  registers[kDynamicSharedSize].fill(launch.dynamicSharedBytes);
  registers[kDynamicSharedBase].fill(kernel.staticSharedBytes);
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    registers[kLaneIndex][lane] = lane;
    unsigned thread = index * kWarpSize + lane;
    for (unsigned axis = 0; axis < 3; ++axis) {
      registers[kThreadIndex + axis][lane] = thread % launch.blockSize[axis];
      thread /= launch.blockSize[axis];
    }
    existingLanes |= LaneMask(thread == 0) << lane;
  }
}

void Warp::start(Dim3 blockIndex) {
  for (unsigned axis = 0; axis < 3; ++axis)
    registers[kBlockIndex + axis].fill(blockIndex[axis]);
  asyncCopies.clear();
  numCommittedGroups = {};
  liveLanes = existingLanes;
  addPath({0, liveLanes});
}

void Warp::write(Slot slot, LaneMask lanes, const Lanes &values) {
  Lanes &destination = registers[slot];
  if (lanes == kAllLanes)
    destination = values;
  else
    forEachBit(lanes, [&](unsigned lane) { destination[lane] = values[lane]; });
}

LaneMask Warp::test(Condition condition) const {
  LaneMask lanes = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    lanes |= (registers[condition.slot][lane] & 1) << lane;
  return condition.negated ? ~lanes : lanes;
}

std::string Warp::locate(const std::string &cause) const {
  auto getIndex = [&](Slot x) {
    auto get = [&](Slot slot) {
      return std::to_string(registers[slot][blamedLane]);
    };
    return "(" + get(x) + ", " + get(x + 1) + ", " + get(x + 2) + ")";
  };
  return "kernel '" + kernel.name + "', PTX line " +
         std::to_string(blamedLine) + ", block " + getIndex(kBlockIndex) +
         ", thread " + getIndex(kThreadIndex) + ": " + cause;
}

void Warp::addPath(Path path) {
  if (!path.lanes)
    return;
  if (path.pc == kernel.code.size()) {
    liveLanes &= ~path.lanes;
    return;
  }
  auto getRank = [&](Path path) { return kernel.code[path.pc].rank; };
  auto at = std::ranges::lower_bound(paths, getRank(path), {}, getRank);
  if (at != paths.end() && at->pc == path.pc)
    at->lanes |= path.lanes;
  else
    paths.insert(at, path);
}

LaneMask Warp::getActiveLanes(Path path) const {
  const std::optional<Condition> &guard = kernel.code[path.pc].guard;
  return guard ? path.lanes & test(*guard) : path.lanes;
}

LaneMask Warp::getAwaitedLanes(const Instruction &instruction,
                               LaneMask active) const {
  LaneMask members = 0;
  if (instruction.members)
    forEachBit(active, [&](unsigned lane) {
      members |= registers[*instruction.members][lane];
    });
  return members & liveLanes & ~active;
}

Warp::Path Warp::takeNextPath() {
  auto getAwaited = [&](Path path) {
    return getAwaitedLanes(kernel.code[path.pc], getActiveLanes(path));
  };
  auto next = std::ranges::find_if_not(paths, getAwaited);
  if (next == paths.end()) {
    blamedLine = kernel.code[paths.front().pc].line;
    blamedLane = std::countr_zero(paths.front().lanes);
    fail(Status::LaunchFailed, "deadlock: lanes ",
         Hex{getAwaited(paths.front())},
         " of the warp never reach this warp-wide instruction");
  }
  Path path = *next;
  paths.erase(next);
  return path;
}

void Warp::run() {
  while (!paths.empty() && !block.isWaiting(*this)) {
    Path path = takeNextPath();
    // Most instructions just lead to the next, and need no scheduling.
    do {
      const Instruction &instruction = kernel.code[path.pc];
      LaneMask active = getActiveLanes(path);
      if (active != liveLanes && getAwaitedLanes(instruction, active))
        break;
      ++path.pc;
      ++block.device.counts.instructions;
      if (!active)
        continue;
      blamedLine = instruction.line;
      blamedLane = std::countr_zero(active);
      if (instruction.action) {
        instruction.action(*this, active);
      } else {
        addPath({instruction.target, active});
        path.lanes &= ~active;
      }
    } while (path.lanes && paths.empty() && path.pc < kernel.code.size() &&
             !block.isWaiting(*this));
    addPath(path);
  }
}

Block::Block(Device &device, Launch &launch) : device(device), launch(launch) {
  auto [x, y, z] = launch.blockSize;
  for (unsigned index = 0; index * kWarpSize < x * y * z; ++index)
    warps.emplace_back(*this, index);
}

void Block::arrive(const Warp &warp, uint32_t id,
                   std::optional<uint32_t> numThreads, bool wait) {
  if (id >= barriers.size())
    fail(Status::IllegalInstruction, "there is no barrier ", id);
  if (numThreads && (*numThreads == 0 || *numThreads % kWarpSize))
    fail(Status::IllegalInstruction,
         "a barrier's thread count must be a positive multiple of 32");
  Barrier &barrier = barriers[id];
  WarpMask self = WarpMask(1) << warp.index;
  if (barrier.arrived & self)
    fail(Status::IllegalInstruction, "the warp arrives twice at barrier ", id);
  if (barrier.arrived && barrier.numThreads != numThreads)
    fail(Status::IllegalInstruction,
         "warps disagree on the thread count of barrier ", id);
  barrier.numThreads = numThreads;
  barrier.arrived |= self;
  if (wait) {
    barrier.waiting |= self;
    waiting |= self;
  }
  releaseIfComplete(barrier);
}

void Block::releaseIfComplete(Barrier &barrier) {
  if (!barrier.arrived)
    return;
  if (barrier.numThreads
          ? std::popcount(barrier.arrived) * kWarpSize < *barrier.numThreads
          : (live & ~barrier.arrived) != 0)
    return;
  // A barrier for the whole block has also waited for the warps that exited.
  WarpMask exited = barrier.numThreads ? 0 : ~live;
  sharedMemory.synchronize(barrier.arrived | exited, barrier.waiting);
  waiting &= ~barrier.waiting;
  barrier = {};
}

void Block::run(Dim3 index) {
  sharedMemory.reset(launch.kernel.staticSharedBytes +
                     launch.dynamicSharedBytes);
  barriers = {};
  live = ~WarpMask(0) >> (kMaxWarps - warps.size());
  for (Warp &warp : warps)
    warp.start(index);

  while (live) {
    if (live == waiting)
      fail(Status::LaunchFailed,
           warps[std::countr_zero(live)].locate(
               "deadlock: every warp waits at a barrier that cannot complete"));
    forEachBit(live & ~waiting, [&](unsigned warpIndex) {
      Warp &warp = warps[warpIndex];
      try {
        warp.run();
      } catch (const Fault &fault) {
        throw Fault(fault.status, warp.locate(fault.what()));
      }
      if (warp.liveLanes || isWaiting(warp))
        return;
      live &= ~(WarpMask(1) << warpIndex);
      for (Barrier &barrier : barriers)
        releaseIfComplete(barrier);
    });
  }
}

void run(Device &device, Launch &launch) {
  ++device.counts.launches;
  Block block(device, launch);
  for (unsigned z = 0; z < launch.gridSize[2]; ++z)
    for (unsigned y = 0; y < launch.gridSize[1]; ++y)
      for (unsigned x = 0; x < launch.gridSize[0]; ++x)
        block.run({x, y, z});
}

} // namespace sparse_opt::emulator
