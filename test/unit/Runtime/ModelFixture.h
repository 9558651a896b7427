//===- ModelFixture.h - A small compiled model ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_TEST_UNIT_RUNTIME_MODELFIXTURE_H
#define SPARSE_OPT_TEST_UNIT_RUNTIME_MODELFIXTURE_H

#include "TestSupport.h"
#include "sparse-opt/Runtime/AtomicOutput.h"
#include "sparse-opt/Runtime/Model.h"

#include <random>

namespace sparse_opt::test {

inline constexpr float kTable[3][2] = {{1, 2}, {30, 40}, {500, 600}};

/// Random inputs of the main entry point, and the output that they should give.
struct Sample {
  explicit Sample(int64_t rows) {
    std::mt19937 random(rows);
    for (int64_t row = 0; row < rows; ++row) {
      ids.push_back(random() % std::size(kTable));
      for (float entry : kTable[ids.back()]) {
        x.push_back(random() % 1000);
        y.push_back(x.back() + entry);
      }
    }
    inputs = {{"ids", {DType::I64, {rows}, ids.data()}},
              {"x", {DType::F32, {rows, 2}, x.data()}}};
  }

  void check(ExecutionContext &context, Results &results) const {
    context.run(inputs, results);
    const TensorView &output = results.getTensors().at("y");
    EXPECT_EQ(output.shape, inputs.at("x").shape);
    EXPECT_EQ(getValues<float>(output), y);
  }

  std::vector<int64_t> ids;
  std::vector<float> x, y;
  TensorMap inputs;
};

class ModelTest : public FolderTest {
protected:
  ModelTest() { compile(); }

  void compile(const char *library = TEST_MODEL_1) {
    AtomicOutput output(folder, AtomicOutput::Kind::ModelFolder);
    fs::copy_file(getSibling(library), output.getPath() / kLibraryFile);
    writeSafetensors(output.getPath() / kWeightsFile,
                     {{"table", {DType::F32, {3, 2}, kTable}},
                      {"unused", {DType::U8, {3}, kTable}}},
                     sparse_opt::abi::kBufferAlignment);
    writeManifest(output.getPath(), manifest);
    output.commit();
  }

  void run(const TensorMap &inputs, std::string_view entryPoint = {}) {
    ExecutionContext(Model(folder)).run(inputs, results, entryPoint);
  }

  static TensorMap getEmptyInput(int64_t width) {
    return {{"empty", {DType::U8, {0, width}}}};
  }

  Manifest manifest{.parameters = {"unused", "table"},
                    .checks = {"too many rows", "index out of range"},
                    .entryPoints = {{"version",
                                     {"width"},
                                     {{"empty", DType::U8, {0, "width"}}},
                                     {{"version", DType::I32, 0}}},
                                    {"main",
                                     {"rows"},
                                     {{"ids", DType::I64, {"rows"}},
                                      {"x", DType::F32, {"rows", 2}}},
                                     {{"y", DType::F32, 2}}}}};
  Results results;
};

} // namespace sparse_opt::test

#endif // SPARSE_OPT_TEST_UNIT_RUNTIME_MODELFIXTURE_H
