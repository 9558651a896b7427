//===- Types.h - PTX types and rounding -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_TYPES_H
#define SPARSE_OPT_LIB_EMULATOR_TYPES_H

#include <cstdint>
#include <optional>
#include <string_view>

namespace sparse_opt::emulator {

enum class Rounding { NearestEven, TowardZero, Down, Up };

/// A fundamental PTX type, or a packed pair of one.
struct Type {
  enum Kind { Predicate, Bits, Unsigned, Signed, Float };

  static std::optional<Type> parse(std::string_view name);

  bool operator==(const Type &) const = default;
  bool isFloat() const { return kind == Float; }
  bool isSigned() const { return kind == Signed; }
  unsigned getBytes() const { return bits * count / 8; }
  uint64_t getMask() const { return ~uint64_t(0) >> (64 - bits); }

  /// Takes an element from the low bits of `value` and widens it to 64 bits.
  uint64_t extend(uint64_t value) const {
    uint64_t sign = uint64_t(isSigned()) << (bits - 1);
    return ((value & getMask()) ^ sign) - sign;
  }

  /// Maps integers of this type to unsigned ones in the same order.
  uint64_t getOrder(uint64_t value) const {
    return extend(value) ^ uint64_t(isSigned()) << 63;
  }

  /// The value of the floating-point element in the low bits of `value`.
  double decode(uint64_t value) const;
  /// Rounds `value` to one floating-point element.
  uint64_t encode(double value, Rounding rounding = {}) const;

  Kind kind;
  /// The width of one element.
  unsigned bits;
  unsigned exponentBits = 0;
  unsigned count = 1;
};

inline constexpr Type kPred{Type::Predicate, 1};
inline constexpr Type kU32{Type::Unsigned, 32};
inline constexpr Type kU64{Type::Unsigned, 64};
inline constexpr Type kF16{Type::Float, 16, 5};
inline constexpr Type kBF16{Type::Float, 16, 8};
inline constexpr Type kF32{Type::Float, 32, 8};
inline constexpr Type kF64{Type::Float, 64, 11};

/// The values of all 65536 bit patterns of f16 or bf16.
const float *getValueTable(Type type);

/// Adds, rounding an inexact sum to an odd significand. Encoding the result in
/// a narrower type then rounds as the exact sum would, in every mode.
double addRoundingToOdd(double a, double b);

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_TYPES_H
