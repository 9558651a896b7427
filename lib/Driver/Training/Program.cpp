//===- Program.cpp - The compiled steps of a training run -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Program.h"

#include "../Files.h"
#include "../Layerwise/Calibrator.h"
#include "../Outputs.h"
#include "../TrainingHook.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/PruningRegistry.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"
#include "sparse-opt/Runtime/Error.h"

#include <deque>

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Error;
namespace fs = std::filesystem;

static constexpr char kConstantsFile[] = "constants.safetensors";

/// Whether training adapts to the quantisation. Any other comes after it.
static bool simulatesQuantization(const CompileOptions &options) {
  return options.quantize == "int8" && options.calibration.empty() &&
         options.quantizeRules.empty();
}

static void buildTraining(OpPassManager &manager, const TrainOptions &options,
                          const std::optional<Recovery> &recovery, bool split) {
  bool simulates = simulatesQuantization(options.compile);
  if (simulates)
    manager.addPass(createInsertFakeQuantPass());
  AppendBackwardPassOptions backward;
  backward.loss = options.loss;
  backward.temperature =
      recovery ? recovery->temperature : options.temperature.value_or(0);
  llvm::append_range(backward.freeze,
                     recovery ? recovery->freeze : options.freeze);
  manager.addPass(createAppendBackwardPass(backward));
  if (simulates)
    manager.addPass(createHoldScalesPass());

  AppendOptimizerPassOptions optimizer;
  optimizer.optimizer = options.optimizer;
  optimizer.split = split;
  optimizer.weightDecay = options.weightDecay;
  llvm::append_range(optimizer.noDecay, options.noDecay);
  optimizer.clipNorm = options.clipNorm;
  optimizer.clipValue = options.clipValue;
  optimizer.momentum = options.momentum;
  optimizer.rateInVelocity = options.schedule.has_value();
  manager.addPass(createAppendOptimizerPass(optimizer));

  // Pruned gradients never travel, so they must not count when clipping either.
  manager.addPass(
      createInsertMasksPass({.allParameters = options.schedule.has_value(),
                             .maskGradients = options.clipNorm != 0}));
  manager.addPass(createVerifyMasksPass());
}

static void writeConstants(ModuleOp module, const fs::path &path) {
  sparse_opt::TensorMap tensors;
  std::deque<SmallVector<char>> storage;
  for (ParamOp param : module.getOps<ParamOp>())
    if (!param.getIsMutable())
      tensors[param.getSymName().str()] =
          getView(param, storage.emplace_back());
  sparse_opt::writeSafetensors(path, tensors);
}

/// A parameter that `checkpoint` has no value for, or null.
static ParamOp findMisfit(ModuleOp module,
                          const sparse_opt::SafetensorsFile &checkpoint) {
  for (ParamOp param : module.getOps<ParamOp>()) {
    auto found =
        checkpoint.getTensors().find(std::string_view(param.getSymName()));
    if (found == checkpoint.getTensors().end() ||
        found->second.getByteSize() != getStorageBytes(param.getTensorType()))
      return param;
  }
  return nullptr;
}

static void loadParams(ModuleOp module,
                       const sparse_opt::SafetensorsFile &checkpoint) {
  for (ParamOp param : module.getOps<ParamOp>()) {
    if (isa<WeightEncodingAttr>(param.getValue()))
      continue;
    const sparse_opt::TensorView &tensor =
        checkpoint.getTensors().at(param.getSymName().str());
    param.setValueAttr(createBlob(param.getTensorType(), param.getSymName(),
                                  [&](MutableArrayRef<char> bytes) {
                                    std::copy_n(
                                        static_cast<const char *>(tensor.data),
                                        bytes.size(), bytes.begin());
                                  }));
    checkpoint.evict(tensor);
  }
}

/// Calibration rounds differently by processor and by release, so a resumed run
/// takes the masks and the order of channels that it started with. A checkpoint
/// that does not fit is refused when it is restored.
static void restoreCalibration(ModuleOp module, const TrainOptions &options) {
  std::optional<sparse_opt::SafetensorsFile> checkpoint = openResumed(options);
  if (!checkpoint || findMisfit(module, *checkpoint))
    return;
  loadParams(module, *checkpoint);
  SymbolTableCollection symbols;
  for (Weight &weight : collectWeights(module, symbols)) {
    SmallVector<char> storage;
    if (weight.isSparse() && !weight.products.empty() &&
        !weight.hasPattern(getBytes(weight.param.getValue(), storage),
                           weight.param.getPatternAttr()))
      throw Error("cannot resume: the checkpoint's '",
                  weight.param.getSymName().str(),
                  "' has another pattern; use the same model and flags");
  }
}

/// The model's warnings have been shown once, so this speaks only of a failure.
static FailureOr<Report> compileAgain(const CompileOptions &options,
                                      llvm::raw_ostream &diagnostics,
                                      TrainingHook hook) {
  std::string messages;
  llvm::raw_string_ostream os(messages);
  FailureOr<Report> report = compile(options, os, hook, /*isTrained=*/true);
  if (failed(report))
    diagnostics << messages;
  return report;
}

/// The trained model takes its weights and masks from the checkpoint, so it is
/// pruned in the quickest way.
static CompileOptions getFinalOptions(CompileOptions options) {
  if (options.prune && isCalibratedMethod(getPruningMethod(options)))
    options.method = PrunePassOptions().method;
  if (options.prune && options.calibration.empty())
    options.calibrationSamples.reset();
  return options;
}

/// Where to keep the IR of the training program, if that is wanted outside the
/// output folder. Throws if the results of training could not be written.
static std::optional<std::string> checkOutputs(const TrainOptions &options) {
  const CompileOptions &last = options.compile;
  for (const auto &input : {std::optional(options.data), options.validation,
                            options.schedule, options.teacher})
    if (input)
      requireOutside(*input, last.outputFolder);
  checkOptions(getFinalOptions(last));
  if (last.quantize &&
      !llvm::is_contained({"int8", "int4", "fp8"}, StringRef(*last.quantize)))
    throw Error("--quantize cannot be '", *last.quantize,
                "'; the choices are int8, int4, fp8");
  Outputs outputs(last, sparse_opt::AtomicOutput::Kind::TrainedFolder);
  if (!last.keepIR || outputs.getIRFolder() != fs::path(*last.keepIR))
    return std::nullopt;
  return fs::path(*last.keepIR) / "training";
}

FailureOr<TrainingProgram>
asp::compileForTraining(const TrainOptions &options, bool split,
                        llvm::raw_ostream &diagnostics) {
  CompileOptions student = getStudentOptions(options);
  student.keepIR = checkOutputs(options);
  student.exportONNX.reset();
  student.exportWeights.reset();
  // Only the trained model gets real codes.
  student.quantize.reset();
  student.quantizeRules.clear();

  // A loaded model outlives its files.
  ScratchFolder scratch;
  student.outputFolder = scratch.getPath() / "student";
  std::optional<Recovery> recovery;
  FailureOr<Report> report = compile(
      student, diagnostics,
      [&](ModuleOp module, StageRunner &stages, const fs::path &folder) {
        recovery = Recovery::plan(module, options, student);
        if (student.prune && isCalibratedMethod(getPruningMethod(student)))
          restoreCalibration(module, options);
        if (failed(stages.run("training", [&](OpPassManager &manager) {
              buildTraining(manager, options, recovery, split);
            })))
          return failure();
        writeConstants(module, folder / kConstantsFile);
        return success();
      });
  if (failed(report))
    return failure();
  sparse_opt::ModelOptions loading = {options.emulate};
  TrainingProgram program = {
      sparse_opt::Model(student.outputFolder, loading),
      sparse_opt::SafetensorsFile(fs::path(student.outputFolder) /
                                  kConstantsFile),
      /*teacher=*/std::nullopt, recovery, *report};
  if (options.loss != "distill")
    return program;

  CompileOptions teacher = {.model = options.teacher.value_or(student.model),
                            .outputFolder = scratch.getPath() / "teacher",
                            .target = student.target,
                            .precision = student.precision,
                            .weights = options.teacher ? std::nullopt
                                                       : student.weights};
  if (failed(compileAgain(teacher, diagnostics, /*hook=*/nullptr)))
    return failure();
  program.teacher.emplace(teacher.outputFolder, loading);
  return program;
}

/// Makes the report say how the masks were really found.
static void recordMethods(ModuleOp module, const Report &start) {
  SymbolTable symbols(module);
  for (const Report::Layer &layer : start.layers) {
    auto param = symbols.lookup<ParamOp>(layer.name);
    if (param && isCalibratedMethod(layer.method))
      param.setMethod(layer.method);
    if (param && layer.isPermuted)
      param->setAttr(kPermutedAttr, UnitAttr::get(module.getContext()));
  }
}

FailureOr<Report> asp::compileTrained(const CompileOptions &options,
                                      const fs::path &checkpoint,
                                      const Report &start,
                                      llvm::raw_ostream &diagnostics) {
  bool simulates = simulatesQuantization(options);
  CompileOptions last = getFinalOptions(options);
  if (simulates)
    last.quantize.reset();
  return compileAgain(
      last, diagnostics,
      [&](ModuleOp module, StageRunner &stages,
          const fs::path &folder) -> LogicalResult {
        if (simulates &&
            failed(stages.run("simulated", [](OpPassManager &manager) {
              manager.addPass(createInsertFakeQuantPass());
            })))
          return failure();
        sparse_opt::SafetensorsFile file(checkpoint);
        if (ParamOp param = findMisfit(module, file))
          return emitError(param.getLoc())
                 << "the model's '" << param.getSymName()
                 << "' has changed during training";
        loadParams(module, file);
        recordMethods(module, start);
        std::error_code cannotLink;
        fs::create_hard_link(checkpoint, folder / sparse_opt::kCheckpointFile,
                             cannotLink);
        if (cannotLink)
          fs::copy_file(checkpoint, folder / sparse_opt::kCheckpointFile);
        if (!simulates)
          return success();
        return stages.run("frozen", [](OpPassManager &manager) {
          manager.addPass(createFreezeQuantPass());
        });
      });
}
