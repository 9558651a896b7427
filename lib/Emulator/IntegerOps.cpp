//===- IntegerOps.cpp - Integer and bit instructions ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Operands are widened to 64 bits, so one function serves every integer type.
//
//===----------------------------------------------------------------------===//

#include "Machine.h"
#include "Statement.h"

#include <algorithm>

namespace sparse_opt::emulator {

using U64 = uint64_t;

/// Takes a result and `N` sources, and applies `fn` to each lane of them.
template <size_t N, typename Fn>
static Action mapLanes(Statement &s, Type type, Fn fn) {
  Slot result = s.takeResult();
  std::array<Slot, N> sources;
  for (Slot &source : sources)
    source = s.takeSource(type);
  return [=](Warp &warp, LaneMask lanes) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      const Lanes *values[] = {&warp[sources[I]]...};
      warp.compute(result, lanes,
                   [&](unsigned lane) { return fn((*values[I])[lane]...); });
    }(std::make_index_sequence<N>());
  };
}

/// For the instructions that also work on pairs of 16-bit integers. `fn` takes
/// the type of an element and two of them.
template <typename Fn>
static Action mapElements(Statement &s, Fn fn) {
  bool isSignedPair = s.take("s16x2");
  if (!isSignedPair && !s.take("u16x2")) {
    Type t = s.takeType();
    return mapLanes<2>(s, t, [=](U64 a, U64 b) { return fn(t, a, b); });
  }
  Type t = {isSignedPair ? Type::Signed : Type::Unsigned, 16};
  return mapLanes<2>(s, Type{t.kind, 32}, [=](U64 a, U64 b) {
    return fn(t, a >> 16, b >> 16) << 16 | uint16_t(fn(t, a, b));
  });
}

static U64 getLowBits(U64 count) {
  return count < 64 ? (U64(1) << count) - 1 : ~U64(0);
}

static U64 multiplyHigh(Type t, U64 a, U64 b) {
  if (t.isSigned())
    return __int128_t(int64_t(t.extend(a))) * int64_t(t.extend(b)) >> t.bits;
  return __uint128_t(t.extend(a)) * t.extend(b) >> t.bits;
}

/// Dividing by zero gives an unspecified value and does not trap.
static U64 divide(Type t, U64 a, U64 b) {
  a = t.extend(a);
  b = t.extend(b);
  if (b == 0)
    return ~U64(0);
  if (!t.isSigned())
    return a / b;
  return int64_t(b) == -1 ? -a : int64_t(a) / int64_t(b);
}

static U64 shiftRight(Type t, U64 a, uint32_t amount) {
  if (t.isSigned())
    return int64_t(t.extend(a)) >> std::min(amount, 63u);
  return amount < 64 ? t.extend(a) >> amount : 0;
}

static U64 extractField(Type t, U64 a, uint8_t position, uint8_t length) {
  if (length == 0)
    return 0;
  return Type{t.kind, std::min<unsigned>(length, 64)}.extend(
      shiftRight(t, a, position));
}

static U64 insertField(U64 field, U64 base, uint8_t position, uint8_t length) {
  if (position >= 64)
    return base;
  U64 mask = getLowBits(length) << position;
  return (base & ~mask) | (field << position & mask);
}

static U64 concatenate(uint32_t low, uint32_t high) {
  return U64(high) << 32 | low;
}

static U64 permuteBytes(U64 a, U64 b, U64 selectors) {
  U64 result = 0;
  for (unsigned i = 0; i < 4; ++i, selectors >>= 4) {
    uint8_t byte = concatenate(a, b) >> 8 * (selectors & 7);
    if (selectors & 8)
      byte = int8_t(byte) >> 7;
    result |= U64(byte) << 8 * i;
  }
  return result;
}

static U64 applyTruthTable(U64 a, U64 b, U64 c, U64 table) {
  U64 result = 0;
  for (unsigned row = 0; row < 8; ++row)
    result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) &
              (row & 1 ? c : ~c);
  return result;
}

static Action decodeMultiply(Statement &s) {
  Type t = s.takeType();
  auto withProduct = [&](auto multiply) {
    if (s.is("mul"))
      return mapLanes<2>(s, t, multiply);
    return mapLanes<3>(s, t,
                       [=](U64 a, U64 b, U64 c) { return multiply(a, b) + c; });
  };
  if (s.take("hi"))
    return withProduct([=](U64 a, U64 b) { return multiplyHigh(t, a, b); });
  s.requireOneOf({"lo", "wide"});
  return withProduct([=](U64 a, U64 b) { return t.extend(a) * t.extend(b); });
}

static Action decodeArithmetic(Statement &s) {
  if (s.is("mul") || s.is("mad"))
    return decodeMultiply(s);
  if (s.is("add"))
    return mapElements(s, [](Type, U64 a, U64 b) { return a + b; });
  if (s.is("sub"))
    return mapLanes<2>(s, s.takeType(), std::minus<U64>());
  if (s.is("neg"))
    return mapLanes<1>(s, s.takeType(), std::negate<U64>());
  if (s.is("abs")) {
    Type t = s.takeType();
    return mapLanes<1>(
        s, t, [=](U64 a) { return int64_t(t.extend(a)) < 0 ? -a : a; });
  }
  if (s.is("div") || s.is("rem")) {
    Type t = s.takeType();
    return mapLanes<2>(s, t, [t, isDiv = s.is("div")](U64 a, U64 b) {
      U64 quotient = divide(t, a, b);
      return isDiv ? quotient : a - quotient * b;
    });
  }
  if (s.is("min") || s.is("max"))
    return mapElements(s, [isMin = s.is("min")](Type t, U64 a, U64 b) {
      return (t.getOrder(a) < t.getOrder(b)) == isMin ? a : b;
    });
  return {};
}

static Action decodeLogic(Statement &s) {
  if (s.is("and"))
    return mapLanes<2>(s, s.takeType(), std::bit_and<U64>());
  if (s.is("or"))
    return mapLanes<2>(s, s.takeType(), std::bit_or<U64>());
  if (s.is("xor"))
    return mapLanes<2>(s, s.takeType(), std::bit_xor<U64>());
  if (s.is("not"))
    return mapLanes<1>(s, s.takeType(), std::bit_not<U64>());
  if (s.is("lop3"))
    return mapLanes<4>(s, s.takeType(), applyTruthTable);
  if (s.is("selp"))
    return mapLanes<3>(s, s.takeType(),
                       [](U64 a, U64 b, U64 p) { return p & 1 ? a : b; });
  return {};
}

static Action decodeBitField(Statement &s) {
  if (s.is("shl"))
    return mapLanes<2>(s, s.takeType(),
                       [](U64 a, uint32_t n) { return n < 64 ? a << n : 0; });
  if (s.is("shr")) {
    Type t = s.takeType();
    return mapLanes<2>(s, t, [=](U64 a, U64 n) { return shiftRight(t, a, n); });
  }
  if (s.is("shf")) {
    bool left = s.requireOneOf({"r", "l"}),
         clamp = s.requireOneOf({"wrap", "clamp"});
    return mapLanes<3>(s, s.takeType(), [=](U64 low, U64 high, uint32_t n) {
      n = clamp ? std::min(n, 32u) : n % 32;
      return concatenate(low, high) >> (left ? 32 - n : n);
    });
  }
  if (s.is("bfe")) {
    Type t = s.takeType();
    return mapLanes<3>(s, t, [=](U64 a, U64 position, U64 length) {
      return extractField(t, a, position, length);
    });
  }
  if (s.is("bfi"))
    return mapLanes<4>(s, s.takeType(), insertField);
  if (s.is("prmt"))
    return mapLanes<3>(s, s.takeType(), permuteBytes);
  return {};
}

static Action decodeBitCount(Statement &s) {
  auto withBits = [&](auto fn) {
    Type t = s.takeType();
    return mapLanes<1>(s, t, [=](U64 a) -> U64 { return fn(t, t.extend(a)); });
  };
  if (s.is("popc"))
    return withBits([](Type, U64 a) { return std::popcount(a); });
  if (s.is("clz"))
    return withBits([](Type t, U64 a) { return t.bits - std::bit_width(a); });
  if (s.is("bfind"))
    return withBits([asShift = s.take("shiftamt")](Type t, U64 a) {
      int width = std::bit_width(t.isSigned() && int64_t(a) < 0 ? ~a : a);
      return asShift && width ? int(t.bits) - width : width - 1;
    });
  if (s.is("brev"))
    return withBits([](Type t, U64 a) {
      U64 reversed = 0;
      for (unsigned i = 0; i < t.bits; ++i)
        reversed = reversed << 1 | (a >> i & 1);
      return reversed;
    });
  return {};
}

Action decodeInteger(Statement &s) {
  if (s.isOnFloats() && !s.is("selp"))
    return {};
  for (auto group :
       {decodeArithmetic, decodeLogic, decodeBitField, decodeBitCount})
    if (Action action = group(s))
      return action;
  return {};
}

} // namespace sparse_opt::emulator
