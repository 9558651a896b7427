//===- TileProduct.h - What mma and wgmma share -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The layouts follow the PTX ISA's sections on matrix fragments. Lane 4g + t
// holds a part of rows g and g + 8 of A, C and D, and of column g of B.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_TILEPRODUCT_H
#define SPARSE_OPT_LIB_EMULATOR_TILEPRODUCT_H

#include "Machine.h"
#include "Statement.h"

#include <span>

namespace sparse_opt::emulator {

/// Only tensor cores and conversions know these, so `Type::parse` does not.
inline constexpr Type kTF32 = kF32, kE4M3{Type::Float, 8, 4},
                      kE5M2{Type::Float, 8, 5};
/// The bits of an f32 that tf32 lacks.
inline constexpr uint32_t kBeyondTF32 = 0x1fff;
inline constexpr uint8_t kE4M3Sign = 0x80, kE4M3NaN = 0x7f;

inline constexpr unsigned kTileRows = 16, kTileColumns = 8, kMaxDepth = 64;

/// Rounds the bits of an f32 to nearest, with ties away from zero.
inline uint32_t roundToTF32(uint32_t bits) {
  bool isNaN = (bits & 0x7fffffff) > 0x7f800000;
  return (isNaN ? 0x7fffffff : bits + (kBeyondTF32 + 1) / 2) & ~kBeyondTF32;
}

inline bool isFP8(Type type) { return type.isFloat() && type.bits == 8; }
/// The columns of A, or rows of B, that one register of each lane covers.
inline unsigned getTileDepth(Type type) { return 4 * 32 / type.bits; }

/// The values of all 256 bit patterns of an 8-bit type.
const float *getByteValues(Type type);

Type takeFactorType(Statement &s);
void checkProductTypes(const Statement &s, Type a, Type b, Type result);
unsigned takeSelector(Statement &s, Type type, unsigned depth);

/// Calls `fn(count, decode)`, where a word holds `count` factors of `type` and
/// `decode` gives the value of the one in its low bits.
template <typename Fn>
void withDecoder(Type type, Fn fn) {
  if (type.bits == 16)
    fn(2u,
       [values = getValueTable(type)](uint16_t bits) { return values[bits]; });
  else if (type.bits == 8)
    fn(4u,
       [values = getByteValues(type)](uint8_t bits) { return values[bits]; });
  else
    fn(1u,
       [](uint32_t bits) { return std::bit_cast<float>(bits & ~kBeyondTF32); });
}

/// Calls `fn(g, k, value)` for the tile of eight rows that one register holds.
template <typename Fn>
void forEachElement(const Lanes &fragment, Type type, Fn fn) {
  withDecoder(type, [&](unsigned count, auto decode) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      for (unsigned i = 0; i < count; ++i)
        fn(lane / 4, lane % 4 * count + i,
           decode(uint32_t(fragment[lane]) >> 32 / count * i));
  });
}

/// What a nibble of metadata may be. Its two indices always differ, except that
/// CUTLASS gives wgmma zeros for both values and metadata outside a matrix.
enum class Metadata { Unordered, Ordered, OrderedOrZeroFilled };

/// A warp's 16 rows of A, to be multiplied by eight columns of B at a time.
class TileProduct {
public:
  using Columns = float[kMaxDepth][kTileColumns];

  TileProduct(Type type, unsigned depth, bool sparse)
      : storedDepth(sparse ? depth / 2 : depth), type(type), depth(depth) {}

  void readA(Warp &warp, std::span<const Slot> fragments);
  /// Must follow the reading of A.
  void readMetadata(Warp &warp, Slot metadata, unsigned selector,
                    Metadata rule);

  /// Sets `d` to the product plus `c`, which may be empty.
  void accumulate(Warp &warp, const Columns &b, Type resultType,
                  std::span<const Slot> c, std::span<const Slot> d,
                  bool saturate) const;

  /// A sparse A stores half of its elements.
  float a[kTileRows][kMaxDepth / 2];
  const unsigned storedDepth;

private:
  Type type;
  unsigned depth;
  /// For each stored element of a sparse A, the row of B that it multiplies.
  uint8_t positions[kTileRows][kMaxDepth / 2];
};

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_TILEPRODUCT_H
