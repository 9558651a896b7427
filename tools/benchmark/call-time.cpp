//===- call-time.cpp - Times calls through the C API ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// usage: call-time DIR
//
// Calls a model of fixed shapes on zeros, and prints the median microseconds of
// a call and of releasing its outputs.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt-c/Runtime.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <vector>

int main(int argc, char **argv) {
  SparseOptModelOptions options = {.numThreads = 1};
  SparseOptModel *model = sparseOptModelLoad(argv[1], &options);
  auto fail = [] {
    std::fprintf(stderr, "%s\n", sparseOptGetLastError());
    return 1;
  };
  if (!model)
    return fail();

  size_t numInputs, numOutputs;
  const SparseOptPort *ports = sparseOptModelGetInputs(model, &numInputs);
  sparseOptModelGetOutputs(model, &numOutputs);
  std::vector<std::vector<char>> buffers(numInputs);
  std::vector<DLTensor> inputs;
  for (std::vector<char> &buffer : buffers) {
    const SparseOptPort &port = *ports++;
    buffer.resize(std::accumulate(port.shape, port.shape + port.rank,
                                  int64_t(port.dtype.bits / 8),
                                  std::multiplies()));
    inputs.push_back({buffer.data(),
                      {kDLCPU, 0},
                      port.rank,
                      port.dtype,
                      const_cast<int64_t *>(port.shape)});
  }

  using Clock = std::chrono::steady_clock;
  constexpr int kCallsPerSample = 100;
  std::vector<DLManagedTensor *> outputs(numOutputs);
  std::vector<double> samples(101);
  for (double &sample : samples) {
    Clock::time_point start = Clock::now();
    for (int i = 0; i < kCallsPerSample; ++i) {
      if (!sparseOptModelRun(model, inputs.data(), numInputs, outputs.data(),
                             numOutputs))
        return fail();
      for (DLManagedTensor *output : outputs)
        output->deleter(output);
    }
    sample =
        std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  }
  std::ranges::sort(samples);
  std::printf("%f\n", samples[samples.size() / 2] / kCallsPerSample);
  sparseOptModelDestroy(model);
  return 0;
}
