//===- Program.cpp - The compiled steps of a training run -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Program.h"

#include "../Files.h"
#include "../Outputs.h"
#include "../TrainingHook.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"
#include "sparse-opt/Runtime/Error.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"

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
                          bool split) {
  bool simulates = simulatesQuantization(options.compile);
  if (simulates)
    manager.addPass(createInsertFakeQuantPass());
  AppendBackwardPassOptions backward;
  backward.loss = options.loss;
  backward.temperature = options.temperature;
  llvm::append_range(backward.freeze, options.freeze);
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

/// The model's warnings have been shown once, so this speaks only of a failure.
static FailureOr<Report> compileAgain(const CompileOptions &options,
                                      llvm::raw_ostream &diagnostics,
                                      TrainingHook hook) {
  std::string messages;
  llvm::raw_string_ostream os(messages);
  FailureOr<Report> report = compile(options, os, hook);
  if (failed(report))
    diagnostics << messages;
  return report;
}

/// Where to keep the IR of the training program, if that is wanted outside the
/// output folder. Throws if the results of training could not be written.
static std::optional<std::string> checkOutputs(const TrainOptions &options) {
  const CompileOptions &last = options.compile;
  for (const auto &input :
       {std::optional(options.data), options.validation, options.schedule})
    if (input)
      requireOutside(*input, last.outputFolder);
  checkOptions(last);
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
  CompileOptions student = options.compile;
  student.keepIR = checkOutputs(options);
  student.exportONNX.reset();
  student.exportWeights.reset();
  // Only the trained model gets real codes.
  student.quantize.reset();
  student.quantizeRules.clear();
  student.calibration.clear();

  // A loaded model outlives its files.
  SmallString<128> scratch;
  if (std::error_code error =
          llvm::sys::fs::createUniqueDirectory("sparse-train", scratch))
    throw Error("cannot create a temporary folder: ", error.message());
  llvm::scope_exit removeScratch(
      [&] { (void)llvm::sys::fs::remove_directories(scratch); });
  student.outputFolder = (scratch + "/student").str();
  if (failed(compile(
          student, diagnostics,
          [&](ModuleOp module, StageRunner &stages, const fs::path &folder) {
            if (failed(stages.run("training", [&](OpPassManager &manager) {
                  buildTraining(manager, options, split);
                })))
              return failure();
            writeConstants(module, folder / kConstantsFile);
            return success();
          })))
    return failure();
  sparse_opt::ModelOptions loading = {options.emulate};
  TrainingProgram program = {
      sparse_opt::Model(student.outputFolder, loading),
      sparse_opt::SafetensorsFile(fs::path(student.outputFolder) /
                                  kConstantsFile)};
  if (options.loss != "distill")
    return program;

  CompileOptions teacher = {.model = student.model,
                            .outputFolder = (scratch + "/teacher").str(),
                            .target = student.target,
                            .precision = student.precision,
                            .weights = student.weights};
  if (failed(compileAgain(teacher, diagnostics, /*hook=*/nullptr)))
    return failure();
  program.teacher.emplace(teacher.outputFolder, loading);
  return program;
}

FailureOr<Report> asp::compileTrained(const CompileOptions &options,
                                      const fs::path &checkpoint,
                                      llvm::raw_ostream &diagnostics) {
  bool simulates = simulatesQuantization(options);
  CompileOptions last = options;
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
        for (ParamOp param : module.getOps<ParamOp>()) {
          auto found =
              file.getTensors().find(std::string_view(param.getSymName()));
          if (found == file.getTensors().end() ||
              found->second.getByteSize() !=
                  getStorageBytes(param.getTensorType()))
            return emitError(param.getLoc())
                   << "the model's '" << param.getSymName()
                   << "' has changed during training";
          if (isa<WeightEncodingAttr>(param.getValue()))
            continue;
          param.setValueAttr(createBlob(
              param.getTensorType(), param.getSymName(),
              [&](MutableArrayRef<char> bytes) {
                std::copy_n(static_cast<const char *>(found->second.data),
                            bytes.size(), bytes.begin());
              }));
          file.evict(found->second);
        }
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
