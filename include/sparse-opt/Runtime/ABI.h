//===- ABI.h - Calls into compiled models -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The contract between the runtime and the shared library of a compiled model.
// The code generator reads its offsets from these same structures.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_ABI_H
#define SPARSE_OPT_RUNTIME_ABI_H

#include <cstdint>

namespace sparse_opt::abi {

/// Parameters and the workspace start at a multiple of this many bytes. Inputs
/// and outputs do so on a GPU; on the CPU they need only their element's.
inline constexpr int64_t kBufferAlignment = 256;

/// One independent piece of a CPU kernel. It uses at most 256 KiB of stack.
using Task = void (*)(const int64_t *arguments, int64_t index);

/// The size of `Call::scratch`, and the number of `int32_t` counters with which
/// it starts.
inline constexpr int64_t kScratchBytes = 8 << 20, kScratchCounters = 1024;

/// The driver's description of a matrix for bulk copies: a `CUtensorMap`.
struct alignas(64) TensorMap {
  int64_t opaque[16];
};

/// A launch of a GPU kernel. Every kernel parameter is 64 bits wide, except
/// that the last may be a `TensorMap`. That counts as one argument, and its
/// words follow the others.
struct Launch {
  /// The position of the kernel in the manifest.
  int64_t kernel;
  /// A launch with an empty grid does nothing.
  int64_t grid[3];
  int64_t threadsPerBlock;
  /// Dynamic shared memory.
  int64_t sharedBytes;
  int64_t numArguments;
  const int64_t *arguments;
};

/// Everything that one call of an entry point may touch. Tensors are dense and
/// row-major, with a byte per `i1`. They, the workspace and `failedCheck` are
/// in the target's memory; the tables that point to them are in the host's.
struct Call {
  /// The values of the entry point's named dimensions.
  const int64_t *symbols;
  const void *const *inputs;
  void *const *outputs;
  /// Compiled code writes only the mutable ones.
  const void *const *parameters;
  void *workspace;
  /// Zero on entry. A kernel that meets bad data, such as an index out of
  /// range, stores one plus the position of its message in the manifest, and
  /// carries on harmlessly.
  int32_t *failedCheck;
  int64_t numThreads;
  /// Runs `task` for each index below `count`, and returns when all are done.
  /// Neighbouring indices share data, so a thread should take a run of them.
  void (*parallelFor)(const Call *call, Task task, const int64_t *arguments,
                      int64_t count);
  /// Queues a kernel behind the earlier ones. The runtime remembers a failure
  /// and reports it when the entry point has returned.
  void (*launch)(const Call *call, const Launch *launch);
  /// The runtime's own state.
  void *context;
  /// Null unless the call is profiled. Then it is called before each kernel,
  /// with the name of the layer that the kernel computes, and of the kernel.
  void (*beginLayer)(const Call *call, const char *layer, const char *kernel);

  /// For a GPU: how many multiprocessors it has.
  int64_t numMultiprocessors;
  /// For a GPU: memory that each kernel may use while it runs. It finds the
  /// counters zero, and leaves them so.
  void *scratch;
  /// For a GPU: describes a dense matrix, whose address and `rowBytes` are
  /// multiples of 16, for copies of `boxRows` rows by 128 bytes with the
  /// 128-byte swizzle. A failure is remembered like that of a launch.
  void (*describeMatrix)(const Call *call, TensorMap *map, const void *data,
                         int64_t rows, int64_t rowBytes, int64_t boxRows);
};

/// Exported as `kPlanPrefix` plus the entry point's name. Stores the size of
/// the workspace in bytes, then every dimension of every output. Returns zero,
/// or one plus the position of the message of a check that `symbols` fail.
using PlanFunction = int32_t (*)(const int64_t *symbols, int64_t *sizes);
inline constexpr char kPlanPrefix[] = "sparse_opt_plan_";

/// Exported as `kRunPrefix` plus the entry point's name.
using RunFunction = void (*)(const Call *call);
inline constexpr char kRunPrefix[] = "sparse_opt_run_";

} // namespace sparse_opt::abi

#endif // SPARSE_OPT_RUNTIME_ABI_H
