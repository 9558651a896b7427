//===- Runtime.h - C API of the runtime -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Loads a compiled model and calls it on DLPack tensors. It needs no LLVM. A
// function that fails returns null or false, and `sparseOptGetLastError` says
// why.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_INCLUDE_SPARSE_OPT_C_RUNTIME_H
#define SPARSE_OPT_INCLUDE_SPARSE_OPT_C_RUNTIME_H

#include <dlpack/dlpack.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Any number of threads may use a model at once, until it is destroyed.
typedef struct SparseOptModel SparseOptModel;

/// Zero gives the default of each member.
typedef struct SparseOptModelOptions {
  /// The threads of one call, the caller's included. By default, one for each
  /// processor.
  int numThreads;
  /// Runs a model that was compiled for a GPU on the PTX emulator.
  bool emulate;
  /// By default, the only entry point or else "main".
  const char *entryPoint;
} SparseOptModelOptions;

/// An input or an output. Its pointers live as long as the model.
typedef struct SparseOptPort {
  const char *name;
  /// A boolean takes 8 bits, and has the code 6, `kDLBool` since DLPack 0.8.
  DLDataType dtype;
  int rank;
  /// -1 where the size is not fixed, and for every axis of an output.
  const int64_t *shape;
} SparseOptPort;

/// The version of the library, such as "0.1.0".
const char *sparseOptGetVersion(void);

/// The message of this thread's last failure, valid until its next one.
const char *sparseOptGetLastError(void);

/// Loads the folder that `sparse-compile` wrote. `options` may be null.
SparseOptModel *sparseOptModelLoad(const char *folder,
                                   const SparseOptModelOptions *options);
/// Outputs stay valid. A null model is ignored.
void sparseOptModelDestroy(SparseOptModel *model);

/// These give the ports in the order of a call, and store their number.
const SparseOptPort *sparseOptModelGetInputs(const SparseOptModel *model,
                                             size_t *count);
const SparseOptPort *sparseOptModelGetOutputs(const SparseOptModel *model,
                                              size_t *count);

/// Runs the model. The inputs are read in place, so they must be row-major,
/// without gaps, and in host memory. The caller owns each output, and releases
/// it with its `deleter`. After a failure the outputs are null.
bool sparseOptModelRun(const SparseOptModel *model, const DLTensor *inputs,
                       size_t numInputs, DLManagedTensor **outputs,
                       size_t numOutputs);

#ifdef __cplusplus
}
#endif

#endif // SPARSE_OPT_INCLUDE_SPARSE_OPT_C_RUNTIME_H
