//===- Train.cpp - The training loop --------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The batch and the masks of a step follow from its number, which is part of
// the state. So a resumed run repeats exactly what the interrupted one would
// have done.
//
//===----------------------------------------------------------------------===//
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Train.h"

#include "../Floats.h"
#include "Checkpoint.h"
#include "Learner.h"
#include "ProgressBar.h"
#include "sparse-opt/Runtime/AtomicOutput.h"
#include "sparse-opt/Runtime/Error.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

#include <cmath>

using namespace mlir;
using namespace mlir::asp;
using namespace sparse_opt;
namespace fs = std::filesystem;

static void checkOptions(const TrainOptions &options) {
  for (auto [flag, value] :
       {std::pair("--lr", options.learningRate.value_or(0)),
        {"--momentum", options.momentum},
        {"--weight-decay", options.weightDecay},
        {"--clip-norm", options.clipNorm},
        {"--clip-value", options.clipValue}})
    if (value < 0 || !std::isfinite(float(value)))
      throw Error(flag, " must be finite and not negative, but is ", value);
  for (auto [flag, value] : {std::pair("--batch-size", options.batchSize),
                             {"--epochs", options.epochs}})
    if (value && *value < 1)
      throw Error(flag, " must be at least 1, but is ", *value);
  if (options.teacher && options.loss != "distill")
    throw Error("--teacher needs --loss distill");
  if (options.teacher && !options.compile.heldOut.empty())
    throw Error("--held-out compares with the model that is trained, not with "
                "--teacher; use --validation");
  if (options.compile.maxError)
    throw Error("--max-error is for sparse-compile; --exclude the layers that "
                "it keeps dense");
  if (options.emulate && options.compile.target == "cpu")
    throw Error("--emulate runs GPU code, so it needs a GPU --target");
}

/// The number of samples that the model takes at once, if it is fixed.
static std::optional<int64_t> getFixedBatch(ArrayRef<Manifest::Input> inputs) {
  for (const Manifest::Input &input : inputs) {
    if (input.dims.empty())
      throw Error("'", input.name, "' needs a first axis that counts samples");
    if (const auto *size = std::get_if<int64_t>(&input.dims.front()))
      return *size;
  }
  return std::nullopt;
}

/// Calibration rounds differently on different processors.
static int64_t hashMasks(const SafetensorsFile &constants) {
  uint64_t hash = 0;
  for (const auto &[name, tensor] : constants.getTensors())
    if (name.ends_with(kMaskSuffix))
      hash ^= llvm::xxh3_64bits(
          ArrayRef(asBytes(tensor).data(), asBytes(tensor).size()));
  return static_cast<int64_t>(hash);
}

namespace {
class TrainingLoop {
public:
  TrainingLoop(const TrainingProgram &program, const TrainOptions &options,
               const Ranks &ranks, const std::optional<MaskSchedule> &schedule,
               raw_ostream &log, raw_ostream &progress)
      : options(options), ranks(ranks), schedule(schedule),
        recovery(program.recovery), constants(program.constants), log(log),
        progress(progress), learner(program, options, ranks),
        fixedBatch(getFixedBatch(learner.getDataInputs())),
        data(options.data, learner.getDataInputs()),
        validation(options.validation.value_or(options.data),
                   learner.getDataInputs()),
        batchSize(chooseBatchSize()),
        stepsPerEpoch(countBatches(data.getNumSamples(), batchSize)),
        numEpochs(options.epochs.value_or(
            schedule ? schedule->getPhases().back().lastEpoch : 1)),
        checkpoint(fs::path(options.compile.outputFolder) / kCheckpointFile,
                   program.model, learner.getContext(), program.constants,
                   listSettings()) {}

  void run();

private:
  Checkpoint::Settings listSettings() const;
  int64_t chooseBatchSize() const;
  int64_t countBatches(int64_t numSamples, int64_t size) const;
  void resume();
  void startPhase(int64_t epoch);
  void runEpoch(int64_t epoch);
  float takeStep(std::span<const int64_t> samples);
  double evaluate(int64_t numSamples);
  void save();

  const TrainOptions &options;
  const Ranks &ranks;
  const std::optional<MaskSchedule> &schedule;
  const std::optional<Recovery> &recovery;
  const SafetensorsFile &constants;
  raw_ostream &log, &progress;
  Learner learner;
  std::optional<int64_t> fixedBatch;
  Dataset data, validation;
  int64_t batchSize, stepsPerEpoch, numEpochs;
  Checkpoint checkpoint;
  int64_t stepsTaken = 0, stepsSaved = 0;
};
} // namespace

Checkpoint::Settings TrainingLoop::listSettings() const {
  Checkpoint::Settings settings = {
      {"batch_size", std::to_string(batchSize)},
      {"number_of_samples", std::to_string(data.getNumSamples())},
      {"optimizer", options.optimizer},
      {"seed", options.shuffle ? std::to_string(options.seed) : "none"}};
  if (recovery)
    settings[Recovery::kSetting] = "on";
  return settings;
}

int64_t TrainingLoop::chooseBatchSize() const {
  if (!fixedBatch)
    return options.batchSize.value_or(recovery ? Recovery::kBatchSize : 32);
  int64_t size = *fixedBatch * ranks.getCount();
  if (options.batchSize.value_or(size) != size)
    throw Error("the model takes exactly ", *fixedBatch,
                " samples at a time, so --batch-size must be ", size,
                "; or export it with a dynamic batch");
  return size;
}

/// A last, smaller batch counts only if the model can take it.
int64_t TrainingLoop::countBatches(int64_t numSamples, int64_t size) const {
  if (!fixedBatch)
    return llvm::divideCeilSigned(numSamples, size);
  if (size == 0 || numSamples < size)
    throw Error("the model takes batches of exactly ", size,
                " samples, but the data has ", numSamples);
  return numSamples / size;
}

static std::span<const int64_t> getBatch(std::span<const int64_t> samples,
                                         int64_t index, int64_t size) {
  samples = samples.subspan(index * size);
  return samples.first(std::min(size, std::ssize(samples)));
}

void TrainingLoop::resume() {
  if (!fs::exists(checkpoint.getPath())) {
    log << "no checkpoint yet: starting from the beginning\n";
    return;
  }
  checkpoint.restore();
  stepsTaken = stepsSaved = learner.getStepsTaken();
  if (stepsTaken < 0 || stepsTaken > numEpochs * stepsPerEpoch)
    throw Error("cannot resume from ", checkpoint.getPath(), ": it is at step ",
                stepsTaken, ", but --epochs ", numEpochs, " ends at step ",
                numEpochs * stepsPerEpoch);
  log << "resuming after step " << stepsTaken << '\n';
}

void TrainingLoop::run() {
  if (options.resume)
    resume();
  if (!ranks.agree(stepsTaken) || !ranks.agree(data.getNumSamples()))
    throw Error("the ranks do not all see the same data and checkpoint");
  if (ranks.getCount() > 1 && !ranks.agree(hashMasks(constants)))
    throw Error("the ranks have found different masks; prune once with "
                "sparse-compile --export-onnx, and train that model");
  if (recovery)
    log << "recovering: matching "
        << (recovery->temperature != 0 ? "distributions" : "outputs")
        << llvm::format(", at a rate of up to %.2g\n", recovery->peakRate);
  // Unfit validation data should not show only after an epoch.
  if (options.validation)
    evaluate(fixedBatch.value_or(1));
  while (stepsTaken < numEpochs * stepsPerEpoch)
    runEpoch(stepsTaken / stepsPerEpoch + 1);
}

void TrainingLoop::startPhase(int64_t epoch) {
  const MaskSchedule::Phase *phase =
      schedule ? schedule->findStartingAt(epoch) : nullptr;
  if (!phase)
    return;
  learner.startPhase(*phase);
  log << llvm::formatv(
      "phase {0} starts at epoch {1}: weights {2}, biases {3}\n",
      phase - schedule->getPhases().data() + 1, epoch,
      phase->weights.describe(), phase->biases.describe());
}

float TrainingLoop::takeStep(std::span<const int64_t> samples) {
  constexpr double kUsualRate = 1e-3;
  learner.setRate(recovery
                      ? recovery->getRate(stepsTaken, numEpochs * stepsPerEpoch)
                      : options.learningRate.value_or(kUsualRate));
  float loss = learner.step(data, samples);
  ++stepsTaken;
  if (std::isfinite(loss))
    return loss;
  throw Error("the loss is ", std::isnan(loss) ? "NaN" : "infinite",
              " at step ", stepsTaken,
              "; check the data, or try a lower --lr or --clip-norm",
              stepsSaved ? ". The checkpoint of step " +
                               std::to_string(stepsSaved) + " is intact"
                         : "");
}

void TrainingLoop::save() {
  if (ranks.isFirst())
    checkpoint.save();
  stepsSaved = stepsTaken;
}

/// The metric over the first samples of the validation data.
double TrainingLoop::evaluate(int64_t numSamples) {
  auto samples = llvm::to_vector(
      llvm::seq(std::min(numSamples, validation.getNumSamples())));
  int64_t size = fixedBatch.value_or(batchSize);
  double sum = 0, count = 0;
  for (int64_t index : llvm::seq(countBatches(std::ssize(samples), size))) {
    std::span<const int64_t> batch = getBatch(samples, index, size);
    sum += learner.evaluate(validation.gather(batch)) * double(batch.size());
    count += double(batch.size());
  }
  return sum / count;
}

void TrainingLoop::runEpoch(int64_t epoch) {
  auto order = llvm::to_vector(llvm::seq(data.getNumSamples()));
  if (options.shuffle)
    shuffle(order, options.seed, epoch);
  int64_t first = stepsTaken % stepsPerEpoch;
  if (first == 0)
    startPhase(epoch);
  log.flush();

  std::string title = llvm::formatv("epoch {0}/{1}", epoch, numEpochs);
  std::optional<ProgressBar> bar(std::in_place, progress, title, stepsPerEpoch);
  double sum = 0, count = 0;
  for (int64_t index : llvm::seq(first, stepsPerEpoch)) {
    if (options.checkpointInterval && stepsTaken != stepsSaved &&
        stepsTaken % options.checkpointInterval == 0)
      save();
    std::span<const int64_t> batch = getBatch(order, index, batchSize);
    sum += double(takeStep(batch)) * double(batch.size());
    count += double(batch.size());
    bar->advance(index + 1, sum / count);
  }
  double milliseconds = bar->getMedianMilliseconds();
  bar.reset();

  // Without validation data, a part of the training data stands in.
  int64_t numStandIns = recovery ? 64 : 1024;
  double metric =
      !ranks.isFirst()
          ? 0
          : evaluate(options.validation ? INT64_MAX
                                        : std::max(numStandIns, batchSize));
  save();
  log << title << llvm::format(": loss %.6g, ", sum / count)
      << (options.validation ? "validation " : "training ")
      << (learner.measuresAccuracy()
              ? llvm::format("accuracy %.2f%%", 100 * metric)
              : llvm::format("mse %.6g", metric))
      << llvm::format(", %.2f ms/step", milliseconds);
  if (auto [sent, all] = learner.getTraffic(); ranks.getCount() > 1)
    log << llvm::formatv(", {0} ranks exchange {1} of {2} gradient values",
                         ranks.getCount(), sent, all);
  log << '\n';
  log.flush();
}

static LogicalResult trainOrThrow(TrainOptions options, raw_ostream &log,
                                  raw_ostream &diagnostics) {
  Ranks ranks(options.joinRanks);
  checkOptions(options);
  std::optional<MaskSchedule> schedule;
  if (options.schedule)
    schedule.emplace(*options.schedule);
  if (!ranks.isFirst())
    options.compile.keepIR.reset();

  // The training program is gone before the last compilation needs memory.
  Report start;
  {
    FailureOr<TrainingProgram> program =
        compileForTraining(options, ranks.getCount() > 1, diagnostics);
    if (failed(program))
      return failure();
    start = program->report;
    TrainingLoop(*program, options, ranks, schedule,
                 ranks.isFirst() ? log : llvm::nulls(),
                 ranks.isFirst() ? diagnostics : llvm::nulls())
        .run();
  }
  ranks.leave();
  if (!ranks.isFirst())
    return success();

  FailureOr<Report> report = compileTrained(
      options.compile, fs::path(options.compile.outputFolder) / kCheckpointFile,
      start, diagnostics);
  if (succeeded(report))
    report->printTable(log);
  return report;
}

LogicalResult asp::train(const TrainOptions &options, raw_ostream &log,
                         raw_ostream &diagnostics) {
  try {
    return trainOrThrow(options, log, diagnostics);
  } catch (const std::runtime_error &error) {
    log.flush();
    diagnostics << "error: " << AtomicOutput::hideStaging(error.what()) << '\n';
  } catch (const std::bad_alloc &) {
    log.flush();
    diagnostics << "error: out of memory\n";
  }
  return failure();
}
