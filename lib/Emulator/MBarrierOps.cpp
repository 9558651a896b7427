//===- MBarrierOps.cpp - Barriers in shared memory ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MemoryAccess.h"

#include <utility>

namespace sparse_opt::emulator {

static constexpr int64_t kMaxCount = (1 << 20) - 1;

MBarrier &getMBarrier(Warp &warp, SharedPointer pointer) {
  pointer.block->sharedMemory.checkBarrier(warp.clock, pointer.offset);
  return pointer.block->mbarriers.at(pointer.offset);
}

void signal(Warp &warp, MBarrier &barrier, int64_t arrivals, int64_t bytes) {
  barrier.pending -= arrivals;
  barrier.pendingBytes += bytes;
  if (barrier.pending < 0)
    fail(Status::LaunchFailed, "the mbarrier gets more than the ",
         barrier.expected, " arrivals that it expects in a phase");
  if (std::abs(barrier.pendingBytes) > kMaxCount)
    fail(Status::LaunchFailed, "the mbarrier's count of bytes overflows");
  if (barrier.pending || barrier.pendingBytes)
    return;
  barrier.pending = barrier.expected;
  barrier.arrived.advance(barrier.agent, ++barrier.phase);
  barrier.completed = barrier.arrived;
  ++warp.grid.numChanges;
}

/// For the operations that another block's mbarrier does not allow.
static SharedPointer getOwn(Warp &warp, unsigned lane,
                            const Reference &operand) {
  SharedPointer pointer = operand.getShared(warp, lane);
  if (pointer.block != &warp.block)
    fail(Status::IllegalAddress, "the mbarrier must be in the thread's block");
  return pointer;
}

static Action decodeInit(Statement &s, Space space) {
  Reference operand{space, s.takeAddress(), 8};
  return [=, count = s.takeSource()](Warp &warp, LaneMask lanes) {
    EventId event = warp.addEvent(Event::BarrierInit, warp.agent,
                                  warp.clock.get(warp.agent));
    warp.forEachLane(lanes, [&](unsigned lane) {
      int64_t expected = uint32_t(warp[count][lane]);
      if (expected < 1 || expected > kMaxCount)
        fail(Status::IllegalInstruction, "an mbarrier cannot expect ", expected,
             " arrivals");
      SharedPointer pointer = getOwn(warp, lane, operand);
      pointer.access(warp, Access::Write, event, 8);
      warp.block.mbarriers[pointer.offset] = {warp.cluster.history.addAgent(),
                                              expected, expected};
    });
  };
}

static Action decodeInvalidate(Statement &s, Space space) {
  return [operand = Reference{space, s.takeAddress(), 8}](Warp &warp,
                                                          LaneMask lanes) {
    warp.forEachLane(lanes, [&](unsigned lane) {
      SharedPointer pointer = getOwn(warp, lane, operand);
      getMBarrier(warp, pointer);
      warp.block.sharedMemory.eraseBarrier(pointer.offset);
    });
  };
}

static Action decodeArrive(Statement &s, Space space, bool relaxed) {
  bool arrives = s.take("arrive"), expectsBytes = s.take("expect_tx");
  if (!arrives && !expectsBytes)
    s.reject("the operation is not emulated");
  Slot state = arrives ? s.takeResult() : kSink;
  Reference operand{space, s.takeAddress(), 8};
  std::optional<Slot> count;
  if (expectsBytes || s.hasOperand())
    count = s.takeSource();
  return [=](Warp &warp, LaneMask lanes) {
    warp.forEachLane(lanes, [&](unsigned lane) {
      MBarrier &barrier =
          getMBarrier(warp, state == kSink ? operand.getShared(warp, lane)
                                           : getOwn(warp, lane, operand));
      uint32_t amount = count ? warp[*count][lane] : 1;
      warp[state][lane] = barrier.phase;
      if (arrives)
        warp.release(barrier.arrived, relaxed);
      signal(warp, barrier, expectsBytes ? arrives : amount,
             expectsBytes ? amount : 0);
    });
  };
}

/// The state that an arrival returns is its phase, so its parity serves too.
static Action decodeWait(Statement &s, Space space, bool relaxed) {
  bool takesParity = s.take("parity");
  Slot result = s.takeResult();
  Reference operand{space, s.takeAddress(), 8};
  Slot phase = s.takeSource();
  // The time limit of `try_wait`.
  if (s.hasOperand())
    s.takeSource();
  return [=](Warp &warp, LaneMask lanes) {
    const MBarrier *acquired = nullptr, *polled = nullptr;
    warp.forEachLane(lanes, [&](unsigned lane) {
      uint32_t awaited = warp[phase][lane];
      if (takesParity && awaited > 1)
        fail(Status::IllegalInstruction, "a parity of ", awaited,
             " is not 0 or 1");
      const MBarrier &barrier = getMBarrier(warp, getOwn(warp, lane, operand));
      bool isComplete = (barrier.phase ^ awaited) & 1;
      warp[result][lane] = isComplete;
      if (!isComplete)
        polled = &barrier;
      else if (std::exchange(acquired, &barrier) != &barrier)
        (relaxed ? warp.observed : warp.clock).join(barrier.completed);
    });
    if (polled)
      warp.poll("an mbarrier", polled->agent, polled->phase);
  };
}

Action decodeMBarrier(Statement &s) {
  if (!s.is("mbarrier"))
    return {};
  Space space = takeSpace(s);
  bool relaxed = s.take("relaxed");
  Semantics::take(s);
  s.requireOneOf({"b64"});
  if (s.take("init"))
    return decodeInit(s, space);
  if (s.take("inval"))
    return decodeInvalidate(s, space);
  if (s.takeOneOf({"test_wait", "try_wait"}))
    return decodeWait(s, space, relaxed);
  return decodeArrive(s, space, relaxed);
}

} // namespace sparse_opt::emulator
