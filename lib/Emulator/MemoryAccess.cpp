//===- MemoryAccess.cpp - Checked accesses to every state space -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Within a cluster, a read of global memory is checked against the clocks.
// Between clusters the rule is simpler, and necessary but not sufficient: the
// write, a release, a strong write, a strong read, an acquire and the read must
// have come in that order.
//
//===----------------------------------------------------------------------===//

#include "MemoryAccess.h"

namespace sparse_opt::emulator {

Space takeSpace(Statement &s) {
  if (s.take("shared::cta"))
    return Space::Shared;
  if (s.take("shared::cluster"))
    return Space::Cluster;
  if (s.take("param::entry"))
    return Space::Parameter;
  if (s.take("const"))
    return Space::Global;
  std::optional<unsigned> space =
      s.takeOneOf({"shared", "local", "param", "global"});
  return space ? Space(*space) : Space::Generic;
}

Semantics Semantics::take(Statement &s) {
  Semantics result;
  bool both = s.takeOneOf({"acq_rel", "sc"}).has_value();
  result.acquires = both || s.take("acquire");
  result.releases = both || s.take("release");
  result.strong = result.acquires || result.releases ||
                  s.takeOneOf({"relaxed", "volatile"});
  result.spansDevice = !s.takeOneOf({"cta", "cluster"});
  s.takeOneOf({"gl", "gpu", "sys"});
  s.take("weak");
  s.takeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  s.takeOneOf({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first",
               "L1::evict_last", "L1::no_allocate"});
  s.takeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  s.take("nc");
  return result;
}

void dropCachePolicy(Statement &s) {
  if (s.take("L2::cache_hint"))
    s.dropLastOperand();
}

void checkAlignment(uint64_t address, unsigned size) {
  if (address & (size - 1))
    fail(Status::MisalignedAddress, "misaligned access of ", size, " bytes at ",
         Hex{address});
}

void fenceAcquire(Warp &warp, bool spansDevice) {
  warp.clock.join(warp.observed);
  if (spansDevice)
    warp.clock.advance(kAcquiredReleases, warp.clock.get(kObservedReleases));
}

void fenceRelease(Warp &warp, bool spansDevice) {
  Cluster &cluster = warp.cluster;
  if (spansDevice)
    std::erase_if(cluster.unfencedWrites, [&](uint32_t write) {
      if (!cluster.history[warp.grid.writes[write].event].isBefore(warp.clock))
        return false;
      cluster.fencedWrites.push_back(write);
      return true;
    });
  warp.release(warp.fenced);
}

static void checkEarlierGridsEnded(const Warp &warp, const char *access) {
  if (warp.grid.launch.overlaps && !warp.clock.get(kEarlierGrids))
    fail(Status::LaunchFailed, "global-memory race: this ", access,
         " comes before griddepcontrol.wait, so earlier kernels may still run");
}

/// Checks that a read may see the write that left `stamp`.
static void checkVisible(Warp &warp, EventId id, GlobalMemory::Stamp stamp,
                         uint64_t address) {
  Grid &grid = warp.grid;
  if (stamp < grid.firstStamp)
    return checkEarlierGridsEnded(warp, "read");
  if (stamp == grid.firstStamp)
    return;
  History &history = warp.cluster.history;
  const Grid::Write &write = grid.writes[stamp - grid.firstStamp];
  if (write.release && (history[id].kind == Event::Strong ||
                        write.release <= warp.clock.get(kAcquiredReleases)))
    return;
  if (write.cluster != warp.cluster.index)
    fail(Status::LaunchFailed, "global-memory race at ", Hex{address},
         ": another block wrote this, and ",
         write.release ? "no acquire precedes this read"
                       : "has not released it");
  if (!history[write.event].isBefore(warp.clock))
    fail(Status::LaunchFailed, "global-memory race at ", Hex{address}, ": ",
         history.describeRace(history[id], "read", history[write.event],
                              "write"));
}

static GlobalMemory::Stamp getStamp(Warp &warp, EventId id) {
  Grid &grid = warp.grid;
  Event &event = warp.cluster.history[id];
  if (event.kind == Event::Strong)
    return grid.firstStamp;
  if (!event.stamp) {
    event.stamp = grid.device.nextStamp++;
    warp.cluster.unfencedWrites.push_back(grid.writes.size());
    grid.writes.push_back({warp.cluster.index, id, 0});
  }
  return event.stamp;
}

uint8_t *accessGlobal(Warp &warp, Access kind, EventId event, uint64_t address,
                      unsigned size) {
  Device &device = warp.grid.device;
  const uint8_t *bytes = nullptr;
  if (kind != Access::Write) {
    device.counts.globalBytesRead += size;
    bytes = device.memory.read(address, size);
    if (const GlobalMemory::Stamp *stamps = device.memory.getStamps(address)) {
      GlobalMemory::Stamp latest = 0;
      for (unsigned i = 0; i < size; ++i)
        latest = std::max(latest, stamps[i]);
      if (latest >= device.firstOverlappingStamp)
        for (unsigned i = 0; i < size; ++i)
          if (stamps[i] >= device.firstOverlappingStamp &&
              (i == 0 || stamps[i] != stamps[i - 1]))
            checkVisible(warp, event, stamps[i], address + i);
    }
  }
  if (kind == Access::Read)
    return const_cast<uint8_t *>(bytes);
  checkEarlierGridsEnded(warp, "write");
  device.counts.globalBytesWritten += size;
  return device.memory.write(address, size, getStamp(warp, event));
}

/// The space that `address` is in, if an instruction names `space`.
static Space resolve(Space space, uint64_t address) {
  if (space != Space::Generic)
    return space;
  space = Space(std::min(address / kWindowSize - 1, uint64_t(Space::Global)));
  return space == Space::Shared ? Space::Cluster : space;
}

SharedPointer Reference::getShared(Warp &warp, unsigned lane) const {
  uint64_t at = getAddress(warp, lane);
  Space actual = resolve(space, at);
  if (actual != Space::Shared && actual != Space::Cluster)
    fail(Status::IllegalAddress, Hex{at}, " is not in shared memory");
  checkAlignment(uint32_t(at), size);
  uint32_t tag = uint32_t(at) >> kRankShift;
  if (tag == 0 || tag > warp.cluster.blocks.size())
    return {&warp.block, uint32_t(at)};
  Block &block = warp.cluster.blocks[tag - 1];
  if (&block != &warp.block) {
    if (actual == Space::Shared)
      fail(Status::IllegalAddress,
           "an address in another block needs .shared::cluster");
    if (warp.cluster.phase == 0)
      fail(Status::LaunchFailed, "no barrier.cluster has completed, so the ",
           "block of cluster rank ", block.rank, " may not have started");
    block.keepAliveFor(warp.getEvent(Event::Plain));
  }
  return {&block, uint32_t(at) % (1 << kRankShift)};
}

uint8_t *Reference::accessLane(Warp &warp, unsigned lane, Access kind,
                               EventId event) const {
  uint64_t at = getAddress(warp, lane);
  Space actual = resolve(space, at);
  if (actual == Space::Shared || actual == Space::Cluster)
    return getShared(warp, lane).access(warp, kind, event, size);
  checkAlignment(at, size);
  if (actual == Space::Global)
    return accessGlobal(warp, kind, event, at, size);

  Launch &launch = warp.grid.launch;
  at %= kWindowSize;
  bool isLocal = actual == Space::Local;
  size_t limit = isLocal ? launch.kernel.localBytes : launch.parameters.size();
  if (at + size > limit)
    fail(Status::IllegalAddress, "out-of-bounds ",
         isLocal ? "local" : "parameter", " access of ", size,
         " bytes at offset ", int32_t(at), " of ", limit, " bytes");
  if (isLocal)
    return &warp.localMemory[lane * limit + at];
  if (kind != Access::Read)
    fail(Status::IllegalAddress, "write to a kernel parameter");
  return &launch.parameters[at];
}

void Reference::countConflicts(Warp &warp, LaneMask lanes) const {
  if (space > Space::Shared && space < Space::Generic)
    return;
  Lanes addresses;
  LaneMask sharedLanes = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    uint64_t at = getAddress(warp, lane);
    sharedLanes |= LaneMask(space != Space::Generic || at / kWindowSize == 1)
                   << lane;
    addresses[lane] = at % kWindowSize;
  }
  if (lanes & sharedLanes)
    warp.grid.device.counts.bankConflicts +=
        countBankConflicts(addresses, lanes & sharedLanes, size);
}

} // namespace sparse_opt::emulator
