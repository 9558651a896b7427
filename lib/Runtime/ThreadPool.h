//===- ThreadPool.h - Threads for short parallel loops ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_RUNTIME_THREADPOOL_H
#define SPARSE_OPT_LIB_RUNTIME_THREADPOOL_H

#include "sparse-opt/Runtime/ABI.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace sparse_opt {

/// Runs loops that last from microseconds to milliseconds, one after another.
///
/// Each thread starts on its own run of indices, and then steals from the far
/// end of the others'. A loop never waits for a worker that has not joined it,
/// so a sleeping or descheduled worker costs no more than its absence.
class ThreadPool {
public:
  /// `numThreads` includes the caller of `parallelFor`.
  explicit ThreadPool(int numThreads);
  ~ThreadPool() { stop(); }

  /// The number of processors in the affinity mask.
  static int getDefaultNumThreads();
  int getNumThreads() const { return shares.size(); }

  /// Only one thread at a time may call this, and not from a task.
  void parallelFor(abi::Task task, const int64_t *arguments, int64_t count);

private:
  /// Two cache lines, since processors prefetch them in pairs.
  static constexpr size_t kIsolated = 128;

  /// Small enough to be updated without a lock.
  struct alignas(uint64_t) Range {
    uint32_t begin = 0, end = 0;
  };

  /// The indices that a thread has yet to start.
  struct alignas(kIsolated) Share {
    std::atomic<Range> range;
  };

  struct Loop {
    abi::Task task;
    const int64_t *arguments;
    /// What index zero of a `Range` stands for.
    int64_t firstIndex;
  };

  void runLoop(const Loop &newLoop, uint32_t count);
  void runShare(int thread);
  bool steal(int thief);
  void work(int thread);
  void wakeSleepers();
  void stop();

  std::vector<Share> shares;
  std::vector<std::thread> workers;
  std::mutex mutex;
  std::condition_variable wakeUp;

  /// Counts up when a loop opens and when it closes, so it is odd while workers
  /// may join.
  alignas(kIsolated) std::atomic<uint64_t> epoch = 0;
  std::atomic<bool> stopping = false;
  Loop loop{};

  alignas(kIsolated) std::atomic<int> numJoined = 0;
  std::atomic<int> numSleeping = 0;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_RUNTIME_THREADPOOL_H
