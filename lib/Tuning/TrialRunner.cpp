//===- TrialRunner.cpp - Checking and timing GPU schedules ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Tuning/Trials.h"

#include "sparse-opt/Compression/SpQRFragments.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

using namespace sparse_opt;

namespace {
/// How a format is tried. Its data are the multiples of `unit` in
/// `[-levels, levels) * unit`, which it holds exactly.
struct Recipe {
  int levels;
  float unit;
  /// Allows for the rounding of results, and for fp8's short sums.
  double tolerance;

  float draw(uint32_t bits) const {
    return (int(bits & (2 * levels - 1)) - levels) * unit;
  }
};
} // namespace

static Recipe getRecipe(OperandFormat format) {
  switch (format) {
  case OperandFormat::F16:
  case OperandFormat::TF32:
    return {1024, 0x1p-10f, 2e-3};
  case OperandFormat::BF16:
    return {128, 0x1p-7f, 8e-3};
  case OperandFormat::F8E4M3:
    return {16, 0x1p-4f, 2e-2};
  case OperandFormat::I8:
    break;
  }
  return {128, 1, 0};
}

/// The bits of a value of the format's recipe, which is zero or normal.
static uint32_t encode(float value, OperandFormat format) {
  auto bits = std::bit_cast<uint32_t>(value);
  auto narrow = [&](int exponentBits, int fractionBits) -> uint32_t {
    uint32_t rebias = (127 - ((1 << (exponentBits - 1)) - 1)) << 23;
    if (value == 0)
      return 0;
    return bits >> 31 << (exponentBits + fractionBits) |
           ((bits & 0x7fffffff) - rebias) >> (23 - fractionBits);
  };
  switch (format) {
  case OperandFormat::F16:
    return narrow(5, 10);
  case OperandFormat::BF16:
    return narrow(8, 7);
  case OperandFormat::F8E4M3:
    return narrow(4, 3);
  case OperandFormat::I8:
    return int32_t(value);
  case OperandFormat::TF32:
    break;
  }
  return bits;
}

static double getElement(const TensorView &tensor, int64_t index) {
  if (tensor.dtype == DType::F16)
    return static_cast<const _Float16 *>(tensor.data)[index];
  if (tensor.dtype == DType::BF16)
    return std::bit_cast<float>(
        uint32_t(static_cast<const uint16_t *>(tensor.data)[index]) << 16);
  if (tensor.dtype == DType::I32)
    return static_cast<const int32_t *>(tensor.data)[index];
  return static_cast<const float *>(tensor.data)[index];
}

TrialRunner::TrialRunner(const std::filesystem::path &folder,
                         ModelOptions options)
    : set(TrialSet::read(folder)), context(Model(folder, options)) {
  if (set.spqr)
    drawSpQR();
  else
    drawWeight();
  int64_t tokens = 0;
  for (const Trial &trial : set.trials)
    tokens = std::max(tokens, trial.tokens);
  drawInput(tokens);
}

void TrialRunner::drawWeight() {
  std::mt19937 random(1);
  FragmentLayout layout{set.operands};
  Recipe recipe = getRecipe(set.operands), nibbles = {8, 1};
  weight.resize(set.features * set.depth);
  if (set.group || layout.getElementBytes() == 1)
    codes.resize(weight.size());

  // A bit for each kept position of four. The first four also suit 1:2.
  static constexpr uint8_t kMasks[] = {0x5, 0x6, 0x9, 0xa, 0x3, 0xc};
  unsigned numMasks = layout.getGroupSize() == 2 ? 4 : 6, mask = 0xf;
  for (int64_t row = 0, index = 0; row < set.features; ++row)
    for (int64_t column = 0; column < set.depth; ++column, ++index) {
      if (set.group && column % set.group == 0) {
        scales.push_back((1 + random() % 8) * 0x1p-6f);
        zeroPoints.push_back(set.symmetric ? 0 : nibbles.draw(random()));
      }
      if (set.sparse && column % 4 == 0)
        mask = kMasks[random() % numMasks];
      if (!(mask >> column % 4 & 1))
        continue;
      if (set.group) {
        codes[index] = nibbles.draw(random());
        weight[index] = (codes[index] - zeroPoints.back()) * scales.back();
        continue;
      }
      weight[index] = recipe.draw(random());
      if (!codes.empty())
        codes[index] = encode(weight[index], set.operands);
    }
  if (set.symmetric)
    zeroPoints.clear();
}

void TrialRunner::drawSpQR() {
  std::mt19937 random(1);
  encoded = {set.features, set.depth};
  encoded.words.resize(
      spqr::EncodedMatrix::countWords(set.features, set.depth));
  auto drawCode = [&] {
    return static_cast<uint8_t>(random() & spqr::kMaxCode);
  };
  for (int64_t band = 0; band < spqr::countTiles(set.features); ++band)
    for (int64_t index = 0; index < spqr::countTiles(set.depth); ++index) {
      spqr::Tile tile = {{0x1p-6f, -1.0f - drawCode()},
                         {0.25f, -7.0f - drawCode()}};
      for (spqr::Group &group : tile.groups) {
        group = {drawCode(), drawCode()};
        std::ranges::generate(group.codes, drawCode);
      }
      encoded.setTile(band, index, tile);
    }

  encoded.rowOffsets = {0};
  for (int64_t row = 0; row < set.features; ++row) {
    for (int64_t column = 0; column < set.depth; ++column)
      if (random() % 100 == 0)
        encoded.outliers.push_back({static_cast<uint16_t>(column),
                                    static_cast<_Float16>(drawCode() - 3.5f)});
    encoded.rowOffsets.push_back(static_cast<int32_t>(encoded.outliers.size()));
  }
  weight = encoded.decode();
}

void TrialRunner::drawInput(int64_t tokens) {
  std::mt19937 random(2);
  Recipe recipe = getRecipe(set.operands);
  int64_t size = FragmentLayout{set.operands}.getElementBytes();
  input.resize(tokens * set.depth);
  encodedInput.resize(input.size() * size);
  for (size_t index = 0; index < input.size(); ++index) {
    input[index] = recipe.draw(random());
    uint32_t bits = encode(input[index], set.operands);
    std::memcpy(&encodedInput[index * size], &bits, size);
  }
}

const std::vector<char> &
TrialRunner::getPackedWeight(const FragmentLayout &layout) {
  auto [entry, isNew] = packedWeights.try_emplace(
      {layout.sparse, layout.scaleDepth, layout.getSliceBytes(set.features)});
  if (isNew && set.spqr) {
    entry->second = packPanels(encoded, layout.rowMultiple);
    entry->second.resize(
        std::max(std::ssize(entry->second), set.getWeightBytes(layout)));
  } else if (isNew) {
    entry->second = packFragments(
        {set.features, set.depth, weight, codes, set.group, scales, zeroPoints},
        layout);
  }
  return entry->second;
}

const std::vector<TrialRunner::Sample> &
TrialRunner::getReference(int64_t tokens) {
  constexpr int64_t kMinSamples = 1 << 15;
  auto [entry, isNew] = references.try_emplace(tokens);
  if (!isNew)
    return entry->second;
  auto add = [&](int64_t token, int64_t feature) {
    const float *x = &input[token * set.depth],
                *w = &weight[feature * set.depth];
    entry->second.push_back(
        {token * set.features + feature,
         std::transform_reduce(x, x + set.depth, w, 0.0, std::plus<>(),
                               std::multiplies<double>())});
  };
  if (tokens * set.features <= kMinSamples) {
    for (int64_t index = 0; index < tokens * set.features; ++index)
      add(index / set.features, index % set.features);
    return entry->second;
  }
  std::mt19937 random(3);
  for (int64_t token = 0; token < tokens; ++token)
    add(token, random() % set.features);
  for (int64_t i = 0; i < std::max(set.features, kMinSamples); ++i)
    add(random() % tokens, i % set.features);
  return entry->second;
}

Measurement TrialRunner::run(const Trial &trial) {
  const std::vector<char> &packed = getPackedWeight(trial.layout);
  TensorMap inputs = {
      {kTrialInput,
       {set.getInputType(), {trial.tokens, set.depth}, encodedInput.data()}},
      {kTrialWeight, {DType::U8, {std::ssize(packed)}, packed.data()}}};
  Measurement result;
  result.microseconds =
      context.timeKernels(inputs, results, trial.entryPoint, kTrialWeight);

  const TensorView &output = results.getTensors().at(kTrialOutput);
  double worst = 0, largest = 0;
  for (auto [index, value] : getReference(trial.tokens)) {
    double difference = std::abs(getElement(output, index) - value);
    worst = std::isnan(difference) ? INFINITY : std::max(worst, difference);
    largest = std::max(largest, std::abs(value));
  }
  result.error = worst == 0 ? 0 : worst / largest;
  result.isCorrect = result.error <= getRecipe(set.operands).tolerance;
  return result;
}
