//===- Learner.h - Steps, masks and metrics ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_TRAINING_LEARNER_H
#define SPARSE_OPT_LIB_DRIVER_TRAINING_LEARNER_H

#include "Dataset.h"
#include "MaskSchedule.h"
#include "Program.h"
#include "Ranks.h"

namespace mlir::asp {

/// Runs the entry points of a `TrainingProgram` on batches, and owns its state.
class Learner {
public:
  using TensorMap = sparse_opt::TensorMap;

  Learner(const TrainingProgram &program, const TrainOptions &options,
          const sparse_opt::Ranks &ranks);

  sparse_opt::ExecutionContext &getContext() { return context; }
  /// What a batch holds: the model's inputs, and any labels.
  std::vector<sparse_opt::Manifest::Input> getDataInputs() const;
  int64_t getStepsTaken();

  void setRate(double rate) { learningRate = float(rate); }
  /// Takes a step together with the other ranks, and returns the loss over all
  /// of `samples`.
  float step(sparse_opt::Dataset &data, std::span<const int64_t> samples);
  /// How many gradient values a rank sent in the last step, and how many exist.
  std::pair<int64_t, int64_t> getTraffic() const { return traffic; }

  /// Computes each mutable mask anew from its parameter.
  void startPhase(const sparse_opt::MaskSchedule::Phase &phase);

  bool measuresAccuracy() const { return options.loss == "cross-entropy"; }
  /// The share of right answers, or else the mean squared error.
  double evaluate(TensorMap batch);

private:
  /// The dense form of a gradient that has travelled.
  struct Gradient {
    std::vector<float> values;
    std::vector<char> converted;
  };

  const sparse_opt::Manifest::EntryPoint &
  getEntryPoint(std::string_view name) const;
  /// Empty if the parameter has no mask.
  std::span<const uint8_t> getMask(StringRef parameter);
  const sparse_opt::TensorView &
  getOutput(const sparse_opt::Results &from) const;
  TensorMap addTeacher(TensorMap batch);
  float stepTogether(sparse_opt::Dataset &data,
                     std::span<const int64_t> samples);

  const TrainingProgram &program;
  const TrainOptions &options;
  const sparse_opt::Ranks &ranks;
  sparse_opt::ExecutionContext context;
  std::optional<sparse_opt::ExecutionContext> teacher;
  sparse_opt::Results results, teacherResults, updateResults;
  float learningRate = 0;
  std::vector<float> message;
  std::map<std::string, Gradient> gradients;
  std::pair<int64_t, int64_t> traffic;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_TRAINING_LEARNER_H
