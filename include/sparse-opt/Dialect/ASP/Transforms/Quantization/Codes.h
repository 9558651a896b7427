//===- Codes.h - Codes at compile time and in payloads ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_CODES_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_CODES_H

#include "sparse-opt/Compression/Quantizers.h"
#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h"
#include "sparse-opt/Dialect/ASP/Transforms/Scalar.h"

namespace mlir::asp {

//===----------------------------------------------------------------------===//
// At compile time
//===----------------------------------------------------------------------===//

/// The value of a frozen parameter, a constant or a filled tensor, through
/// any reshapes, or null.
ElementsAttr getConstantTensor(Value tensor, SymbolTableCollection &symbols);

/// The numbers in a tensor of codes of type `codeType`.
std::vector<float> readCodes(ElementsAttr codes, Type codeType);

/// A blob of integers or floats that holds `numbers`.
ElementsAttr createNumberBlob(RankedTensorType type, StringRef name,
                              ArrayRef<float> numbers);

sparse_opt::CodeRange getCodeRange(const Grid &grid);

/// The layout for the `map` of a grid, on a tensor of static `shape`.
sparse_opt::ScaleLayout getScaleLayout(AffineMap map, ArrayRef<int64_t> shape);

/// The scales and zero points of a grid, as many of each.
struct GridValues {
  std::vector<float> scales, zeroPoints;

  /// Nothing unless both are known now.
  static std::optional<GridValues> get(const Grid &grid,
                                       SymbolTableCollection &symbols);
  bool hasPositiveScales() const;
  bool operator==(const GridValues &) const = default;
};

/// Replaces those of `ops` whose operands are known now by their codes. A
/// parameter takes its codes under its own name, and its other readers get a
/// copy of the original.
void foldConstantQuantizers(ArrayRef<QuantizeOp> ops);

/// Declares a parameter, after `neighbour` and with a name of its own.
ParamOp declareParam(ParamOp neighbour, const Twine &name, ElementsAttr value,
                     SymbolTableCollection &symbols);

/// Erases the ops under `root` that have no effect, and then those of `params`
/// that nothing reads.
void eraseUnused(Operation *root, function_ref<bool(ParamOp)> params);

//===----------------------------------------------------------------------===//
// In payloads
//===----------------------------------------------------------------------===//

/// The scale and zero point of one element. It computes in at least `f32`.
class GridPoint {
public:
  GridPoint(ImplicitLocOpBuilder &builder, Type codeType, Value scale,
            Value zeroPoint);

  /// The number that a stored code is.
  Scalar read(Value code) const;
  /// The code of `real` before it saturates, and unrounded if codes are floats.
  Scalar round(Value real) const;
  Scalar dequantize(Scalar code) const;

private:
  ImplicitLocOpBuilder &builder;
  Type codeType;
  Scalar scale;
  std::optional<Scalar> zeroPoint;
};

/// Builds a tensor of `type` from `inputs`, which all have one shape.
Value mapOnGrid(ImplicitLocOpBuilder &builder, ValueRange inputs,
                const Grid &grid, Type type,
                function_ref<Value(ValueRange, const GridPoint &)> payload);

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_CODES_H
