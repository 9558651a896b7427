//===- CAPITest.cpp - The C API of the runtime ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ModelFixture.h"
#include "sparse-opt-c/Runtime.h"
#include "sparse-opt/Version.h"

#include <malloc.h>
#include <thread>
#include <utility>

using namespace sparse_opt;
using namespace sparse_opt::test;

namespace {
struct Call : Sample {
  explicit Call(int64_t rows) : Sample(rows), shape{rows, 2} {}

  bool run(const SparseOptModel *model) {
    return sparseOptModelRun(model, tensors, 2, &output, 1);
  }

  void checkAndRelease() {
    const DLTensor &tensor = output->dl_tensor;
    EXPECT_EQ(tensor.ndim, 2);
    EXPECT_EQ(tensor.dtype.code, kDLFloat);
    EXPECT_EQ(tensor.strides[0], 2);
    EXPECT_EQ(getValues<float>(
                  {DType::F32, {tensor.shape, tensor.shape + 2}, tensor.data}),
              y);
    output->deleter(output);
  }

  int64_t shape[2];
  DLTensor tensors[2] = {{ids.data(), {kDLCPU}, 1, {kDLInt, 64, 1}, shape},
                         {x.data(), {kDLCPU}, 2, {kDLFloat, 32, 1}, shape}};
  DLManagedTensor *output = nullptr;
};

class CAPITest : public ModelTest {
protected:
  ~CAPITest() override { sparseOptModelDestroy(model); }

  template <typename Damage>
  std::string getFailure(Damage damage) {
    Call call(3);
    damage(call.tensors[1]);
    EXPECT_FALSE(call.run(model));
    EXPECT_EQ(call.output, nullptr);
    return sparseOptGetLastError();
  }

  SparseOptModel *model = sparseOptModelLoad(folder.c_str(), nullptr);
};
} // namespace

TEST_F(CAPITest, DescribesTheModel) {
  EXPECT_STREQ(sparseOptGetVersion(), SPARSE_OPT_VERSION);
  size_t count;
  const SparseOptPort &x = sparseOptModelGetInputs(model, &count)[1];
  EXPECT_EQ(count, 2u);
  EXPECT_STREQ(x.name, "x");
  EXPECT_EQ(std::vector(x.shape, x.shape + x.rank),
            (std::vector<int64_t>{-1, 2}));

  SparseOptModelOptions options = {.entryPoint = "version"};
  SparseOptModel *other = sparseOptModelLoad(folder.c_str(), &options);
  EXPECT_STREQ(sparseOptModelGetOutputs(other, &count)->name, "version");
  sparseOptModelDestroy(other);
}

TEST_F(CAPITest, IsCalledFromSeveralThreads) {
  std::vector<std::jthread> callers;
  for (int64_t rows : {0, 5, 50, 500})
    callers.emplace_back([this, rows] {
      Call call(rows);
      for (int i = 0; i < 100; ++i) {
        ASSERT_TRUE(call.run(model));
        call.checkAndRelease();
      }
    });
}

TEST_F(CAPITest, TakesNoMoreMemoryAfterManyCalls) {
  constexpr int kMostRows = 64;
  auto call = [&](int count) {
    for (int i = 0; i < count && !HasFailure(); ++i) {
      Call call(i * 7 % kMostRows);
      ASSERT_TRUE(call.run(model));
      call.checkAndRelease();
    }
  };
  // A sanitizer's heap is not counted here, but it reports leaks itself.
  auto getHeapBytes = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  call(kMostRows);
  size_t before = getHeapBytes();
  call(100'000);
  EXPECT_LE(getHeapBytes(), before + 1024);
}

TEST_F(CAPITest, ReportsWhatTheMachineLacks) {
  SparseOptModelOptions options = {.entryPoint = "version"};
  SparseOptModel *hungry = sparseOptModelLoad(folder.c_str(), &options);
  int64_t shape[] = {0, 1LL << 55};
  DLTensor input = {nullptr, {kDLCPU}, 2, {kDLUInt, 8, 1}, shape};
  DLManagedTensor *output;
  EXPECT_FALSE(sparseOptModelRun(hungry, &input, 1, &output, 1));
  EXPECT_TRUE(
      std::string(sparseOptGetLastError()).starts_with("out of memory"));
  shape[1] = 1;
  ASSERT_TRUE(sparseOptModelRun(hungry, &input, 1, &output, 1));
  output->deleter(output);
  sparseOptModelDestroy(hungry);

  manifest.cpuFeatures = {"avx9000"};
  compile();
  EXPECT_EQ(sparseOptModelLoad(folder.c_str(), nullptr), nullptr);
  EXPECT_NE(std::string(sparseOptGetLastError()).find("lacks: avx9000"),
            std::string::npos);
}

TEST_F(CAPITest, HonoursOffsetsAndLetsOutputsOutliveTheModel) {
  Call call(4);
  call.x.insert(call.x.begin(), -1);
  int64_t strides[] = {2, 1};
  call.tensors[1].data = call.x.data();
  call.tensors[1].byte_offset = sizeof(float);
  call.tensors[1].strides = strides;
  ASSERT_TRUE(call.run(model));
  sparseOptModelDestroy(std::exchange(model, nullptr));
  call.checkAndRelease();
}

TEST_F(CAPITest, ExplainsFailures) {
  int64_t transposed[] = {1, 3};
  EXPECT_EQ(getFailure([&](DLTensor &x) { x.strides = transposed; }),
            "input 'x' is not contiguous and row-major");
  EXPECT_EQ(getFailure([](DLTensor &x) { x.device.device_type = kDLCUDA; }),
            "input 'x' is not in host memory");
  EXPECT_EQ(getFailure([](DLTensor &x) { x.dtype.bits = 16; }),
            "input 'x' has type F16, but the model expects F32");
  EXPECT_TRUE(getFailure([](DLTensor &x) {
                x.dtype.lanes = 2;
              }).starts_with("'x' has an unsupported element type"));
  EXPECT_EQ(getFailure([](DLTensor &x) { x.data = nullptr; }),
            "input 'x' has no data");

  EXPECT_FALSE(sparseOptModelRun(model, nullptr, 0, nullptr, 0));
  EXPECT_STREQ(
      sparseOptGetLastError(),
      "the model has 2 inputs and 1 outputs, but the call has 0 and 0");
  EXPECT_EQ(sparseOptModelLoad((folder / "absent").c_str(), nullptr), nullptr);
  EXPECT_NE(std::string(sparseOptGetLastError()).find("absent"),
            std::string::npos);
}
