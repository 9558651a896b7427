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
#include "Warpgroup.h"

#include <deque>
#include <map>
#include <unordered_set>

namespace sparse_opt::emulator {

/// A set of the warps of a block.
using WarpMask = uint32_t;

inline constexpr unsigned kThreadsPerMultiprocessor = 2048;
inline constexpr unsigned kRegistersPerMultiprocessor = 65536;
inline constexpr size_t kSharedBytesPerMultiprocessor = 228 * 1024;

/// Totals over all calls. An instruction counts once per warp.
struct Counts {
  uint64_t launches = 0, instructions = 0, mma = 0, sparseMma = 0, wgmma = 0,
           sparseWgmma = 0;
  uint64_t globalBytesRead = 0, globalBytesWritten = 0, bankConflicts = 0;
  uint64_t graphLaunches = 0, allocations = 0, synchronizations = 0;
};

struct Device {
  GlobalMemory memory;
  Counts counts;
  unsigned numMultiprocessors = 132;
  GlobalMemory::Stamp nextStamp = 1;
  /// The first stamp of the last grid that waited for all before it.
  GlobalMemory::Stamp firstOverlappingStamp = 1;
};

struct Launch {
  const Kernel &kernel;
  Dim3 gridSize, blockSize, clusterSize;
  size_t dynamicSharedBytes;
  /// Whether it may start before earlier grids end.
  bool overlaps;
  std::vector<uint8_t> parameters;
};

/// How many clusters of `launch` fit on the device at once.
uint64_t countResidentClusters(const Device &device, const Launch &launch);

void run(Device &device, Launch &launch);

inline void checkWholeWarp(LaneMask lanes) {
  if (lanes != kAllLanes)
    fail(Status::IllegalInstruction,
         "this instruction needs all 32 lanes, but has only ", Hex{lanes});
}

/// What the clusters of a running kernel share.
struct Grid {
  /// The global writes that have one stamp.
  struct Write {
    uint64_t cluster;
    EventId event;
    /// The release that made them visible to other clusters, or 0.
    Time release;
  };

  Device &device;
  Launch &launch;
  /// The stamp of strong writes, which is that of `writes[0]`.
  GlobalMemory::Stamp firstStamp;
  std::vector<Write> writes = std::vector<Write>(1);
  Time numReleases = 0;
  /// Counts the changes to mbarriers and flags, which warps may be polling.
  uint64_t numChanges = 0;
  /// Counts the times that every warp was waiting and the pollers tried again.
  uint64_t numRetries = 0;
};

/// The asynchronous copies that each thread of a warp has yet to wait for.
struct CopyGroups {
  struct Copy {
    unsigned lane;
    uint32_t group;
    EventId event;
  };

  void add(unsigned lane, EventId event) {
    copies.push_back({lane, numCommitted[lane], event});
  }
  void commit(LaneMask lanes) {
    forEachBit(lanes, [&](unsigned lane) { ++numCommitted[lane]; });
  }

  std::vector<Copy> copies;
  std::array<uint32_t, kWarpSize> numCommitted = {};
};

class Block;
class Cluster;

class Warp {
public:
  Warp(Block &block, unsigned index);

  /// Puts every lane at the start of the kernel.
  void start();
  /// Whether the warp does not wait any more.
  bool resume();
  /// Runs until the warp has exited or must wait.
  void run();
  bool hasExited() const { return !liveLanes && !awaited; }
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

  /// Holds the warp after this instruction until `isOver` returns true.
  void waitFor(const char *what, std::function<bool()> isOver);
  /// Reports that this instruction looked at `address` and found `state`. If it
  /// has done so before, the warp is spinning, and it rests until a change.
  void poll(const char *what, uint64_t address, uint64_t state);

  /// The plain or strong event for what the warp does between two releases.
  EventId getEvent(Event::Kind kind);
  /// A new event that ends when `completer` reaches `time`.
  EventId addEvent(Event::Kind kind, Agent completer, Time time);
  /// Tells `receiver` of all that the warp has done so far. A relaxed operation
  /// tells only of what came before the last fence.
  void release(Clock &receiver, bool relaxed = false);
  /// Ends the current event, after `clock` has been shown to someone.
  void tick();

  Block &block;
  Cluster &cluster;
  Grid &grid;
  const unsigned index;
  /// The local memory of each lane in turn.
  std::vector<uint8_t> localMemory;
  /// The lanes that have not exited.
  LaneMask liveLanes = 0;
  /// What the warp is waiting for, or null.
  const char *awaited = nullptr;

  Agent agent = 0;
  Clock clock;
  /// What the last fence released, and what the next will acquire.
  Clock fenced, observed;
  /// `cp.async`, and the reads and the writes of `cp.async.bulk`.
  CopyGroups copies, bulkReads, bulkWrites;
  WgmmaQueue wgmmas;
  /// The phase of the cluster's barrier that it has arrived at and not left.
  std::optional<uint32_t> clusterPhase;
  /// The limit that `setmaxnreg` changes, or 0 if the kernel sets none.
  unsigned maxRegisters = 0;

private:
  /// The lanes that share a program counter.
  struct Path {
    uint32_t pc;
    LaneMask lanes;
  };

  void fill(Slot x, Dim3 values);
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
  std::function<bool()> isWaitOver;
  std::unordered_set<uint64_t> polls;
  /// The current plain and strong events, or 0.
  std::array<EventId, 2> events = {};
};

/// An agent whose time is the number of phases that have completed.
struct MBarrier {
  Agent agent;
  int64_t expected, pending, pendingBytes = 0;
  Time phase = 0;
  /// What has been released into the barrier, and what had when the last phase
  /// completed.
  Clock arrived, completed;
};

class Block {
public:
  Block(Cluster &cluster, unsigned rank);

  void start();
  /// Runs each warp that can run, and returns whether there was one.
  bool step();

  /// Brings `warp` to the barrier `id`, which expects `numThreads` threads or
  /// else all that have not exited. `bar.red` counts the lanes in `votes`.
  void arrive(Warp &warp, uint32_t id, std::optional<uint32_t> numThreads,
              bool wait, LaneMask votes);
  bool isWaiting(const Warp &warp) const { return waiting >> warp.index & 1; }

  /// Notes that the block must not exit before `event`.
  void keepAliveFor(EventId event);

  struct Tally {
    unsigned votes = 0, threads = 0;
  };

  Cluster &cluster;
  const unsigned rank;
  SharedMemory sharedMemory;
  std::map<uint32_t, MBarrier> mbarriers;
  std::deque<Warp> warps;
  std::array<Warpgroup, kMaxWarps / kWarpsPerGroup> warpgroups;
  /// The result of each warp's last barrier.
  std::array<Tally, kMaxWarps> tallies;
  WarpMask live = 0;
  /// The registers per thread that warps have given up with `setmaxnreg`.
  int64_t spareRegisters = 0;
  /// For each agent, its last event that uses this block's shared memory from
  /// outside the block's own warps.
  std::map<Agent, EventId> visitors;

private:
  struct Barrier {
    WarpMask arrived = 0, waiting = 0;
    std::optional<uint32_t> numThreads;
    Tally tally;
    Clock clock;
  };

  void releaseIfComplete(Barrier &barrier);
  void retire(Warp &warp);

  std::array<Barrier, 16> barriers;
  WarpMask waiting = 0;
  /// What the warps that have exited knew.
  Clock exited;
};

/// The blocks that run together. An object serves many clusters in turn.
class Cluster {
public:
  explicit Cluster(Grid &grid);

  void start(uint64_t newIndex);
  /// Runs until every warp has exited or waits.
  void run();
  bool hasExited() const;

  /// Counts an arrival at the cluster's barrier.
  void arrive(Warp &warp, bool relaxed);
  void completeBarrierIfReady();

  Grid &grid;
  uint64_t index = 0;
  History history;
  std::deque<Block> blocks;

  /// The phases of the cluster's barrier that have completed.
  uint32_t phase = 0;
  Clock arrived, completed;
  /// What strong writes have released. Any strong read may acquire it.
  Clock flags;
  /// Positions in `Grid::writes`, before and after a fence for the device.
  std::vector<uint32_t> unfencedWrites, fencedWrites;
};

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_MACHINE_H
