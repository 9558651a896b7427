//===- UnstructuredMasks.cpp - Masks over a whole tensor ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/UnstructuredMasks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <vector>

size_t sparse_opt::countKept(size_t size, double percent) {
  constexpr uint64_t kPartsPerPercent = 1'000'000;
  constexpr uint64_t kWhole = 100 * kPartsPerPercent;
  uint64_t kept = kWhole - std::llround(percent * kPartsPerPercent);
  return size / kWhole * kept + size % kWhole * kept / kWhole;
}

/// Orders floats by magnitude, with NaNs above infinity.
static uint32_t getRank(float value) {
  return std::bit_cast<uint32_t>(std::abs(value));
}

void sparse_opt::keepLargest(std::span<const float> weight, size_t count,
                             std::span<uint8_t> mask) {
  if (count == 0 || count >= weight.size()) {
    std::ranges::fill(mask, count != 0);
    return;
  }
  std::vector<uint32_t> ranks(weight.size());
  std::ranges::transform(weight, ranks.begin(), getRank);
  std::span largest = std::span(ranks).first(count);
  std::ranges::nth_element(ranks, ranks.begin() + std::ssize(largest) - 1,
                           std::greater());
  uint32_t cutoff = largest.back();
  auto ties = std::ranges::count(largest, cutoff);
  for (size_t i = weight.size(); i-- > 0;) {
    uint32_t rank = getRank(weight[i]);
    mask[i] = rank > cutoff || (rank == cutoff && ties-- > 0);
  }
}

void sparse_opt::keepAtLeast(std::span<const float> weight, float threshold,
                             std::span<uint8_t> mask) {
  std::ranges::transform(weight, mask.begin(), [&](float value) {
    return !(std::abs(value) < threshold);
  });
}
