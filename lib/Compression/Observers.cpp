//===- Observers.cpp - Statistics that choose scales ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Observers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

using namespace sparse_opt;

static constexpr float kInfinity = std::numeric_limits<float>::infinity();

//===----------------------------------------------------------------------===//
// MagnitudeObserver
//===----------------------------------------------------------------------===//

void MagnitudeObserver::observe(std::span<const float> values,
                                const ScaleLayout &layout) {
  maxima.resize(layout.getNumScales());
  sums.resize(maxima.size());
  layout.forEach([&](int64_t element, int64_t scale) {
    float magnitude =
        std::isnan(values[element]) ? kInfinity : std::abs(values[element]);
    maxima[scale] = std::max(maxima[scale], magnitude);
    sums[scale] += magnitude;
  });
  if (!maxima.empty())
    count += std::ssize(values) / std::ssize(maxima);
}

std::vector<float> MagnitudeObserver::getMeans() const {
  std::vector<float> means;
  for (double sum : sums)
    means.push_back(static_cast<float>(sum / static_cast<double>(count)));
  return means;
}

std::vector<float> sparse_opt::getMaxima(std::span<const float> values,
                                         const ScaleLayout &layout) {
  MagnitudeObserver observer;
  observer.observe(values, layout);
  return observer.getMaxima();
}

//===----------------------------------------------------------------------===//
// Histogram
//===----------------------------------------------------------------------===//

/// Each old bin is cut into equal parts, and a new bin takes a whole number of
/// those, so that the range overshoots by little.
void Histogram::grow(double magnitude) {
  if (limit == 0) {
    limit = magnitude;
    return;
  }
  constexpr int kParts = 64;
  double partsPerBin = std::ceil(kParts * magnitude / limit);
  std::vector<double> regrouped(kNumBins);
  for (int part = 0; part < kNumBins * kParts; ++part)
    regrouped[static_cast<size_t>(part / partsPerBin)] +=
        counts[part / kParts] / kParts;
  counts = std::move(regrouped);
  limit *= partsPerBin / kParts;
}

void Histogram::observe(std::span<const float> values) {
  float largest = 0;
  for (float value : values)
    if (std::isfinite(value))
      largest = std::max(largest, std::abs(value));
  if (largest > limit)
    grow(largest);

  double binsPerUnit = limit == 0 ? 0 : kNumBins / limit;
  for (float value : values)
    if (std::isfinite(value))
      ++counts[std::min(static_cast<int>(std::abs(value) * binsPerUnit),
                        kNumBins - 1)];
}

float Histogram::getPercentileBound(double share) const {
  double wanted = share * std::accumulate(counts.begin(), counts.end(), 0.0);
  int numBins = 1;
  for (double seen = counts[0]; numBins < kNumBins && seen < wanted; ++numBins)
    seen += counts[numBins];
  return static_cast<float>(numBins * getBinWidth());
}

/// How far `numLevels` levels are from the data when it is clipped to the first
/// `numBins` bins.
double Histogram::getDivergence(int numBins, int numLevels) const {
  auto kept = std::span(counts).first(numBins);
  double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  double keptTotal = std::accumulate(kept.begin(), kept.end(), 0.0);

  double divergence = 0;
  int binsPerLevel = numBins / numLevels;
  for (int level = 0; level < numLevels; ++level) {
    std::span<const double> bins = kept.subspan(size_t(level) * binsPerLevel);
    if (level + 1 < numLevels)
      bins = bins.first(binsPerLevel);
    auto numUsed = std::ssize(bins) - std::ranges::count(bins, 0.0);
    double mass = std::accumulate(bins.begin(), bins.end(), 0.0);
    for (const double &count : bins) {
      if (count == 0)
        continue;
      double clipped = &count == &kept.back() ? total - keptTotal : 0;
      double p = (count + clipped) / total;
      double q = mass / static_cast<double>(numUsed) / keptTotal;
      divergence += p * std::log(p / q);
    }
  }
  return divergence;
}

float Histogram::getKLBound(int highestCode) const {
  constexpr int kFewestBins = kNumBins / 2 - 1;
  int best = 0;
  double least = kInfinity;
  for (int numBins = kFewestBins; numBins < kNumBins; ++numBins) {
    if (counts[numBins - 1] == 0)
      continue;
    double divergence =
        getDivergence(numBins, std::min(highestCode, kFewestBins));
    if (divergence < least) {
      least = divergence;
      best = numBins;
    }
  }
  if (best == 0)
    for (best = kFewestBins; best > 0 && counts[best] == 0;)
      --best;
  return static_cast<float>((best + 0.5) * getBinWidth());
}

float Histogram::getMSEBound(int highestCode) const {
  int best = kNumBins;
  double least = kInfinity;
  for (int numBins = kNumBins; numBins > 0; --numBins) {
    // In units of bins. Rounding errors are uniform within a step, except that
    // what is far below a step loses no more than itself.
    double step = static_cast<double>(numBins) / highestCode, error = 0;
    for (int bin = 0; bin < kNumBins; ++bin) {
      double centre = bin + 0.5, excess = std::max(centre - numBins, 0.0);
      error += counts[bin] *
               (std::min(step * step / 12, centre * centre) + excess * excess);
    }
    if (error < least) {
      least = error;
      best = numBins;
    }
  }
  return static_cast<float>(best * getBinWidth());
}
