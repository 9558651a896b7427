//===- Floats.cpp - Floating-point tensors on the host --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Floats.h"

#include "llvm/ADT/APFloat.h"

#include <cstring>

using namespace sparse_opt;
using llvm::APFloat;

bool sparse_opt::isFloat(DType dtype) {
  return llvm::is_contained({DType::F16, DType::BF16, DType::F32, DType::F64},
                            dtype);
}

static const llvm::fltSemantics &getSemantics(DType dtype) {
  if (dtype == DType::F64)
    return APFloat::IEEEdouble();
  return dtype == DType::F16 ? APFloat::IEEEhalf() : APFloat::BFloat();
}

static APFloat convert(APFloat value, const llvm::fltSemantics &semantics) {
  bool isInexact;
  value.convert(semantics, APFloat::rmNearestTiesToEven, &isInexact);
  return value;
}

std::span<const float> sparse_opt::asFloats(const TensorView &tensor,
                                            std::vector<float> &storage) {
  size_t width = getByteWidth(tensor.dtype),
         count = tensor.getByteSize() / width;
  if (tensor.dtype == DType::F32)
    return {static_cast<const float *>(tensor.data), count};
  storage.resize(count);
  for (size_t i = 0; i < count; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char *>(tensor.data) + i * width,
                width);
    APFloat value(getSemantics(tensor.dtype), llvm::APInt(width * 8, bits));
    storage[i] = convert(value, APFloat::IEEEsingle()).convertToFloat();
  }
  return storage;
}

const void *sparse_opt::fromFloats(std::span<const float> values, DType dtype,
                                   std::vector<char> &storage) {
  if (dtype == DType::F32)
    return values.data();
  size_t width = getByteWidth(dtype);
  storage.resize(values.size() * width);
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t bits = convert(APFloat(values[i]), getSemantics(dtype))
                        .bitcastToAPInt()
                        .getZExtValue();
    std::memcpy(&storage[i * width], &bits, width);
  }
  return storage.data();
}
