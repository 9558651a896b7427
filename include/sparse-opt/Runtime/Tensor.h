//===- Tensor.h - Dense tensors in host memory ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_TENSOR_H
#define SPARSE_OPT_RUNTIME_TENSOR_H

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sparse_opt {

/// The type of a tensor's elements. A `Bool` takes a byte.
enum class DType {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64
};

/// Returns the name that safetensors uses, such as "F32".
std::string_view getName(DType dtype);
/// The inverse of `getName`. Throws `Error` for any other name.
DType parseDType(std::string_view name);
int64_t getByteWidth(DType dtype);

/// Throws `Error` if a dimension is negative or the size overflows.
int64_t getByteSize(DType dtype, std::span<const int64_t> shape);

/// Returns a text such as "[2, 3]".
std::string formatShape(std::span<const int64_t> shape);

/// A row-major tensor whose data belongs to someone else.
struct TensorView {
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  const void *data = nullptr;

  int64_t getByteSize() const { return sparse_opt::getByteSize(dtype, shape); }
};

/// Tensors by name.
using TensorMap = std::map<std::string, TensorView, std::less<>>;

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_TENSOR_H
