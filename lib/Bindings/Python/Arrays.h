//===- Arrays.h - Python arrays as tensors ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_BINDINGS_PYTHON_ARRAYS_H
#define SPARSE_OPT_LIB_BINDINGS_PYTHON_ARRAYS_H

#include "sparse-opt/Runtime/Tensor.h"

#include <memory>
#include <nanobind/ndarray.h>

namespace sparse_opt::python {

/// Views of Python's arrays, which it keeps alive. Only an array that is not
/// contiguous and row-major is copied.
class BorrowedArrays {
public:
  /// Raises `TypeError` unless `array` is one in host memory.
  void add(const std::string &name, nanobind::handle array);

  const TensorMap &getTensors() const { return tensors; }
  /// PyTorch's module if any of the arrays is its tensor, and otherwise null.
  nanobind::handle getTorch() const { return torch; }

private:
  using Array = nanobind::ndarray<nanobind::ro, nanobind::c_contig,
                                  nanobind::device::cpu>;

  TensorMap tensors;
  std::vector<Array> arrays;
  nanobind::object torch;
};

/// Makes arrays that share the memory of tensors, and keep its owner alive.
class ArraySharer {
public:
  /// The arrays are NumPy's, unless `torch` is PyTorch's module.
  ArraySharer(std::shared_ptr<const void> owner, nanobind::handle torch);

  nanobind::object share(const TensorView &tensor) const;

private:
  nanobind::capsule owner;
  nanobind::handle torch;
};

} // namespace sparse_opt::python

#endif // SPARSE_OPT_LIB_BINDINGS_PYTHON_ARRAYS_H
