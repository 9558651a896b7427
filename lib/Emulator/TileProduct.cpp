//===- TileProduct.cpp - What mma and wgmma share -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TileProduct.h"

#include <algorithm>
#include <cmath>

namespace sparse_opt::emulator {

static constexpr Type kS8{Type::Signed, 8}, kU8{Type::Unsigned, 8},
    kS32{Type::Signed, 32};

static float decodeByte(Type type, uint8_t bits) {
  if (!type.isFloat())
    return int64_t(type.extend(bits));
  if (type == kE5M2)
    return kF16.decode(bits << 8);
  // There is no infinity in e4m3.
  int rest = bits & ~kE4M3Sign;
  float magnitude = rest == kE4M3NaN ? NAN
                    : rest < 8       ? std::ldexp(rest, -9)
                                     : std::ldexp(8 + rest % 8, rest / 8 - 10);
  return bits & kE4M3Sign ? -magnitude : magnitude;
}

const float *getByteValues(Type type) {
  static constexpr Type types[] = {kS8, kU8, kE4M3, kE5M2};
  static const auto tables = [] {
    std::array<std::array<float, 256>, std::size(types)> values;
    for (size_t i = 0; i < values.size(); ++i)
      for (unsigned bits = 0; bits < 256; ++bits)
        values[i][bits] = decodeByte(types[i], bits);
    return values;
  }();
  return tables[std::ranges::find(types, type) - types].data();
}

Type takeFactorType(Statement &s) {
  static constexpr Type types[] = {kF16, kBF16, kTF32, kE4M3, kE5M2, kS8, kU8};
  return types[s.takeLeftmostOf(
      {"f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8"})];
}

void checkProductTypes(const Statement &s, Type a, Type b, Type result) {
  if (a != b && (a.bits != 8 || b.bits != 8 || a.isFloat() != b.isFloat()))
    s.reject("A and B must have one type, unless both have 8 bits");
  if (result != (a.isFloat() ? kF32 : kS32) &&
      (result != kF16 || (a != kF16 && !isFP8(a))))
    s.reject("D must be f32, s32 for integers, or f16 for f16 and fp8");
}

/// The lanes of a quad that supply metadata.
static unsigned getWordsPerQuad(Type type, unsigned depth) {
  return depth / (type == kTF32 ? 8 : 16);
}

unsigned takeSelector(Statement &s, Type type, unsigned depth) {
  uint64_t selector = s.takeImmediate();
  unsigned limit = 4 / getWordsPerQuad(type, depth);
  if (selector >= limit)
    s.reject("the sparsity selector must be below ", limit);
  return selector;
}

void TileProduct::readA(Warp &warp, std::span<const Slot> fragments) {
  unsigned tileDepth = getTileDepth(type);
  for (unsigned r = 0; r < fragments.size(); ++r)
    forEachElement(warp[fragments[r]], type,
                   [&](unsigned g, unsigned k, float value) {
                     a[g + 8 * (r % 2)][tileDepth * (r / 2) + k] = value;
                   });
}

/// A nibble describes a chunk: two columns of tf32, or else four. For 8-bit
/// types a word has eight chunks of row g or of row g + 8; otherwise it has
/// four of each. The selector picks the lanes of a quad to read.
void TileProduct::readMetadata(Warp &warp, Slot metadata, unsigned selector,
                               Metadata rule) {
  // With 8-bit floats the indices must increase in every form.
  bool ordered = rule != Metadata::Unordered || isFP8(type);
  unsigned wordsPerQuad = getWordsPerQuad(type, depth);
  LaneMask quad = ((1 << wordsPerQuad) - 1) << selector * wordsPerQuad;
  // Local copies, since the stores of bytes below might alias members.
  bool isTF32 = type == kTF32, isNarrow = type.bits == 8;
  warp.forEachLane(quad * 0x11111111, [&](unsigned lane) {
    uint32_t nibbles = warp[metadata][lane];
    unsigned word = lane & (wordsPerQuad - 1);
    for (unsigned j = 0; j < 8; ++j) {
      unsigned nibble = nibbles >> 4 * j & 0xf;
      unsigned row = lane / 4 + 8 * (isNarrow ? word % 2 : j / 4);
      unsigned chunk = isNarrow ? 8 * (word / 2) + j : 4 * word + j % 4;
      auto reject = [&](const char *why) {
        fail(Status::IllegalInstruction, "illegal sparse metadata ",
             Hex{nibble}, " for row ", row, ", chunk ", chunk, ": ", why);
      };
      if (nibble == 0 && rule == Metadata::OrderedOrZeroFilled) {
        unsigned count = isTF32 ? 1 : 2;
        if (std::count(&a[row][count * chunk], &a[row][count * chunk] + count,
                       0.0f) == count)
          nibble = 0x4;
      }
      unsigned first = nibble & 3, second = nibble >> 2;
      if (isTF32) {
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

void TileProduct::accumulate(Warp &warp, const Columns &b, Type resultType,
                             std::span<const Slot> c, std::span<const Slot> d,
                             bool saturate) const {
  // One instruction's sum of 8-bit integers is exact as a `float` too.
  float sums[kTileRows][kTileColumns] = {};
  auto at = [&](unsigned lane, unsigned i) -> float & {
    return sums[lane / 4 + 8 * (i / 2)][lane % 4 * 2 + i % 2];
  };
  // D may be the registers of C in another order, so all are read first.
  int32_t integers[4][kWarpSize] = {};
  bool isF32 = resultType == kF32, isF16 = resultType == kF16;
  for (unsigned i = 0; i < 4 && !c.empty(); ++i) {
    const Lanes &fragment = warp[c[i * resultType.bits / 32]];
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      if (isF32)
        at(lane, i) = std::bit_cast<float>(uint32_t(fragment[lane]));
      else if (isF16)
        at(lane, i) = kF16.decode(fragment[lane] >> i % 2 * 16);
      else
        integers[i][lane] = fragment[lane];
    }
  }

  bool sparse = storedDepth != depth;
  for (unsigned k = 0; k < storedDepth; ++k)
    for (unsigned row = 0; row < kTileRows; ++row) {
      const float *factors = b[sparse ? positions[row][k] : k];
      for (unsigned column = 0; column < kTileColumns; ++column)
        sums[row][column] += a[row][k] * factors[column];
    }

  for (unsigned r = 0; r < d.size(); ++r) {
    if (isF32)
      warp.compute(d[r], kAllLanes, [&](unsigned lane) {
        return std::bit_cast<uint32_t>(at(lane, r));
      });
    else if (isF16)
      warp.compute(d[r], kAllLanes, [&](unsigned lane) {
        return kF16.encode(at(lane, 2 * r)) | kF16.encode(at(lane, 2 * r + 1))
                                                  << 16;
      });
    else
      warp.compute(d[r], kAllLanes, [&](unsigned lane) {
        int64_t sum = integers[r][lane] + int64_t(at(lane, r));
        return uint32_t(
            saturate ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
      });
  }
}

} // namespace sparse_opt::emulator
