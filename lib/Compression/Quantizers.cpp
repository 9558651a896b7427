//===- Quantizers.cpp - Rounding arrays to codes --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Quantizers.h"

#include <algorithm>
#include <cmath>
#include <limits>

using namespace sparse_opt;

ScaleLayout ScaleLayout::perAxis(std::span<const int64_t> shape, size_t axis) {
  ScaleLayout layout;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    layout.dims.push_back({shape[dim], /*stride=*/dim == axis});
  return layout;
}

int64_t ScaleLayout::getNumElements() const {
  int64_t count = 1;
  for (Dim dim : dims)
    count *= dim.size;
  return count;
}

int64_t ScaleLayout::getNumScales() const {
  int64_t count = 1;
  for (Dim dim : dims)
    if (dim.stride != 0)
      count *= (dim.size + dim.blockSize - 1) / dim.blockSize;
  return count;
}

float sparse_opt::getScale(float bound, CodeRange range) {
  if (bound == 0)
    return 1;
  return std::max(bound / range.highest, std::numeric_limits<float>::min());
}

/// E4M3 has three bits of mantissa, and is subnormal below 2^-6.
static float roundToFloat8(float value) {
  if (value == 0 || std::isnan(value))
    return value;
  float step = std::ldexp(1.0f, std::max(std::ilogb(value), -6) - 3);
  return std::nearbyint(value / step) * step;
}

void sparse_opt::quantize(std::span<float> values, const ScaleLayout &layout,
                          std::span<const float> scales,
                          std::span<const float> zeroPoints, CodeRange range) {
  layout.forEach([&](int64_t element, int64_t scale) {
    float steps = values[element] / scales[scale];
    if (range.isFloat8) {
      values[element] = roundToFloat8(
          std::clamp(steps + zeroPoints[scale], range.lowest, range.highest));
      return;
    }
    float code = std::nearbyint(steps) + zeroPoints[scale];
    values[element] =
        code > range.lowest ? std::min(code, range.highest) : range.lowest;
  });
}

void sparse_opt::dequantize(std::span<float> codes, const ScaleLayout &layout,
                            std::span<const float> scales,
                            std::span<const float> zeroPoints) {
  layout.forEach([&](int64_t element, int64_t scale) {
    codes[element] = (codes[element] - zeroPoints[scale]) * scales[scale];
  });
}

std::vector<float> sparse_opt::broadcast(std::span<const float> scales,
                                         const ScaleLayout &layout) {
  std::vector<float> values(layout.getNumElements());
  layout.forEach(
      [&](int64_t element, int64_t scale) { values[element] = scales[scale]; });
  return values;
}

std::vector<float>
sparse_opt::getSmoothingFactors(std::span<const float> activationBounds,
                                std::span<const float> weightBounds,
                                float strength) {
  // Bounds are relative to their median, which outliers cannot move. An
  // activation that was quiet may not stay so, and gets a high floor.
  auto normalize = [](std::span<const float> bounds, float floor) {
    std::vector<float> sorted(bounds.begin(), bounds.end());
    std::erase(sorted, 0.0f);
    std::ranges::sort(sorted);
    float median = sorted.empty() ? 1 : sorted[sorted.size() / 2];
    std::vector<float> relative;
    for (float bound : bounds)
      relative.push_back(std::max(bound / median, floor));
    return relative;
  };
  std::vector<float> factors = normalize(activationBounds, 0x1p-2f);
  std::vector<float> weights = normalize(weightBounds, 0x1p-10f);
  for (size_t i = 0; i < factors.size(); ++i)
    factors[i] =
        std::pow(factors[i], strength) / std::pow(weights[i], 1 - strength);
  return factors;
}
