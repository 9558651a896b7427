//===- Layers.h - What the quantising passes share --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_QUANTIZATION_LAYERS_H
#define SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_QUANTIZATION_LAYERS_H

#include "Rules.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Codes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

namespace mlir::asp {

/// On the parameters that track scales during training.
constexpr StringLiteral kScaleStateAttr = "asp.scale_state";
/// On a product: the parameter with its output's scale, or else that scale.
constexpr StringLiteral kOutputScaleAttr = "asp.output_scale";

/// A product that is to be quantised.
struct Layer {
  ParamOp weight;
  MaskedMatmulOp product;
  /// The products of one weight agree on the rule for it.
  Rule rule;
  /// Whether other products have the same weight.
  bool sharesWeight;
};

/// Applies `rules` to each product with a weight, and records on the weights
/// that it leaves out why. It is an error to choose none.
FailureOr<SmallVector<Layer>> chooseLayers(ModuleOp module, RuleSet &rules,
                                           SymbolTableCollection &symbols);

/// Fails, with a note on why each of `weights` was left out.
LogicalResult reportNothingToQuantize(ModuleOp module,
                                      MutableArrayRef<Weight> weights);

/// The map from `operand`, a factor of `op`, to its dimensions that no sum runs
/// along: for the input a scale per token, and for the weight one per feature.
AffineMap getUnsummedDims(MaskedMatmulOp op, OpOperand &operand);

/// The map of one scale for all of `tensor`.
AffineMap getWholeTensor(Value tensor);

/// Builds the largest `f32` magnitude in `tensor` for each result of `map`.
Value buildBounds(ImplicitLocOpBuilder &builder, Value tensor, AffineMap map);

/// Builds positive scales of `type` that give `bounds` the highest code.
Value buildScales(ImplicitLocOpBuilder &builder, Value bounds, const Grid &grid,
                  Type type);

/// Declares the parameter `name` with the scales of `tensor` on `grid`, given
/// their `bounds`, and reads it.
Value declareScales(ImplicitLocOpBuilder &builder, ParamOp neighbour,
                    const Twine &name, Value tensor, const Grid &grid,
                    ArrayRef<float> bounds, SymbolTableCollection &symbols);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DIALECT_ASP_TRANSFORMS_QUANTIZATION_LAYERS_H
