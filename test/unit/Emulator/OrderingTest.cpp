//===- OrderingTest.cpp - Flags, mbarriers and clusters -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each test runs a correct kernel, and then the same without one of its parts.
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"

#include <numeric>

namespace sparse_opt::emulator {
namespace {

using Ordering = EmulatorTest;

Words count(size_t size, uint32_t first = 0) {
  Words words(size);
  std::iota(words.begin(), words.end(), first);
  return words;
}

// Block b writes 64 words. Whichever block is last to count adds them all up.
const std::string kLastBlockSums = R"(
  mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 256, %y; add.u32 %r1, %r0, %t;
  st.global.u32 [%d0], %r1;
  bar.sync 1;
  setp.eq.u32 %p0, %t, 0; mov.u32 %r2, 0; @!%p0 bra counted;
  fence.release.gpu;
  atom.relaxed.gpu.global.add.u32 %r2, [%in], 1;
  fence.acquire.gpu;
  counted: setp.eq.u32 %p1, %r2, 1; bar.red.or.pred %p1, 0, %p1; @!%p1 ret;
  ld.global.u32 %r3, [%y]; ld.global.u32 %r4, [%y+256];
  mad.lo.u32 %r3, %r4, 2, %r3; st.global.u32 [%y], %r3;)";

TEST_F(Ordering, PartialSumsCrossBlocksThroughFences) {
  Words sums = run(kLastBlockSums, {0}, 128, {64, 2});
  for (unsigned t = 0; t < 64; ++t)
    EXPECT_EQ(sums[t], 3 * t + 2);
  EXPECT_TRUE(faults(without(kLastBlockSums, "fence.release.gpu;"),
                     "has not released it", {64, 2}));
  EXPECT_TRUE(faults(without(kLastBlockSums, "bar.sync 1;"),
                     "has not released it", {64, 2}));
  EXPECT_TRUE(faults(without(kLastBlockSums, "fence.acquire.gpu;"),
                     "no acquire", {64, 2}));
}

TEST_F(Ordering, GlobalWritesWithinABlockNeedABarrier) {
  std::string body =
      "st.global.u32 [%y], %t; bar.sync 0; ld.global.u32 %r0, [%out];";
  EXPECT_NO_THROW(run(body, {0}, 64, {64}));
  EXPECT_TRUE(faults(without(body, "bar.sync 0;"),
                     "this read by warp 1 from a write by warp 0"));
}

// Each block waits for the one after it.
const std::string kChain = R"(
  mov.u32 %r0, %ctaid.x; mov.u32 %r1, %nctaid.x; sub.u32 %r1, %r1, %r0; sub.u32 %r1, %r1, 1;
  spin: ld.acquire.gpu.global.u32 %r2, [%in]; setp.ne.u32 %p0, %r2, %r1; @%p0 bra spin;
  mad.wide.u32 %d0, %r2, 4, %out; st.global.u32 [%d0], %r0;
  red.release.gpu.global.add.u32 [%in], 1;)";

TEST_F(Ordering, BlocksWaitForLaterOnesOnlyIfTheyFitTogether) {
  EXPECT_EQ(run(kChain, {0}, 4, {1, 4}), (Words{3, 2, 1, 0}));
  // Four of these fit on each of 132 multiprocessors.
  EXPECT_TRUE(faults(kChain, "waits for a flag", {1, 4 * 132 + 1, 48 * 1024}));
}

TEST_F(Ordering, OverlappingGridsMustWait) {
  std::string body = "griddepcontrol.launch_dependents; griddepcontrol.wait; "
                     "ld.global.u32 %r0, [%y];";
  DevicePointer buffer = allocate(32);
  check(launch(load("st.global.u32 [%y], 0;"), {}, 0, buffer));
  EXPECT_EQ(launch(load(body), {.overlaps = true}, 0, buffer), Status::Success);
  EXPECT_EQ(launch(load(without(body, "griddepcontrol.wait;")),
                   {.overlaps = true}, 0, buffer),
            Status::LaunchFailed);
}

const std::string kInit = R"(
  setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s+512], 32; bar.sync 0;)";
const std::string kWait = R"(
  wait: mbarrier.try_wait.parity.shared.b64 %p1, [%s+512], 0; @!%p1 bra wait;)";

TEST_F(Ordering, MBarrierHandsDataToAnEarlierWarp) {
  std::string arrive = "mbarrier.arrive.shared.b64 _, [%s+512];";
  std::string body =
      kInit +
      "setp.lt.u32 %p2, %t, 32; @%p2 bra consume; st.shared.u32 [%w], %t;" +
      arrive + "ret; consume:" + kWait +
      "ld.shared.u32 %r0, [%w+128]; st.global.u32 [%y], %r0;";
  EXPECT_EQ(run(body, {0}, 32, {64, 1, 1024}), count(32, 32));
  EXPECT_TRUE(faults(without(body, arrive), "waits for an mbarrier"));
  EXPECT_TRUE(faults(without(body, kWait), "race"));
  EXPECT_TRUE(faults(without(body, "bar.sync 0;"), "from its initialisation"));
}

TEST_F(Ordering, MBarrierIsNoOrdinaryMemory) {
  EXPECT_TRUE(faults(kWait, "there is no mbarrier"));
  EXPECT_TRUE(
      faults(kInit + "st.shared.u32 [%s+516], 0;", "holds an mbarrier"));
  EXPECT_TRUE(faults(kInit + "mbarrier.arrive.shared.b64 _, [%s+512], 33;",
                     "more than the 32 arrivals"));
  EXPECT_NO_THROW(run(
      kInit + "mbarrier.inval.shared.b64 [%s+512]; st.shared.u32 [%s+516], 0;",
      {0}, 1, {1, 1, 1024}));
}

TEST_F(Ordering, MBarrierCompletesThreadCopies) {
  std::string body = kInit +
                     "cp.async.ca.shared.global [%w], [%x], 4;"
                     "cp.async.mbarrier.arrive.noinc.shared.b64 [%s+512];" +
                     kWait +
                     "ld.shared.u32 %r0, [%w]; st.global.u32 [%y], %r0;";
  EXPECT_EQ(run(body, count(32), 32, {32, 1, 1024}), count(32));
  EXPECT_TRUE(faults(without(body, kWait), "race", {32, 1, 1024}));
}

const std::string kClusterSync =
    "barrier.cluster.arrive; barrier.cluster.wait;";
// %r0 is the block's rank, and %r1 the other block's. %d0 is its output.
const std::string kRanks = R"(
  mov.u32 %r0, %cluster_ctarank; xor.b32 %r1, %r0, 1; mad.wide.u32 %d0, %r1, 128, %y;
  mad.lo.u32 %r2, %r0, 32, %t; mapa.shared::cluster.u32 %r3, %w, %r1;)";
constexpr Shape kPair = {32, 2, 1024, 2};

TEST_F(Ordering, BlocksOfAClusterShareMemory) {
  std::string store = kRanks + "st.shared.u32 [%w], %r2;";
  std::string load =
      "ld.shared::cluster.u32 %r4, [%r3]; st.global.u32 [%d0], %r4;";
  EXPECT_EQ(run(store + kClusterSync + load + kClusterSync, {0}, 64, kPair),
            count(64));
  EXPECT_TRUE(
      faults(store + load + kClusterSync, "may not have started", kPair));
  EXPECT_TRUE(faults(store + kClusterSync + load, "exit", kPair));
  EXPECT_TRUE(
      faults(store + "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" +
                 load + kClusterSync,
             "race", kPair));
  EXPECT_TRUE(faults("", "no whole number of clusters", {32, 3, 0, 2}));
  EXPECT_TRUE(faults("", "at most 8 blocks", {32, 16, 0, 16}));
}

TEST_F(Ordering, AsyncStoresAndCopiesReachAnotherBlock) {
  std::string start =
      kRanks + kInit + kClusterSync +
      "add.u32 %r5, %s, 512; mapa.shared::cluster.u32 %r5, %r5, %r1;"
      "mbarrier.arrive.expect_tx.shared.b64 _, [%s+512], 4;";
  std::string end = kWait +
                    "ld.shared.u32 %r4, [%w]; st.global.u32 [%d0], %r4;" +
                    kClusterSync;
  std::string store = "st.async.shared::cluster.mbarrier::complete_tx::bytes."
                      "u32 [%r3], %r2, [%r5];";
  std::string copy = "st.shared.u32 [%w+128], %r2; fence.proxy.async; @%p0 "
                     "cp.async.bulk.shared::cluster.shared::cta.mbarrier::"
                     "complete_tx::bytes [%r3], [%s+128], 128, [%r5];";
  EXPECT_EQ(run(start + store + end, {0}, 64, kPair), count(64));
  EXPECT_EQ(run(start + copy + end, {0}, 64, kPair), count(64));
  EXPECT_TRUE(faults(start + without(copy, "fence.proxy.async;") + end,
                     "no fence.proxy.async", kPair));
}

TEST_F(Ordering, BulkCopiesGoInAndOut) {
  std::string drain = "cp.async.bulk.wait_group.read 0;";
  std::string body =
      kInit +
      "mbarrier.arrive.expect_tx.shared.b64 _, [%s+512], 8; @%p0 "
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], "
      "[%in], 256, [%s+512];" +
      kWait +
      "@%p0 cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 256; "
      "cp.async.bulk.commit_group;" +
      drain;
  Shape shape = {32, 1, 1024};
  EXPECT_EQ(run(body, count(64), 64, shape), count(64));
  EXPECT_TRUE(faults(without(body, kWait), "in flight", shape));
  EXPECT_TRUE(
      faults(without(body, drain), "exits while a cp.async.bulk", shape));
  EXPECT_TRUE(faults(body + "ld.global.u32 %r0, [%y];", "in flight", shape));
}

} // namespace
} // namespace sparse_opt::emulator
