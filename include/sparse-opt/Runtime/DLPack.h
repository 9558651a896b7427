//===- DLPack.h - Element types in DLPack -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These spell out the few numbers that they need, so that they go with any
// version of DLPack's header, and with nanobind's copy of it.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_DLPACK_H
#define SPARSE_OPT_RUNTIME_DLPACK_H

#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Tensor.h"

namespace sparse_opt {

/// The `DLDataTypeCode` of a type.
inline uint8_t getDLPackCode(DType dtype) {
  enum Code : uint8_t { Int = 0, UInt = 1, Float = 2, BFloat = 4, Bool = 6 };
  switch (dtype) {
  case DType::Bool:
    return Bool;
  case DType::I8:
  case DType::I16:
  case DType::I32:
  case DType::I64:
    return Int;
  case DType::U8:
  case DType::U16:
  case DType::U32:
  case DType::U64:
    return UInt;
  case DType::BF16:
    return BFloat;
  case DType::F16:
  case DType::F32:
  case DType::F64:
    break;
  }
  return Float;
}

template <typename DLType>
DLType toDLPack(DType dtype) {
  return {getDLPackCode(dtype), uint8_t(8 * getByteWidth(dtype)), 1};
}

/// Throws `Error`, which names the `tensor`, for a type that models lack.
template <typename DLType>
DType fromDLPack(DLType type, std::string_view tensor) {
  for (int index = int(DType::F64); index >= 0 && type.lanes == 1; --index)
    if (auto dtype = DType(index); getDLPackCode(dtype) == type.code &&
                                   8 * getByteWidth(dtype) == type.bits)
      return dtype;
  throw Error("'", tensor, "' has an unsupported element type (DLPack code ",
              int(type.code), ", ", int(type.bits), " bits, ", type.lanes,
              " lanes)");
}

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_DLPACK_H
