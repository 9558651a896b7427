//===- Tune.cpp - Measuring schedules on a GPU ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Tune.h"

#include "Files.h"
#include "HostModel.h"
#include "sparse-opt/Codegen/GPU/Passes.h"
#include "sparse-opt/Tuning/Trials.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Manifest;
using sparse_opt::OperandFormat;
using sparse_opt::Trial;
using sparse_opt::TrialSet;

/// How many schedules `tune` tries for each product and number of tokens.
static constexpr unsigned kNumTuningTrials = 8;

static SmallVector<GPUScheduleAttr> selectSchedules(MLIRContext *context,
                                                    const GPUProduct &product,
                                                    unsigned count) {
  SmallVector<GPUScheduleAttr> selected;
  for (GPUScheduleAttr schedule : listGPUSchedules(context, product))
    if (selected.size() < count || llvm::none_of(selected, [&](auto other) {
          return other.getSparse() == schedule.getSparse();
        }))
      selected.push_back(schedule);
  return selected;
}

/// Prints a function that multiplies its input by a weight that comes packed,
/// and describes it.
static Manifest::EntryPoint printEntryPoint(MLIRContext *context,
                                            const TrialSet &set,
                                            const Trial &trial,
                                            raw_ostream &os) {
  Type operand = set.operands == OperandFormat::F8E4M3
                     ? Float8E4M3FNType::get(context)
                     : getElementType(set.getInputType(), context);
  int64_t bytes = set.getWeightBytes(trial.layout);
  os << llvm::formatv(
      R"(func.func @{0}(%x: {1}, %w: {2}) -> {3} {{
        %zero = arith.constant 0 : index
        %tokens = tensor.dim %x, %zero : {1}
        %init = tensor.empty(%tokens) : {3}
        %y = asp.masked_matmul ins(%x, %w : {1}, {2}) outs(%init : {3}) {{
            indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                             affine_map<(m, n, k) -> (n, k)>,
                             affine_map<(m, n, k) -> (m, n)>],
            schedule = {4}{5}}
        return %y : {3}
      })",
      trial.entryPoint,
      RankedTensorType::get({ShapedType::kDynamic, set.depth}, operand),
      RankedTensorType::get({set.features, set.depth}, operand,
                            PackedAttr::get(context, bytes)),
      RankedTensorType::get({ShapedType::kDynamic, set.features},
                            getElementType(set.getOutputType(), context)),
      trial.schedule, set.operands == OperandFormat::TF32 ? ", tf32" : "");
  return {trial.entryPoint,
          {"tokens"},
          {{sparse_opt::kTrialInput, set.getInputType(), {"tokens", set.depth}},
           {sparse_opt::kTrialWeight, sparse_opt::DType::U8, {bytes}}},
          {{sparse_opt::kTrialOutput, set.getOutputType(), /*rank=*/2}}};
}

FailureOr<TuningTable> asp::compileTrials(MLIRContext *context,
                                          GPUProduct product,
                                          ArrayRef<int64_t> tokens,
                                          unsigned count,
                                          const std::filesystem::path &folder) {
  context->loadDialect<ASPDialect>();
  SmallVector<std::pair<size_t, TuningTable::Entry>, 0> ranked;
  for (int64_t each : tokens) {
    product.tokens = each;
    for (auto [rank, schedule] :
         llvm::enumerate(selectSchedules(context, product, count)))
      ranked.push_back({rank, {product, schedule}});
  }
  std::ranges::sort(ranked, {}, [](const auto &trial) {
    return std::pair(trial.first, trial.second.product.tokens);
  });

  TuningTable table;
  TrialSet set{product.operands,  product.sparse,   product.group,
               product.symmetric, product.features, product.depth,
               product.spqr};
  Manifest manifest = {.target = product.chip};
  DenseMap<Attribute, std::string> entryPoints;
  std::string text;
  llvm::raw_string_ostream os(text);
  for (const TuningTable::Entry &entry : llvm::make_second_range(ranked)) {
    auto [name, isNew] = entryPoints.try_emplace(
        entry.schedule, "trial" + std::to_string(entryPoints.size()));
    table.entries.push_back(entry);
    set.trials.push_back({llvm::to_string(entry.schedule), name->second,
                          getFragmentLayout(product.operands, entry.schedule),
                          entry.product.tokens});
    if (isNew)
      manifest.entryPoints.push_back(
          printEntryPoint(context, set, set.trials.back(), os));
  }

  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, context);
  auto manager =
      PassManager::on<ModuleOp>(context, PassManager::Nesting::Implicit);
  LowerToGPUOptions lowering;
  lowering.chip = product.chip;
  buildLowerToGPUPipeline(manager, lowering);
  if (!module || failed(manager.run(*module)) ||
      failed(writeDeviceCode(*module, manifest, folder)) ||
      failed(writeModel(*module, HostProcessor::getBaseline(),
                        std::move(manifest), folder)))
    return failure();
  set.write(folder);
  return table;
}

static LogicalResult tuneProduct(MLIRContext *context,
                                 const GPUProduct &product,
                                 ArrayRef<int64_t> tokens, TuningTable &table) {
  ScratchFolder folder;
  FailureOr<TuningTable> trials = compileTrials(
      context, product, tokens, kNumTuningTrials, folder.getPath());
  if (failed(trials))
    return failure();
  sparse_opt::TrialRunner runner(folder.getPath());
  for (auto [entry, trial] :
       llvm::zip_equal(trials->entries, runner.getSet().trials)) {
    sparse_opt::Measurement result = runner.run(trial);
    if (!result.isCorrect) {
      emitWarning(UnknownLoc::get(context))
          << "on this GPU, " << trial.schedule << " has an error of "
          << result.error << " for " << trial.tokens << " x "
          << product.features << " x " << product.depth
          << ", so the table leaves it out";
      continue;
    }
    entry.microseconds = result.microseconds.value_or(entry.microseconds);
    table.entries.push_back(entry);
  }
  return success();
}

LogicalResult asp::tune(MLIRContext *context, const TuningTable &candidates,
                        TuningTable &table) {
  // Products that differ only in their tokens share their kernels.
  std::vector<std::pair<GPUProduct, SetVector<int64_t>>> groups;
  for (const TuningTable::Entry &entry : candidates.entries) {
    GPUProduct product = entry.product;
    if (!product.frozen || product.batches != 1 ||
        std::min({product.features, product.depth, product.tokens}) == 0 ||
        table.lookUp(product))
      continue;
    product.tokens = 0;
    auto group = llvm::find_if(
        groups, [&](auto &known) { return known.first == product; });
    if (group == groups.end())
      group = groups.insert(group, {product, {}});
    group->second.insert(entry.product.tokens);
  }
  for (auto &[product, tokens] : groups)
    if (failed(tuneProduct(context, product, tokens.getArrayRef(), table)))
      return failure();
  return success();
}
