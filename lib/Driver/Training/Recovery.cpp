//===- Recovery.cpp - Distillation that needs no tuning -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Recovery.h"

#include "../Layerwise/Calibrator.h"
#include "sparse-opt/Codegen/Common/Program.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"

#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::asp;

static constexpr int kCalibrationSamples = 512;

std::optional<sparse_opt::SafetensorsFile>
asp::openResumed(const TrainOptions &options) {
  std::filesystem::path path =
      std::filesystem::path(options.compile.outputFolder) /
      sparse_opt::kCheckpointFile;
  if (!options.resume || !exists(path))
    return std::nullopt;
  return sparse_opt::SafetensorsFile(path);
}

/// Whether the run goes on from a checkpoint whose masks were not calibrated.
static bool resumesPlainRun(const TrainOptions &options) {
  std::optional<sparse_opt::SafetensorsFile> file = openResumed(options);
  return file &&
         !file->getTensors().contains(std::string("asp.") + Recovery::kSetting);
}

CompileOptions asp::getStudentOptions(const TrainOptions &options) {
  CompileOptions student = options.compile;
  student.heldOut.clear();
  if (!student.prune) {
    student.calibration.clear();
    student.calibrationSamples.reset();
    return student;
  }

  bool wantsStatistics =
      student.method ? isCalibratedMethod(*student.method)
                     : options.loss == "distill" && !options.teacher &&
                           !options.schedule && !resumesPlainRun(options);
  if (wantsStatistics && student.calibration.empty()) {
    student.calibration = {options.data};
    student.calibrationSamples =
        student.calibrationSamples.value_or(kCalibrationSamples);
  }
  return student;
}

/// Whether the first output has a row for each token. One row for each sample
/// teaches much less in a step.
static bool givesTokens(func::FuncOp function) {
  Signature signature = *getSignature(function);
  return !signature.outputs.empty() &&
         signature.outputs.front().type.getRank() > 2;
}

/// Whether the first output is called logits, or comes from a layer that widens
/// to as many features as a vocabulary has.
static bool givesLogits(func::FuncOp function) {
  constexpr int64_t kManyClasses = 1000;
  Signature signature = *getSignature(function);
  int64_t numClasses = signature.outputs.front().type.getShape().back();
  if (signature.outputs.front().name == "logits")
    return numClasses > 1;

  Value output = function.front().getTerminator()->getOperand(0);
  auto bias = output.getDefiningOp<linalg::LinalgOp>();
  bool hasBias = bias && bias.getBlock()->getOperations().size() == 2 &&
                 isa<arith::AddFOp>(bias.getBlock()->front());
  return numClasses >= kManyClasses &&
         llvm::any_of(
             hasBias ? bias.getDpsInputs() : SmallVector<Value>{output},
             [&](Value term) {
               auto head = term.getDefiningOp<MaskedMatmulOp>();
               return head && head.getWeight().getType().hasStaticShape() &&
                      head.getWeight().getType().getNumElements() <
                          numClasses * numClasses;
             });
}

/// Adam moves each entry by about the rate, whatever its gradient, and the
/// moves along a row add up. So a weight can bear a rate in proportion to the
/// size of its kept entries, over the root of the length of its rows.
static double measureScale(const Weight &weight) {
  double squares = 0, count = 0;
  for (double value : getFloats(ParamOp(weight.param).getValue())) {
    squares += value * value;
    count += value != 0;
  }
  if (count == 0)
    return 0;
  RankedTensorType type = ParamOp(weight.param).getTensorType();
  std::optional<size_t> axis = getFeatureAxis(weight.products.front());
  int64_t length = type.getNumElements() / (axis ? type.getDimSize(*axis) : 1);
  return std::sqrt(squares / count / static_cast<double>(length));
}

/// Gives each pruned weight its own multiple of the rate, and returns the
/// scale that has a multiple of one.
static double setRateFactors(ModuleOp module) {
  SymbolTableCollection symbols;
  SmallVector<std::pair<ParamOp, double>> scales;
  double logSum = 0, count = 0;
  for (Weight &weight : collectWeights(module, symbols)) {
    RankedTensorType type = weight.param.getTensorType();
    if (!weight.isSparse() || weight.products.empty() ||
        !isa<FloatType>(type.getElementType()))
      continue;
    if (double scale = measureScale(weight); scale > 0) {
      scales.emplace_back(weight.param, scale);
      logSum += static_cast<double>(type.getNumElements()) * std::log(scale);
      count += static_cast<double>(type.getNumElements());
    }
  }
  if (scales.empty())
    return 0;
  double typical = std::exp(logSum / count);
  for (auto [param, scale] : scales)
    param->setAttr(kRateFactorAttr, Builder(module).getF32FloatAttr(
                                        static_cast<float>(scale / typical)));
  return typical;
}

/// Globs for the matrices that pruning has left alone.
static std::vector<std::string> listDenseMatrices(ModuleOp module) {
  std::vector<std::string> globs;
  for (ParamOp param : module.getOps<ParamOp>()) {
    RankedTensorType type = param.getTensorType();
    auto numAxes =
        llvm::count_if(type.getShape(), [](int64_t size) { return size > 1; });
    if (isa<FloatType>(type.getElementType()) && numAxes > 1 &&
        !Weight{param}.isSparse())
      globs.push_back(llvm::Regex::escape(param.getSymName()));
  }
  return globs;
}

std::optional<Recovery> Recovery::plan(ModuleOp module,
                                       const TrainOptions &options,
                                       const CompileOptions &student) {
  if (options.loss != "distill" || !student.prune || options.schedule ||
      !(options.teacher || isCalibratedMethod(getPruningMethod(student))))
    return std::nullopt;

  constexpr double kRateForTokens = 0.1, kRateForSamples = 0.01;
  func::FuncOp function = findSampledEntryPoint(module);
  bool hasTokens = givesTokens(function);
  double rate = hasTokens ? kRateForTokens : kRateForSamples;
  return Recovery{.peakRate = options.learningRate
                                  ? *options.learningRate
                                  : rate * setRateFactors(module),
                  .temperature = options.temperature.value_or(
                      hasTokens && givesLogits(function) ? 1 : 0),
                  .freeze = options.freeze.empty() ? listDenseMatrices(module)
                                                   : options.freeze};
}

double Recovery::getRate(int64_t step, int64_t numSteps) const {
  constexpr double kWarmUp = 0.1;
  double done =
      (static_cast<double>(step) + 0.5) / static_cast<double>(numSteps);
  return peakRate * std::min(done / kWarmUp, (1 - done) / (1 - kWarmUp));
}
