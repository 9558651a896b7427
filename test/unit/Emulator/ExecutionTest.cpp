//===- ExecutionTest.cpp - Control flow, memory and the driver API --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"

#include <algorithm>
#include <numeric>
#include <thread>

namespace sparse_opt::emulator {
namespace {

using Execution = EmulatorTest;
using Driver = EmulatorTest;

TEST_F(Execution, LanesReconvergeAfterALoopPlacedLast) {
  Words input = getRandomWords(40);
  Words output = run(R"(
      ld.global.u32 %r1, [%x]; and.b32 %r1, %r1, 7; mov.u32 %r0, 0;
    head:
      setp.ne.u32 %p0, %r1, 0; @%p0 bra body;
      activemask.b32 %r2; popc.b32 %r2, %r2; add.u32 %r0, %r0, %r2;
      st.global.u32 [%y], %r0; ret;
    body:
      add.u32 %r0, %r0, 100; sub.u32 %r1, %r1, 1; bra.uni head;)",
                     input, 40, {40});
  for (unsigned t = 0; t < 40; ++t)
    EXPECT_EQ(output[t], input[t] % 8 * 100 + (t < 32 ? 32 : 8));
}

TEST_F(Execution, ScopesHaveTheirOwnRegistersAndLabels) {
  std::string scope = "{ .reg .b32 %r0; mov.b32 %r0, 5; bra end; trap; end: "
                      "add.u32 %r1, %r1, %r0; }";
  EXPECT_EQ(run("mov.b32 %r0, 1; mov.b32 %r1, 0;" + scope + scope +
                    "add.u32 %r0, %r0, %r1; st.global.u32 [%y], %r0;",
                {0}, 1, {1}),
            Words{11});
}

TEST_F(Execution, Shuffles) {
  Words input = getRandomWords(128);
  Words output = run(R"(
      ld.global.u32 %r4, [%x];
      shfl.sync.bfly.b32 %r0, %r4, 5, 31, -1;
      shfl.sync.up.b32 %r1, %r4, 3, 0, -1;
      shfl.sync.down.b32 %r2|%p0, %r4, 2, 0x181f, -1; @!%p0 mov.b32 %r2, 0;
      shfl.sync.idx.b32 %r4, %r4, 9, 0x1c1f, -1;
      st.global.v4.u32 [%y], {%r0, %r1, %r2, %r4};)",
                     input, 128, {}, 4);
  for (unsigned t = 0; t < 32; ++t) {
    EXPECT_EQ(output[4 * t], input[4 * (t ^ 5)]);
    EXPECT_EQ(output[4 * t + 1], input[4 * (t < 3 ? t : t - 3)]);
    EXPECT_EQ(output[4 * t + 2], t % 8 < 6 ? input[4 * (t + 2)] : 0);
    EXPECT_EQ(output[4 * t + 3], input[4 * (t / 4 * 4 + 1)]);
  }
}

TEST_F(Execution, Votes) {
  EXPECT_EQ(run(R"(
      setp.lt.u32 %p0, %t, 5; vote.sync.ballot.b32 %r0, !%p0, -1;
      vote.sync.any.pred %p1, %p0, -1; selp.u32 %r1, 1, 0, %p1;
      vote.sync.all.pred %p1, %p0, -1; selp.u32 %r2, 1, 0, %p1;
      bar.warp.sync -1; st.global.v4.u32 [%out], {%r0, %r1, %r2, 7};)",
                {0}, 4),
            (Words{0xffffffe0, 1, 0, 7}));
}

TEST_F(Execution, BarrierOrdersWarpsAndIgnoresExitedThreads) {
  Words input = getRandomWords(80);
  Words output = run(R"(
      .shared .align 4 .b8 tile[320];
      setp.ge.u32 %p0, %t, 80; @%p0 ret;
      mov.u32 %r1, tile; mad.lo.s32 %r2, %t, 4, %r1; mad.lo.s32 %r3, %t, -4, %r1;
      ld.global.nc.u32 %r0, [%x]; st.shared.u32 [%r2], %r0; st.shared.u32 [%w], 0;
      bar.sync 0;
      ld.shared.u32 %r0, [%r3+316]; st.global.u32 [%y], %r0;)",
                     input, 80, {128, 2, 320});
  std::ranges::reverse(input);
  EXPECT_EQ(output, input);
}

TEST_F(Execution, NamedBarrierHandsDataToAConsumer) {
  EXPECT_EQ(run(R"(
      setp.lt.u32 %p0, %t, 32; @%p0 bra consume;
      setp.ge.u32 %p0, %t, 64; @%p0 ret;
      st.shared.u32 [%w+-128], %t; bar.arrive 1, 64; ret;
    consume:
      barrier.sync 1, 64; ld.shared.u32 %r0, [%w]; st.global.u32 [%y], %r0;)",
                {0}, 32, {96, 1, 128})[3],
            35u);
}

TEST_F(Execution, GenericAddressesReachEverySpace) {
  Words input = getRandomWords(32);
  Words output = run(R"(
      .local .align 8 .b8 depot[16];
      ld.u32 %r0, [%x];
      mov.u64 %d0, depot; cvta.local.u64 %d0, %d0; st.u32 [%d0+8], %r0;
      ld.local.s8 %r0, [depot+9];
      cvt.u64.u32 %d1, %w; cvta.shared.u64 %d1, %d1; st.u32 [%d1], %r0;
      cvta.to.shared.u64 %d1, %d1; ld.shared.u32 %r0, [%d1];
      ld.const.u32 %r1, [table+8]; add.u32 %r0, %r0, %r1; st.u32 [%y], %r0;)",
                     input, 32, {32, 1, 128});
  for (unsigned t = 0; t < 32; ++t)
    EXPECT_EQ(int32_t(output[t]), int8_t(input[t] >> 8) + 0x21);
}

TEST_F(Execution, Atomics) {
  Words input = getRandomWords(64);
  Words output = run(R"(
      setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [%s], 0; bar.sync 0;
      ld.global.u32 %r0, [%x]; atom.shared.add.u32 %r1, [%s], %r0; bar.sync 0;
      @%p0 ld.shared.u32 %r1, [%s]; @%p0 red.global.add.u32 [%out], %r1;
      atom.global.max.u32 %r1, [%out+4], %r0;
      red.global.add.f32 [%out+8], 0.5;
      atom.global.cas.b32 %r1, [%out+12], 0, 9;)",
                     input, 4, {64, 3, 4});
  EXPECT_EQ(output, (Words{3 * std::accumulate(input.begin(), input.end(), 0u),
                           std::ranges::max(input),
                           std::bit_cast<uint32_t>(96.0f), 9}));
}

TEST_F(Execution, AsyncCopyFillsWithZeros) {
  Words input = getRandomWords(128);
  Words output = run(R"(
      mad.lo.u32 %r4, %t, 16, %s; rem.u32 %r5, %t, 5; mul.lo.u32 %r5, %r5, 4;
      setp.eq.u32 %p0, %r5, 0; selp.u64 %d0, 0, %x, %p0;
      cp.async.cg.shared.global [%r4], [%d0], 16, %r5; cp.async.commit_group;
      cp.async.ca.shared.global [%w+512], [%x], 4; cp.async.commit_group;
      cp.async.wait_group 1;
      ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%r4];
      st.global.v4.u32 [%y], {%r0, %r1, %r2, %r3};
      cp.async.wait_all; ld.shared.u32 %r0, [%w+512];)",
                     input, 128, {32, 1, 640}, 4);
  for (unsigned i = 0; i < 128; ++i)
    EXPECT_EQ(output[i], i % 4 < i / 4 % 5 ? input[i] : 0);
}

TEST_F(Execution, CountsBytesAndBankConflicts) {
  auto count = [&](const std::string &name, const std::string &body) {
    uint64_t before = getCount(name);
    run(body, Words(32), 32, {32, 1, 4096});
    return getCount(name) - before;
  };
  auto countConflicts = [&](const std::string &stride,
                            const std::string &store) {
    return count("shared_bank_conflicts",
                 "mul.lo.u32 %r0, %t, " + stride + "; st.shared" + store);
  };
  EXPECT_EQ(countConflicts("0", ".u32 [%r0], 0;"), 0u);
  EXPECT_EQ(countConflicts("4", ".u32 [%r0], 0;"), 0u);
  EXPECT_EQ(countConflicts("128", ".u32 [%r0], 0;"), 31u);
  EXPECT_EQ(countConflicts("16", ".v4.u32 [%r0], {0, 0, 0, 0};"), 0u);
  EXPECT_EQ(countConflicts("32", ".v4.u32 [%r0], {0, 0, 0, 0};"), 4u);
  EXPECT_EQ(count("global_bytes_read", "ld.global.u32 %r0, [%x];"), 128u);
  EXPECT_EQ(count("global_bytes_written", "st.global.u16 [%y], 0;"), 64u);
  EXPECT_EQ(count("launches", ""), 1u);
}

TEST_F(Driver, ReportsComputeCapability90) {
  int major = 0, minor = 1;
  check(cuDeviceGetAttribute(&major, 75, 0));
  check(cuDeviceGetAttribute(&minor, 76, 0));
  EXPECT_EQ(major * 10 + minor, 90);
  EXPECT_EQ(cuDeviceGet(&major, 1), Status::InvalidDevice);
}

TEST_F(Driver, RefusesMachineCodeAndDamagedText) {
  Module *module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, "\177ELF"), Status::NoBinaryForGpu);
  EXPECT_EQ(cuModuleLoadData(&module, ".version 8.5 .target sm_100a"),
            Status::InvalidPtx);
  std::string entry = ".version 8.5 .entry k(.param .b8 p[4]) { .reg .b32 "
                      "r<2>; /**/ ld.param.b32 r1, [p+0]; }";
  for (size_t length = entry.find("entry"); length < entry.size(); ++length)
    EXPECT_EQ(cuModuleLoadData(&module, entry.substr(0, length).c_str()),
              Status::InvalidPtx);
  check(cuModuleLoadData(&module, entry.c_str()));
  Kernel *kernel = nullptr;
  EXPECT_EQ(cuModuleGetFunction(&kernel, module, "other"), Status::NotFound);
  check(cuModuleGetFunction(&kernel, module, "k"));
  check(cuModuleUnload(module));
  EXPECT_EQ(launch(kernel, {}, 0, 0), Status::InvalidHandle);
}

TEST_F(Driver, LargeSharedMemoryNeedsOptingIn) {
  Kernel *kernel = load("");
  EXPECT_EQ(launch(kernel, {32, 1, 48 * 1024}, 0, 0), Status::Success);
  EXPECT_EQ(launch(kernel, {32, 1, 48 * 1024 + 1}, 0, 0), Status::InvalidValue);
  EXPECT_EQ(cuFuncSetAttribute(kernel, 8, 164 * 1024), Status::InvalidValue);
  check(cuFuncSetAttribute(kernel, 8, 100 * 1024));
  EXPECT_EQ(launch(kernel, {32, 1, 100 * 1024}, 0, 0), Status::Success);
}

TEST_F(Driver, EnforcesLaunchLimits) {
  EXPECT_TRUE(faults("", "block size 1025", {1025}));
  EXPECT_TRUE(faults("", "grid size 0", {32, 0}));
  EXPECT_EQ(cuLaunchKernel(load(""), 1, 65536, 1, 32, 1, 1, 0, nullptr, nullptr,
                           nullptr),
            Status::InvalidValue);
}

TEST_F(Driver, EachThreadNeedsAContext) {
  std::thread([] {
    EXPECT_EQ(cuCtxSynchronize(), Status::InvalidContext);
  }).join();
}

TEST_F(Driver, StreamsFillAndCopy) {
  Stream *stream = nullptr;
  check(cuStreamCreate(&stream, 0));
  DevicePointer buffer = allocate(2);
  Words words = {5, 0};
  check(cuMemsetD8Async(buffer, 0xab, 4, stream));
  check(cuMemcpyHtoDAsync_v2(buffer + 4, words.data(), 4, stream));
  check(cuMemcpyDtoHAsync_v2(words.data(), buffer, 8, stream));
  check(cuStreamSynchronize(stream));
  EXPECT_EQ(words, (Words{0xabababab, 5}));
  check(cuStreamDestroy_v2(stream));
  EXPECT_EQ(cuStreamSynchronize(stream), Status::InvalidHandle);
}

} // namespace
} // namespace sparse_opt::emulator
