//===- CUDAGraphs.h - Replays the launches of a call ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_RUNTIME_CUDAGRAPHS_H
#define SPARSE_OPT_LIB_RUNTIME_CUDAGRAPHS_H

#include "CUDADriver.h"

#include <functional>
#include <map>
#include <optional>
#include <vector>

namespace sparse_opt::cuda {

/// Queues work on the stream that it is given.
using Enqueue = std::function<void(Stream)>;

/// Work that has been captured, and that one call of the driver repeats.
class Replay {
public:
  Replay(const Driver &driver, const Enqueue &enqueue);

  void launch(Stream stream) const;
  /// The median time of a launch among many in a row, in microseconds.
  double time(Stream stream) const;

private:
  const Driver &driver;
  Resource<GraphExec, &Driver::graphExecDestroy> executable{driver};
};

/// Replays the work of recent calls.
class ReplayCache {
public:
  /// Everything that the work depends on: a function, sizes and addresses.
  using Key = std::vector<int64_t>;

  explicit ReplayCache(const Driver &driver) : driver(driver) {}

  /// Work is queued directly the first time, since a key may never return, and
  /// captured the second time.
  void submit(const Key &key, Stream stream, const Enqueue &enqueue);

private:
  struct Entry {
    std::optional<Replay> replay;
    uint64_t lastUse = 0;
  };

  const Driver &driver;
  std::map<Key, Entry> entries;
  uint64_t numCalls = 0;
};

} // namespace sparse_opt::cuda

#endif // SPARSE_OPT_LIB_RUNTIME_CUDAGRAPHS_H
