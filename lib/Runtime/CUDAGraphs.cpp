//===- CUDAGraphs.cpp - Replays the launches of a call --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CUDAGraphs.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

using namespace sparse_opt::cuda;

Replay::Replay(const Driver &driver, const Enqueue &enqueue) : driver(driver) {
  // Capturing a stream that waits for the default one, or in a stricter mode,
  // would make other threads' calls fail meanwhile.
  Resource<Stream, &Driver::streamDestroy> stream(driver);
  Resource<Graph, &Driver::graphDestroy> graph(driver);
  driver.check(driver.streamCreate(&stream.handle, kNonBlockingStream),
               "create a stream");
  driver.check(driver.streamBeginCapture(stream.handle, kRelaxedCapture),
               "capture a graph");
  try {
    enqueue(stream.handle);
  } catch (...) {
    driver.streamEndCapture(stream.handle, &graph.handle);
    throw;
  }
  driver.check(driver.streamEndCapture(stream.handle, &graph.handle),
               "capture a graph");
  driver.check(
      driver.graphInstantiate(&executable.handle, graph.handle, /*flags=*/0),
      "instantiate a graph");
}

void Replay::launch(Stream stream) const {
  driver.check(driver.graphLaunch(executable.handle, stream), "run the model");
}

double Replay::time(Stream stream) const {
  // A round is long enough to hide the latency of starting and of waiting.
  constexpr double kRoundMicroseconds = 10'000;
  using Clock = std::chrono::steady_clock;
  auto measure = [&](int count) {
    Clock::time_point start = Clock::now();
    for (int i = 0; i < count; ++i)
      launch(stream);
    driver.check(driver.streamSynchronize(stream), "run the model");
    return std::chrono::duration<double, std::micro>(Clock::now() - start)
               .count() /
           count;
  };
  // The first launch also uploads the graph.
  measure(1);
  int count = std::ceil(kRoundMicroseconds / std::max(measure(1), 1.0));
  std::array times = {measure(count), measure(count), measure(count)};
  std::ranges::sort(times);
  return times[1];
}

void ReplayCache::submit(const Key &key, Stream stream,
                         const Enqueue &enqueue) {
  constexpr size_t kMaxEntries = 32;
  auto found = entries.find(key);
  if (found == entries.end()) {
    enqueue(stream);
    if (entries.size() == kMaxEntries)
      entries.erase(std::ranges::min_element(
          entries, {}, [](const auto &entry) { return entry.second.lastUse; }));
    entries[key].lastUse = ++numCalls;
    return;
  }
  Entry &entry = found->second;
  entry.lastUse = ++numCalls;
  if (!entry.replay)
    entry.replay.emplace(driver, enqueue);
  entry.replay->launch(stream);
}
