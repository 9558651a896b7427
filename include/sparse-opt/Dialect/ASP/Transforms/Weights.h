//===- Weights.h - Weights and their users ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// What happens to a weight is decided once for each parameter, over all of its
// users. These utilities gather them.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_WEIGHTS_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_WEIGHTS_H

#include "sparse-opt/Compression/WeightView.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp {

/// Follows `tensor` back through a few ops that transform just one tensor, such
/// as casts, slices, reshapes, masks and quantisers.
Value getWeightOrigin(Value tensor);

/// The dimension of the weight of `op` that groups run along, if it sums any.
std::optional<size_t> getGroupAxis(MaskedMatmulOp op);

/// The dimension of the weight of `op` that a transposable pattern also groups
/// along, if it has any that only the result shares.
std::optional<size_t> getFeatureAxis(MaskedMatmulOp op);

/// The first glob that matches each parameter, if any does.
using ParamMatches = DenseMap<ParamOp, StringRef>;

/// Matches `globs` against the names and source names of the parameters under
/// `root`. One that matches nothing is an error, which calls it `role`.
FailureOr<ParamMatches>
matchParams(Operation *root, ArrayRef<std::string> globs, StringRef role);

/// Parses a pass option such as "2:4", or reports an error and gives null.
PatternAttr parseGroupedPattern(Location loc, StringRef text,
                                bool isTransposable);

/// The dimensions of a weight that its groups run along.
struct WeightAxes {
  size_t group;
  /// The second one, for a transposable pattern.
  std::optional<size_t> feature;

  bool operator==(const WeightAxes &) const = default;
};

/// The obstacle of a weight that no product reads directly.
constexpr StringLiteral kTransformedWeight =
    "it is transformed before it reaches a product";

/// A parameter that the weight of some product comes from.
struct Weight {
  ParamOp param;
  /// The products whose weight is the parameter itself.
  SmallVector<MaskedMatmulOp> products;
  /// An op that uses its elements in any other way, or null.
  Operation *otherUser = nullptr;
  /// For the weight of a layer that is no product: its axes.
  std::optional<WeightAxes> axes;

  /// Why the weight cannot have groups of `groupSize`, if there is a reason.
  std::optional<std::string> findObstacle(unsigned groupSize) const;

  /// Shows `bytes`, which have the parameter's type, as rows along the
  /// dimension that groups run along. There must be no obstacle.
  sparse_opt::WeightView getView(ArrayRef<char> bytes) const;

  /// Whether `bytes`, as for `getView`, have the N:M `pattern`. This alone also
  /// works on the codes of a quantised weight.
  bool hasPattern(ArrayRef<char> bytes, PatternAttr pattern) const;

  /// Whether a pattern other than the dense one is recorded.
  bool isSparse() const;
  /// Records `pattern` on the parameter and promises it to the products.
  void recordPattern(PatternAttr pattern, StringRef method);
  void recordDense(const Twine &reason);
};

/// All weights under `root`, in the order of their first product.
SmallVector<Weight> collectWeights(Operation *root,
                                   SymbolTableCollection &symbols);

/// Symbol tables that can also give parameters new values. The reads are listed
/// at the first rewrite, so from then on only `rewrite` may erase a read, and
/// one that is created elsewhere is not seen.
class ParamTables : public SymbolTableCollection {
public:
  /// Makes `uses`, which all read the frozen `param`, read `value` instead. The
  /// parameter takes that value and keeps its name and attributes, and its
  /// other readers move to a copy of the original.
  void rewrite(ParamOp param, ElementsAttr value,
               ArrayRef<OpOperand *> uses = {});

private:
  DenseMap<ParamOp, SmallVector<ReadOp>> reads;
  DenseSet<Operation *> listedTables;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_WEIGHTS_H
