//===- QuantizedWeights.h - Weights behind quantisers -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_QUANTIZEDWEIGHTS_H
#define SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_QUANTIZEDWEIGHTS_H

#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Codes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::asp {

/// While it lives, weights that reach their products only through a dequantiser
/// look like plain ones: they list those products, and codes are replaced by
/// the numbers that they stand for. Afterwards a code is its zero point
/// wherever that number has become zero.
class QuantizedWeights {
public:
  QuantizedWeights(MutableArrayRef<Weight> weights,
                   SymbolTableCollection &symbols);
  QuantizedWeights(const QuantizedWeights &) = delete;
  QuantizedWeights &operator=(const QuantizedWeights &) = delete;
  ~QuantizedWeights();

  bool contains(ParamOp param) const { return exposed.contains(param); }

private:
  struct Original {
    ElementsAttr value;
    Grid grid;
    GridValues values;
  };

  llvm::MapVector<ParamOp, Original> exposed;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_QUANTIZEDWEIGHTS_H
