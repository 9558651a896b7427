//===- sparse-compile.cpp - Compiles a model ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Compile.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

namespace cl = llvm::cl;

static std::optional<std::string> ifGiven(const cl::opt<std::string> &option) {
  if (option.getNumOccurrences() == 0)
    return std::nullopt;
  return option.getValue();
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);

  // LLVM's own flags would be accepted, and mean nothing here.
  cl::ResetCommandLineParser();
  cl::OptionCategory category("Compilation options");
  cl::cat shown(category);
  cl::opt<std::string> model(cl::Positional, cl::Required, shown,
                             cl::desc("<model: .onnx, .mlir or .mlirbc>"));
  cl::opt<std::string> output("o", cl::Required, cl::value_desc("dir"), shown,
                              cl::desc("The folder for the compiled model"));
  cl::opt<std::string> prune("prune", cl::value_desc("N:M"), shown,
                             cl::desc("Keep N of every M weights"));
  cl::opt<std::string> method(
      "method", cl::value_desc("name"), shown,
      cl::desc(
          "How to prune: mask_1d (default), mask_2d_greedy or mask_2d_best"));
  cl::list<std::string> exclude(
      "exclude", cl::value_desc("glob"), shown,
      cl::desc("Do not prune weights with such a name (repeatable)"));
  cl::opt<std::string> quantize(
      "quantize", cl::value_desc("type"), shown,
      cl::desc("Quantise products with weights: int8, int4 or fp8"));
  cl::list<std::string> quantizeRules(
      "quantize-rule", cl::value_desc("selector=activations/weights"), shown,
      cl::desc("Choose the observers of some layers (repeatable)"));
  cl::list<std::string> calibration(
      "calibration", cl::value_desc("file"), shown,
      cl::desc("Sample inputs, from which scales are found (repeatable)"));
  cl::opt<std::string> precision(
      "precision", cl::value_desc("type"), shown,
      cl::desc("The operand type of matrix products: f32, f16 or bf16"));
  cl::opt<std::string> target(
      "target", cl::value_desc("name"), cl::init("cpu"), shown,
      cl::desc("cpu (default), sm_80, sm_89 or sm_90a"));
  cl::opt<std::string> weights(
      "weights", cl::value_desc("path"), shown,
      cl::desc(
          "Take parameters from a safetensors file or a Hugging Face folder"));
  cl::opt<std::string> exportONNX(
      "export-onnx", cl::value_desc("file"), shown,
      cl::desc("Also write the ONNX model with its new weights"));
  cl::opt<std::string> keepIR(
      "keep-ir", cl::value_desc("dir"), shown,
      cl::desc("Save the IR of each stage, and any PTX"));
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv,
                              "Prunes and compiles a model for sparse-run\n");

  mlir::FailureOr<mlir::asp::Report> report =
      mlir::asp::compile({.model = model,
                          .outputFolder = output,
                          .target = target,
                          .prune = ifGiven(prune),
                          .method = ifGiven(method),
                          .exclude = exclude,
                          .quantize = ifGiven(quantize),
                          .quantizeRules = quantizeRules,
                          .calibration = calibration,
                          .precision = ifGiven(precision),
                          .weights = ifGiven(weights),
                          .exportONNX = ifGiven(exportONNX),
                          .keepIR = ifGiven(keepIR)},
                         llvm::errs());
  if (failed(report))
    return 1;
  report->printTable(llvm::outs());
  return 0;
}
