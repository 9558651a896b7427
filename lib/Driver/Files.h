//===- Files.h - The files that the driver reads and writes -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The driver joins two worlds. MLIR reports a failure as a diagnostic and a
// `LogicalResult`; the runtime throws `sparse_opt::Error`. Functions here may
// do either, and `compile` turns both into a message.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_FILES_H
#define SPARSE_OPT_LIB_DRIVER_FILES_H

#include "sparse-opt/Codegen/Common/Program.h"
#include "sparse-opt/Codegen/Common/SharedLibrary.h"
#include "sparse-opt/Runtime/Manifest.h"

#include <filesystem>

namespace mlir::asp {

/// Creates the file `path` with what `write` prints.
void writeFile(const std::filesystem::path &path,
               function_ref<void(llvm::raw_ostream &)> write);

/// Likewise outside an `AtomicOutput`: the file appears whole or not at all.
void replaceFile(const std::filesystem::path &path,
                 function_ref<void(llvm::raw_ostream &)> write);

/// The runtime's name for an element type, if it has one.
std::optional<sparse_opt::DType> getDType(Type type);
Type getElementType(sparse_opt::DType dtype, MLIRContext *context);

/// The value of `param`, which may be copied to `storage`. A tensor that is
/// packed, or whose type safetensors lacks, is shown as bytes.
sparse_opt::TensorView getView(ParamOp param, SmallVectorImpl<char> &storage);

/// Describes an input whose type the runtime has.
sparse_opt::Manifest::Input describeInput(const Port &port,
                                          const Signature &signature);

/// Describes the entry points, which lowering replaces.
FailureOr<std::vector<sparse_opt::Manifest::EntryPoint>>
describeEntryPoints(ModuleOp module);

/// Assembles the GPU kernels of a lowered module into `folder`, and lists them
/// in `manifest`. `irFolder` gets the PTX too.
LogicalResult
writeDeviceCode(ModuleOp module, sparse_opt::Manifest &manifest,
                const std::filesystem::path &folder,
                const std::optional<std::filesystem::path> &irFolder = {});

/// Writes the host code, the weights and then the manifest of a lowered module
/// into `folder`, completing `manifest` with what those need.
LogicalResult writeModel(ModuleOp module, const HostProcessor &processor,
                         sparse_opt::Manifest manifest,
                         const std::filesystem::path &folder,
                         bool optimize = true);

/// Replaces parameters by the tensors with their names in a safetensors file or
/// a Hugging Face model folder.
LogicalResult replaceWeights(ModuleOp module,
                             const std::filesystem::path &path);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_FILES_H
