//===- GPUDeviceTest.cpp - The GPU path, on the emulator ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TestSupport.h"
#include "sparse-opt/Runtime/Model.h"

#include <dlfcn.h>
#include <random>
#include <thread>

using namespace sparse_opt;
using namespace sparse_opt::test;

static constexpr float kTable[] = {1.5, -20, 300, 0.25};

/// A block for each element.
static constexpr char kGatherKernel[] = R"(
.version 8.0
.target sm_80
.address_size 64
.visible .entry gather(.param .u64 ids, .param .u64 table, .param .u64 y,
                       .param .u64 failed) {
  .reg .pred %bad;
  .reg .b32 %block, %id, %value;
  .reg .b64 %address;
  mov.u32 %block, %ctaid.y;
  ld.param.u64 %address, [ids];
  mad.wide.u32 %address, %block, 4, %address;
  ld.global.u32 %id, [%address];
  setp.ge.u32 %bad, %id, 4;
  ld.param.u64 %address, [failed];
  mov.u32 %value, 1;
  @%bad st.global.u32 [%address], %value;
  selp.b32 %id, 0, %id, %bad;
  ld.param.u64 %address, [table];
  mad.wide.u32 %address, %id, 4, %address;
  ld.global.u32 %value, [%address];
  ld.param.u64 %address, [y];
  mad.wide.u32 %address, %block, 4, %address;
  st.global.u32 [%address], %value;
  ret;
})";

static std::vector<float> gather(ExecutionContext &context,
                                 const std::vector<int32_t> &ids) {
  Results results;
  context.run({{"ids", {DType::I32, {std::ssize(ids)}, ids.data()}}}, results);
  return getValues<float>(results.getTensors().at("y"));
}

static void checkRandomGather(ExecutionContext &context, int size) {
  std::mt19937 random(size);
  std::vector<int32_t> ids(size);
  std::vector<float> expected;
  for (int32_t &id : ids) {
    id = random() % std::size(kTable);
    expected.push_back(kTable[id]);
  }
  EXPECT_EQ(gather(context, ids), expected);
}

namespace {

/// How much one of the emulator's counts has grown.
class Counter {
public:
  Counter(const Model &model, const std::string &name)
      : model(model), key(name + "=") {}
  int64_t get() const { return read() - start; }

private:
  int64_t read() const {
    std::string counts = model.getEmulatorCounts();
    return std::stoll(counts.substr(counts.find(key) + key.size()));
  }

  const Model &model;
  std::string key;
  int64_t start = read();
};

class GPUDeviceTest : public FolderTest {
protected:
  GPUDeviceTest() {
    fs::copy_file(getSibling(TEST_MODEL_1), folder / kLibraryFile);
    writeSafetensors(folder / kWeightsFile,
                     {{"table", {DType::F32, {4}, kTable}}});
    // The emulator turns down any machine code, as a newer GPU would ours.
    writeFile(folder / kCubinFile, "\177ELF");
    writeFile(folder / kPtxFile, kGatherKernel);
    writeManifest(folder, {.target = "sm_80",
                           .parameters = {"table"},
                           .checks = {"index out of range"},
                           .kernels = {"gather"},
                           .entryPoints = {{"gather",
                                            {"n"},
                                            {{"ids", DType::I32, {"n"}}},
                                            {{"y", DType::F32, 1}}}}});
  }

  Model load() { return Model(folder, {.emulate = true}); }
};

TEST_F(GPUDeviceTest, RunsAtManySizesFromManyThreads) {
  Model model = load();
  auto run = [&] {
    ExecutionContext context(model);
    for (int size : {3, 0, 40, 5})
      checkRandomGather(context, size);
  };
  std::jthread other(run);
  run();
  EXPECT_NE(model.getEmulatorCounts().find("launches="), std::string::npos);
}

TEST_F(GPUDeviceTest, ReplaysCallsOfKnownSizes) {
  Model model = load();
  ExecutionContext context(model);
  for (int size : {9, 4})
    checkRandomGather(context, size);

  Counter replays(model, "graph_replays"), allocations(model, "allocations"),
      waits(model, "synchronizations");
  for (int size : {9, 4, 9, 7, 4})
    checkRandomGather(context, size);
  EXPECT_EQ(replays.get(), 4);
  EXPECT_EQ(allocations.get(), 0);
  EXPECT_EQ(waits.get(), 5);

  // A replay sees new data, and its checks work.
  EXPECT_EQ(gather(context, {3, 2, 1, 0}),
            (std::vector<float>{0.25, 300, -20, 1.5}));
  EXPECT_ERROR(gather(context, {0, 4, 1, 2}), "index out of range");
  checkRandomGather(context, 4);
  EXPECT_EQ(replays.get(), 7);
}

TEST_F(GPUDeviceTest, ReplaysNothingStale) {
  ExecutionContext context(load());
  // Buffers move as they grow, and there are more sizes than graphs.
  for (int size = 1; size < 40; ++size)
    for (int each : {size, size, 1})
      checkRandomGather(context, each);
}

TEST_F(GPUDeviceTest, TimesNothingUnderEmulation) {
  ExecutionContext context(load());
  Results results;
  int32_t ids[] = {2, 0};
  TensorMap inputs = {{"ids", {DType::I32, {2}, ids}}};
  EXPECT_FALSE(context.timeKernels(inputs, results, {}, "ids"));
  EXPECT_EQ(getValues<float>(results.getTensors().at("y")),
            (std::vector<float>{300, 1.5}));
  EXPECT_ERROR(context.timeKernels(inputs, results, {}, "w"), "no input 'w'");
}

TEST_F(GPUDeviceTest, ReportsFailuresAndRecovers) {
  ExecutionContext context(load());
  EXPECT_ERROR(gather(context, {0, 4, 1}), "index out of range");
  EXPECT_ERROR(gather(context, std::vector<int32_t>(1 << 16)),
               "too large for the kernel 'gather'");
  checkRandomGather(context, 3);
}

TEST_F(GPUDeviceTest, DetectsDamagedKernels) {
  writeFile(folder / kCubinFile, "\177ELG");
  EXPECT_ERROR(load(), "kernels.cubin\" is damaged");
}

TEST_F(GPUDeviceTest, SuggestsTheEmulatorWithoutADriver) {
  if (dlopen("libcuda.so.1", RTLD_LAZY))
    GTEST_SKIP() << "this machine has a CUDA driver";
  EXPECT_ERROR(Model(folder), "use --emulate");
}

} // namespace
