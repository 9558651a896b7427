//===- ThreadPool.cpp - Threads for short parallel loops ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ThreadPool.h"

#include "sparse-opt/Runtime/Error.h"

#include <algorithm>
#include <chrono>
#include <sched.h>

using namespace sparse_opt;
using namespace std::chrono_literals;

/// Spins until `isDone` holds, or gives up after long enough to bridge the gap
/// between two kernels. Soon it yields, in case it is holding up the very
/// thread that it waits for.
template <typename Predicate>
static bool spinUntil(Predicate isDone) {
  using Clock = std::chrono::steady_clock;
  for (Clock::time_point start = Clock::now();;) {
    for (int i = 0; i < 32; ++i) {
      if (isDone())
        return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    Clock::duration elapsed = Clock::now() - start;
    if (elapsed > 1ms)
      return false;
    if (elapsed > 30us)
      std::this_thread::yield();
  }
}

int ThreadPool::getDefaultNumThreads() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed))
    return std::max(1u, std::thread::hardware_concurrency());
  return CPU_COUNT(&allowed);
}

ThreadPool::ThreadPool(int numThreads) : shares(numThreads) {
  try {
    for (int thread = 1; thread < numThreads; ++thread)
      workers.emplace_back([this, thread] { work(thread); });
  } catch (const std::exception &error) {
    stop();
    throw Error("cannot start ", numThreads, " threads: ", error.what());
  }
}

void ThreadPool::stop() {
  stopping = true;
  wakeSleepers();
  for (std::thread &worker : workers)
    worker.join();
}

void ThreadPool::wakeSleepers() {
  if (numSleeping == 0)
    return;
  // A worker holds the lock from its last look at the state until it sleeps.
  std::lock_guard lock(mutex);
  wakeUp.notify_all();
}

void ThreadPool::parallelFor(abi::Task task, const int64_t *arguments,
                             int64_t count) {
  if (workers.empty() || count == 1) {
    for (int64_t index = 0; index < count; ++index)
      task(arguments, index);
    return;
  }
  for (int64_t first = 0; first < count; first += UINT32_MAX)
    runLoop({task, arguments, first},
            std::min<int64_t>(count - first, UINT32_MAX));
}

void ThreadPool::runLoop(const Loop &newLoop, uint32_t count) {
  loop = newLoop;
  auto getBoundary = [&](uint64_t thread) -> uint32_t {
    return count * thread / shares.size();
  };
  for (size_t thread = 0; thread < shares.size(); ++thread)
    shares[thread].range.store({getBoundary(thread), getBoundary(thread + 1)},
                               std::memory_order_relaxed);
  ++epoch;
  wakeSleepers();
  runShare(0);

  // Whatever is left belongs to a worker that has joined.
  ++epoch;
  while (!spinUntil([&] { return numJoined == 0; }))
    continue;
}

void ThreadPool::runShare(int thread) {
  std::atomic<Range> &own = shares[thread].range;
  do {
    for (Range range = own; range.begin < range.end; range = own)
      if (own.compare_exchange_weak(range, {range.begin + 1, range.end}))
        loop.task(loop.arguments, loop.firstIndex + range.begin);
  } while (steal(thread));
}

/// Moves the far half of another thread's share to `thief`, whose own is empty.
bool ThreadPool::steal(int thief) {
  for (size_t distance = 1; distance < shares.size(); ++distance) {
    std::atomic<Range> &victim =
        shares[(thief + distance) % shares.size()].range;
    for (Range range = victim; range.begin < range.end;) {
      uint32_t middle = range.begin + (range.end - range.begin) / 2;
      if (victim.compare_exchange_weak(range, {range.begin, middle})) {
        shares[thief].range = {middle, range.end};
        return true;
      }
    }
  }
  return false;
}

void ThreadPool::work(int thread) {
  uint64_t seen = 0;
  auto hasNews = [&] { return epoch != seen || stopping; };
  while (!stopping) {
    if (!spinUntil(hasNews)) {
      std::unique_lock lock(mutex);
      ++numSleeping;
      wakeUp.wait(lock, hasNews);
      --numSleeping;
    }
    seen = epoch;
    if (seen % 2 == 0)
      continue;
    // Join before looking again: the caller closes before it counts.
    ++numJoined;
    if (epoch == seen)
      runShare(thread);
    --numJoined;
  }
}
