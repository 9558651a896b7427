//===- CompileFlags.cpp - The flags of sparse-compile ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Compile.h"
#include "sparse-opt/Driver/Flags.h"

using namespace mlir;
using namespace mlir::asp;

std::vector<Flag> asp::listFlags(CompileOptions &options) {
  return {
      {"", "", &options.model, "<model: .onnx, .mlir or .mlirbc>",
       /*isRequired=*/true},
      {"o", "dir", &options.outputFolder, "The folder for the compiled model",
       /*isRequired=*/true},
      {"prune", "N:M", &options.prune, "Keep N of every M weights"},
      {"method", "name", &options.method,
       "How to prune: mask_1d (default), mask_2d_greedy or mask_2d_best; with "
       "calibration also admm (default), sparsegpt or wanda"},
      {"permute", "on|off", &options.permute,
       "Reorder channels so that pruning loses less (default: on for admm)"},
      {"exclude", "glob", &options.exclude,
       "Do not prune, or encode as SpQR, weights with such a name "
       "(repeatable)"},
      {"quantize", "type", &options.quantize,
       "Quantise products with weights: int8, int4, fp8 or spqr"},
      {"spqr-outliers", "share", &options.spqrOutliers,
       "The most outliers in an SpQR weight (default: 0.01)"},
      {"quantize-rule", "selector=activations/weights", &options.quantizeRules,
       "Choose the observers of some layers (repeatable)"},
      {"calibration", "file", &options.calibration,
       "Sample inputs, from which masks, weights and scales are found "
       "(repeatable)"},
      {"calibration-samples", "n", &options.calibrationSamples,
       "Take at most n of those samples, evenly spaced"},
      {"held-out", "file", &options.heldOut,
       "Sample inputs to measure errors on (repeatable; default: some of the "
       "calibration samples)"},
      {"max-error", "x", &options.maxError,
       "Keep the most sensitive layers dense until the output error is at most "
       "x"},
      {"precision", "type", &options.precision,
       "The operand type of matrix products: f32, f16, bf16 or (on a GPU) "
       "tf32"},
      {"target", "name", &options.target,
       "cpu (default), sm_80, sm_89 or sm_90a"},
      {"tune", "", &options.tune,
       "Time GPU kernels on this machine, and take the fastest"},
      {"tuning", "file", &options.tuning,
       "Choose GPU kernels by the times in this table"},
      {"weights", "path", &options.weights,
       "Take parameters from a safetensors file or a Hugging Face folder"},
      {"export-onnx", "file", &options.exportONNX,
       "Also write the ONNX model with its new weights"},
      {"export-spqr", "dir", &options.exportSpQR,
       "Also write an SpQR model as a Hugging Face folder"},
      {"export-weights", "file", &options.exportWeights,
       "Also write the new weights and their masks as safetensors"},
      {"no-optimize", "", &options.optimize,
       "Compile quickly to plain, slow loops, for checking results on a CPU"},
      {"keep-ir", "dir", &options.keepIR,
       "Save the IR of each stage, and any PTX"},
  };
}
