//===- Types.cpp - PTX types and rounding ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Types.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace sparse_opt::emulator {

std::optional<Type> Type::parse(std::string_view name) {
  static constexpr std::pair<std::string_view, Type> types[] = {
      {"pred", kPred},
      {"b8", {Bits, 8}},
      {"b16", {Bits, 16}},
      {"b32", {Bits, 32}},
      {"b64", {Bits, 64}},
      {"u8", {Unsigned, 8}},
      {"u16", {Unsigned, 16}},
      {"u32", kU32},
      {"u64", kU64},
      {"s8", {Signed, 8}},
      {"s16", {Signed, 16}},
      {"s32", {Signed, 32}},
      {"s64", {Signed, 64}},
      {"f16", kF16},
      {"bf16", kBF16},
      {"f32", kF32},
      {"f64", kF64},
      {"f16x2", {Float, 16, 5, 2}},
      {"bf16x2", {Float, 16, 8, 2}}};
  for (auto [spelling, type] : types)
    if (spelling == name)
      return type;
  return std::nullopt;
}

static std::vector<float> tabulate(Type type) {
  int fractionBits = type.bits - 1 - type.exponentBits;
  int maxExponent = (1 << type.exponentBits) - 1;
  std::vector<float> table(1 << type.bits);
  for (size_t pattern = 0; pattern < table.size(); ++pattern) {
    int fraction = pattern & ((1 << fractionBits) - 1);
    int exponent = (pattern >> fractionBits) & maxExponent;
    float magnitude = fraction ? NAN : INFINITY;
    if (exponent != maxExponent)
      magnitude =
          std::ldexp(fraction | (exponent != 0) << fractionBits,
                     std::max(exponent, 1) - maxExponent / 2 - fractionBits);
    table[pattern] = pattern >> (type.bits - 1) ? -magnitude : magnitude;
  }
  return table;
}

const float *getValueTable(Type type) {
  static const std::vector<float> f16 = tabulate(kF16), bf16 = tabulate(kBF16);
  return (type.exponentBits == kF16.exponentBits ? f16 : bf16).data();
}

double Type::decode(uint64_t value) const {
  if (bits == 64)
    return std::bit_cast<double>(value);
  if (bits == 32)
    return std::bit_cast<float>(uint32_t(value));
  return getValueTable(*this)[uint16_t(value)];
}

uint64_t Type::encode(double value, Rounding rounding) const {
  auto source = std::bit_cast<uint64_t>(value);
  if (bits == 64)
    return source;
  if (std::isnan(value))
    return getMask() >> 1;

  int fractionBits = bits - 1 - exponentBits;
  uint64_t sign = source >> 63 << (bits - 1);
  uint64_t infinity = ((uint64_t(1) << exponentBits) - 1) << fractionBits;
  if (value == 0 || std::isinf(value))
    return sign | (value == 0 ? 0 : infinity);

  constexpr uint64_t hiddenBit = uint64_t(1) << 52;
  int bias = (1 << (exponentBits - 1)) - 1;
  int exponent = int(source >> 52 & 0x7ff) - 1023 + bias;
  uint64_t significand = (source & (hiddenBit - 1)) | hiddenBit;
  int dropped = std::min(52 - fractionBits + std::max(1 - exponent, 0), 62);
  uint64_t unit = uint64_t(1) << dropped;

  bool nearest = rounding == Rounding::NearestEven;
  bool away = rounding == (sign ? Rounding::Down : Rounding::Up);
  if (nearest)
    significand += unit / 2 - 1 + (significand >> dropped & 1);
  else if (away)
    significand += unit - 1;
  // The hidden bit, and any carry out of the fraction, add to the exponent.
  uint64_t magnitude = (uint64_t(std::max(exponent - 1, 0)) << fractionBits) +
                       (significand >> dropped);
  return sign | std::min(magnitude, nearest || away ? infinity : infinity - 1);
}

double addRoundingToOdd(double a, double b) {
  double sum = a + b;
  double partOfB = sum - a;
  double error = (a - (sum - partOfB)) + (b - partOfB);
  if (error == 0 || !std::isfinite(sum))
    return sum;
  uint64_t truncated =
      std::bit_cast<uint64_t>(sum) - ((error < 0) != (sum < 0));
  return std::bit_cast<double>(truncated | 1);
}

} // namespace sparse_opt::emulator
