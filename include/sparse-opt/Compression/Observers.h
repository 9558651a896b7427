//===- Observers.h - Statistics that choose scales --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An observer sees any number of tensors of any size, in constant memory. It
// gives a bound: the magnitude at which values are to be clipped.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_OBSERVERS_H
#define SPARSE_OPT_COMPRESSION_OBSERVERS_H

#include "sparse-opt/Compression/Quantizers.h"

namespace sparse_opt {

/// Tracks magnitudes for each scale of a layout: per tensor, per channel or per
/// group. A NaN counts as an infinity.
class MagnitudeObserver {
public:
  /// All calls must have the same number of scales.
  void observe(std::span<const float> values, const ScaleLayout &layout);

  bool hasSeenData() const { return count != 0; }
  const std::vector<float> &getMaxima() const { return maxima; }
  std::vector<float> getMeans() const;

private:
  std::vector<float> maxima;
  std::vector<double> sums;
  /// The number of elements for each scale.
  int64_t count = 0;
};

/// The largest magnitude for each scale of one tensor.
std::vector<float> getMaxima(std::span<const float> values,
                             const ScaleLayout &layout);

/// Counts magnitudes in equal bins from zero to `limit`, which grows with them.
struct Histogram {
  static constexpr int kNumBins = 1024;

  std::vector<double> counts = std::vector<double>(kNumBins);
  double limit = 0;

  /// Ignores what is not finite.
  void observe(std::span<const float> values);

  /// The bounds are zero if all data was. This is the upper edge of the bin in
  /// which the counts reach `share` of their total.
  float getPercentileBound(double share = 0.99999) const;
  /// The bound, from the upper half of the range, at which `highestCode` levels
  /// lose the least information, by Kullback-Leibler divergence.
  float getKLBound(int highestCode) const;
  /// The bound with the least squared error of rounding and clipping together.
  float getMSEBound(int highestCode) const;

private:
  double getBinWidth() const { return limit / kNumBins; }
  void grow(double magnitude);
  double getDivergence(int numBins, int numLevels) const;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_OBSERVERS_H
