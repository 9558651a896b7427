//===- SyncOps.cpp - Barriers and exchanges between lanes -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MemoryAccess.h"

namespace sparse_opt::emulator {

static void checkMembership(Warp &warp, LaneMask lanes, Slot members) {
  warp.forEachLane(lanes, [&](unsigned lane) {
    if (!(warp[members][lane] >> lane & 1))
      fail(Status::IllegalInstruction,
           "the thread is not in its own member mask");
  });
}

static Action decodeClusterBarrier(Statement &s) {
  s.take("aligned");
  s.requireConvergence();
  if (s.take("arrive"))
    return [relaxed = s.takeOneOf({"release", "relaxed"}) == 1u](
               Warp &warp, LaneMask) { warp.cluster.arrive(warp, relaxed); };
  s.requireOneOf({"wait"});
  s.take("acquire");
  return [](Warp &warp, LaneMask) {
    if (!warp.clusterPhase)
      fail(Status::IllegalInstruction,
           "the warp waits at the cluster's barrier without arriving");
    warp.waitFor("the cluster's barrier", [&warp] {
      if (warp.clusterPhase == warp.cluster.phase)
        return false;
      warp.clusterPhase.reset();
      warp.clock.join(warp.cluster.completed);
      return true;
    });
  };
}

static Action decodeBarrier(Statement &s) {
  if (s.take("cluster"))
    return decodeClusterBarrier(s);
  if (s.take("warp")) {
    s.requireOneOf({"sync"});
    return [members = s.takeMemberMask()](Warp &warp, LaneMask lanes) {
      checkMembership(warp, lanes, members);
    };
  }
  s.take("cta");
  s.take("aligned");
  enum Mode { Arrive, Sync, Reduce };
  auto mode = Mode(s.requireOneOf({"arrive", "sync", "red"}));
  s.requireConvergence();
  unsigned reduction = 0;
  Slot result = kSink;
  if (mode == Reduce) {
    reduction = s.requireOneOf({"popc", "and", "or"});
    s.takeType();
    result = s.takeResult();
  }
  Slot id = s.takeSource();
  std::optional<Slot> count;
  if (mode == Arrive || (s.hasOperand() && !s.nextIsPredicate()))
    count = s.takeSource();
  Condition vote = mode == Reduce ? s.takeCondition() : Condition();
  return [=](Warp &warp, LaneMask lanes) {
    unsigned lane = std::countr_zero(lanes);
    std::optional<uint32_t> numThreads;
    if (count)
      numThreads = warp[*count][lane];
    warp.block.arrive(warp, warp[id][lane], numThreads, mode != Arrive,
                      mode == Reduce ? warp.test(vote) & lanes : 0);
    warp.waitFor("a barrier", [&warp, result, reduction] {
      if (warp.block.isWaiting(warp))
        return false;
      auto [votes, threads] = warp.block.tallies[warp.index];
      unsigned answers[] = {votes, votes == threads, votes != 0};
      warp[result].fill(answers[reduction]);
      return true;
    });
  };
}

static Action decodeFence(Statement &s) {
  if (s.take("proxy")) {
    s.requireOneOf({"async"});
    s.takeOneOf({"shared::cta", "shared::cluster"});
    return [coversShared = !s.take("global")](Warp &warp, LaneMask) {
      if (coversShared)
        warp.clock.fenceProxy();
      warp.tick();
    };
  }
  s.take("mbarrier_init");
  Semantics semantics = Semantics::take(s);
  return [=](Warp &warp, LaneMask) {
    // With neither named, a fence does both.
    if (semantics.acquires || !semantics.releases)
      fenceAcquire(warp, semantics.spansDevice);
    if (semantics.releases || !semantics.acquires)
      fenceRelease(warp, semantics.spansDevice);
  };
}

static Action decodeElect(Statement &s) {
  s.requireOneOf({"sync"});
  std::pair<Slot, Slot> results = s.takeResultPair();
  Slot members = s.takeMemberMask();
  return [=](Warp &warp, LaneMask lanes) {
    checkMembership(warp, lanes, members);
    forEachBit(lanes, [&](unsigned lane) {
      unsigned leader = std::countr_zero(LaneMask(lanes & warp[members][lane]));
      warp[results.first][lane] = leader;
      warp[results.second][lane] = lane == leader;
    });
  };
}

static Action decodeShuffle(Statement &s) {
  s.requireOneOf({"sync"});
  s.requireOneOf({"b32"});
  enum Mode { Up, Down, Butterfly, Index };
  auto mode = Mode(s.requireOneOf({"up", "down", "bfly", "idx"}));
  std::pair<Slot, Slot> results = s.takeResultPair();
  Slot value = s.takeSource(), selector = s.takeSource(),
       bounds = s.takeSource();
  Slot members = s.takeMemberMask();
  return [=](Warp &warp, LaneMask lanes) {
    checkMembership(warp, lanes, members);
    Lanes received, inRange;
    for (int lane = 0; lane < int(kWarpSize); ++lane) {
      int b = warp[selector][lane] & 31;
      int clamp = warp[bounds][lane] & 31,
          segment = warp[bounds][lane] >> 8 & 31;
      int first = lane & segment, limit = first | (clamp & ~segment);
      int candidates[] = {lane - b, lane + b, lane ^ b, first | (b & ~segment)};
      int source = candidates[mode];
      inRange[lane] = mode == Up ? source >= limit : source <= limit;
      if (!inRange[lane])
        source = lane;
      // What a lane outside the shuffle supplies is undefined.
      bool defined = (lanes & warp[members][lane]) >> source & 1;
      received[lane] = defined ? warp[value][source] : kUndefined;
    }
    warp.write(results.first, lanes, received);
    warp.write(results.second, lanes, inRange);
  };
}

static Action decodeVote(Statement &s) {
  s.requireOneOf({"sync"});
  unsigned mode = s.requireOneOf({"all", "any", "uni", "ballot"});
  s.takeType();
  Slot result = s.takeResult();
  Condition condition = s.takeCondition();
  Slot members = s.takeMemberMask();
  return [=](Warp &warp, LaneMask lanes) {
    checkMembership(warp, lanes, members);
    LaneMask holds = warp.test(condition);
    warp.compute(result, lanes, [&](unsigned lane) {
      LaneMask voters = lanes & warp[members][lane], ayes = holds & voters;
      LaneMask answers[] = {ayes == voters, ayes != 0,
                            ayes == voters || ayes == 0, ayes};
      return answers[mode];
    });
  };
}

Action decodeSync(Statement &s) {
  if (s.is("bar") || s.is("barrier"))
    return decodeBarrier(s);
  if (s.is("shfl"))
    return decodeShuffle(s);
  if (s.is("vote"))
    return decodeVote(s);
  if (s.is("activemask")) {
    s.takeType();
    return [result = s.takeResult()](Warp &warp, LaneMask lanes) {
      warp.compute(result, lanes, [&](unsigned) { return lanes; });
    };
  }
  if (s.is("elect"))
    return decodeElect(s);
  if (s.is("membar") || s.is("fence"))
    return decodeFence(s);
  if (s.is("griddepcontrol"))
    return [waits = s.requireOneOf({"launch_dependents", "wait"})](Warp &warp,
                                                                   LaneMask) {
      warp.clock.advance(kEarlierGrids, waits);
    };
  if (s.is("nanosleep")) {
    s.takeType();
    s.takeSource();
    return [](Warp &, LaneMask) {};
  }
  if (s.is("trap"))
    return [](Warp &, LaneMask) { fail(Status::LaunchFailed, "trap"); };
  return {};
}

} // namespace sparse_opt::emulator
