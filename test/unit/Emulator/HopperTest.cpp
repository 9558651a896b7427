//===- HopperTest.cpp - Tensor copies, wgmma and graphs -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// test_emulator_cutlass.py checks the layouts against CUTLASS. These tests are
// for the forms that its sparse kernels do not use.
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"

namespace sparse_opt::emulator {
namespace {

using Hopper = EmulatorTest;

/// A map of a matrix of 32-bit integers.
struct Tiling {
  Status encode(DevicePointer address) {
    return cuTensorMapEncodeTiled(
        map, /*dataType=*/2, /*rank=*/2, address, sizes, &stride, box, steps,
        /*interleave=*/0, swizzle, /*l2Promotion=*/0, fill);
  }

  alignas(64) uint32_t map[32] = {};
  uint64_t sizes[2] = {6, 5}, stride = 32;
  uint32_t box[2] = {8, 8}, steps[2] = {1, 1};
  unsigned swizzle = 0, fill = 0;
};

TEST_F(Hopper, TensorMapsObeyTheDriversRules) {
  DevicePointer matrix = allocate(40);
  EXPECT_EQ(Tiling().encode(matrix), Status::Success);
  EXPECT_EQ(Tiling().encode(matrix + 8), Status::InvalidValue);
  for (Tiling bad : {Tiling{.sizes = {6, 0}},
                     {.stride = 24},
                     {.box = {6, 8}},
                     {.box = {8, 257}},
                     {.steps = {1, 9}},
                     {.box = {16, 8}, .swizzle = 1},
                     {.fill = 1}})
    EXPECT_EQ(bad.encode(matrix), Status::InvalidValue);
}

TEST_F(Hopper, TensorCopiesFillAndSwizzle) {
  Words matrix = getRandomWords(40);
  for (unsigned swizzle : {0, 1}) {
    Tiling tiling{.swizzle = swizzle};
    check(tiling.encode(upload(matrix)));
    Words tile = run(R"(
      elect.sync _|%p0, -1; @%p0 mbarrier.init.shared.b64 [%s+512], 1;
      @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+512], 256;
      @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%in, {0, -1}], [%s+512];
      wait: mbarrier.try_wait.parity.shared.b64 %p1, [%s+512], 0; @!%p1 bra wait;
      ld.shared.u32 %r0, [%w]; st.global.u32 [%y], %r0;
      ld.shared.u32 %r0, [%w+128]; st.global.u32 [%y+128], %r0;)",
                     Words(tiling.map, tiling.map + 32), 64, {32, 1, 1024});
    for (unsigned row = 0; row < 8; ++row)
      for (unsigned column = 0; column < 8; ++column) {
        // The 32-byte swizzle swaps the halves of rows 4 to 7.
        unsigned place = 8 * row + (column ^ (swizzle ? row & 4 : 0));
        bool inside = row >= 1 && row <= 5 && column < 6;
        EXPECT_EQ(tile[place], inside ? matrix[8 * (row - 1) + column] : 0);
      }
  }
  EXPECT_TRUE(faults(
      "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%in, {0}], [%s];",
      "not a tensor map"));
}

// The threads' first four words go to shared memory, where B is, without a
// swizzle. The next four are A, and then comes the metadata.
std::string multiply(const std::string &wgmma) {
  return R"(
    ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%x]; mad.lo.u32 %r9, %t, 16, %s;
    st.shared.v4.u32 [%r9], {%r0, %r1, %r2, %r3}; fence.proxy.async; bar.sync 0;
    mov.u64 %d0, 0x80000; ld.global.u32 %r8, [%x+32];
    wgmma.fence.sync.aligned; ld.global.v4.u32 {%r4, %r5, %r6, %r7}, [%x+16];
    wgmma.fence.aligned.sync;)" +
         wgmma + R"(
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    st.global.v4.u32 [%y], {%r10, %r11, %r12, %r13};)";
}
const std::string kOperands =
    " {%r10, %r11, %r12, %r13}, {%r4, %r5, %r6, %r7}, %d0, ";
const std::string kDense =
    "wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.u8" + kOperands + "0;";
const std::string kSparse =
    "wgmma.mma_async.sp.sync.aligned.m64n8k64.s32.s8.u8" + kOperands +
    "%r8, 0, 0;";
constexpr unsigned kStride = 12;
constexpr Shape kWarpgroup = {128, 1, 2048};

TEST_F(Hopper, WgmmaTakesAFromRegisters) {
  Words input = getRandomWords(128 * kStride);
  for (unsigned thread = 0; thread < 128; ++thread)
    for (unsigned j = 0; j < 8; ++j) {
      uint32_t &word = input[thread * kStride + 8];
      word = word << 4 | "\x4\x8\x9\xc\xd\xe"[random() % 6];
    }
  auto getByte = [&](unsigned thread, unsigned byte) -> uint8_t {
    return input[thread * kStride + byte / 4] >> byte % 4 * 8;
  };

  for (bool sparse : {false, true}) {
    Words output = run(multiply(sparse ? kSparse : kDense), input,
                       128 * kStride, kWarpgroup, kStride);
    for (unsigned row = 0; row < 64; ++row)
      for (unsigned column = 0; column < 8; ++column) {
        unsigned quad = row / 16 * 32 + row % 8 * 4, half = row / 8 % 2;
        int32_t sum = 0;
        for (unsigned i = 0; i < 32; ++i) {
          uint32_t word = input[(quad + i / 16 * 2 + half) * kStride + 8];
          unsigned k = sparse ? i / 2 * 4 + (word >> i % 16 * 2 & 3) : i;
          sum += int8_t(getByte(quad + i % 16 / 4,
                                16 + i / 16 * 8 + half * 4 + i % 4)) *
                 getByte(k / 16 * 8 + column, k % 16);
        }
        EXPECT_EQ(
            int32_t(
                output[(quad + column / 2) * kStride + 2 * half + column % 2]),
            sum);
      }
  }
}

TEST_F(Hopper, WgmmaOwnsItsOperandsUntilTheWait) {
  auto fails = [&](const std::string &body, const std::string &cause) {
    return faults("mov.u64 %x, %in; mov.u64 %y, %out;" + body, cause,
                  kWarpgroup);
  };
  EXPECT_TRUE(fails(without(multiply(kDense), "wgmma.fence.aligned.sync;"),
                    "no wgmma.fence"));
  EXPECT_TRUE(fails(without(multiply(kDense), "fence.proxy.async;"),
                    "no fence.proxy.async"));
  EXPECT_TRUE(
      fails(multiply(kDense + "mov.b32 %r14, %r10; add.u32 %r14, %r14, 1;"),
            "wait_group must come first"));
  EXPECT_TRUE(fails(multiply(kDense + "mov.b32 %r5, 1;"), "was overwritten"));
  EXPECT_TRUE(fails(multiply(kSparse + "mov.b32 %r8, 1;"), "was overwritten"));
  EXPECT_TRUE(
      fails(multiply(kDense + "st.shared.u32 [%s], 1;"), "while a wgmma"));
  EXPECT_TRUE(fails(multiply("mov.b32 %r4, 1;" + kSparse),
                    "illegal sparse metadata 0x0"));
  EXPECT_TRUE(fails(multiply("setp.ge.u32 %p0, %t, 96; @%p0 ret;" + kDense),
                    "the rest of its warpgroup"));
}

TEST_F(Hopper, StoringAMatrixUndoesLoadingIt) {
  Words input = getRandomWords(32);
  EXPECT_EQ(run(R"(
    ld.global.u32 %r0, [%x]; mad.lo.u32 %r1, %t, 16, %s;
    stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r1], {%r0};
    ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r2}, [%r1]; st.global.u32 [%y], %r2;)",
                input, 32, {32, 1, 128}),
            input);
}

TEST_F(Hopper, AGraphRunsWhenLaunchedAndNotWhenCaptured) {
  Kernel *kernel = load("red.global.add.u32 [%out], 1;");
  DevicePointer in = 0, out = upload({0});
  void *parameters[] = {&in, &out};
  Stream *stream = nullptr;
  Graph *graph = nullptr, *executable = nullptr;
  check(cuStreamCreate(&stream, 0));
  check(cuStreamBeginCapture_v2(stream, 0));
  check(
      cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, nullptr));
  EXPECT_EQ(cuStreamSynchronize(stream), Status::StreamCaptureUnsupported);
  check(cuStreamEndCapture(stream, &graph));
  EXPECT_EQ(cuGraphLaunch(graph, stream), Status::InvalidHandle);
  check(cuGraphInstantiateWithFlags(&executable, graph, 0));
  check(cuGraphDestroy(graph));
  for (int i = 0; i < 3; ++i)
    check(cuGraphLaunch(executable, stream));
  uint32_t total = 0;
  check(cuMemcpyDtoH_v2(&total, out, 4));
  EXPECT_EQ(total, 3u);
}

} // namespace
} // namespace sparse_opt::emulator
