//===- CompileFlags.cpp - Flags that the tools share ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/CompileFlags.h"

using namespace mlir::asp;
namespace cl = llvm::cl;

struct CompileFlags::Impl {
  explicit Impl(cl::OptionCategory &category) : shown(category) {}

  cl::cat shown;
  cl::opt<std::string> model{cl::Positional, cl::Required, shown,
                             cl::desc("<model: .onnx, .mlir or .mlirbc>")};
  cl::opt<std::string> output{"o", cl::Required, cl::value_desc("dir"), shown,
                              cl::desc("The folder for the compiled model")};
  cl::opt<std::string> prune{"prune", cl::value_desc("N:M"), shown,
                             cl::desc("Keep N of every M weights")};
  cl::opt<std::string> method{
      "method", cl::value_desc("name"), shown,
      cl::desc(
          "How to prune: mask_1d (default), mask_2d_greedy or mask_2d_best")};
  cl::list<std::string> exclude{
      "exclude", cl::value_desc("glob"), shown,
      cl::desc("Do not prune weights with such a name (repeatable)")};
  cl::opt<std::string> quantize{
      "quantize", cl::value_desc("type"), shown,
      cl::desc("Quantise products with weights: int8, int4 or fp8")};
  cl::list<std::string> quantizeRules{
      "quantize-rule", cl::value_desc("selector=activations/weights"), shown,
      cl::desc("Choose the observers of some layers (repeatable)")};
  cl::list<std::string> calibration{
      "calibration", cl::value_desc("file"), shown,
      cl::desc("Sample inputs, from which scales are found (repeatable)")};
  cl::opt<std::string> precision{
      "precision", cl::value_desc("type"), shown,
      cl::desc("The operand type of matrix products: f32, f16, bf16 or (on a "
               "GPU) tf32")};
  cl::opt<std::string> target{
      "target", cl::value_desc("name"), cl::init("cpu"), shown,
      cl::desc("cpu (default), sm_80, sm_89 or sm_90a")};
  cl::opt<std::string> weights{
      "weights", cl::value_desc("path"), shown,
      cl::desc(
          "Take parameters from a safetensors file or a Hugging Face folder")};
  cl::opt<std::string> exportONNX{
      "export-onnx", cl::value_desc("file"), shown,
      cl::desc("Also write the ONNX model with its new weights")};
  cl::opt<std::string> keepIR{
      "keep-ir", cl::value_desc("dir"), shown,
      cl::desc("Save the IR of each stage, and any PTX")};
};

CompileFlags::CompileFlags(cl::OptionCategory &category)
    : impl(std::make_unique<Impl>(category)) {}

CompileFlags::~CompileFlags() = default;

CompileOptions CompileFlags::getOptions() const {
  return {.model = impl->model,
          .outputFolder = impl->output,
          .target = impl->target,
          .prune = ifGiven(impl->prune),
          .method = ifGiven(impl->method),
          .exclude = impl->exclude,
          .quantize = ifGiven(impl->quantize),
          .quantizeRules = impl->quantizeRules,
          .calibration = impl->calibration,
          .precision = ifGiven(impl->precision),
          .weights = ifGiven(impl->weights),
          .exportONNX = ifGiven(impl->exportONNX),
          .keepIR = ifGiven(impl->keepIR)};
}
