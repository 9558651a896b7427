//===- ArithmeticTest.cpp - Scalar instructions against the host ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>

namespace sparse_opt::emulator {
namespace {

using U = uint32_t;
using S = int32_t;

float asFloat(U bits) { return std::bit_cast<float>(bits); }
U asBits(float value) {
  return std::isnan(value) ? 0x7fffffff : std::bit_cast<U>(value);
}
_Float16 asHalf(U bits) { return std::bit_cast<_Float16>(uint16_t(bits)); }
U toHalf(float value) {
  return std::isnan(value) ? 0x7fff : std::bit_cast<uint16_t>(_Float16(value));
}
U toBFloat(float value) {
  U bits = asBits(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

class Arithmetic : public EmulatorTest {
protected:
  /// Runs `code`, which computes %r0 from %r1, %r2 and %r3.
  Words evaluate(const std::string &code, const Words &input) {
    return run("ld.global.v4.b32 {%r1, %r2, %r3, _}, [%x];" + code +
                   "; st.global.b32 [%y], %r0;",
               input, input.size(), {unsigned(input.size() / 4)}, 4);
  }

  void expectValue(const std::string &code, U expected, U a = 0, U b = 0,
                   U c = 0) {
    EXPECT_EQ(evaluate(code, {a, b, c, 0})[0], expected) << code;
  }

  /// Compares on random bits, small integers, moderate floats and edge cases.
  void expectAll(const std::string &code,
                 const std::function<U(U, U, U)> &oracle) {
    constexpr U edges[] = {0,          1,          ~0u,        0x80000000,
                           0x7fffffff, 0x7f800000, 0xff800000, 0x7f7fffff,
                           0x477ff000, 0x33000000};
    Words input = getRandomWords(4096);
    for (U &word : input) {
      U choices[] = {word, word % 40, asBits(S(word) * 0x1p-26f),
                     edges[word % std::size(edges)]};
      word = choices[random() % 4];
    }
    Words output = evaluate(code, input);
    for (size_t i = 0; i < input.size(); i += 4)
      ASSERT_EQ(output[i], oracle(input[i], input[i + 1], input[i + 2]))
          << code << std::hex << " on " << input[i] << ' ' << input[i + 1]
          << ' ' << input[i + 2];
  }

  void
  expectAllFloats(const std::string &code,
                  const std::function<float(float, float, float)> &oracle) {
    // Comparing picks one pattern for NaN.
    expectAll(code +
                  "; setp.nan.f32 %p0, %r0, %r0; @%p0 mov.b32 %r0, 0x7fffffff",
              [&](U a, U b, U c) {
                return asBits(oracle(asFloat(a), asFloat(b), asFloat(c)));
              });
  }
};

TEST_F(Arithmetic, Integers) {
  expectAll("mad.lo.s32 %r0, %r1, %r2, %r3",
            [](U a, U b, U c) { return a * b + c; });
  expectAll("mul.hi.s32 %r0, %r1, %r2",
            [](S a, S b, U) { return int64_t(a) * b >> 32; });
  expectAll("mul.hi.u32 %r0, %r1, %r2",
            [](U a, U b, U) { return uint64_t(a) * b >> 32; });
  expectAll("mul.wide.s32 %d0, %r1, -7; mov.b64 {_, %r0}, %d0",
            [](S a, U, U) { return a * int64_t(-7) >> 32; });
  expectAll(
      "mov.b64 %d0, {%r1, %r2}; mul.hi.u64 %d0, %d0, %d0; cvt.u32.u64 %r0, %d0",
      [](U a, U b, U) {
        __uint128_t x = uint64_t(b) << 32 | a;
        return U(x * x >> 64);
      });
  expectAll("or.b32 %r2, %r2, 1; div.s32 %r0, %r1, %r2",
            [](S a, S b, U) { return int64_t(a) / (b | 1); });
  expectAll("or.b32 %r2, %r2, 1; rem.s32 %r0, %r1, %r2",
            [](S a, S b, U) { return int64_t(a) % (b | 1); });
  expectAll("or.b32 %r2, %r2, 1; rem.u32 %r0, %r1, %r2",
            [](U a, U b, U) { return a % (b | 1); });
  expectAll("min.s32 %r0, %r1, %r2; max.u32 %r0, %r0, %r3",
            [](S a, S b, U c) { return std::max<U>(std::min(a, b), c); });
  expectAll("abs.s32 %r0, %r1; sub.s32 %r0, %r0, %r2",
            [](S a, U b, U) { return std::abs(int64_t(a)) - b; });
  expectAll("cvt.s32.s8 %r0, %r1", [](int8_t a, U, U) { return a; });
  expectAll("cvt.sat.u8.s32 %r0, %r1",
            [](S a, U, U) { return std::clamp(a, 0, 255); });
}

TEST_F(Arithmetic, IntegerPairs) {
  expectAll("add.u16x2 %r0, %r1, %r2", [](U a, U b, U) {
    return ((a >> 16) + (b >> 16)) << 16 | ((a + b) & 0xffff);
  });
  expectAll("min.u16x2 %r0, %r1, %r2", [](U a, U b, U) {
    return std::min(a >> 16, b >> 16) << 16 | std::min(a & 0xffff, b & 0xffff);
  });
  expectAll("max.s16x2 %r0, %r1, %r2", [](S a, S b, U) {
    return U(std::max(a >> 16, b >> 16)) << 16 |
           uint16_t(std::max(int16_t(a), int16_t(b)));
  });
}

TEST_F(Arithmetic, Bits) {
  expectAll("shl.b32 %r0, %r1, %r2",
            [](U a, U n, U) { return n < 32 ? a << n : 0; });
  expectAll("not.b32 %r1, %r1; shr.u32 %r0, %r1, %r2",
            [](U a, U n, U) { return n < 32 ? ~a >> n : 0; });
  expectAll("shr.s32 %r0, %r1, %r2",
            [](S a, U n, U) { return a >> std::min(n, 31u); });
  expectAll("shf.l.wrap.b32 %r0, %r1, %r1, %r2",
            [](U a, U n, U) { return std::rotl(a, n % 32); });
  expectAll("shf.r.clamp.b32 %r0, %r1, %r2, 40", [](U, U b, U) { return b; });
  expectAll("lop3.b32 %r0, %r1, %r2, %r3, 0xea",
            [](U a, U b, U c) { return (a & b) | c; });
  expectAll("bfe.s32 %r0, %r1, 4, 8", [](U a, U, U) { return int8_t(a >> 4); });
  expectAll("bfe.u32 %r0, %r1, 28, 8", [](U a, U, U) { return a >> 28; });
  expectAll("bfi.b32 %r0, %r1, %r2, 8, 4",
            [](U a, U b, U) { return (b & ~0xf00) | (a & 15) << 8; });
  expectAll("popc.b32 %r0, %r1", [](U a, U, U) { return std::popcount(a); });
  expectAll("clz.b32 %r0, %r1", [](U a, U, U) { return std::countl_zero(a); });
  expectValue("prmt.b32 %r0, %r1, %r2, 0xf470U", 0xff558811, 0x44332211,
              0x88776655);
  expectValue("brev.b32 %r0, 6", 0x60000000);
  expectValue("bfind.s32 %r0, -9", 3);
}

TEST_F(Arithmetic, Comparisons) {
  expectAll("setp.lt.s32 %p0|%p1, %r1, %r2; setp.hs.and.u32 %p2, %r2, %r3, "
            "!%p1; selp.u32 %r0, 5, 9, %p2",
            [](U a, U b, U c) { return S(a) < S(b) && b >= c ? 5 : 9; });
  expectAll("set.geu.u32.f32 %r0, %r1, %r2",
            [](U a, U b, U) { return -!(asFloat(a) < asFloat(b)); });
  expectAllFloats("set.ne.f32.f32 %r0, %r1, %r2", [](float a, float b, float) {
    return std::islessgreater(a, b);
  });
  expectValue("set.gt.f16x2.f16x2 %r0, %r1, %r2", 0x3c000000, 0x40003c00,
              0x3c004000);
  expectValue("setp.gt.f16x2 %p0|%p1, %r1, %r2; selp.u32 %r0, 1, 0, %p1", 1,
              0x40003c00, 0x3c004000);
}

TEST_F(Arithmetic, FloatsInEveryRoundingMode) {
  const std::pair<std::string, int> modes[] = {{"rn", FE_TONEAREST},
                                               {"rz", FE_TOWARDZERO},
                                               {"rm", FE_DOWNWARD},
                                               {"rp", FE_UPWARD}};
  for (const auto &[name, mode] : modes) {
    auto expectRounded = [&](const std::string &code,
                             float (*fn)(float, float, float)) {
      expectAllFloats(code, [&](float a, float b, float c) {
        // Volatile keeps the computation between the two changes of mode.
        float (*volatile opaque)(float, float, float) = fn;
        std::fesetround(mode);
        float result = opaque(a, b, c);
        std::fesetround(FE_TONEAREST);
        return result;
      });
    };
    expectRounded("add." + name + ".f32 %r0, %r1, %r2",
                  [](float a, float b, float) { return a + b; });
    expectRounded("sub." + name + ".f32 %r0, %r1, %r2",
                  [](float a, float b, float) { return a - b; });
    expectRounded("mul." + name + ".f32 %r0, %r1, %r2",
                  [](float a, float b, float) { return a * b; });
    expectRounded("div." + name + ".f32 %r0, %r1, %r2",
                  [](float a, float b, float) { return a / b; });
    expectRounded("sqrt." + name + ".f32 %r0, %r1",
                  [](float a, float, float) { return std::sqrt(a); });
    expectRounded("fma." + name + ".f32 %r0, %r1, %r2, %r3", std::fmaf);
    expectRounded("cvt." + name + "i.f32.f32 %r0, %r1",
                  [](float a, float, float) { return std::nearbyint(a); });
    expectRounded("mov.b64 %d0, {%r1, %r2}; cvt." + name + ".f32.s64 %r0, %d0",
                  [](float a, float b, float) {
                    return float(std::bit_cast<int64_t>(std::array{a, b}));
                  });
  }
}

TEST_F(Arithmetic, FloatFunctions) {
  const std::pair<std::string, double (*)(double)> functions[] = {
      {"ex2", std::exp2},
      {"lg2", std::log2},
      {"sin", std::sin},
      {"cos", std::cos},
      {"tanh", std::tanh},
      {"rcp", [](double a) { return 1 / a; }},
      {"rsqrt", [](double a) { return 1 / std::sqrt(a); }}};
  for (const auto &[name, fn] : functions)
    expectAllFloats(name + ".approx.f32 %r0, %r1",
                    [&](float a, float, float) { return fn(a); });
  expectAllFloats("copysign.f32 %r0, %r1, %r2",
                  [](float a, float b, float) { return std::copysign(b, a); });
  expectAllFloats("cvt.f64.f32 %d0, %r1; fma.rn.f64 %d0, %d0, %d0, "
                  "0d3FF0000000000000; cvt.rn.f32.f64 %r0, %d0",
                  [](double a, float, float) { return a * a + 1; });
  expectValue("max.f32 %r0, 0f7FC00000, -1.5", asBits(-1.5));
  expectValue("max.NaN.f32 %r0, 0f7FC00000, -1.5; testp.notanumber.f32 %p0, "
              "%r0; selp.u32 %r0, 1, 0, %p0",
              1);
  expectValue("min.f32 %r0, 0f00000000, 0f80000000", 0x80000000);
  expectValue("add.ftz.f32 %r0, 0f00000001, 0f00000001", 0);
  expectValue("add.sat.f32 %r0, 0.75, 0.75", asBits(1));
}

TEST_F(Arithmetic, Halves) {
  expectAll("cvt.rn.f16x2.f32 %r0, %r1, %r2", [](U a, U b, U) {
    return toHalf(asFloat(a)) << 16 | toHalf(asFloat(b));
  });
  expectAll("cvt.rn.bf16x2.f32 %r0, %r1, %r2", [](U a, U b, U) {
    return toBFloat(asFloat(a)) << 16 | toBFloat(asFloat(b));
  });
  expectAllFloats(
      "mov.b32 {%h0, %h1}, %r1; cvt.f32.f16 %r0, %h1",
      [](float a, float, float) { return asHalf(std::bit_cast<U>(a) >> 16); });
  expectAll("add.rn.f16x2 %r0, %r1, %r2", [](U a, U b, U) {
    auto add = [](U x, U y) {
      return toHalf(float(asHalf(x)) + float(asHalf(y)));
    };
    return add(a >> 16, b >> 16) << 16 | add(a, b);
  });
  // {2, -3} * {2, 2} + {1, 1}
  expectValue("fma.rn.bf16x2 %r0, %r1, %r2, %r3", 0x40a0c0a0, 0x4000c040,
              0x40004000, 0x3f803f80);
  expectValue("fma.rn.relu.bf16x2 %r0, %r1, %r2, %r3", 0x40a00000, 0x4000c040,
              0x40004000, 0x3f803f80);
  expectValue("cvt.rz.f16.f32 %h0, 1000000.0; mov.b32 %r0, {%h0, 0}", 0x7bff);
}

TEST_F(Arithmetic, ConversionToIntegersSaturates) {
  expectAll("cvt.rzi.s32.f32 %r0, %r1", [](U a, U, U) {
    return std::isnan(asFloat(a))
               ? 0
               : S(std::clamp<double>(asFloat(a), INT32_MIN, INT32_MAX));
  });
  expectValue("cvt.rni.s32.f32 %r0, 2.5", 2);
  expectValue("cvt.rni.u32.f32 %r0, -7.0", 0);
}

} // namespace
} // namespace sparse_opt::emulator
