//===- MatrixOps.cpp - mma, and conversions for tensor cores --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TileProduct.h"

#include <algorithm>
#include <cmath>

namespace sparse_opt::emulator {
namespace {

/// D = A * B + C with a 16 x `depth` A, of which a sparse one stores half.
class Mma {
public:
  explicit Mma(Statement &s);
  void operator()(Warp &warp, LaneMask lanes) const;

private:
  void takeTypes(Statement &s);

  bool sparse, ordered, saturate;
  unsigned depth, storedDepth;
  Type resultType, aType, bType, addendType;
  std::vector<Slot> d, a, b, c;
  Slot metadata = 0;
  uint64_t selector = 0;
};

} // namespace

/// Rounds to nearest, ties to even, and saturates.
static uint8_t encodeE4M3(float value) {
  if (std::isnan(value))
    return kE4M3NaN;
  const float *values = getByteValues(kE4M3);
  uint8_t bits = 0;
  for (; bits + 1 < kE4M3NaN; ++bits) {
    float middle = (values[bits] + values[bits + 1]) / 2;
    if (std::abs(value) < middle ||
        (std::abs(value) == middle && bits % 2 == 0))
      break;
  }
  return bits | (std::signbit(value) ? kE4M3Sign : 0);
}

void Mma::takeTypes(Statement &s) {
  resultType = s.takeType();
  aType = takeFactorType(s);
  bType = takeFactorType(s);
  addendType = s.takeType();
  checkProductTypes(s, aType, bType, resultType);
  if (addendType != resultType)
    s.reject("C and D must have one type");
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
  if (storedDepth != 2 * getTileDepth(aType) &&
      (storedDepth != getTileDepth(aType) || isFP8(aType)))
    s.reject("the shape does not suit the type of A");

  auto countRegisters = [](unsigned elements, Type type) {
    return elements * type.bits / 32 / kWarpSize;
  };
  d = s.takeResults(countRegisters(kTileRows * kTileColumns, resultType));
  a = s.takeSources(countRegisters(kTileRows * storedDepth, aType));
  b = s.takeSources(countRegisters(depth * kTileColumns, bType));
  c = s.takeSources(d.size(), addendType);
  if (!sparse)
    return;
  metadata = s.takeSource();
  selector = takeSelector(s, aType, depth);
}

void Mma::operator()(Warp &warp, LaneMask lanes) const {
  checkWholeWarp(lanes);
  Counts &counts = warp.grid.device.counts;
  ++(sparse ? counts.sparseMma : counts.mma);

  TileProduct product(aType, depth, sparse);
  product.readA(warp, a);
  if (sparse)
    product.readMetadata(warp, metadata, selector,
                         ordered ? Metadata::Ordered : Metadata::Unordered);
  TileProduct::Columns right;
  for (unsigned r = 0; r < b.size(); ++r)
    forEachElement(warp[b[r]], bType, [&](unsigned g, unsigned k, float value) {
      right[getTileDepth(bType) * r + k][g] = value;
    });
  product.accumulate(warp, right, resultType, c, d, saturate);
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
      return roundToTF32(warp[source][lane]);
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
          return kF16.encode(getByteValues(kE4M3)[bits]);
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
