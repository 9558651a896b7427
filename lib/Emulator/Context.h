//===- Context.h - The state behind the driver API --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_CONTEXT_H
#define SPARSE_OPT_LIB_EMULATOR_CONTEXT_H

#include "DriverAPI.h"
#include "Machine.h"
#include "Module.h"

#include <algorithm>
#include <mutex>

namespace sparse_opt::emulator {

inline constexpr unsigned kMaxThreadsPerBlock = kMaxWarps * kWarpSize;
inline constexpr Dim3 kMaxBlockSize = {1024, 1024, 64};
inline constexpr Dim3 kMaxGridSize = {0x7fffffff, 65535, 65535};
inline constexpr size_t kDefaultSharedBytes = 48 * 1024;
inline constexpr size_t kMaxSharedBytes = 227 * 1024;

using Work = std::function<void()>;

struct Graph {
  std::vector<Work> work;
  bool isExecutable = false;
};

struct Stream {
  /// The graph that takes the stream's work, if there is one.
  std::unique_ptr<Graph> capture;
};

struct Context {
  std::mutex mutex;
  bool initialized = false;
  unsigned numRetains = 0;
  Device device;
  std::vector<std::unique_ptr<Module>> modules;
  std::vector<std::unique_ptr<Stream>> streams;
  std::vector<std::unique_ptr<Graph>> graphs;
  Stream defaultStream;
};

extern Context &primary;

/// Runs the body of an API function that needs a context, and turns its fault
/// into a status.
Status inContext(const std::function<void()> &body);
/// Does the work that `prepare` returns, or adds it to the stream's graph.
Status enqueue(Stream *stream, const std::function<Work()> &prepare);

Stream &getStream(Stream *stream);

template <typename T>
T *nonNull(T *pointer) {
  if (!pointer)
    fail(Status::InvalidValue, "a pointer argument is null");
  return pointer;
}

template <typename T>
auto findHandle(std::vector<std::unique_ptr<T>> &owners, T *handle) {
  auto found = std::ranges::find(owners, handle, &std::unique_ptr<T>::get);
  if (found == owners.end())
    fail(Status::InvalidHandle, "the module, stream or graph does not exist");
  return found;
}

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_CONTEXT_H
