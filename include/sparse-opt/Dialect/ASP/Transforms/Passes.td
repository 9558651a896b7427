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
    recorded on it. A weight stays dense, with a `reason`, if it is excluded by a
    glob or by the attribute `asp.exclude`, if anything but a product uses it (a
    tied embedding, say) and `tied` is off, if its products sum over different
    dimensions, or if the reduction is shorter than M. A weight that is already
    pruned to the pattern is left as it is.

    In C++, a `PruningRegistry` adds other methods and other kinds of layer.

    A weight that is not finite, an exclusion that matches no parameter, and a
    run that leaves every weight dense are errors.
  }];
  let options = [
    Option<"pattern", "pattern", "std::string", [{"2:4"}],
           "N:M, where N of every M entries are kept">,
    Option<"method", "method", "std::string", [{"mask_1d"}],
           "mask_1d, mask_2d_greedy or mask_2d_best">,
    ListOption<"exclude", "exclude", "std::string",
               "Globs for the names or source names of weights to leave dense">,
    Option<"masks", "masks", "bool", "true",
           "Create mask parameters; otherwise only write the zeros">,
    Option<"tied", "tied", "bool", "false",
           "Also prune weights that other ops use, which then see the zeros">
  ];
  let dependentDialects = ["::mlir::asp::ASPDialect"];
}

def PermuteChannelsPass : Pass<"asp-permute-channels", "::mlir::ModuleOp"> {
  let summary = "Reorders channels so that N:M pruning loses less";
  let description = [{
    A group with several large entries must drop some, while another may have
    none worth keeping. This pass reorders the channels that prunable weights sum
    over, so as to raise the total magnitude that `pattern` keeps. Where a weight
    has the attribute `asp.input_norms`, each channel's magnitudes count times
    its norm.

    Only the values of parameters change, and the model computes the same
    function but for rounding. Every parameter along a channel's way takes the
    same order: the weights that produce it, biases, the scales of norms, and all
    weights that sum over it. Those last are marked `asp.permuted`.

    Channels keep their order if they reach an input or an output, a reshape
    that splits or merges them, a parameter that is mutable, sparse or encoded,
    or any op whose result might depend on it. The search is deterministic, and
    its time is linear in the size of the weights.
  }];
  let options = [
    Option<"pattern", "pattern", "std::string", [{"2:4"}],
           "The N:M that the weights will be pruned to">,
    ListOption<"exclude", "exclude", "std::string",
               "Globs for the weights that will stay dense">
  ];
  let dependentDialects = ["::mlir::asp::ASPDialect"];
}

def ExcludePass : Pass<"asp-exclude", "::mlir::ModuleOp"> {
  let summary = "Marks parameters that are not to be pruned";
  let description = [{
    Sets the attribute `asp.exclude`, which `--asp-prune` obeys. Exclusions add
    up until they are cleared. A glob that matches no parameter is an error.
  }];
  let options = [
    ListOption<"params", "params", "std::string",
               "Globs for the names or source names of parameters to exclude">,
    Option<"clear", "clear", "bool", "false", "Remove all earlier exclusions">
  ];
}

def CheckPatternsPass : Pass<"asp-check-patterns", "::mlir::ModuleOp"> {
  let summary = "Checks the patterns of weights, and reports their densities";
  let description = [{
    Looks at the values, not the masks, of the floating-point weights of
    products. A remark gives each one's density, the share of entries that are
    not zero. It is an error if a weight breaks its recorded N:M pattern: if any
    group, or for a transposable pattern any group of a row or of a column, has
    more than N non-zero entries.

    With `pattern`, every weight that is not recorded as dense must have that
    pattern instead. The pass changes nothing.
  }];
  let options = [
    Option<"pattern", "pattern", "std::string", "", "The N:M to require">,
    Option<"transposable", "transposable", "bool", "false",
           "Require it along the features too">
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
