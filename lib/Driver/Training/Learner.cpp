//===- Learner.cpp - Steps, masks and metrics -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Learner.h"

#include "../Floats.h"
#include "Checkpoint.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"
#include "sparse-opt/Runtime/Error.h"

using namespace mlir::asp;
using namespace sparse_opt;

static constexpr char kModelEntry[] = "main";
static constexpr char kRate[] = "learning_rate";
static constexpr char kTeacher[] = "teacher";

Learner::Learner(const TrainingProgram &program, const TrainOptions &options,
                 const Ranks &ranks)
    : program(program), options(options), ranks(ranks),
      context(program.model, options.numThreads) {
  if (program.teacher)
    teacher.emplace(*program.teacher, options.numThreads);
}

const Manifest::EntryPoint &
Learner::getEntryPoint(std::string_view name) const {
  return *std::ranges::find(program.model.getManifest().entryPoints, name,
                            &Manifest::EntryPoint::name);
}

std::vector<Manifest::Input> Learner::getDataInputs() const {
  std::vector<Manifest::Input> inputs =
      getEntryPoint(ranks.getCount() > 1 ? kGradientsEntry : kTrainStepEntry)
          .inputs;
  // The target and the rate follow the model's own inputs.
  inputs.resize(getEntryPoint(kModelEntry).inputs.size() + !teacher);
  return inputs;
}

int64_t Learner::getStepsTaken() {
  return *static_cast<const int64_t *>(context.getState(kStepParam).data);
}

const TensorView &Learner::getOutput(const Results &from) const {
  const std::string &name = getEntryPoint(kModelEntry).outputs.front().name;
  if (!from.getTensors().contains(name))
    throw Error("the teacher has no output '", name, "'");
  return from.getTensors().at(name);
}

TensorMap Learner::addTeacher(TensorMap batch) {
  if (teacher) {
    teacher->run(batch, teacherResults, kModelEntry);
    batch[kTeacher] = getOutput(teacherResults);
  }
  return batch;
}

static float getLoss(const Results &results) {
  std::vector<float> storage;
  return asFloats(results.getTensors().at("loss"), storage).front();
}

float Learner::step(Dataset &data, std::span<const int64_t> samples) {
  if (ranks.getCount() > 1)
    return stepTogether(data, samples);
  TensorMap inputs = addTeacher(data.gather(samples));
  inputs[kRate] = {DType::F32, {}, &learningRate};
  context.run(inputs, results, kTrainStepEntry);
  return getLoss(results);
}

//===----------------------------------------------------------------------===//
// Data parallelism
//===----------------------------------------------------------------------===//

std::span<const uint8_t> Learner::getMask(StringRef parameter) {
  std::string name = (parameter + kMaskSuffix).str();
  if (llvm::is_contained(program.model.getManifest().state, name))
    return asBytes(context.getState(name));
  const TensorMap &constants = program.constants.getTensors();
  return constants.contains(name) ? asBytes(constants.at(name))
                                  : std::span<const uint8_t>();
}

/// Appends the values that `mask` keeps, times `factor`. Masks are too random
/// to branch on.
static void appendKept(std::vector<float> &message,
                       std::span<const float> values,
                       std::span<const uint8_t> mask, float factor) {
  size_t next = message.size();
  message.resize(next + values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    message[next] = values[i] * factor;
    next += mask.empty() || mask[i];
  }
  message.resize(next);
}

/// The inverse of `appendKept`. Returns the rest of `message`, which must not
/// be empty.
static std::span<const float> takeKept(std::span<const float> message,
                                       std::span<float> values,
                                       std::span<const uint8_t> mask) {
  size_t next = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    bool isKept = mask.empty() || mask[i];
    float value = message[next];
    values[i] = isKept ? value : 0.0f;
    next += isKept;
  }
  return message.subspan(next);
}

float Learner::stepTogether(Dataset &data, std::span<const int64_t> samples) {
  // Each rank has the mean over its share, so the shares weigh the sum.
  std::span<const int64_t> share = ranks.getShare(samples);
  float factor = float(share.size()) / float(samples.size());
  if (share.empty())
    share = samples.first(1);
  context.run(addTeacher(data.gather(share)), results, kGradientsEntry);

  TensorMap inputs = results.getTensors();
  inputs.erase("loss");
  std::map<std::string_view, std::span<const uint8_t>> masks;
  message.clear();
  traffic.second = 0;
  for (const auto &[name, tensor] : inputs) {
    masks[name] = getMask(StringRef(name).rsplit('.').first);
    std::vector<float> &dense = gradients[name].values;
    std::span<const float> values = asFloats(tensor, dense);
    appendKept(message, values, masks[name], factor);
    dense.resize(values.size());
    traffic.second += std::ssize(values);
  }
  traffic.first = std::ssize(message);
  message.push_back(getLoss(results) * factor);
  ranks.sum(message);

  std::span<const float> rest = message;
  for (auto &[name, tensor] : inputs) {
    Gradient &gradient = gradients[name];
    rest = takeKept(rest, gradient.values, masks[name]);
    tensor.data = fromFloats(gradient.values, tensor.dtype, gradient.converted);
  }
  inputs[kRate] = {DType::F32, {}, &learningRate};
  context.run(inputs, updateResults, kUpdateEntry);
  return message.back();
}

//===----------------------------------------------------------------------===//
// Between steps
//===----------------------------------------------------------------------===//

void Learner::startPhase(const MaskSchedule::Phase &phase) {
  std::vector<float> storage;
  for (StringRef name : program.model.getManifest().state) {
    StringRef parameter = name;
    if (!parameter.consume_back(kMaskSuffix))
      continue;
    TensorView tensor = context.getState(parameter);
    std::span<const float> values = asFloats(tensor, storage);
    std::vector<uint8_t> mask(values.size());
    (tensor.shape.size() < 2 ? phase.biases : phase.weights)
        .computeMask(values, mask);
    context.setState(name, {DType::Bool, tensor.shape, mask.data()});
  }
}

double Learner::evaluate(TensorMap batch) {
  batch = addTeacher(std::move(batch));
  TensorView target = batch.extract(teacher ? kTeacher : kLabels).mapped();
  context.run(batch, results, kModelEntry);
  const TensorView &output = getOutput(results);
  TensorView expected = output;
  if (measuresAccuracy()) {
    expected.dtype = DType::I64;
    expected.shape.pop_back();
  }
  if (target.dtype != expected.dtype || target.shape != expected.shape)
    throw Error("a batch of '", kLabels, "' is ", getName(target.dtype), " ",
                formatShape(target.shape), ", but the model's output needs ",
                getName(expected.dtype), " ", formatShape(expected.shape));

  std::vector<float> outputStorage, targetStorage;
  std::span<const float> values = asFloats(output, outputStorage);
  double sum = 0;
  if (!measuresAccuracy()) {
    for (auto [value, wanted] :
         llvm::zip_equal(values, asFloats(target, targetStorage)))
      sum += double(value - wanted) * (value - wanted);
    return sum / double(values.size());
  }
  size_t classes = output.shape.back(),
         count = target.getByteSize() / sizeof(int64_t);
  for (size_t i = 0; i < count; ++i) {
    std::span<const float> scores = values.subspan(i * classes, classes);
    sum += std::ranges::max_element(scores) - scores.begin() ==
           static_cast<const int64_t *>(target.data)[i];
  }
  return sum / double(count);
}
