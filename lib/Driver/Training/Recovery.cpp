//===- Recovery.cpp - Distillation that needs no tuning -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Recovery.h"

#include "../Layerwise/Calibrator.h"
#include "sparse-opt/Codegen/Common/Program.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::asp;

/// Adam moves each entry by about the rate, whatever its gradient. This is the
/// highest rate, as a share of the size of the kept entries.
static constexpr double kRelativeRate = 0.003;
static constexpr int kCalibrationSamples = 128;

/// Whether the run goes on from a checkpoint whose masks were not calibrated.
static bool resumesPlainRun(const TrainOptions &options) {
  std::filesystem::path path =
      std::filesystem::path(options.compile.outputFolder) /
      sparse_opt::kCheckpointFile;
  return options.resume && exists(path) &&
         !sparse_opt::SafetensorsFile(path).getTensors().contains(
             std::string("asp.") + Recovery::kSetting);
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

/// Whether the first output is called logits, or comes from a layer that widens
/// to as many features as a vocabulary or a large set of classes has.
static bool givesLogits(func::FuncOp function) {
  constexpr int64_t kManyClasses = 1000;
  Signature signature = *getSignature(function);
  if (signature.outputs.empty() || signature.outputs.front().type.getRank() < 2)
    return false;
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

/// The root mean square of the entries that are not zero; zero without any.
static double measureKept(ParamOp param) {
  double squares = 0, count = 0;
  for (double value : getFloats(param.getValue())) {
    squares += value * value;
    count += value != 0;
  }
  return count == 0 ? 0 : std::sqrt(squares / count);
}

std::optional<Recovery> Recovery::plan(ModuleOp module,
                                       const TrainOptions &options,
                                       const CompileOptions &student) {
  if (options.loss != "distill" || !student.prune || options.schedule ||
      !(options.teacher || isCalibratedMethod(getPruningMethod(student))))
    return std::nullopt;

  Recovery recovery = {.temperature = options.temperature.value_or(
                           givesLogits(findSampledEntryPoint(module)) ? 1 : 0),
                       .freeze = options.freeze};
  double logSum = 0, count = 0;
  for (ParamOp param : module.getOps<ParamOp>()) {
    RankedTensorType type = param.getTensorType();
    if (!isa<FloatType>(type.getElementType()))
      continue;
    auto numAxes =
        llvm::count_if(type.getShape(), [](int64_t size) { return size > 1; });
    if (!Weight{param}.isSparse()) {
      if (numAxes > 1 && options.freeze.empty())
        recovery.freeze.push_back(llvm::Regex::escape(param.getSymName()));
    } else if (double size = measureKept(param); size > 0) {
      auto numElements = static_cast<double>(type.getNumElements());
      logSum += numElements * std::log(size);
      count += numElements;
    }
  }
  recovery.peakRate = options.learningRate.value_or(
      count == 0 ? 0 : kRelativeRate * std::exp(logSum / count));
  return recovery;
}

double Recovery::getRate(int64_t step, int64_t numSteps) const {
  constexpr double kWarmUp = 0.1;
  double done =
      (static_cast<double>(step) + 0.5) / static_cast<double>(numSteps);
  return peakRate * std::min(done / kWarmUp, (1 - done) / (1 - kWarmUp));
}
