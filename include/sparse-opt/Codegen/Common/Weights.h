//===- Weights.h - Packs frozen weights for kernels -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_COMMON_WEIGHTS_H
#define SPARSE_OPT_CODEGEN_COMMON_WEIGHTS_H

#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/IR/BlobCollector.h"

#include <vector>

namespace sparse_opt::spqr {
struct EncodedMatrix;
} // namespace sparse_opt::spqr

namespace mlir::asp {

/// A weight as a row-major matrix with a row for each output feature. Masked
/// entries are zero. Every f16, bf16, f8 and i8 value is exact as a `float`.
struct WeightMatrix {
  int64_t rows, depth;
  ArrayRef<float> values;

  /// Laid out like `values`: the bytes of an `i8` or `f8E4M3FN` weight, or the
  /// codes of one that `getGroupQuantized` accepts. Otherwise empty. A masked
  /// entry has the code that decodes to zero.
  ArrayRef<int8_t> codes;
  /// Only with `getGroupQuantized`: a row for each feature and a column for
  /// each `groupSize` of the depth. A symmetric weight has no zero points.
  int64_t groupSize = 0;
  ArrayRef<float> scales;
  ArrayRef<int8_t> zeroPoints;

  int64_t getNumGroups() const {
    return llvm::divideCeilSigned(depth, groupSize);
  }

  /// Zero outside the matrix, which suits packers that pad.
  float at(int64_t row, int64_t column) const {
    return row < rows && column < depth ? values[row * depth + column] : 0.0f;
  }
};

/// What a back end has chosen for one product.
struct KernelChoice {
  Attribute schedule;
  /// For the layer report.
  std::string name;
  /// Whether the kernel relies on the product's N:M pattern.
  bool sparse = false;
  /// Whether the kernel decodes the weight's encoding itself.
  bool decodes = false;
};

/// Applies a back end's choices to the fused products of a module.
class WeightPacker {
public:
  explicit WeightPacker(ModuleOp module) : module(module), collector(module) {}

  /// Whether the weight is known now, so that `apply` will pack it.
  bool isFrozen(MaskedMatmulOp op);
  /// Whether the weight is frozen and suits a 2:4 kernel.
  bool isTwoOfFour(MaskedMatmulOp op);
  /// The encoding of a frozen weight whose groups run along the reduction, or
  /// null. A kernel may ignore it, since packers get the decoded values too.
  GroupQuantizedAttr getGroupQuantized(MaskedMatmulOp op);
  /// Likewise for an SpQR weight with no mask, which `applySpQR` can pack.
  SpQRAttr getSpQR(MaskedMatmulOp op);

  /// Sets the schedule. A frozen weight also records the choice, and it and its
  /// mask are replaced by a parameter with the `#asp.packed` encoding: the
  /// bytes that `pack` gives for each index of the batch loops, one after
  /// another. Fails if a sparse kernel's weight breaks the promised pattern.
  LogicalResult
  apply(MaskedMatmulOp op, const KernelChoice &choice,
        function_ref<std::vector<char>(const WeightMatrix &)> pack);
  /// The same without decoding. `pack` may ignore the order of the columns,
  /// since the input is gathered into that order first.
  void applySpQR(
      MaskedMatmulOp op, const KernelChoice &choice,
      function_ref<std::vector<char>(const sparse_opt::spqr::EncodedMatrix &)>
          pack);

private:
  LogicalResult replaceWeight(
      MaskedMatmulOp op, const KernelChoice &choice,
      function_ref<FailureOr<std::vector<char>>(ParamOp, ParamOp)> pack);
  ParamOp declare(ParamOp weight, StringRef name, ElementsAttr value);
  void gatherInput(MaskedMatmulOp op, ElementsAttr order);

  ModuleOp module;
  SymbolTableCollection symbols;
  BlobCollector collector;
  /// Products that share a weight, a mask, a map and a schedule share a copy.
  DenseMap<Attribute, ParamOp> packed;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_COMMON_WEIGHTS_H
