//===- ModelTest.cpp - Loading and running models -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ModelFixture.h"

#include <cstring>
#include <thread>

using namespace sparse_opt;
using namespace sparse_opt::test;

static thread_local int64_t numAllocations = 0;

// The linker sends calls of `operator new` here.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" void *__real__Znwm(size_t size);
extern "C" void *__wrap__Znwm(size_t size) {
  ++numAllocations;
  return __real__Znwm(size);
}
// NOLINTEND(readability-identifier-naming)

namespace {

TEST_F(ModelTest, EachContextOwnsItsState) {
  manifest.state = {"table"};
  compile();
  Model model(folder);
  ExecutionContext changed(model, 1), other(model, 1);
  std::vector<float> zeros(6);
  changed.setState("table", {DType::F32, {3, 2}, zeros.data()});
  EXPECT_EQ(getValues<float>(changed.getState("table")), zeros);

  Sample sample(5);
  sample.check(other, results);
  sample.y = sample.x;
  sample.check(changed, results);
  EXPECT_ERROR(changed.getState("unused"), "no mutable parameter 'unused'");
  EXPECT_ERROR(changed.setState("table", {DType::F32, {6}, zeros.data()}),
               "is F32 [6], but the model has F32 [3, 2]");
}

TEST_F(ModelTest, RunsAtManySizes) {
  for (int numThreads : {1, 3}) {
    ExecutionContext context(Model(folder), numThreads);
    for (int64_t rows : {0, 1, 7, 1000, 2})
      Sample(rows).check(context, results);
  }
}

TEST_F(ModelTest, IsSharedBetweenThreads) {
  Model model(folder);
  std::vector<std::jthread> callers;
  for (int64_t rows : {5, 50, 500})
    callers.emplace_back([&, rows] {
      ExecutionContext context(model, 2);
      Results own;
      for (int i = 0; i < 20; ++i)
        Sample(rows + i).check(context, own);
    });
}

TEST_F(ModelTest, AllocatesNothingInSteadyState) {
  ExecutionContext context(Model(folder), 2);
  Sample large(100), small(10);
  context.run(large.inputs, results);
  const void *data = results.getTensors().at("y").data;
  int64_t before = numAllocations;
  context.run(small.inputs, results);
  context.run(large.inputs, results);
  EXPECT_GT(before, 0);
  EXPECT_EQ(numAllocations, before);
  EXPECT_EQ(results.getTensors().at("y").data, data);
}

TEST_F(ModelTest, AcceptsUnalignedInputs) {
  Sample sample(4);
  alignas(8) char bytes[33];
  sample.inputs["ids"].data = std::memcpy(bytes + 1, sample.ids.data(), 32);
  ExecutionContext context{Model(folder)};
  sample.check(context, results);
}

TEST_F(ModelTest, ExplainsUnfitInputs) {
  Sample sample(4);
  auto runWith = [&](const char *name, DType dtype,
                     std::vector<int64_t> shape) {
    TensorMap inputs = sample.inputs;
    inputs[name] = {dtype, std::move(shape), sample.x.data()};
    run(inputs);
  };
  EXPECT_ERROR(run({}), "missing input 'ids' of type I64 and shape [rows]");
  EXPECT_ERROR(runWith("z", DType::F32, {}),
               "unknown input 'z'; the model's inputs are 'ids', 'x'");
  EXPECT_ERROR(runWith("x", DType::I32, {4, 2}),
               "'x' has type I32, but the model expects F32");
  EXPECT_ERROR(runWith("x", DType::F32, {8}),
               "[8] of rank 1, but the model expects [rows, 2]");
  EXPECT_ERROR(runWith("x", DType::F32, {4, 1}),
               "[4, 1], but the model expects [rows, 2]");
  EXPECT_ERROR(runWith("x", DType::F32, {3, 2}),
               "'rows' is 3, but it is 4 in input 'ids'");
  EXPECT_ERROR(runWith("x", DType::F32, {-1, 2}), "negative dimension");
  EXPECT_ERROR(run(sample.inputs, "train"), "unknown entry point 'train'");
}

TEST_F(ModelTest, RefusesToOverwriteItsInput) {
  Sample sample(4);
  run(sample.inputs);
  sample.inputs["x"] = results.getTensors().at("y");
  EXPECT_ERROR(run(sample.inputs), "'x' lies in the results");
}

TEST_F(ModelTest, ReportsFailedChecksAndRecovers) {
  ExecutionContext context{Model(folder)};
  EXPECT_ERROR(context.run(Sample(1001).inputs, results), "too many rows");
  Sample bad(9);
  bad.ids[5] = 3;
  EXPECT_ERROR(context.run(bad.inputs, results), "index out of range");
  Sample(9).check(context, results);
}

TEST_F(ModelTest, ReportsImpossibleSizes) {
  EXPECT_ERROR(run(getEmptyInput(1LL << 55), "version"), "out of memory");
  EXPECT_ERROR(run(getEmptyInput(1LL << 62), "version"), "overflows");
}

TEST_F(ModelTest, LoadsNewCodeAtTheSamePath) {
  Model first(folder);
  compile(TEST_MODEL_2);
  Model second(folder);
  auto getVersion = [&](const Model &model) {
    ExecutionContext(model).run(getEmptyInput(0), results, "version");
    return getValues<int32_t>(results.getTensors().at("version")).at(0);
  };
  EXPECT_EQ(getVersion(first), 1);
  EXPECT_EQ(getVersion(second), 2);
}

TEST_F(ModelTest, DetectsMissingAndDamagedFiles) {
  EXPECT_ERROR(Model(folder / "absent"), "is not a compiled model");
  for (const char *name : {kManifestFile, kLibraryFile, kWeightsFile}) {
    SCOPED_TRACE(name);
    std::string damaged = std::string(name) + "\" is damaged";
    std::string original = readFile(folder / name);
    std::string flipped = original;
    flipped[flipped.size() - 2] ^= 1;
    for (const std::string &contents :
         {flipped, original.substr(0, original.size() / 2), std::string()}) {
      writeFile(folder / name, contents);
      EXPECT_ERROR(Model(folder), damaged);
    }
    fs::remove(folder / name);
    EXPECT_ERROR(Model(folder), "No such file");
    compile();
  }
}

TEST_F(ModelTest, DetectsAnEditedManifest) {
  std::string original = readFile(folder / kManifestFile);
  auto loadWith = [&](std::string_view from, std::string_view to) {
    writeFile(
        folder / kManifestFile,
        std::string(original).replace(original.find(from), from.size(), to));
    Model model(folder);
  };
  EXPECT_ERROR(loadWith("\"rank\": 2", "\"rank\": 1"), "is damaged");
  EXPECT_ERROR(loadWith("\"formatVersion\": 2", "\"formatVersion\": 3"),
               "has format version 3, but this runtime reads versions 1 to 2");
}

TEST_F(ModelTest, ChecksProcessorFeatures) {
  manifest.cpuFeatures = {"avx9000"};
#ifdef __x86_64__
  manifest.cpuFeatures.insert(manifest.cpuFeatures.begin(), "sse2");
#endif
  compile();
  EXPECT_ERROR(Model(folder), "this machine lacks: avx9000");
}

TEST_F(ModelTest, EmulatesOnlyGPUCode) {
  EXPECT_ERROR(Model(folder, {.emulate = true}), "compiled for the CPU");
}

} // namespace
