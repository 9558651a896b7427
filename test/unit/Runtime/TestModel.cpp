//===- TestModel.cpp - A compiled model, written by hand ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Stands in for what the compiler generates. The tests write its manifest.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/ABI.h"

#include <algorithm>
#include <atomic>

using namespace sparse_opt;

static constexpr int64_t kTableRows = 3, kWidth = 2, kMaxRows = 1000;
enum Check { TooManyRows = 1, IndexOutOfRange };

/// y[row] = x[row] + table[ids[row]], by way of the workspace.
static void addRow(const int64_t *arguments, int64_t row) {
  const auto *call = reinterpret_cast<const abi::Call *>(arguments[0]);
  int64_t id = static_cast<const int64_t *>(call->inputs[0])[row];
  if (id < 0 || id >= kTableRows) {
    std::atomic_ref(*call->failedCheck) = IndexOutOfRange;
    id = 0;
  }
  float *gathered = static_cast<float *>(call->workspace) + row * kWidth;
  std::copy_n(static_cast<const float *>(call->parameters[1]) + id * kWidth,
              kWidth, gathered);
  const float *x = static_cast<const float *>(call->inputs[1]) + row * kWidth;
  for (int64_t column = 0; column < kWidth; ++column)
    static_cast<float *>(call->outputs[0])[row * kWidth + column] =
        x[column] + gathered[column];
}

// NOLINTBEGIN(readability-identifier-naming): the ABI fixes these names.
extern "C" {

int32_t sparse_opt_plan_main(const int64_t *symbols, int64_t *sizes) {
  int64_t rows = symbols[0];
  sizes[0] = rows * kWidth * sizeof(float);
  sizes[1] = rows;
  sizes[2] = kWidth;
  return rows > kMaxRows ? TooManyRows : 0;
}

void sparse_opt_run_main(const abi::Call *call) {
  auto argument = reinterpret_cast<int64_t>(call);
  call->parallelFor(call, addRow, &argument, call->symbols[0]);
}

/// Asks for a workspace of twice its symbol, and returns `VERSION`.
int32_t sparse_opt_plan_version(const int64_t *symbols, int64_t *sizes) {
  sizes[0] = 2 * static_cast<uint64_t>(symbols[0]);
  return 0;
}

void sparse_opt_run_version(const abi::Call *call) {
  *static_cast<int32_t *>(call->outputs[0]) = VERSION;
}

/// y[i] = table[ids[i]], on a GPU.
int32_t sparse_opt_plan_gather(const int64_t *symbols, int64_t *sizes) {
  sizes[0] = 0;
  sizes[1] = symbols[0];
  return 0;
}

void sparse_opt_run_gather(const abi::Call *call) {
  const int64_t arguments[] = {reinterpret_cast<int64_t>(call->inputs[0]),
                               reinterpret_cast<int64_t>(call->parameters[0]),
                               reinterpret_cast<int64_t>(call->outputs[0]),
                               reinterpret_cast<int64_t>(call->failedCheck)};
  abi::Launch launch{.kernel = 0,
                     .grid = {1, call->symbols[0], 1},
                     .threadsPerBlock = 1,
                     .sharedBytes = 64 * 1024,
                     .numArguments = std::ssize(arguments),
                     .arguments = arguments};
  call->launch(call, &launch);
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
