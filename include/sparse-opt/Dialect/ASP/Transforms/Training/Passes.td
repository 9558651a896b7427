//===- Passes.td - Passes for training ---------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_TRAINING_PASSES_TD
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_TRAINING_PASSES_TD

include "mlir/Pass/PassBase.td"

def AppendBackwardPass : Pass<"asp-append-backward", "::mlir::ModuleOp"> {
  let summary = "Adds an entry point that computes a loss and its gradients";
  let description = [{
    Differentiates a copy of the entry point in reverse mode. Run it after
    raising and pruning, and before fusion. The new entry point is

    ```mlir
    func.func @gradients(<the model's inputs>, %target {asp.name = "labels"})
        -> (tensor<f32> {asp.name = "loss"},
            tensor<8x4xf32> {asp.name = "W.grad", asp.gradient_of = @W}, ...)
    ```

    It has a gradient for each floating-point parameter that the loss depends
    on, in the order of their declarations, except those that `freeze` matches,
    those marked `asp.statistic` and those that the model itself assigns.

    | Loss | Target | Value |
    |---|---|---|
    | `cross-entropy` | `labels`: `i64`, shaped like the output without its last dimension | The mean of `-log softmax(output)[label]` |
    | `mse` | `labels`: like the output | The mean of `(output - labels)²` |
    | `distill` | `teacher`: like the output | As `mse`. With a `temperature` T, T² times the mean KL divergence of `softmax(output / T)` from `softmax(teacher / T)` |

    The target's shape and the range of each label are checked at run time.

    The input gradient of an `asp.masked_matmul` is another one under the same
    mask, which keeps a transposable pattern. The gradient of its masked weight
    is an `asp.sampled_matmul`, and that of a gathered table an
    `asp.scatter_add`. Other ops join through `DifferentiableOpInterface`.

    An op without a rule that a gradient flows through, a glob that matches no
    parameter, and a model with nothing to train are errors.
  }];
  let options = [
    Option<"loss", "loss", "std::string", [{"cross-entropy"}],
           "cross-entropy, mse or distill">,
    ListOption<"freeze", "freeze", "std::string",
               "Globs for the names or source names of parameters not to train">,
    Option<"entry", "entry", "std::string", [{"main"}],
           "The entry point to differentiate">,
    Option<"output", "output", "std::string", "",
           "The name of the output that the loss is taken of; by default the "
           "first">,
    Option<"temperature", "temperature", "double", "0",
           "For distill: compare distributions at this temperature">,
    Option<"sampleGradients", "sample-gradients", "bool", "true",
           "Compute a masked weight's gradient only where the mask keeps; "
           "otherwise everywhere, as if the product had no mask">
  ];
}

def AppendOptimizerPass : Pass<"asp-append-optimizer", "::mlir::ModuleOp"> {
  let summary = "Applies the gradients to the parameters";
  let description = [{
    Runs after `--asp-append-backward`, and replaces `@gradients` by

    ```mlir
    func.func @train_step(<the model's inputs>, <the target>,
        %rate: tensor<f32> {asp.name = "learning_rate"})
        -> (tensor<f32> {asp.name = "loss"})
    ```

    With `split`, for data-parallel training, `@gradients` stays, and is joined by

    ```mlir
    func.func @update(%g: tensor<8x4xf32> {asp.name = "W.grad"}, ...,
        %rate: tensor<f32> {asp.name = "learning_rate"})
        -> (tensor<i64> {asp.name = "step"})
    ```

    Each trained parameter `W` becomes mutable, and gets an optimizer op and an
    `asp.assign`, as soon as its gradient is complete and nothing else needs its
    old value. These mutable parameters are added:

    | Name | Holds |
    |---|---|
    | `asp.step` | The number of steps taken, a `tensor<i64>` |
    | `W.velocity` | The state of `momentum` |
    | `W.mean`, `W.mean_square` | The state of `adam` and `adamw` |
    | `W.master` | If `W` is narrower than `f32`: the `f32` copy that is updated, and rounded to give `W` |

    A parameter with `asp.rate_factor = 0.5 : f32` learns at that multiple of the
    rate. Run `--asp-insert-masks` next, or pruned weights grow back.
  }];
  let options = [
    Option<"optimizer", "optimizer", "std::string", [{"sgd"}],
           "sgd, momentum, adam or adamw">,
    Option<"split", "split", "bool", "false",
           "Keep the gradients and the update in separate entry points">,
    Option<"weightDecay", "weight-decay", "double", "0", "Weight decay">,
    ListOption<"noDecay", "no-decay", "std::string",
               "Globs for parameters that get no weight decay">,
    Option<"clipNorm", "clip-norm", "double", "0",
           "If not 0, the largest norm of all gradients together">,
    Option<"clipValue", "clip-value", "double", "0",
           "If not 0, the largest magnitude of an element of a gradient">,
    Option<"momentum", "momentum", "double", "0.9",
           "For momentum: the decay of the velocity">,
    Option<"rateInVelocity", "rate-in-velocity", "bool", "false",
           "For momentum: follow MXNet rather than PyTorch">,
    Option<"beta1", "beta1", "double", "0.9", "Adam's decay of the mean">,
    Option<"beta2", "beta2", "double", "0.999",
           "Adam's decay of the mean square">,
    Option<"epsilon", "epsilon", "double", "1e-8",
           "What Adam adds to the denominator">
  ];
  let dependentDialects = ["::mlir::asp::ASPDialect"];
}

def InsertMasksPass : Pass<"asp-insert-masks", "::mlir::ModuleOp"> {
  let summary = "Keeps pruned weights at zero through every optimizer step";
  let description = [{
    Puts an `asp.elementwise_mul` by `W.asp_mask` on the updated parameter and
    state of each op with `OptimizerOpInterface` that updates a pruned parameter
    `W`. An op updates `W` if its result reaches an `asp.assign` of `W`, through
    any casts, loops and branches. So an `f32` master copy is masked along with
    its narrow working copy. A second run changes nothing.

    A parameter is pruned if it has a mask or a pattern. A missing mask is made
    from the weight's non-zero entries, and given to its products. The master
    copy and the state get the attribute `asp.mask = @W.asp_mask`, and their
    initial values are masked, as is the weight's.

    `all-parameters` is for dense-sparse-dense training. Every other updated
    parameter gets a mutable mask of ones, which its products do not use. To
    switch phase, replace only the masks between two steps: the next step's
    gradient is still that of the old weights, and its update zeroes the pruned
    weights and their state. With masks of ones they resume from zero.
  }];
  let options = [
    Option<"allParameters", "all-parameters", "bool", "false",
           "Give each updated parameter that has no mask a mutable one">,
    Option<"maskGradients", "mask-gradients", "bool", "false",
           "Mask the gradients too, before they are clipped">
  ];
  let dependentDialects = ["::mlir::asp::ASPDialect"];
}

def VerifyMasksPass : Pass<"asp-verify-masks", "::mlir::ModuleOp"> {
  let summary = "Proves that no write to a masked parameter escapes its mask";
  let description = [{
    A parameter `W` is masked if `W.asp_mask` exists, or if its attribute
    `asp.mask` names a mask. Each value that is assigned to it must come, on
    every path through loops, branches and casts, from an `asp.elementwise_mul`
    by a read of that mask, or from a read of a parameter with that mask. The
    mask must not be assigned later in the same function, unless the parameter is
    then assigned again.

    It is also an error if the initial value breaks the mask, or if a parameter
    with a pattern but no mask is assigned. The pass changes nothing.
  }];
}

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_TRAINING_PASSES_TD
