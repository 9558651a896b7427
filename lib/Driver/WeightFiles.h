//===- WeightFiles.h - The tensors of a checkpoint --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_WEIGHTFILES_H
#define SPARSE_OPT_LIB_DRIVER_WEIGHTFILES_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Runtime/Safetensors.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/JSON.h"

namespace mlir::asp {

/// A safetensors file, or all those of a Hugging Face model folder.
class WeightFiles {
public:
  explicit WeightFiles(const std::filesystem::path &path);

  const sparse_opt::TensorMap &getTensors() const { return tensors; }

  /// The parameter that the tensor `name` stands for, or null. In a folder, the
  /// names need only be loosely equal.
  ParamOp findParam(ModuleOp module, StringRef name) const;

private:
  bool isFolder;
  std::vector<sparse_opt::SafetensorsFile> files;
  sparse_opt::TensorMap tensors;
};

/// Whether either name is the other with an extra first component, as `bert.`
/// is in a model with a task head.
bool areLooselyEqual(StringRef lhs, StringRef rhs);

llvm::json::Value readJSON(const std::filesystem::path &path);

/// Copies `tensor` so that dimension `i` is its dimension `layout[i]`.
void copyPermuted(const sparse_opt::TensorView &tensor,
                  ArrayRef<int64_t> layout, MutableArrayRef<char> result);

/// The value of `param` with its `layout` undone. It may be copied to
/// `storage`.
sparse_opt::TensorView getAuthorsView(ParamOp param,
                                      std::optional<ArrayRef<int64_t>> layout,
                                      SmallVector<char, 0> &storage);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_WEIGHTFILES_H
