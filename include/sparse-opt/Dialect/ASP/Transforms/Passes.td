//===- Passes.td - Passes on the asp dialect ---------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_PASSES_TD
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def PrunePass : Pass<"asp-prune", "::mlir::ModuleOp"> {
  let summary = "Prunes the weights of products to an N:M pattern";
  let description = [{
    Keeps N of every M neighbours along the reduction dimension of each
    parameter that is the weight of an `asp.masked_matmul`. The other entries
    of the weight `W` become +0.0, the mask becomes the parameter `W.asp_mask`,
    and each product gets the mask and the pattern.

    | Method | Keeps |
    |---|---|
    | `mask_1d` | The N largest magnitudes of each group; the later entry wins a tie |
    | `mask_2d_greedy` | At most N in each row and column of an M x M block, largest first |
    | `mask_2d_best` | N in each row and column of a block, with the largest total magnitude |

    The decision is made once for each parameter, over all of its users, and is
    recorded on it. A weight stays dense, with a `reason`, if it is excluded, if
    anything but a product uses it (a tied embedding, say), if its products sum
    over different dimensions, or if the reduction is shorter than M. A weight
    that is already pruned to the pattern is left as it is.

    A weight that is not finite, an exclusion that matches no parameter, and a
    run that leaves every weight dense are errors.
  }];
  let options = [
    Option<"pattern", "pattern", "std::string", [{"2:4"}],
           "N:M, where N of every M entries are kept">,
    Option<"method", "method", "std::string", [{"mask_1d"}],
           "mask_1d, mask_2d_greedy or mask_2d_best">,
    ListOption<"exclude", "exclude", "std::string",
               "Globs for the names or source names of weights to leave dense">
  ];
  let dependentDialects = ["::mlir::asp::ASPDialect"];
}

def DetectPatternsPass : Pass<"asp-detect-patterns", "::mlir::ModuleOp"> {
  let summary = "Finds weights that already have an N:M pattern";
  let description = [{
    Looks at each parameter that is the weight of an `asp.masked_matmul`. If it
    is frozen and its non-zero entries form an N:M pattern, the parameter and
    its products get that pattern, with the method `detected`. Both +0.0 and
    -0.0 count as zero. Every other weight that has no decision yet is recorded
    as dense, with a `reason`. No value changes.
  }];
}

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_PASSES_TD
