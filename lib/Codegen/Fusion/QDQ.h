//===- QDQ.h - The parts of --asp-fold-qdq ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_FUSION_QDQ_H
#define SPARSE_OPT_LIB_CODEGEN_FUSION_QDQ_H

#include "sparse-opt/Codegen/Fusion/QDQPatterns.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Codes.h"

namespace mlir::asp {

/// Makes each product under `root` whose weight is dequantised from a parameter
/// multiply codes or, failing that, read an encoded weight.
void foldQDQProducts(Operation *root);

/// A grid with one scale and one zero point, both known now and usable.
struct UniformGrid {
  static std::optional<UniformGrid> get(const Grid &grid,
                                        SymbolTableCollection &symbols);

  float quantize(float real) const;
  float dequantize(float code) const { return (code - zeroPoint) * scale; }

  float scale, zeroPoint;
  sparse_opt::CodeRange range;
};

/// A base for patterns that look into parameters.
template <typename OpTy>
struct QDQPattern : OpRewritePattern<OpTy> {
  QDQPattern(MLIRContext *context, SymbolTableCollection &symbols)
      : OpRewritePattern<OpTy>(context), symbols(symbols) {}

  SymbolTableCollection &symbols;
};

/// The parameter that `tensor` is a reshape of, or null.
ParamOp getReshapedParam(Value tensor, SymbolTableCollection &symbols);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_FUSION_QDQ_H
