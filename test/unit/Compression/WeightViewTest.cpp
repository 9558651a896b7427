//===- WeightViewTest.cpp - Tests of WeightView ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/WeightView.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>

using namespace sparse_opt;

template <typename T>
static WeightView viewAsRow(const std::vector<T> &values, FloatFormat format) {
  return {std::as_bytes(std::span(values)), format,
          std::array<int64_t, 1>{std::ssize(values)}, 0, std::nullopt};
}

/// Decodes a 16-bit format by the definition of IEEE 754.
static double getMagnitude(unsigned bits, int mantissaBits) {
  int maxExponent = (1 << (15 - mantissaBits)) - 1;
  int exponent = (bits >> mantissaBits) & maxExponent;
  double fraction = std::ldexp(bits & ((1 << mantissaBits) - 1), -mantissaBits);
  if (exponent == maxExponent)
    return INFINITY;
  return std::ldexp(fraction + (exponent != 0),
                    std::max(exponent, 1) - maxExponent / 2);
}

TEST(WeightView, DecodesEverySixteenBitValue) {
  std::vector<uint16_t> values;
  for (unsigned bits = 0; bits <= UINT16_MAX; ++bits)
    values.push_back(bits);
  int64_t count = std::ssize(values);
  for (auto [format, mantissaBits] :
       {std::pair(FloatFormat::F16, 10), std::pair(FloatFormat::BF16, 7)}) {
    std::vector<double> magnitudes(count);
    viewAsRow(values, format).loadMagnitudes({0, 1, count}, count, magnitudes);
    for (uint16_t bits : values) {
      double expected = getMagnitude(bits, mantissaBits);
      ASSERT_EQ(magnitudes[bits], expected) << bits;
      ASSERT_EQ(viewAsRow<uint16_t>({bits, 0}, format).isFinite(),
                std::isfinite(expected));
    }
  }
}

TEST(WeightView, MaskedEntriesBecomePositiveZero) {
  std::vector<float> values = {-1, NAN, -0.0f, -2}, masked(4);
  viewAsRow(values, FloatFormat::F32)
      .applyMask(std::array<uint8_t, 4>{0, 0, 0, 1},
                 std::as_writable_bytes(std::span(masked)));
  EXPECT_EQ(masked, (std::vector<float>{0, 0, 0, -2}));
  EXPECT_FALSE(std::signbit(masked[0]) || std::signbit(masked[2]));
}
