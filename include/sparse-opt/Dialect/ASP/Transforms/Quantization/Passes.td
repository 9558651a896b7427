//===- Passes.td - Passes that quantise --------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_PASSES_TD
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_PASSES_TD

include "mlir/Pass/PassBase.td"

class QuantizationPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::asp::ASPDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

//===----------------------------------------------------------------------===//
// After training
//===----------------------------------------------------------------------===//

defvar configurationOptions = [
  Option<"type", "type", "std::string", [{"int8"}], "int8, int4 or fp8">,
  ListOption<"rules", "rules", "std::string",
             "SELECTOR=ACTIVATIONS/WEIGHTS; see --asp-quantize">
];

def InsertObserversPass : QuantizationPass<"asp-insert-observers"> {
  let summary = "Marks the activations whose statistics `--asp-quantize` can use";
  let description = [{
    Puts an `asp.observe` on the input of each product whose activations
    `--asp-quantize` would quantise with the same options. Products with one
    input share an observer.
  }];
  let options = configurationOptions;
}

def QuantizePass : QuantizationPass<"asp-quantize"> {
  let summary = "Quantises the products of a trained model";
  let description = [{
    Replaces each weight by symmetric codes and an `asp.dequantize`, and puts an
    `asp.quantize` and an `asp.dequantize` on the product's input. A pruned entry
    gets the code 0. Run `--asp-fold-qdq` next to get integer products.

    A rule `SELECTOR=ACTIVATIONS/WEIGHTS` chooses a pair of observers, and
    `SELECTOR=none` leaves a layer alone.

    | Activations | Scale |
    |---|---|
    | `auto` | `abs_max` if there are statistics and they show that one scale is fine enough, and otherwise `dynamic` |
    | `dynamic` | Computed for each token at run time |
    | `abs_max`, `percentile`, `kl`, `mse` | One for the tensor, from the statistics of its `asp.observe` |
    | `none` | They stay in floating point |

    Weights are `abs_max` (one scale), `per_channel`, `group:SIZE` (along the
    reduction) or `none`. The default is `auto/per_channel`, or `none/group:128`
    for `int4`, whose activations are otherwise `int8`.

    The strongest rule that applies gives the whole pair; of equals, the last:

    1. The attribute `asp.quantize = "ACTIVATIONS/WEIGHTS"` on the product.
    2. A glob for the name or source name of the weight, or for its layer's name,
       which is the weight's without its last part.
    3. `type:matmul` or `type:conv`.
    4. A glob for a module around the layer, the innermost first.
    5. `default`.

    Integer activations are first smoothed: channels with outliers are divided,
    and the weight's multiplied, by a factor. Without statistics, the range of a
    channel is estimated from the scale and bias of an `asp.norm` before it.

    A weight that calibration has rounded brings its own bounds and factors, as
    the attributes `asp.bounds` and `asp.smoothing`.

    Each weight records what was done, or why nothing was. A training graph, a
    rule that matches nothing, a layer that saw no data, a number that is not
    finite, and a run that quantises nothing are errors.
  }];
  let options = configurationOptions # [
    Option<"smoothing", "smoothing", "float", "0.5f",
           "The share of the outliers that weights take over, from 0 (no "
           "smoothing) to 1">
  ];
}

//===----------------------------------------------------------------------===//
// During training
//===----------------------------------------------------------------------===//

def InsertFakeQuantPass : QuantizationPass<"asp-insert-fake-quant"> {
  let summary = "Simulates quantisation, so that training adapts to it";
  let description = [{
    Puts an `asp.fake_quant` on the input and the weight of each product with a
    weight: one for each tensor, however many products read it. Run it before
    `--asp-append-backward`, and `--asp-freeze-quant` after training.

    Codes are symmetric. With `a` the largest magnitude in the current tensor,
    the bound that gets the highest code is:

    | Kind | Bound |
    |---|---|
    | `abs_max` | `a` |
    | `per_channel`, for weights | `a`, for each output feature |
    | `moving_average` | `sum / count`, after `sum = momentum * sum + a` and `count = momentum * count + 1`. Both start from 0 |
    | `range` | The largest `a` of the last `window` calls |

    The last two keep their state in mutable parameters, which every call updates
    before it quantises.
  }];
  let options = [
    Option<"activations", "activations", "std::string", [{"moving_average"}],
           "abs_max, moving_average or range">,
    Option<"weights", "weights", "std::string", [{"per_channel"}],
           "abs_max or per_channel">,
    Option<"activationBits", "activation-bits", "unsigned", "8", "From 2 to 8">,
    Option<"weightBits", "weight-bits", "unsigned", "8", "From 2 to 8">,
    Option<"momentum", "momentum", "double", "0.9", "For moving_average">,
    Option<"window", "window", "unsigned", "10000", "For range">,
    ListOption<"exclude", "exclude", "std::string",
               "Globs for weights, layers or modules to leave alone">
  ];
}

def RecordOutputScalesPass : QuantizationPass<"asp-record-output-scales"> {
  let summary = "Tracks the range of each layer's output during training";
  let description = [{
    Keeps the moving average of the largest magnitude of each product with a
    weight `W` in the parameter `W.output.scale`, as a step for 8 bits. No result
    changes. `--asp-freeze-quant` puts the last value in the product's attribute
    `asp.output_scale`, for back ends that want integers between layers.
  }];
  let options = [
    Option<"momentum", "momentum", "double", "0.9", "Of the moving average">
  ];
}

def HoldScalesPass : QuantizationPass<"asp-hold-scales"> {
  let summary = "Makes an entry point use stored scales without updating them";
  let description = [{
    Run it after `--asp-append-backward`, so that evaluating a model in training
    leaves its scales as the training steps have set them.
  }];
  let options = [
    Option<"entry", "entry", "std::string", [{"main"}], "The entry point">
  ];
}

def FreezeQuantPass : QuantizationPass<"asp-freeze-quant"> {
  let summary = "Turns simulated quantisation into real codes";
  let description = [{
    Replaces each `asp.fake_quant` by an `asp.quantize` and an `asp.dequantize`
    that round as it did, and each weight by its codes. Stored scales become
    constants, and the state behind them is removed.

    A weight's scale is taken from its final values, unless the scale is a
    positive constant. A stored scale that has seen no data is an error, and so
    is a weight that the module still assigns.
  }];
}

def QuantizeSpQRPass : Pass<"asp-quantize-spqr", "ModuleOp"> {
  let summary = "Replaces the weights of linear layers by SpQR (changes numbers)";
  let description = [{
    Gives the `#asp.spqr` encoding to each frozen matrix that only products
    read, unless it is excluded, pruned or already encoded. Products and their
    biases stay as they are. Each weight's `quantization` says whether it was
    replaced, or why not. It is an error if no weight ends up with the encoding.

    The pass has no data, so it takes all inputs to matter alike. With
    `--calibration`, `sparse-compile` first encodes every layer that the samples
    reach, which is far more accurate.
  }];
  let options = [
    ListOption<"exclude", "exclude", "std::string",
               "Globs for the weights to leave alone">,
    ListOption<"rules", "rules", "std::string",
               "The same as SELECTOR=none, with the selectors of --asp-quantize">,
    Option<"outliers", "outliers", "double", "0.01",
           "The largest share of a weight's entries that are outliers">
  ];
}

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_PASSES_TD
