//===- ObserversTest.cpp - Tests of the observers -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Observers.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

using namespace sparse_opt;
using Floats = std::vector<float>;

/// Has a long tail, so that clipping pays.
static Floats drawLaplace(size_t count) {
  std::mt19937 engine(count);
  std::exponential_distribution<float> distribution;
  Floats values(count);
  for (float &value : values)
    value = distribution(engine) * (engine() % 2 ? 1.0f : -1.0f);
  return values;
}

static Histogram observeInBatches(const Floats &values, size_t batch) {
  Histogram histogram;
  for (size_t first = 0; first < values.size(); first += batch)
    histogram.observe(std::span(values).subspan(first, batch));
  return histogram;
}

static double getSquaredError(const Floats &values, float bound,
                              float highest) {
  double error = 0, step = bound / highest;
  for (float value : values)
    error += std::pow(
        value - std::rint(std::clamp(value, -bound, bound) / step) * step, 2);
  return error;
}

TEST(MagnitudeObserver, TracksTensorsChannelsAndGroups) {
  Floats values = {1, -2, 3, -6, 5, -4};
  EXPECT_EQ(getMaxima(values, ScaleLayout::perTensor(6)), Floats{6});
  std::vector<int64_t> shape = {2, 3};
  EXPECT_EQ(getMaxima(values, ScaleLayout::perAxis(shape, 1)),
            (Floats{6, 5, 4}));
  ScaleLayout pairs = {{{2, /*stride=*/2}, {3, /*stride=*/1, /*blockSize=*/2}}};
  EXPECT_EQ(getMaxima(values, pairs), (Floats{2, 3, 6, 4}));
}

TEST(MagnitudeObserver, KeepsObservingAfterItIsRead) {
  MagnitudeObserver observer;
  EXPECT_FALSE(observer.hasSeenData());
  observer.observe(Floats{1}, ScaleLayout::perTensor(1));
  EXPECT_EQ(observer.getMaxima(), Floats{1});
  observer.observe(Floats{-5, 3}, ScaleLayout::perTensor(2));
  EXPECT_EQ(observer.getMaxima(), Floats{5});
  EXPECT_EQ(observer.getMeans(), Floats{3});
}

TEST(Histogram, PercentileMatchesSorting) {
  Floats values = drawLaplace(100000);
  Histogram histogram = observeInBatches(values, 10);
  EXPECT_NEAR(std::reduce(histogram.counts.begin(), histogram.counts.end()),
              100000, 1e-3);
  for (float &value : values)
    value = std::abs(value);
  std::ranges::sort(values);
  EXPECT_NEAR(histogram.getPercentileBound(0.99), values[98999], 0.03);
}

TEST(Histogram, PercentileInTheFirstBinIsItsUpperEdge) {
  Floats values(1000);
  values.back() = Histogram::kNumBins;
  EXPECT_EQ(observeInBatches(values, 100).getPercentileBound(0.5), 1);
}

TEST(Histogram, MSEIsNearTheBestBound) {
  Floats values = drawLaplace(20000);
  double least = INFINITY;
  for (int tenths = 10; tenths < 120; ++tenths)
    least = std::min(
        least, getSquaredError(values, static_cast<float>(tenths) / 10, 7));
  EXPECT_LT(
      getSquaredError(values, observeInBatches(values, 500).getMSEBound(7), 7),
      1.02 * least);
}

TEST(Histogram, KLClipsOnlyAnOutlier) {
  Floats even(100000);
  for (size_t i = 0; i < even.size(); ++i)
    even[i] = static_cast<float>(i) / 100000;
  EXPECT_NEAR(observeInBatches(even, 100000).getKLBound(127), 1, 0.01);
  even.back() = 1.6f;
  EXPECT_NEAR(observeInBatches(even, 100000).getKLBound(127), 1, 0.01);
  even.back() = 10;
  EXPECT_NEAR(observeInBatches(even, 100000).getKLBound(127), 1, 0.01);
}

TEST(Histogram, SilenceGivesAUsableScale) {
  Histogram histogram = observeInBatches(Floats(8), 4);
  for (float bound : {histogram.getPercentileBound(), histogram.getKLBound(127),
                      histogram.getMSEBound(127)})
    EXPECT_EQ(getScale(bound, {-128, 127}), 1);
}
