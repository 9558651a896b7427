//===- UnstructuredMasksTest.cpp - Tests masks over a whole tensor --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/UnstructuredMasks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

using namespace sparse_opt;

TEST(UnstructuredMasks, CountsExactly) {
  EXPECT_EQ(countKept(1000, 99.9), 1U);
  EXPECT_EQ(countKept(4, 80), 0U);
  EXPECT_EQ(countKept(7, 100), 0U);
  EXPECT_EQ(countKept(7, 0), 7U);
  EXPECT_EQ(countKept(size_t{1} << 50, 75), size_t{1} << 48);
}

TEST(UnstructuredMasks, KeepsTheLargestAsSortingDoes) {
  std::mt19937 random(1);
  std::vector<float> weight(50);
  for (float &value : weight)
    value = static_cast<float>(random() % 9) - 4;
  std::vector<size_t> order(weight.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, {}, [&](size_t i) { return std::pair(std::abs(weight[i]), i); });

  std::vector<uint8_t> expected(weight.size()), mask(weight.size());
  for (size_t count = 0; count <= weight.size(); ++count) {
    if (count != 0)
      expected[order[order.size() - count]] = 1;
    keepLargest(weight, count, mask);
    EXPECT_EQ(mask, expected) << testing::PrintToString(weight);
  }
}

TEST(UnstructuredMasks, KeepsTheThresholdItself) {
  std::vector<uint8_t> mask(4);
  keepAtLeast(std::vector<float>{-2, 1, 0.5, -0.0}, 1, mask);
  EXPECT_EQ(mask, (std::vector<uint8_t>{1, 1, 0, 0}));
}
