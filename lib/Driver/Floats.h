//===- Floats.h - Floating-point tensors on the host ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_FLOATS_H
#define SPARSE_OPT_LIB_DRIVER_FLOATS_H

#include "sparse-opt/Runtime/Tensor.h"

namespace sparse_opt {

bool isFloat(DType dtype);

inline std::span<const uint8_t> asBytes(const TensorView &tensor) {
  return {static_cast<const uint8_t *>(tensor.data),
          size_t(tensor.getByteSize())};
}

/// The elements of an aligned floating-point tensor. Unless they are `F32`
/// already, they are rounded into `storage`.
std::span<const float> asFloats(const TensorView &tensor,
                                std::vector<float> &storage);

/// The inverse of `asFloats`: the data of a tensor of `dtype` that holds
/// `values`.
const void *fromFloats(std::span<const float> values, DType dtype,
                       std::vector<char> &storage);

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_DRIVER_FLOATS_H
