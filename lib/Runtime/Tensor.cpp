//===- Tensor.cpp - Dense tensors in host memory --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/Tensor.h"

#include "sparse-opt/Limits.h"
#include "sparse-opt/Runtime/Error.h"

#include <algorithm>

using namespace sparse_opt;

namespace {
struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int64_t byteWidth;
};
} // namespace

static constexpr DTypeInfo kDTypes[] = {
    {DType::Bool, "BOOL", 1}, {DType::I8, "I8", 1},     {DType::I16, "I16", 2},
    {DType::I32, "I32", 4},   {DType::I64, "I64", 8},   {DType::U8, "U8", 1},
    {DType::U16, "U16", 2},   {DType::U32, "U32", 4},   {DType::U64, "U64", 8},
    {DType::F16, "F16", 2},   {DType::BF16, "BF16", 2}, {DType::F32, "F32", 4},
    {DType::F64, "F64", 8}};

static const DTypeInfo &getInfo(DType dtype) {
  return *std::ranges::find(kDTypes, dtype, &DTypeInfo::dtype);
}

std::string_view sparse_opt::getName(DType dtype) {
  return getInfo(dtype).name;
}

int64_t sparse_opt::getByteWidth(DType dtype) {
  return getInfo(dtype).byteWidth;
}

DType sparse_opt::parseDType(std::string_view name) {
  const DTypeInfo *info = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  if (info == std::end(kDTypes))
    throw Error("unsupported element type '", name, "'");
  return info->dtype;
}

int64_t sparse_opt::getByteSize(DType dtype, std::span<const int64_t> shape) {
  if (std::ssize(shape) > kMaxRank)
    throw Error("a tensor has rank ", shape.size(), "; the limit is ",
                kMaxRank);
  // The strides of an empty tensor must not overflow either.
  int64_t size = getByteWidth(dtype);
  for (int64_t dim : shape) {
    if (dim < 0)
      throw Error("the shape ", formatShape(shape),
                  " has a negative dimension");
    if (__builtin_mul_overflow(size, std::max<int64_t>(dim, 1), &size))
      throw Error("the shape ", formatShape(shape), " is too large");
  }
  return std::ranges::count(shape, 0) ? 0 : size;
}

std::string sparse_opt::formatShape(std::span<const int64_t> shape) {
  std::string text;
  for (int64_t dim : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(dim);
  return "[" + text + "]";
}
