//===- Warp.cpp - Scheduling of lanes -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Within a warp, the lanes whose next instruction has the lowest rank go first,
// so lanes that diverged meet again at the branch's post-dominator or earlier.
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include <algorithm>

namespace sparse_opt::emulator {

/// The registers per thread that ptxas gives a kernel that uses `setmaxnreg`.
static unsigned getInitialRegisters(const Kernel &kernel) {
  std::optional<Dim3> size =
      kernel.requiredBlockSize ? kernel.requiredBlockSize : kernel.maxBlockSize;
  if (kernel.maxRegisters || !size || !getVolume(*size))
    return kernel.maxRegisters.value_or(0);
  uint64_t threads =
      getVolume(*size) * kernel.minBlocksPerMultiprocessor.value_or(1);
  return std::min<uint64_t>(kRegistersPerMultiprocessor / threads / 8 * 8, 256);
}

void Warp::fill(Slot x, Dim3 values) {
  for (unsigned axis = 0; axis < 3; ++axis)
    registers[x + axis].fill(values[axis]);
}

Warp::Warp(Block &block, unsigned index)
    : block(block), cluster(block.cluster), grid(cluster.grid), index(index),
      kernel(grid.launch.kernel) {
  Lanes undefined;
  undefined.fill(kUndefined);
  registers.assign(kernel.numSlots, undefined);
  localMemory.assign(kernel.localBytes * kWarpSize, 0xff);

  const Launch &launch = grid.launch;
  for (auto [slot, value] : kernel.constants)
    registers[slot].fill(value);
  fill(kBlockSize, launch.blockSize);
  fill(kGridSize, launch.gridSize);
  fill(kClusterSize, launch.clusterSize);
  fill(kIndexInCluster, delinearize(block.rank, launch.clusterSize));
  registers[kRankInCluster].fill(block.rank);
  registers[kBlocksPerCluster].fill(getVolume(launch.clusterSize));
  registers[kWarpIndex].fill(index);
  registers[kDynamicSharedSize].fill(launch.dynamicSharedBytes);
  registers[kDynamicSharedBase].fill(kernel.staticSharedBytes);
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    registers[kLaneIndex][lane] = lane;
    unsigned thread = index * kWarpSize + lane;
    Dim3 position = delinearize(thread, launch.blockSize);
    for (unsigned axis = 0; axis < 3; ++axis)
      registers[kThreadIndex + axis][lane] = position[axis];
    existingLanes |= LaneMask(thread < getVolume(launch.blockSize)) << lane;
  }
}

void Warp::start() {
  const Launch &launch = grid.launch;
  Dim3 numClusters, blockIndex;
  for (unsigned axis = 0; axis < 3; ++axis)
    numClusters[axis] = launch.gridSize[axis] / launch.clusterSize[axis];
  Dim3 clusterIndex = delinearize(cluster.index, numClusters);
  for (unsigned axis = 0; axis < 3; ++axis)
    blockIndex[axis] = clusterIndex[axis] * launch.clusterSize[axis] +
                       registers[kIndexInCluster + axis][0];
  fill(kNumClusters, numClusters);
  fill(kClusterIndex, clusterIndex);
  fill(kBlockIndex, blockIndex);

  agent = cluster.history.addAgent();
  for (Clock *known : {&clock, &fenced, &observed})
    known->clear();
  tick();
  for (CopyGroups *groups : {&copies, &bulkReads, &bulkWrites})
    groups->copies.clear();
  if (kernel.hasWgmma)
    wgmmas.reset(kernel.numSlots);
  clusterPhase.reset();
  maxRegisters = getInitialRegisters(kernel);
  polls.clear();
  liveLanes = existingLanes;
  addPath({0, liveLanes});
}

void Warp::waitFor(const char *what, std::function<bool()> isOver) {
  if (isOver())
    return;
  awaited = what;
  isWaitOver = std::move(isOver);
}

bool Warp::resume() {
  if (awaited && isWaitOver())
    awaited = nullptr;
  return !awaited;
}

void Warp::poll(const char *what, uint64_t address, uint64_t state) {
  constexpr uint64_t mixer = 0x9e3779b97f4a7c15;
  if (polls.insert((address * mixer + state) * mixer + blamedLine).second)
    return;
  waitFor(what, [this, seen = grid.numChanges + grid.numRetries] {
    return grid.numChanges + grid.numRetries != seen;
  });
}

EventId Warp::addEvent(Event::Kind kind, Agent completer, Time time) {
  return cluster.history.add(
      {completer, time, kind, uint16_t(block.rank * kMaxWarps + index)});
}

EventId Warp::getEvent(Event::Kind kind) {
  if (!events[kind])
    events[kind] = addEvent(kind, agent, clock.get(agent));
  return events[kind];
}

void Warp::tick() {
  clock.advance(agent, clock.get(agent) + 1);
  events = {};
}

void Warp::release(Clock &receiver, bool relaxed) {
  receiver.join(relaxed ? fenced : clock);
  tick();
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
  while (!paths.empty() && !awaited) {
    Path path = takeNextPath();
    // Most instructions just lead to the next, and need no scheduling.
    do {
      const Instruction &instruction = kernel.code[path.pc];
      LaneMask active = getActiveLanes(path);
      if (active != liveLanes && getAwaitedLanes(instruction, active))
        break;
      ++path.pc;
      ++grid.device.counts.instructions;
      if (!active)
        continue;
      blamedLine = instruction.line;
      blamedLane = std::countr_zero(active);
      if (instruction.action) {
        if (kernel.hasWgmma)
          wgmmas.checkRegisters(instruction);
        instruction.action(*this, active);
      } else {
        addPath({instruction.target, active});
        path.lanes &= ~active;
      }
    } while (path.lanes && paths.empty() && path.pc < kernel.code.size() &&
             !awaited);
    addPath(path);
  }
}

} // namespace sparse_opt::emulator
