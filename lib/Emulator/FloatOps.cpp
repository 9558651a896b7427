//===- FloatOps.cpp - Floating point, conversions and comparisons ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Operands are widened to double, computed on, and rounded once to the result
// type. Approximate instructions give the correctly rounded result.
//
//===----------------------------------------------------------------------===//

#include "Machine.h"
#include "Statement.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace sparse_opt::emulator {
namespace {

using Reals = std::array<double, kWarpSize>;

/// A floating-point type with the modifiers that affect its values.
struct Format {
  /// Widens the element `part` of each lane.
  void unpack(const Lanes &lanes, unsigned part, Reals &values) const;
  /// Rounds `values` into the element `part`. Part 0 clears the others.
  void pack(Reals &values, unsigned part, Lanes &lanes) const;
  void flush(Reals &values) const;

  Type type;
  bool flushSubnormals = false;
  Rounding rounding = Rounding::NearestEven;
  bool saturate = false, relu = false;
};

/// The outcomes of a comparison. An operator is the set of those it accepts.
enum Outcome : unsigned { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

} // namespace

void Format::flush(Reals &values) const {
  if (!flushSubnormals)
    return;
  double smallestNormal =
      type.decode(uint64_t(1) << (type.bits - 1 - type.exponentBits));
  for (double &value : values)
    value =
        std::abs(value) < smallestNormal ? std::copysign(0.0, value) : value;
}

void Format::unpack(const Lanes &lanes, unsigned part, Reals &values) const {
  if (type == kF32)
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      values[lane] = std::bit_cast<float>(uint32_t(lanes[lane]));
  else
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      values[lane] = type.decode(lanes[lane] >> part * type.bits);
  flush(values);
}

void Format::pack(Reals &values, unsigned part, Lanes &lanes) const {
  if (saturate)
    for (double &value : values)
      value = value > 0 ? std::min(value, 1.0) : 0;
  if (relu)
    for (double &value : values)
      value = value <= 0 ? 0 : value;
  flush(values);
  if (type == kF32 && rounding == Rounding::NearestEven)
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      lanes[lane] = std::bit_cast<uint32_t>(float(values[lane]));
  else
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      lanes[lane] = (part ? lanes[lane] : 0) |
                    type.encode(values[lane], rounding) << part * type.bits;
}

static Format takeFormat(Statement &s, Type type) {
  Format format{type, s.take("ftz"),
                Rounding(s.takeOneOf({"rn", "rz", "rm", "rp"}).value_or(0)),
                s.take("sat"), s.take("relu")};
  if (type == kF64 && format.rounding != Rounding::NearestEven)
    s.reject("f64 results can only be rounded to nearest");
  return format;
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

/// Computes `x[0]` from the operands `x`.
using RealFunction = void (*)(Reals *x);

static Action applyToOperands(Statement &s, Format format, size_t arity,
                              RealFunction fn) {
  Slot result = s.takeResult();
  std::vector<Slot> sources;
  while (sources.size() < arity)
    sources.push_back(s.takeSource(format.type));
  return [=](Warp &warp, LaneMask lanes) {
    Lanes packed;
    for (unsigned part = 0; part < format.type.count; ++part) {
      Reals x[3];
      for (size_t i = 0; i < arity; ++i)
        format.unpack(warp[sources[i]], part, x[i]);
      fn(x);
      format.pack(x[0], part, packed);
    }
    warp.write(result, lanes, packed);
  };
}

/// Takes a result and `N` sources, and applies `Fn` to each element of them.
template <size_t N, typename Fn>
static Action mapElements(Statement &s, Format format, Fn) {
  return applyToOperands(s, format, N, [](Reals *x) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        x[0][lane] = Fn()(x[I][lane]...);
    }(std::make_index_sequence<N>());
  });
}

/// Decodes an instruction whose result is a sum: `fn` gets the adder to use.
template <size_t N, typename Fn>
static Action mapSum(Statement &s, Format format, Fn) {
  if (format.rounding != Rounding::Down)
    return mapElements<N>(
        s, format, [](auto... x) { return Fn()(addRoundingToOdd, x...); });
  // Terms that cancel give -0 when rounding down.
  return mapElements<N>(s, format, [](auto... x) {
    return Fn()([](double a, double b) { return -addRoundingToOdd(-a, -b); },
                x...);
  });
}

/// Prefers a number to NaN, and -0 to +0.
static double getMinimum(double a, double b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

static Action decodeArithmetic(Statement &s) {
  Format f = takeFormat(s, s.takeType());
  // Rounding these sums twice, first to double, is harmless.
  bool nearest = f.rounding == Rounding::NearestEven;
  if (s.is("add"))
    return nearest ? mapElements<2>(s, f, std::plus<double>())
                   : mapSum<2>(s, f, [](auto add, double a, double b) {
                       return add(a, b);
                     });
  if (s.is("sub"))
    return nearest ? mapElements<2>(s, f, std::minus<double>())
                   : mapSum<2>(s, f, [](auto add, double a, double b) {
                       return add(a, -b);
                     });
  if (s.is("mul"))
    return mapElements<2>(s, f, std::multiplies<double>());
  if (s.is("fma") || s.is("mad")) {
    if (f.type == kF64)
      return mapElements<3>(
          s, f, [](double a, double b, double c) { return std::fma(a, b, c); });
    return mapSum<3>(s, f, [](auto add, double a, double b, double c) {
      return add(a * b, c);
    });
  }
  if (s.is("div")) {
    if (s.take("approx"))
      // The reciprocal of a huge divisor underflows to zero.
      return mapElements<2>(s, f, [](double a, double b) {
        return a / (std::abs(b) > 0x1p126 ? b * INFINITY : b);
      });
    s.take("full");
    return mapElements<2>(s, f, std::divides<double>());
  }
  if (s.is("neg"))
    return mapElements<1>(s, f, std::negate<double>());
  if (s.is("abs"))
    return mapElements<1>(s, f, [](double a) { return std::abs(a); });
  if (s.is("copysign"))
    return mapElements<2>(
        s, f, [](double a, double b) { return std::copysign(b, a); });
  if (s.is("min") && s.take("NaN"))
    return mapElements<2>(s, f, [](double a, double b) {
      return std::isunordered(a, b) ? NAN : getMinimum(a, b);
    });
  if (s.is("max") && s.take("NaN"))
    return mapElements<2>(s, f, [](double a, double b) {
      return std::isunordered(a, b) ? NAN : -getMinimum(-a, -b);
    });
  if (s.is("min"))
    return mapElements<2>(s, f,
                          [](double a, double b) { return getMinimum(a, b); });
  if (s.is("max"))
    return mapElements<2>(
        s, f, [](double a, double b) { return -getMinimum(-a, -b); });

  s.take("approx");
  if (s.is("rcp"))
    return mapElements<1>(s, f, [](double a) { return 1 / a; });
  if (s.is("sqrt"))
    return mapElements<1>(s, f, [](double a) { return std::sqrt(a); });
  if (s.is("rsqrt"))
    return mapElements<1>(s, f, [](double a) { return 1 / std::sqrt(a); });
  if (s.is("ex2"))
    return mapElements<1>(s, f, [](double a) { return std::exp2(a); });
  if (s.is("lg2"))
    return mapElements<1>(s, f, [](double a) { return std::log2(a); });
  if (s.is("sin"))
    return mapElements<1>(s, f, [](double a) { return std::sin(a); });
  if (s.is("cos"))
    return mapElements<1>(s, f, [](double a) { return std::cos(a); });
  if (s.is("tanh"))
    return mapElements<1>(s, f, [](double a) { return std::tanh(a); });
  return {};
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

static double roundToIntegral(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::NearestEven:
    return std::nearbyint(value);
  case Rounding::TowardZero:
    return std::trunc(value);
  case Rounding::Down:
    return std::floor(value);
  case Rounding::Up:
    return std::ceil(value);
  }
  return value;
}

static __int128_t getInteger(Type type, uint64_t bits) {
  return type.isSigned() ? __int128_t(int64_t(type.extend(bits)))
                         : type.extend(bits);
}

static uint64_t saturateInteger(Type type, __int128_t value) {
  __int128_t highest = type.getMask() >> type.isSigned();
  return std::clamp<__int128_t>(value, type.isSigned() ? -highest - 1 : 0,
                                highest);
}

static uint64_t convertToInteger(Type to, Type from, double value) {
  if (!std::isnan(value))
    return saturateInteger(to, __int128_t(std::clamp(value, -0x1p65, 0x1p65)));
  return from == kF64 || to.bits == 64 ? to.extend(uint64_t(1) << (to.bits - 1))
                                       : 0;
}

static double convertToReal(Type to, __int128_t value) {
  double high = double(int64_t(value >> 32)) * 0x1p32, low = uint32_t(value);
  return to == kF64 ? high + low : addRoundingToOdd(high, low);
}

static Action decodeIntegerConversion(Statement &s, Type to, Type from) {
  bool saturate = s.take("sat");
  Slot result = s.takeResult(), source = s.takeSource(from);
  return [=](Warp &warp, LaneMask lanes) {
    const Lanes &a = warp[source];
    if (saturate)
      warp.compute(result, lanes, [&](unsigned lane) {
        return saturateInteger(to, getInteger(from, a[lane]));
      });
    else
      warp.compute(result, lanes, [&](unsigned lane) {
        return to.extend(from.extend(a[lane]));
      });
  };
}

static Action decodeConversion(Statement &s) {
  Type to = s.takeType(), from = s.takeType();
  if (!to.isFloat() && !from.isFloat())
    return decodeIntegerConversion(s, to, from);

  std::optional<unsigned> integral = s.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  if (!to.isFloat() && !integral)
    s.reject("an integer rounding mode is missing");
  Format output = takeFormat(s, to);
  // Here .ftz concerns f32 values only.
  Format input{from, output.flushSubnormals && from == kF32};
  output.flushSubnormals &= to == kF32;

  Slot result = s.takeResult();
  // The first source goes to the upper half of a pair.
  std::vector<Slot> sources(to.count);
  for (unsigned part = to.count; part--;)
    sources[part] = s.takeSource(from);

  return [=](Warp &warp, LaneMask lanes) {
    Lanes packed;
    for (unsigned part = 0; part < to.count; ++part) {
      const Lanes &source = warp[sources[part]];
      Reals values;
      if (from.isFloat())
        input.unpack(source, 0, values);
      else
        for (unsigned lane = 0; lane < kWarpSize; ++lane)
          values[lane] = convertToReal(to, getInteger(from, source[lane]));
      if (integral)
        for (double &value : values)
          value = roundToIntegral(value, Rounding(*integral));
      if (to.isFloat())
        output.pack(values, part, packed);
      else
        for (unsigned lane = 0; lane < kWarpSize; ++lane)
          packed[lane] = convertToInteger(to, from, values[lane]);
    }
    warp.write(result, lanes, packed);
  };
}

//===----------------------------------------------------------------------===//
// Comparisons
//===----------------------------------------------------------------------===//

static unsigned takeOperator(Statement &s) {
  // A name's position, plus one, is its set of outcomes.
  if (auto position = s.takeOneOf({"lo", "eq", "ls", "hi", "ne", "hs"}))
    return *position + 1;
  return 1 + s.requireOneOf({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan",
                             "ltu", "equ", "leu", "gtu", "neu", "geu"});
}

static LaneMask compare(Format format, unsigned accepted, const Lanes &a,
                        const Lanes &b, unsigned part) {
  LaneMask result = 0;
  auto record = [&](unsigned lane, auto x, auto y) {
    unsigned outcome = x < y    ? kLess
                       : x == y ? kEqual
                       : x > y  ? kGreater
                                : kUnordered;
    result |= LaneMask((outcome & accepted) != 0) << lane;
  };
  Type type = format.type;
  if (type.isFloat()) {
    Reals x, y;
    format.unpack(a, part, x);
    format.unpack(b, part, y);
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      record(lane, x[lane], y[lane]);
  } else {
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      record(lane, type.getOrder(a[lane]), type.getOrder(b[lane]));
  }
  return result;
}

static Action decodeComparison(Statement &s) {
  unsigned accepted = takeOperator(s);
  enum Combiner { And, Or, Xor };
  std::optional<unsigned> combiner = s.takeOneOf({"and", "or", "xor"});
  Type to = s.is("set") ? s.takeType() : kPred;
  Format format{s.takeType(), s.take("ftz")};
  bool isPair = format.type.count == 2;

  std::pair<Slot, Slot> results = s.takeResultPair();
  Slot a = s.takeSource(format.type), b = s.takeSource(format.type);
  Condition other = combiner ? s.takeCondition() : Condition();
  uint64_t truth = to.isFloat() ? to.encode(1) : isPair ? 0xffff : to.getMask();

  return [=](Warp &warp, LaneMask lanes) {
    auto combine = [&](LaneMask x) {
      if (!combiner)
        return x;
      LaneMask y = warp.test(other);
      return *combiner == And ? x & y : *combiner == Or ? x | y : x ^ y;
    };
    LaneMask holds = compare(format, accepted, warp[a], warp[b], 0);
    LaneMask first = combine(holds);
    LaneMask second = combine(
        isPair ? compare(format, accepted, warp[a], warp[b], 1) : ~holds);
    LaneMask upperHalf = isPair && to != kPred ? second : 0;
    warp.compute(results.first, lanes, [&](unsigned lane) {
      return (first >> lane & 1 ? truth : 0) |
             (upperHalf >> lane & 1 ? truth << 16 : 0);
    });
    if (results.second != kSink)
      warp.compute(results.second, lanes,
                   [&](unsigned lane) { return second >> lane & 1; });
  };
}

static Action decodeClassTest(Statement &s) {
  enum Test { Finite, Infinite, Number, NotANumber, Normal, Subnormal };
  auto test = Test(s.requireOneOf(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"}));
  Type type = s.takeType();
  Slot result = s.takeResult(), source = s.takeSource(type);
  return [=](Warp &warp, LaneMask lanes) {
    warp.compute(result, lanes, [&](unsigned lane) {
      double a = type.decode(warp[source][lane]);
      bool subnormal =
          a != 0 && std::abs(a) < (type == kF32 ? FLT_MIN : DBL_MIN);
      bool answers[] = {std::isfinite(a),
                        std::isinf(a),
                        !std::isnan(a),
                        std::isnan(a),
                        std::isfinite(a) && !subnormal,
                        subnormal};
      return answers[test];
    });
  };
}

Action decodeFloat(Statement &s) {
  if (s.is("cvt"))
    return decodeConversion(s);
  if (s.is("setp") || s.is("set"))
    return decodeComparison(s);
  if (s.is("testp"))
    return decodeClassTest(s);
  return s.isOnFloats() && !s.is("selp") ? decodeArithmetic(s) : Action();
}

} // namespace sparse_opt::emulator
