//===- Machine.cpp - Scheduling of warps and clusters ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A warp runs until it must wait, and then the next one does. Clusters run one
// after another, unless one waits for a flag: then more start beside it, as
// many as the device holds.
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include <algorithm>
#include <list>

namespace sparse_opt::emulator {

//===----------------------------------------------------------------------===//
// Block
//===----------------------------------------------------------------------===//

Block::Block(Cluster &cluster, unsigned rank)
    : cluster(cluster), rank(rank), sharedMemory(cluster.history) {
  uint64_t numThreads = getVolume(cluster.grid.launch.blockSize);
  for (unsigned index = 0; index * kWarpSize < numThreads; ++index)
    warps.emplace_back(*this, index);
}

void Block::start() {
  const Launch &launch = cluster.grid.launch;
  sharedMemory.reset(launch.kernel.staticSharedBytes +
                     launch.dynamicSharedBytes);
  barriers = {};
  mbarriers.clear();
  visitors.clear();
  exited.clear();
  spareRegisters = 0;
  live = ~WarpMask(0) >> (kMaxWarps - warps.size());
  for (Warp &warp : warps)
    warp.start();
  if (launch.kernel.hasWgmma)
    for (unsigned i = 0; i < warps.size() / kWarpsPerGroup; ++i)
      warpgroups[i] = {cluster.history.addAgent()};
}

void Block::arrive(Warp &warp, uint32_t id, std::optional<uint32_t> numThreads,
                   bool wait, LaneMask votes) {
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
  barrier.tally.votes += std::popcount(votes);
  barrier.tally.threads += std::popcount(warp.liveLanes);
  warp.release(barrier.clock);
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
  if (!barrier.numThreads)
    barrier.clock.join(exited);
  forEachBit(barrier.waiting, [&](unsigned index) {
    warps[index].clock.join(barrier.clock);
    tallies[index] = barrier.tally;
  });
  waiting &= ~barrier.waiting;
  barrier.arrived = barrier.waiting = 0;
  barrier.tally = {};
  barrier.clock.clear();
}

void Block::keepAliveFor(EventId event) {
  if (!live)
    fail(Status::LaunchFailed, "the block of cluster rank ", rank,
         " has exited, so its shared memory is gone");
  visitors[cluster.history[event].agent] = event;
}

void Block::retire(Warp &warp) {
  if (!warp.bulkReads.copies.empty())
    fail(Status::LaunchFailed, "the warp exits while a cp.async.bulk that ",
         "reads shared memory is in flight");
  if (warp.wgmmas.isBusy())
    fail(Status::LaunchFailed, "the warp exits while a wgmma is in flight");
  live &= ~(WarpMask(1) << warp.index);
  exited.join(warp.clock);
  cluster.arrived.join(warp.clock);
  for (Barrier &barrier : barriers)
    releaseIfComplete(barrier);
  cluster.completeBarrierIfReady();
  if (live)
    return;
  for (auto [agent, event] : visitors)
    if (!cluster.history[event].isBefore(exited))
      fail(Status::LaunchFailed, "the block exits while another block or a ",
           "cp.async.bulk may still use its shared memory");
}

bool Block::step() {
  bool ran = false;
  forEachBit(live, [&](unsigned index) {
    Warp &warp = warps[index];
    try {
      if (!warp.resume())
        return;
      ran = true;
      warp.run();
      if (warp.hasExited())
        retire(warp);
    } catch (const Fault &fault) {
      throw Fault(fault.status, warp.locate(fault.what()));
    }
  });
  return ran;
}

//===----------------------------------------------------------------------===//
// Cluster
//===----------------------------------------------------------------------===//

Cluster::Cluster(Grid &grid) : grid(grid) {
  for (unsigned rank = 0; rank < getVolume(grid.launch.clusterSize); ++rank)
    blocks.emplace_back(*this, rank);
}

void Cluster::start(uint64_t newIndex) {
  index = newIndex;
  history.reset(blocks.size());
  phase = 0;
  for (Clock *clock : {&arrived, &completed, &flags})
    clock->clear();
  unfencedWrites.clear();
  fencedWrites.clear();
  for (Block &block : blocks)
    block.start();
}

void Cluster::run() {
  for (bool ran = true; ran;) {
    ran = false;
    for (Block &block : blocks)
      ran |= block.step();
  }
}

bool Cluster::hasExited() const {
  return std::ranges::none_of(blocks, &Block::live);
}

void Cluster::arrive(Warp &warp, bool relaxed) {
  if (warp.clusterPhase)
    fail(Status::IllegalInstruction,
         "the warp arrives twice at the cluster's barrier without waiting");
  warp.clusterPhase = phase;
  warp.release(arrived, relaxed);
  completeBarrierIfReady();
}

void Cluster::completeBarrierIfReady() {
  bool anyArrived = false;
  for (const Block &block : blocks)
    for (const Warp &warp : block.warps) {
      if (warp.clusterPhase == phase)
        anyArrived = true;
      else if (block.live >> warp.index & 1)
        return;
    }
  if (!anyArrived)
    return;
  ++phase;
  completed = arrived;
  // Even a relaxed barrier outlasts the accesses that warps made before it.
  for (Block &block : blocks)
    std::erase_if(block.visitors, [&](auto visitor) {
      return history[visitor.second].kind == Event::Plain;
    });
}

//===----------------------------------------------------------------------===//
// Grid
//===----------------------------------------------------------------------===//

uint64_t countResidentClusters(const Device &device, const Launch &launch) {
  constexpr size_t maxBlocks = 32, reservedSharedBytes = 1024;
  size_t sharedBytes = launch.kernel.staticSharedBytes +
                       launch.dynamicSharedBytes + reservedSharedBytes;
  size_t blocks =
      std::min({maxBlocks, kSharedBytesPerMultiprocessor / sharedBytes,
                kThreadsPerMultiprocessor / getVolume(launch.blockSize)});
  return std::max<uint64_t>(
      blocks * device.numMultiprocessors / getVolume(launch.clusterSize), 1);
}

[[noreturn]] static void reportDeadlock(const Cluster &cluster) {
  std::string message = "deadlock: no warp can go on";
  for (const Block &block : cluster.blocks)
    forEachBit(block.live, [&](unsigned index) {
      const Warp &warp = block.warps[index];
      if (index == 0 || warp.awaited != block.warps[index - 1].awaited)
        message +=
            "\n  " + warp.locate(std::string("waits for ") + warp.awaited);
    });
  fail(Status::LaunchFailed, message);
}

void run(Device &device, Launch &launch) {
  // A loop that polls this often with nothing changing is taken to be endless.
  constexpr unsigned maxFruitlessRetries = 1000;

  ++device.counts.launches;
  Grid grid{device, launch, device.nextStamp++};
  if (!launch.overlaps)
    device.firstOverlappingStamp = grid.firstStamp;
  uint64_t numStarted = 0, maxResident = countResidentClusters(device, launch);
  uint64_t total = getVolume(launch.gridSize) / getVolume(launch.clusterSize);
  std::list<Cluster> resident, spare;
  for (unsigned fruitless = 0; numStarted < total || !resident.empty();) {
    uint64_t numChanges = grid.numChanges;
    if (numStarted < total && resident.size() < maxResident) {
      if (spare.empty())
        spare.emplace_back(grid);
      resident.splice(resident.end(), spare, spare.begin());
      resident.back().start(numStarted++);
      ++grid.numChanges;
    } else if (++fruitless > maxFruitlessRetries) {
      reportDeadlock(resident.front());
    } else {
      ++grid.numRetries;
    }
    for (auto next = resident.begin(); next != resident.end();) {
      auto cluster = next++;
      cluster->run();
      if (cluster->hasExited())
        spare.splice(spare.end(), resident, cluster);
    }
    if (grid.numChanges != numChanges)
      fruitless = 0;
  }
}

} // namespace sparse_opt::emulator
