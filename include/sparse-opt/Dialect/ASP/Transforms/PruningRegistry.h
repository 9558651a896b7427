//===- PruningRegistry.h - Other layers and pruning methods -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_PRUNINGREGISTRY_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_PRUNINGREGISTRY_H

#include "sparse-opt/Compression/Masks.h"
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "llvm/ADT/StringMap.h"

#include <functional>
#include <map>

namespace mlir::asp {

struct PruningMethod {
  /// Sets `mask`, which is laid out like the weight, to 1 where an entry is
  /// kept and to 0 elsewhere. The pass checks that the result has the pattern.
  std::function<void(const sparse_opt::WeightView &weight,
                     sparse_opt::GroupPattern pattern, std::span<uint8_t> mask)>
      computeMask;
  /// Whether the pattern holds along the features too.
  bool isTransposable = false;
};

/// A kind of op, besides `asp.masked_matmul`, whose weights are pruned.
struct PrunableLayer {
  /// The axes of an operand that is a weight, and otherwise nothing.
  std::function<std::optional<WeightAxes>(OpOperand &)> getWeightAxes;
  /// The method for these weights, if it is not the pass's.
  std::string method;
};

/// What `--asp-prune` knows. Adding a name again replaces its entry.
class PruningRegistry {
public:
  /// Starts with `mask_1d`, `mask_2d_greedy` and `mask_2d_best`.
  PruningRegistry();

  void addMethod(StringRef name, PruningMethod method) {
    methods[name.str()] = std::move(method);
  }
  void addLayer(StringRef opName, PrunableLayer layer) {
    layers[opName] = std::move(layer);
  }

  /// Reports an unknown name at `loc`, and then gives null.
  const PruningMethod *getMethod(StringRef name, Location loc) const;
  /// Null if `op` is no registered layer.
  const PrunableLayer *getLayer(Operation *op) const;

private:
  std::map<std::string, PruningMethod> methods;
  llvm::StringMap<PrunableLayer> layers;
};

std::unique_ptr<Pass> createPrunePass(const PrunePassOptions &options,
                                      PruningRegistry registry);

/// The weights of products that `--asp-prune` would give `pattern`.
FailureOr<SmallVector<Weight>>
findPrunableWeights(ModuleOp module, PatternAttr pattern,
                    ArrayRef<std::string> exclude);

/// On a weight: the norm of each channel of its input, for
/// `--asp-permute-channels`, and the mark that this pass leaves.
constexpr StringLiteral kInputNormsAttr = "asp.input_norms";
constexpr StringLiteral kPermutedAttr = "asp.permuted";

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_PRUNINGREGISTRY_H
