//===- machine-limits.cpp - What no kernel can beat -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Prints how many f32 operations this machine does, and how many bytes it reads
// from memory, in a second on the given number of threads.
//
//===----------------------------------------------------------------------===//

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#if defined(__AVX512F__)
static constexpr int kLanes = 16;
#elif defined(__AVX__)
static constexpr int kLanes = 8;
#else
static constexpr int kLanes = 4;
#endif
using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;

/// Independent chains, enough to hide the latency of an operation.
static constexpr int kChains = 12;

/// Returns `work` over the best time that `body` takes on all threads at once.
template <typename Body>
static double getRate(int numThreads, double work, Body body) {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (int round = 0; round < 10; ++round) {
    Clock::time_point start = Clock::now();
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < numThreads; ++thread)
      threads.emplace_back(body, thread);
    threads.clear();
    std::chrono::duration<double> time = Clock::now() - start;
    best = std::max(best, work / time.count());
  }
  return best;
}

/// Replaces each of `kChains` vectors by `step` of it, `numSteps` times.
template <typename Step>
static void runChains(size_t numSteps, Step step) {
  // Volatile, so that the optimiser can neither merge the chains nor drop them.
  volatile Vector opaque = {};
  Vector chains[kChains];
  for (Vector &chain : chains)
    chain = opaque;
  for (size_t i = 0; i < numSteps; ++i)
    for (int chain = 0; chain < kChains; ++chain)
      chains[chain] = step(chains[chain], i * kChains + chain);
  for (const Vector &chain : chains)
    opaque = chain;
  (void)opaque;
}

int main(int argc, char **argv) {
  int numThreads = std::max(1, argc > 1 ? std::atoi(argv[1]) : 1);

  constexpr size_t kSteps = 20'000'000;
  double flops = getRate(
      numThreads, 2.0 * kLanes * kChains * kSteps * numThreads, [](int) {
        runChains(kSteps,
                  [](Vector value, size_t) { return value * 0.75f + 1.0f; });
      });

  std::vector<Vector> memory((512 << 20) / sizeof(Vector), Vector{} + 1.0f);
  size_t share = memory.size() / numThreads;
  double bandwidth =
      getRate(numThreads, memory.size() * sizeof(Vector), [&](int thread) {
        const Vector *start = memory.data() + thread * share;
        // A core reads several streams faster than one, as our kernels do.
        constexpr size_t kStreams = 4;
        runChains(share / kChains, [start, share](Vector sum, size_t index) {
          return sum + start[index % kStreams * (share / kStreams) +
                             index / kStreams];
        });
      });
  std::printf("%g %g\n", flops, bandwidth);
}
