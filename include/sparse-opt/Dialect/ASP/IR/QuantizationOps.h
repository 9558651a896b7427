//===- QuantizationOps.h - Ops that quantise --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_QUANTIZATIONOPS_H
#define SPARSE_OPT_DIALECT_ASP_IR_QUANTIZATIONOPS_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp {

/// The real numbers that codes stand for: what `asp.quantize`, `asp.dequantize`
/// and `asp.fake_quant` have in common.
struct Grid {
  Type codeType;
  Value scale;
  /// May be null.
  Value zeroPoint;
  /// From the indices of an element to those of its scale.
  AffineMap map;
  bool narrow = false;

  /// The element type of tensors that hold the codes.
  Type getStorageType() const;
  bool isUnsigned() const { return codeType.isUnsignedInteger(); }
  bool isBlocked() const { return !map.isProjectedPermutation(); }
  double getLowestCode() const;
  double getHighestCode() const;

  /// The dimension and the block size of a result of a verified map.
  static std::pair<unsigned, int64_t> getBlocks(AffineExpr index);
};

} // namespace mlir::asp

#define GET_OP_CLASSES
#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h.inc"

#endif // SPARSE_OPT_DIALECT_ASP_IR_QUANTIZATIONOPS_H
