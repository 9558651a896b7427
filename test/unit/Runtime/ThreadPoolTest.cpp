//===- ThreadPoolTest.cpp - Threads for short parallel loops --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ThreadPool.h"

#include <algorithm>
#include <gtest/gtest.h>
#include <latch>
#include <random>

using namespace sparse_opt;

template <typename Body>
static void parallelFor(ThreadPool &pool, int64_t count, Body body) {
  auto address = reinterpret_cast<int64_t>(&body);
  auto task = [](const int64_t *arguments, int64_t index) {
    (*reinterpret_cast<Body *>(*arguments))(index);
  };
  pool.parallelFor(task, &address, count);
}

TEST(ThreadPoolTest, RunsEachIndexOnce) {
  std::mt19937 random(1);
  for (int numThreads : {1, 2, 5}) {
    ThreadPool pool(numThreads);
    for (int round = 0; round < 500; ++round) {
      // Plain integers, so that ThreadSanitizer checks the ordering too.
      std::vector<int> visits(random() % 200);
      parallelFor(pool, visits.size(), [&](int64_t index) {
        if (index == round % 400)
          std::this_thread::yield();
        ++visits.at(index);
      });
      ASSERT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
    }
  }
}

TEST(ThreadPoolTest, WakesSleepingWorkers) {
  ThreadPool pool(3);
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    std::latch everyone(3);
    std::vector<std::thread::id> threads(3);
    parallelFor(pool, 3, [&](int64_t index) {
      threads[index] = std::this_thread::get_id();
      everyone.arrive_and_wait();
    });
    EXPECT_EQ(std::ranges::count(threads, std::this_thread::get_id()), 1);
  }
}

TEST(ThreadPoolTest, StealsFromABusyThread) {
  ThreadPool pool(2);
  std::latch others(99);
  parallelFor(pool, 100, [&](int64_t index) {
    index == 0 ? others.wait() : others.count_down();
  });
  EXPECT_TRUE(others.try_wait());
}

TEST(ThreadPoolTest, DefaultsToTheAffinityMask) {
  std::jthread pinned([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(ThreadPool::getDefaultNumThreads(), 1);
  });
}
