//===- ExpandFloat8.h - Conversions of 8-bit floats -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_COMMON_EXPANDFLOAT8_H
#define SPARSE_OPT_LIB_CODEGEN_COMMON_EXPANDFLOAT8_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::asp {

/// Rewrites `arith.extf` from and `arith.truncf` to the signed floats of 8 and
/// 4 bits that ONNX has, as arithmetic on 32 bits.
void populateFloat8ExpansionPatterns(RewritePatternSet &patterns);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_COMMON_EXPANDFLOAT8_H
