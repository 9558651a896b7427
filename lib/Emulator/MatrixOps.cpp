//===- MatrixOps.cpp - Tensor-core instructions ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The layouts follow the PTX ISA's sections on matrix fragments. Lane 4g + t
// holds a part of rows g and g + 8 of A, C and D, and of column g of B.
//
//===----------------------------------------------------------------------===//

#include "Machine.h"
#include "Statement.h"

#include <algorithm>
#include <cmath>

namespace sparse_opt::emulator {
namespace {

/// Only tensor cores and conversions know these, so `Type::parse` does not.
constexpr Type kTF32 = kF32, kE4M3{Type::Float, 8, 4};
constexpr Type kS32{Type::Signed, 32};
/// The bits of an f32 that tf32 lacks.
constexpr uint32_t kBeyondTF32 = 0x1fff;
constexpr uint8_t kE4M3Sign = 0x80, kE4M3NaN = 0x7f;

/// D = A * B + C with a 16 x `depth` A, of which a sparse one stores half.
class Mma {
public:
  explicit Mma(Statement &s);
  void operator()(Warp &warp, LaneMask lanes) const;

private:
  static constexpr unsigned kRows = 16, kColumns = 8, kMaxDepth = 64;
  /// One instruction's sum of 8-bit integers is exact as a `float` too.
  using Accumulators = float[kRows][kColumns];
  /// For each stored element of A, the row of B that it multiplies.
  using Positions = uint8_t[kRows][kMaxDepth];

  void takeTypes(Statement &s);
  /// The columns of A, or rows of B, that one register of each lane covers.
  unsigned getTileDepth() const { return 4 * 32 / aType.bits; }
  /// The lanes of a quad that supply metadata.
  unsigned getWordsPerQuad() const { return depth / (aType == kTF32 ? 8 : 16); }
  void readMetadata(Warp &warp, Positions &positions) const;
  void readAccumulators(Warp &warp, Accumulators &sums) const;
  void writeAccumulators(Warp &warp, const Accumulators &sums) const;
  void addIntegers(Warp &warp, const Accumulators &sums) const;

  bool sparse, ordered, saturate;
  unsigned depth, storedDepth;
  Type resultType, aType, bType, addendType;
  std::vector<Slot> d, a, b, c;
  Slot metadata = 0;
  uint64_t selector = 0;
};

} // namespace

/// The value of each bit pattern. There is no infinity.
static const std::array<float, 256> &getE4M3Values() {
  static const auto values = [] {
    std::array<float, 256> table;
    for (int bits = 0; bits < kE4M3Sign; ++bits) {
      table[bits] = bits == kE4M3NaN ? NAN
                    : bits < 8       ? std::ldexp(bits, -9)
                                     : std::ldexp(8 + bits % 8, bits / 8 - 10);
      table[bits | kE4M3Sign] = -table[bits];
    }
    return table;
  }();
  return values;
}

/// Rounds to nearest, ties to even, and saturates.
static uint8_t encodeE4M3(float value) {
  if (std::isnan(value))
    return kE4M3NaN;
  const std::array<float, 256> &values = getE4M3Values();
  uint8_t bits = 0;
  for (; bits + 1 < kE4M3NaN; ++bits) {
    float middle = (values[bits] + values[bits + 1]) / 2;
    if (std::abs(value) < middle ||
        (std::abs(value) == middle && bits % 2 == 0))
      break;
  }
  return bits | (std::signbit(value) ? kE4M3Sign : 0);
}

static Type takeFactorType(Statement &s) {
  static constexpr Type types[] = {
      kF16, kBF16, kTF32, kE4M3, {Type::Signed, 8}, {Type::Unsigned, 8}};
  if (std::optional<unsigned> special = s.takeOneOf({"tf32", "e4m3"}))
    return types[2 + *special];
  Type type = s.takeType();
  if (type == kF32 || std::ranges::count(types, type) == 0)
    s.reject("A and B must be f16, bf16, tf32, e4m3, s8 or u8");
  return type;
}

void Mma::takeTypes(Statement &s) {
  resultType = s.takeType();
  aType = takeFactorType(s);
  bType = takeFactorType(s);
  addendType = s.takeType();
  if ((aType.isFloat() || bType.isFloat()) && aType != bType)
    s.reject("A and B must have one type, unless both are integers");
  if (addendType != resultType ||
      (resultType != (aType.isFloat() ? kF32 : kS32) &&
       (resultType != kF16 || aType != kF16)))
    s.reject("C and D must both be f32, s32 for integers, or f16 for f16");
  saturate = !aType.isFloat() && s.take("satfinite");
}

Mma::Mma(Statement &s) {
  ordered = s.take("sp::ordered_metadata");
  sparse = ordered || s.take("sp");
  s.takeWarpAligned();
  s.requireOneOf({"row"});
  s.requireOneOf({"col"});
  depth = 4 << s.requireOneOf(
              {"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32", "m16n8k64"});
  storedDepth = sparse ? depth / 2 : depth;
  takeTypes(s);
  if (storedDepth != 2 * getTileDepth() &&
      (storedDepth != getTileDepth() || aType == kE4M3))
    s.reject("the shape does not suit the type of A");

  auto countRegisters = [](unsigned elements, Type type) {
    return elements * type.bits / 32 / kWarpSize;
  };
  d = s.takeResults(countRegisters(kRows * kColumns, resultType));
  a = s.takeSources(countRegisters(kRows * storedDepth, aType));
  b = s.takeSources(countRegisters(depth * kColumns, bType));
  c = s.takeSources(d.size(), addendType);
  if (!sparse)
    return;
  // With 8-bit floats the indices must increase in either form.
  ordered |= aType == kE4M3;
  metadata = s.takeSource();
  selector = s.takeImmediate();
  if (selector >= 4 / getWordsPerQuad())
    s.reject("the sparsity selector must be below ", 4 / getWordsPerQuad());
}

/// Calls `fn(g, k, value)` for the tile of eight rows that one register holds.
template <typename Fn>
static void forEachElement(const Lanes &fragment, Type type, Fn fn) {
  auto visit = [&](unsigned count, auto decode) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      for (unsigned i = 0; i < count; ++i)
        fn(lane / 4, lane % 4 * count + i,
           decode(uint32_t(fragment[lane]) >> 32 / count * i));
  };
  if (type.bits == 16)
    visit(2, [values = getValueTable(type)](uint16_t bits) {
      return values[bits];
    });
  else if (type == kTF32)
    visit(1, [](uint32_t bits) {
      return std::bit_cast<float>(bits & ~kBeyondTF32);
    });
  else if (type == kE4M3)
    visit(4,
          [&values = getE4M3Values()](uint8_t bits) { return values[bits]; });
  else
    visit(4, [&](uint8_t bits) { return float(int64_t(type.extend(bits))); });
}

/// A nibble describes a chunk: two columns of tf32, or else four. For 8-bit
/// types a word has eight chunks of row g or of row g + 8; otherwise it has
/// four of each. The selector picks the lanes of a quad to read.
void Mma::readMetadata(Warp &warp, Positions &positions) const {
  unsigned wordsPerQuad = getWordsPerQuad();
  LaneMask quad = ((1 << wordsPerQuad) - 1) << selector * wordsPerQuad;
  warp.forEachLane(quad * 0x11111111, [&](unsigned lane) {
    unsigned word = lane & (wordsPerQuad - 1);
    for (unsigned j = 0; j < 8; ++j) {
      unsigned nibble = warp[metadata][lane] >> 4 * j & 0xf;
      unsigned first = nibble & 3, second = nibble >> 2;
      unsigned row = lane / 4 + 8 * (aType.bits == 8 ? word % 2 : j / 4);
      unsigned chunk = aType.bits == 8 ? 8 * (word / 2) + j : 4 * word + j % 4;
      auto reject = [&](const char *rule) {
        fail(Status::IllegalInstruction, "illegal sparse metadata ",
             Hex{nibble}, " for row ", row, ", chunk ", chunk, ": ", rule);
      };
      if (aType == kTF32) {
        if (nibble != 0x4 && nibble != 0xe)
          reject("tf32 allows only 0x4 and 0xe");
        positions[row][chunk] = 2 * chunk + (nibble == 0xe);
        continue;
      }
      if (ordered ? first >= second : first == second)
        reject(ordered ? "the two indices must increase"
                       : "the two indices must differ");
      positions[row][2 * chunk] = 4 * chunk + first;
      positions[row][2 * chunk + 1] = 4 * chunk + second;
    }
  });
}

void Mma::readAccumulators(Warp &warp, Accumulators &sums) const {
  for (unsigned i = 0; i < 4; ++i) {
    unsigned bit = i * addendType.bits;
    const Lanes &fragment = warp[c[bit / 32]];
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      sums[lane / 4 + 8 * (i / 2)][lane % 4 * 2 + i % 2] =
          addendType.bits == 32 ? std::bit_cast<float>(uint32_t(fragment[lane]))
                                : addendType.decode(fragment[lane] >> bit % 32);
  }
}

void Mma::writeAccumulators(Warp &warp, const Accumulators &sums) const {
  for (unsigned r = 0; r < d.size(); ++r) {
    if (resultType == kF32)
      warp.compute(d[r], kAllLanes, [&](unsigned lane) {
        return std::bit_cast<uint32_t>(
            sums[lane / 4 + 8 * (r / 2)][lane % 4 * 2 + r % 2]);
      });
    else
      warp.compute(d[r], kAllLanes, [&](unsigned lane) {
        const float *pair = &sums[lane / 4 + 8 * r][lane % 4 * 2];
        return kF16.encode(pair[0]) | kF16.encode(pair[1]) << 16;
      });
  }
}

void Mma::addIntegers(Warp &warp, const Accumulators &sums) const {
  // D may be the registers of C in another order.
  Lanes addends[4];
  for (unsigned r = 0; r < 4; ++r)
    addends[r] = warp[c[r]];
  for (unsigned r = 0; r < 4; ++r)
    warp.compute(d[r], kAllLanes, [&](unsigned lane) {
      int64_t sum = int32_t(addends[r][lane]) +
                    int64_t(sums[lane / 4 + 8 * (r / 2)][lane % 4 * 2 + r % 2]);
      return uint32_t(saturate ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX)
                               : sum);
    });
}

void Mma::operator()(Warp &warp, LaneMask lanes) const {
  checkWholeWarp(lanes);
  Counts &counts = warp.block.device.counts;
  ++(sparse ? counts.sparseMma : counts.mma);

  unsigned tileDepth = getTileDepth();
  float left[kRows][kMaxDepth], right[kMaxDepth][kColumns];
  for (unsigned r = 0; r < a.size(); ++r)
    forEachElement(warp[a[r]], aType, [&](unsigned g, unsigned k, float value) {
      left[g + 8 * (r % 2)][tileDepth * (r / 2) + k] = value;
    });
  for (unsigned r = 0; r < b.size(); ++r)
    forEachElement(warp[b[r]], bType, [&](unsigned g, unsigned k, float value) {
      right[tileDepth * r + k][g] = value;
    });
  Positions positions;
  if (sparse)
    readMetadata(warp, positions);

  Accumulators sums = {};
  if (resultType.isFloat())
    readAccumulators(warp, sums);
  for (unsigned k = 0; k < storedDepth; ++k)
    for (unsigned row = 0; row < kRows; ++row) {
      const float *factors = right[sparse ? positions[row][k] : k];
      for (unsigned column = 0; column < kColumns; ++column)
        sums[row][column] += left[row][k] * factors[column];
    }
  if (resultType.isFloat())
    writeAccumulators(warp, sums);
  else
    addIntegers(warp, sums);
}

static Action decodeTranspose(Statement &s) {
  s.takeWarpAligned();
  for (std::string_view modifier : {"m8n8", "trans", "b16"})
    s.requireOneOf({modifier});
  Slot result = s.takeResult(), source = s.takeSource();
  return [=](Warp &warp, LaneMask lanes) {
    checkWholeWarp(lanes);
    auto get = [&](unsigned row, unsigned column) -> uint32_t {
      return uint16_t(warp[source][4 * row + column / 2] >> column % 2 * 16);
    };
    warp.compute(result, lanes, [&](unsigned lane) {
      unsigned g = lane / 4, k = lane % 4 * 2;
      return get(k, g) | get(k + 1, g) << 16;
    });
  };
}

static Action decodeRoundToTF32(Statement &s) {
  s.requireOneOf({"rna"});
  s.requireOneOf({"f32"});
  Slot result = s.takeResult(), source = s.takeSource(kF32);
  return [=](Warp &warp, LaneMask lanes) {
    warp.compute(result, lanes, [&](unsigned lane) {
      uint32_t bits = warp[source][lane];
      bool isNaN = std::isnan(std::bit_cast<float>(bits));
      return (isNaN ? 0x7fffffff : bits + (kBeyondTF32 + 1) / 2) & ~kBeyondTF32;
    });
  };
}

/// From two f32 to a pair of e4m3, or from such a pair to one of f16.
static Action decodeE4M3Conversion(Statement &s) {
  s.requireOneOf({"rn"});
  Slot result = s.takeResult(), first = s.takeSource(kF32);
  if (!s.take("satfinite")) {
    s.requireOneOf({"f16x2"});
    return [=](Warp &warp, LaneMask lanes) {
      warp.compute(result, lanes, [&](unsigned lane) {
        auto widen = [](uint8_t bits) {
          return kF16.encode(getE4M3Values()[bits]);
        };
        return widen(warp[first][lane] >> 8) << 16 | widen(warp[first][lane]);
      });
    };
  }
  s.requireOneOf({"f32"});
  Slot second = s.takeSource(kF32);
  return [=](Warp &warp, LaneMask lanes) {
    warp.compute(result, lanes, [&](unsigned lane) {
      auto narrow = [&](Slot source) -> uint32_t {
        return encodeE4M3(kF32.decode(warp[source][lane]));
      };
      return narrow(first) << 8 | narrow(second);
    });
  };
}

Action decodeMatrix(Statement &s) {
  if (s.is("cvt") && s.take("tf32"))
    return decodeRoundToTF32(s);
  if (s.is("cvt") && s.take("e4m3x2"))
    return decodeE4M3Conversion(s);
  if (s.is("mma"))
    return Mma(s);
  if (s.is("movmatrix"))
    return decodeTranspose(s);
  return {};
}

} // namespace sparse_opt::emulator
