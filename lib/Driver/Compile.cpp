//===- Compile.cpp - From a model file to a compiled model ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Compile.h"

#include "Calibration.h"
#include "ExportWeights.h"
#include "Files.h"
#include "Layerwise/Calibrator.h"
#include "Layerwise/ErrorBudget.h"
#include "Outputs.h"
#include "SpQRCheckpoint.h"
#include "StageRunner.h"
#include "TrainingHook.h"
#include "sparse-opt/Codegen/CPU/Passes.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Codegen/GPU/Passes.h"
#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h"
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"
#include "sparse-opt/Driver/Tune.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Model.h"
#include "sparse-opt/Target/ONNX/ONNX.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Dialect/All.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Error;
namespace fs = std::filesystem;

static bool isONNX(const CompileOptions &options) {
  return fs::path(options.model).extension() == ".onnx";
}

static bool targetsGPU(const CompileOptions &options) {
  return options.target != "cpu";
}

template <typename OpTy>
static bool contains(ModuleOp module) {
  return module.walk([](OpTy) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

static void checkChoice(StringRef flag, const std::string &value,
                        ArrayRef<StringRef> choices, StringRef where = "") {
  if (!llvm::is_contained(choices, value))
    throw Error(flag.str(), " cannot be '", value, "'", where.str(),
                "; the choices are ", llvm::join(choices, ", "));
}

void asp::checkOptions(const CompileOptions &options) {
  checkChoice("the model's extension", fs::path(options.model).extension(),
              {".onnx", ".mlir", ".mlirbc"});
  checkChoice("--target", options.target, {"cpu", "sm_80", "sm_89", "sm_90a"});
  if (options.precision && targetsGPU(options))
    checkChoice("--precision", *options.precision, {"f16", "bf16", "tf32"},
                " for a GPU");
  else if (options.precision)
    checkChoice("--precision", *options.precision, {"f32", "f16", "bf16"});
  if (options.quantize)
    checkChoice("--quantize", *options.quantize,
                {"int8", "int4", "fp8", "spqr"});

  if (options.exportSpQR && options.quantize && options.quantize != "spqr")
    throw Error("--export-spqr cannot write layers of --quantize ",
                *options.quantize);
  if (options.method)
    checkChoice("--method", *options.method,
                {"admm", "mask_1d", "mask_2d_best", "mask_2d_greedy",
                 "sparsegpt", "wanda"});
  if (options.permute)
    checkChoice("--permute", *options.permute, {"on", "off"});

  auto require = [](bool isGiven, const std::string &flag, bool hasOther,
                    const char *other) {
    if (isGiven && !hasOther)
      throw Error(flag, " needs ", other);
  };
  bool prunes = options.prune.has_value(),
       quantizes = options.quantize.has_value(),
       encodes = options.quantize == "spqr",
       calibrates = !options.calibration.empty();
  require(options.method.has_value(), "--method", prunes, "--prune");
  require(!options.exclude.empty(), "--exclude", prunes || encodes,
          "--prune or --quantize spqr");
  require(options.spqrOutliers.has_value(), "--spqr-outliers", encodes,
          "--quantize spqr");
  require(encodes, "--quantize spqr", calibrates, "--calibration");
  if (encodes && prunes)
    throw Error("SpQR has no code for zero, so it cannot go with --prune");
  require(options.permute.has_value(), "--permute", prunes, "--prune");
  require(!options.quantizeRules.empty(), "--quantize-rule", quantizes,
          "--quantize");
  require(calibrates, "--calibration", prunes || quantizes,
          "--quantize or --prune");
  require(isCalibratedMethod(getPruningMethod(options)),
          "--method " + getPruningMethod(options), calibrates, "--calibration");
  require(options.calibrationSamples.has_value(), "--calibration-samples",
          calibrates, "--calibration");
  require(options.calibrationSamples.has_value(), "--calibration-samples",
          options.calibrationSamples > 0, "a positive number");
  require(options.maxError.has_value(), "--max-error", prunes && calibrates,
          "--prune and --calibration");
  require(options.maxError.has_value(), "--max-error", options.maxError > 0,
          "a positive number");
  require(options.tuning.has_value(), "--tuning", targetsGPU(options),
          "a GPU as --target");
  require(!options.optimize, "--no-optimize", !targetsGPU(options),
          "the CPU as --target");
  require(options.tune, "--tune", targetsGPU(options), "a GPU as --target");
  try {
    if (options.tune)
      sparse_opt::requireGPU();
  } catch (const Error &error) {
    throw Error("--tune times kernels on this machine, but ", error.what(),
                "; --tuning takes a table from another machine");
  }
  if (options.exportONNX && !isONNX(options))
    throw Error("--export-onnx needs an ONNX model to start from");
  if (options.exportWeights && options.quantize)
    throw Error("--export-weights writes floating-point weights, so it cannot "
                "go with --quantize; use --export-onnx");
}

/// Tensor cores multiply only narrow types, and narrowing changes numbers.
static void checkGPUPrecision(ModuleOp module, const CompileOptions &options) {
  Type wide;
  module.walk([&](Operation *op) {
    if (!isa<MaskedMatmulOp, AttentionOp>(op))
      return;
    Type type = getElementTypeOrSelf(op->getOperand(0));
    if (type.getIntOrFloatBitWidth() > 16)
      wide = type;
  });
  if (wide)
    throw Error("the model multiplies in f", wide.getIntOrFloatBitWidth(),
                ", so --target ", options.target,
                " needs --precision; the choices are f16, bf16, tf32");
}

static OwningOpRef<ModuleOp> readModel(const CompileOptions &options,
                                       MLIRContext &context) {
  if (isONNX(options))
    return importONNX(options.model, &context);

  auto buffer = llvm::MemoryBuffer::getFile(options.model);
  if (!buffer)
    throw Error("cannot read ", fs::path(options.model), ": ",
                buffer.getError().message());
  // With shared ownership, weights in bytecode stay in the mapped file.
  auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(std::move(*buffer), llvm::SMLoc());
  return parseSourceFile<ModuleOp>(sources, &context);
}

static void buildRaising(OpPassManager &manager,
                         const CompileOptions &options) {
  manager.addPass(createInlinerPass());
  // ONNX has ops of its own for quantisation.
  manager.addPass(createRaiseMatmulsPass({.quantizers = !isONNX(options)}));
  manager.addPass(createRaiseLayersPass());
}

static LogicalResult readSpQRLayers(ModuleOp module, StageRunner &stages,
                                    const fs::path &weights) {
  std::optional<SpQRCheckpoint> checkpoint = SpQRCheckpoint::open(weights);
  if (!checkpoint)
    return success();
  return stages.runStep("encoded",
                        "The model with the SpQR layers of --weights.", [&] {
                          checkpoint->replaceLayers(module);
                          return success();
                        });
}

static void buildPruning(OpPassManager &manager,
                         const CompileOptions &options) {
  if (options.prune) {
    PrunePassOptions prune;
    prune.pattern = *options.prune;
    // Calibrated weights keep their zeros, and any others go by magnitude.
    if (!isCalibratedMethod(getPruningMethod(options)))
      prune.method = getPruningMethod(options);
    llvm::append_range(prune.exclude, options.exclude);
    manager.addPass(createPrunePass(prune));
  }
  manager.addPass(createDetectPatternsPass());
}

static LogicalResult quantize(ModuleOp module, StageRunner &stages,
                              const CompileOptions &options,
                              const std::optional<Calibrator> &calibrator) {
  QuantizePassOptions quantizing;
  quantizing.type = *options.quantize;
  llvm::append_range(quantizing.rules, options.quantizeRules);
  if (calibrator && !options.calibration.empty()) {
    auto calibrate = [&] {
      if (!contains<ObserveOp>(module) && !calibrator->changesWeights())
        emitWarning(
            UnknownLoc::get(module.getContext()),
            "--calibration has no effect, as no activation is quantised");
      return collectStatistics(module, calibrator->getSamples());
    };
    if (failed(stages.run("observed",
                          [&](OpPassManager &manager) {
                            manager.addPass(createInsertObserversPass(
                                {quantizing.type, quantizing.rules}));
                          })) ||
        failed(stages.runStep(
            "calibrated",
            "The model with the statistics of its calibration data.",
            calibrate)))
      return failure();
  }
  return stages.run("quantized", [&](OpPassManager &manager) {
    manager.addPass(createQuantizePass(quantizing));
  });
}

/// Codes show their pattern only once a product reads them.
static void buildFolding(OpPassManager &manager) {
  manager.addPass(createFoldQDQPass());
  manager.addPass(createDetectPatternsPass());
}

static void setGPUOptions(LowerToGPUOptions &gpu,
                          const CompileOptions &options) {
  gpu.precision = options.precision.value_or("");
  gpu.chip = options.target;
  gpu.tuning = options.tuning.value_or("");
}

static void buildLowering(OpPassManager &manager,
                          const CompileOptions &options) {
  if (targetsGPU(options)) {
    LowerToGPUOptions gpu;
    setGPUOptions(gpu, options);
    buildLowerToGPUPipeline(manager, gpu);
    return;
  }
  LowerToCPUOptions cpu;
  cpu.precision = options.precision.value_or("");
  cpu.generic = !options.optimize;
  buildLowerToCPUPipeline(manager, cpu);
}

/// Writes to `path` the table of `--tuning`, with times for what that lacks.
static LogicalResult writeTunedTable(ModuleOp module,
                                     const CompileOptions &options,
                                     const fs::path &path) {
  MLIRContext *context = module.getContext();
  // The products are known only after fusion.
  OwningOpRef<ModuleOp> copy = module.clone();
  auto manager =
      PassManager::on<ModuleOp>(context, PassManager::Nesting::Implicit);
  LowerToGPUOptions gpu;
  setGPUOptions(gpu, options);
  gpu.candidates = path.native();
  buildLowerToGPUPipeline(manager, gpu);
  if (failed(manager.run(*copy)))
    return failure();

  FailureOr<TuningTable> candidates = TuningTable::read(path.native(), context);
  FailureOr<TuningTable> table =
      options.tuning ? TuningTable::read(*options.tuning, context)
                     : TuningTable();
  if (failed(candidates) || failed(table) ||
      failed(tune(context, *candidates, *table)))
    return failure();
  writeFile(path, [&](llvm::raw_ostream &os) { table->print(os); });
  return success();
}

namespace {
/// What a compilation is told besides its options.
struct Job {
  raw_ostream &diagnostics;
  TrainingHook hook;
  bool isTrained;
  std::optional<ErrorBudget> budget;
};
} // namespace

/// Takes a raised module to where its weights have their masks.
static LogicalResult prune(ModuleOp module, StageRunner &stages,
                           const CompileOptions &options, const Job &job,
                           std::optional<Calibrator> &calibrator) {
  using Goal = Calibrator::Goal;
  Goal goal = Goal::Compress;
  if (options.calibration.empty() || job.isTrained)
    goal = Goal::Measure;
  else if (job.budget && job.budget->needsSensitivities())
    goal = Goal::CompressAndRank;
  if (job.budget)
    job.budget->exclude(module);

  if ((!options.calibration.empty() || !options.heldOut.empty()) &&
      options.quantize != "spqr" &&
      failed(calibrator.emplace(module, options, job.diagnostics)
                 .run(stages, goal)))
    return failure();
  if (options.calibration.empty() && !job.isTrained && shouldPermute(options) &&
      failed(stages.run("permuted", [&](OpPassManager &manager) {
        buildPermuting(manager, options);
      })))
    return failure();
  return stages.run("pruned", [&](OpPassManager &manager) {
    buildPruning(manager, options);
  });
}

/// This calibration follows the detection of patterns, and so spares them.
static LogicalResult encode(ModuleOp module, StageRunner &stages,
                            const CompileOptions &options, const Job &job,
                            std::optional<Calibrator> &calibrator) {
  if (failed(calibrator.emplace(module, options, job.diagnostics)
                 .run(stages, Calibrator::Goal::Compress)))
    return failure();
  return stages.run("quantized", [&](OpPassManager &manager) {
    manager.addPass(createQuantizeSpQRPass(getSpQROptions(options)));
  });
}

/// Gives nothing, and writes nothing, if the result is over the job's budget.
static FailureOr<std::optional<Report>>
compileIn(MLIRContext &context, const CompileOptions &options, Job &job) {
  using Kind = sparse_opt::AtomicOutput::Kind;
  TrainingHook hook = job.hook;
  Outputs outputs(options, hook ? Kind::TrainedFolder : Kind::ModelFolder);
  OwningOpRef<ModuleOp> module = readModel(options, context);
  if (!module ||
      (options.weights && failed(replaceWeights(*module, *options.weights))))
    return failure();

  WeightExporter exporter(*module);
  StageRunner stages(*module, outputs.getIRFolder());
  if (failed(describeEntryPoints(*module)) ||
      failed(stages.run(
          "raised",
          [&](OpPassManager &manager) { buildRaising(manager, options); })) ||
      (options.weights &&
       failed(readSpQRLayers(*module, stages, *options.weights))))
    return failure();
  std::optional<Calibrator> calibrator;
  if (failed(prune(*module, stages, options, job, calibrator)))
    return failure();

  if (hook && failed(hook(*module, stages, outputs.getModelFolder())))
    return failure();
  if (options.quantize &&
      failed(options.quantize == "spqr"
                 ? encode(*module, stages, options, job, calibrator)
                 : quantize(*module, stages, options, calibrator)))
    return failure();
  auto entryPoints = describeEntryPoints(*module);
  if (failed(entryPoints))
    return failure();

  if (outputs.getONNXFile()) {
    LogicalResult exported = failure();
    writeFile(*outputs.getONNXFile(), [&](llvm::raw_ostream &os) {
      exported = exportONNX(*module, options.model, os,
                            outputs.getONNXDataFile().native());
    });
    if (failed(exported))
      return failure();
  }

  if (outputs.getWeightsFile())
    exporter.write(*outputs.getWeightsFile());
  if (outputs.getSpQRFolder())
    writeSpQRCheckpoint(*module, options.weights, *outputs.getSpQRFolder());

  if ((contains<DequantizeOp>(*module) || contains<QuantizeOp>(*module)) &&
      failed(stages.run("folded", buildFolding)))
    return failure();
  std::vector<Report::Unfolded> unfolded = Report::collectUnfolded(*module);
  if (targetsGPU(options) && !options.precision)
    checkGPUPrecision(*module, options);

  // Errors are measured on this machine's processor, whatever the target.
  bool measures = calibrator && calibrator->measuresOutputs();
  std::optional<sparse_opt::Model> measured;
  if (measures && targetsGPU(options)) {
    OwningOpRef<ModuleOp> copy = module->clone();
    measured = compileForHost(*copy, options.precision == "tf32"
                                         ? ""
                                         : options.precision.value_or(""));
    if (!measured)
      return failure();
  }

  CompileOptions lowering = options;
  if (options.tune) {
    lowering.tuning = outputs.getModelFolder() / kTuningFile;
    if (failed(writeTunedTable(*module, options, *lowering.tuning)))
      return failure();
  }
  if (failed(stages.run("lowered", [&](OpPassManager &manager) {
        buildLowering(manager, lowering);
      })))
    return failure();

  sparse_opt::Manifest manifest = {.target = options.target,
                                   .entryPoints = std::move(*entryPoints)};
  if (targetsGPU(options) &&
      failed(writeDeviceCode(*module, manifest, outputs.getModelFolder(),
                             outputs.getIRFolder())))
    return failure();
  HostProcessor processor = targetsGPU(options) ? HostProcessor::getBaseline()
                                                : HostProcessor::getNative();
  if (failed(writeModel(*module, processor, std::move(manifest),
                        outputs.getModelFolder(), options.optimize)))
    return failure();

  Report report = Report::collect(*module);
  report.unfolded = std::move(unfolded);
  if (measures && !measured)
    measured.emplace(outputs.getModelFolder());
  if (calibrator)
    calibrator->complete(report, measured ? &*measured : nullptr);
  if (job.budget && !job.budget->accept(report, job.diagnostics))
    return std::optional<Report>();
  writeFile(outputs.getModelFolder() / kReportPage,
            [&](llvm::raw_ostream &os) { report.printHTML(os); });
  writeFile(outputs.getModelFolder() / kReportFile,
            [&](llvm::raw_ostream &os) { report.printJSON(os); });
  outputs.commit();
  return std::optional(report);
}

static void printDiagnostic(const Diagnostic &diagnostic,
                            llvm::raw_ostream &os) {
  Location loc = diagnostic.getLocation();
  if (auto file = loc->findInstanceOf<FileLineColLoc>()) {
    os << file.getFilename().getValue();
    if (file.getLine() != 0)
      os << ':' << file.getLine() << ':' << file.getColumn();
    os << ": ";
  } else if (auto name = loc->findInstanceOf<NameLoc>()) {
    os << name.getName().getValue() << ": ";
  }
  switch (diagnostic.getSeverity()) {
  case DiagnosticSeverity::Error:
    os << "error: ";
    break;
  case DiagnosticSeverity::Warning:
    os << "warning: ";
    break;
  case DiagnosticSeverity::Note:
  case DiagnosticSeverity::Remark:
    os << "note: ";
    break;
  }
  os << sparse_opt::AtomicOutput::hideStaging(diagnostic.str()) << '\n';
  for (const Diagnostic &note : diagnostic.getNotes())
    printDiagnostic(note, os);
}

static FailureOr<std::optional<Report>> attempt(CompileOptions options,
                                                Job &job) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllToLLVMIRTranslations(registry);
  registry.insert<ASPDialect>();
  MLIRContext context(registry);
  context.printOpOnDiagnostic(false);
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    printDiagnostic(diagnostic, job.diagnostics);
  });

  try {
    checkOptions(options);
    if (job.budget && job.budget->leavesNothingToPrune())
      options.prune.reset();
    return compileIn(context, options, job);
  } catch (const std::runtime_error &error) {
    return emitError(UnknownLoc::get(&context), error.what());
  } catch (const std::bad_alloc &) {
    return emitError(UnknownLoc::get(&context), "out of memory");
  }
}

FailureOr<Report> asp::compile(const CompileOptions &options,
                               llvm::raw_ostream &diagnostics) {
  return compile(options, diagnostics, /*hook=*/nullptr);
}

FailureOr<Report> asp::compile(const CompileOptions &options,
                               llvm::raw_ostream &diagnostics,
                               TrainingHook hook, bool isTrained) {
  Job job = {diagnostics, hook, isTrained};
  if (options.maxError)
    job.budget.emplace(*options.maxError);
  while (true) {
    FailureOr<std::optional<Report>> result = attempt(options, job);
    if (failed(result))
      return failure();
    if (std::optional<Report> &report = *result)
      return std::move(*report);
  }
}
