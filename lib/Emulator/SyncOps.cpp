//===- SyncOps.cpp - Barriers and exchanges between lanes -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine.h"
#include "Statement.h"

namespace sparse_opt::emulator {

static void checkMembership(Warp &warp, LaneMask lanes, Slot members) {
  warp.forEachLane(lanes, [&](unsigned lane) {
    if (!(warp[members][lane] >> lane & 1))
      fail(Status::IllegalInstruction,
           "the thread is not in its own member mask");
  });
}

static Action decodeBarrier(Statement &s) {
  if (s.take("warp")) {
    s.requireOneOf({"sync"});
    return [members = s.takeMemberMask()](Warp &warp, LaneMask lanes) {
      checkMembership(warp, lanes, members);
    };
  }
  s.take("cta");
  s.take("aligned");
  bool wait = s.requireOneOf({"arrive", "sync"});
  s.requireConvergence();
  Slot id = s.takeSource();
  std::optional<Slot> count;
  if (s.hasOperand() || !wait)
    count = s.takeSource();
  return [=](Warp &warp, LaneMask lanes) {
    unsigned lane = std::countr_zero(lanes);
    std::optional<uint32_t> numThreads;
    if (count)
      numThreads = warp[*count][lane];
    warp.block.arrive(warp, warp[id][lane], numThreads, wait);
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
  if (s.is("membar") || s.is("fence")) {
    s.takeOneOf({"sc", "acq_rel"});
    s.requireOneOf({"cta", "gl", "gpu", "sys"});
    return [](Warp &, LaneMask) {};
  }
  if (s.is("trap"))
    return [](Warp &, LaneMask) { fail(Status::LaunchFailed, "trap"); };
  return {};
}

} // namespace sparse_opt::emulator
