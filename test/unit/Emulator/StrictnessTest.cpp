//===- StrictnessTest.cpp - What hardware would let pass ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"

namespace sparse_opt::emulator {
namespace {

using Strictness = EmulatorTest;

const std::string kCopy = "cp.async.ca.shared.global [%w], [%x], 4;";
const std::string kCommit = "cp.async.commit_group;";

TEST_F(Strictness, MessageNamesThePlace) {
  EXPECT_TRUE(faults(
      "mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 64, %t;\n"
      "setp.eq.u32 %p0, %r0, 101; @%p0 trap;",
      "kernel 'test', PTX line 14, block (1, 0, 0), thread (37, 0, 0): trap",
      {64, 2}));
}

TEST_F(Strictness, UnwrittenGlobalMemory) {
  EXPECT_TRUE(faults("st.global.u16 [%y], 0; ld.global.u32 %r0, [%y];",
                     "unwritten global memory at offset 2"));
  uint32_t word = 0;
  EXPECT_EQ(cuMemcpyDtoH_v2(&word, allocate(1), 4), Status::LaunchFailed);
}

TEST_F(Strictness, UnwrittenSharedMemory) {
  EXPECT_TRUE(faults("st.shared.u16 [%w], 0; ld.shared.u32 %r0, [%w];",
                     "unwritten shared memory at offset 2"));
  EXPECT_TRUE(
      faults("mov.u32 %r0, %ctaid.x; setp.eq.u32 %p0, %r0, 0;"
             "@%p0 st.shared.u32 [%w], 0; ld.shared.u32 %r0, [%w];",
             "block (1, 0, 0), thread (0, 0, 0): read of unwritten shared",
             {32, 2, 128}));
}

TEST_F(Strictness, OutOfBounds) {
  EXPECT_TRUE(faults("ld.global.u32 %r0, [%in+1024];",
                     "out-of-bounds global read of 4 bytes at offset 1024"));
  EXPECT_TRUE(faults("st.global.u32 [%out+-4], 0;",
                     "out-of-bounds global write of 4 bytes at offset -4"));
  EXPECT_TRUE(faults("st.shared.u32 [%s+1024], 0;", "out-of-bounds shared"));
  EXPECT_TRUE(faults(".local .b32 a[2]; st.local.u32 [a+8], 0;",
                     "out-of-bounds local"));
  EXPECT_TRUE(faults("ld.param.u32 %r0, [out+8];", "out-of-bounds parameter"));
}

TEST_F(Strictness, UseAfterFree) {
  DevicePointer buffer = upload({1});
  check(cuMemFree_v2(buffer));
  EXPECT_EQ(launch(load("ld.global.u32 %r0, [%in];"), {}, buffer, 0),
            Status::IllegalAddress);
  EXPECT_EQ(cuMemFree_v2(buffer), Status::InvalidValue);
}

TEST_F(Strictness, Misalignment) {
  EXPECT_TRUE(faults("ld.global.v2.u32 {%r0, %r1}, [%x];",
                     "misaligned access of 8 bytes"));
  EXPECT_TRUE(
      faults("st.shared.u32 [%w+2], 0;", "misaligned access of 4 bytes"));
  EXPECT_TRUE(faults("cp.async.cg.shared.global [%s], [%in+8], 16;",
                     "misaligned access of 16 bytes"));
}

TEST_F(Strictness, ReadAfterWriteRace) {
  EXPECT_TRUE(faults("st.shared.u32 [%w], 0; ld.shared.u32 %r0, [%s];",
                     "this read by warp 1 from a write by warp 0"));
}

TEST_F(Strictness, WriteAfterReadRace) {
  EXPECT_TRUE(
      faults("st.shared.u32 [%w], 0; bar.sync 0; ld.shared.u32 %r0, [%s];"
             "setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [%s], 1;",
             "this write by warp 0 from a read by warp 1"));
}

TEST_F(Strictness, WriteAfterWriteRace) {
  EXPECT_TRUE(faults("st.shared.u32 [%s], %t;",
                     "this write by warp 1 from a write by warp 0"));
}

TEST_F(Strictness, NamedBarrierOrdersOnlyItsWarps) {
  EXPECT_TRUE(faults("st.shared.u32 [%w], 0; shr.u32 %r0, %t, 5; bar.sync %r0, "
                     "32; ld.shared.u32 %r0, [%s];",
                     "race"));
}

TEST_F(Strictness, AsyncCopyCompletesAsLateAsAllowed) {
  std::string read = "bar.sync 0; ld.shared.u32 %r0, [%w];";
  EXPECT_TRUE(faults(kCopy + kCommit + read, "in flight"));
  EXPECT_TRUE(
      faults(kCopy + kCommit + "cp.async.wait_group 1;" + read, "in flight"));
  EXPECT_TRUE(faults(kCopy + "cp.async.wait_group 0;" + read, "in flight"));
  EXPECT_TRUE(faults(kCopy + "st.shared.u32 [%w], 0;", "in flight"));
}

TEST_F(Strictness, AsyncCopyNeedsABarrierAfterTheWait) {
  EXPECT_TRUE(
      faults(kCopy + "bar.sync 0; cp.async.wait_all; ld.shared.u32 %r0, [%s];",
             "race"));
}

TEST_F(Strictness, AsyncCopyMustNotOverwriteWhatIsBeingRead) {
  EXPECT_TRUE(
      faults("st.shared.u32 [%w], 0; bar.sync 0; ld.shared.u32 %r0, [%s];"
             "setp.eq.u32 %p0, %t, 0; @%p0 " +
                 kCopy,
             "this write by warp 0 from a read by warp 1"));
}

TEST_F(Strictness, IllegalSparseMetadata) {
  auto mma = [](const std::string &form, const std::string &metadata) {
    return "mov.b32 %r9, " + metadata + "; mma." + form +
           ".sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "
           "{%r0, %r1}, {%t, %t}, {%t, %t}, {%t, %t}, %r9, 0;";
  };
  EXPECT_TRUE(faults(mma("sp", "0"), "illegal sparse metadata 0x0"));
  EXPECT_TRUE(faults(mma("sp::ordered_metadata", "0x44144444"),
                     "illegal sparse metadata 0x1 for row 8, chunk 1"));
  EXPECT_NO_THROW(run(mma("sp", "0x44144444"), {0}, 1));
}

TEST_F(Strictness, BarrierDeadlock) {
  EXPECT_TRUE(faults("shr.u32 %r0, %t, 5; bar.sync %r0;", "deadlock"));
  EXPECT_TRUE(faults("bar.sync 0, 96;", "deadlock"));
  EXPECT_TRUE(faults("setp.lt.u32 %p0, %t, 7; @%p0 bra other; bar.sync 0; ret; "
                     "other: bar.sync 0;",
                     "deadlock"));
}

TEST_F(Strictness, WarpWideInstructionsNeedTheirLanes) {
  EXPECT_TRUE(faults("movmatrix.sync.aligned.m8n8.trans.b16 %r0, %t;",
                     "needs all 32 lanes", {16}));
  EXPECT_TRUE(faults("bar.warp.sync 0xffff;", "not in its own member mask"));
}

TEST_F(Strictness, UnknownInstructions) {
  EXPECT_TRUE(
      faults("frob.u32 %r0;", "PTX line 13: unknown instruction 'frob.u32'"));
  EXPECT_TRUE(faults("add.cc.u32 %r0, %t, %t;", "unknown modifier '.cc'"));
  EXPECT_TRUE(faults("add.u32 %r0, %t;", "too few operands"));
  EXPECT_TRUE(faults("mov.u32 %r0, %clock;", "unknown name '%clock'"));
  EXPECT_TRUE(faults("bra nowhere;", "unknown label 'nowhere'"));
}

} // namespace
} // namespace sparse_opt::emulator
