//===- WeightView.cpp - A weight as rows along its reduction --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/WeightView.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

using namespace sparse_opt;

namespace {
/// An IEEE 754 format that is stored in `Storage`.
template <typename Storage, int MantissaBits>
struct Encoding {
  using Bits = Storage;
  static constexpr Bits magnitudeMask = std::numeric_limits<Bits>::max() >> 1;
  static constexpr Bits infinity = magnitudeMask >> MantissaBits
                                                        << MantissaBits;

  static Bits load(std::span<const std::byte> data, int64_t index) {
    Bits bits;
    std::memcpy(&bits, data.data() + index * sizeof(Bits), sizeof(Bits));
    return bits;
  }

  static double getMagnitude(Bits bits) {
    bits = std::min<Bits>(bits & magnitudeMask, infinity);
    if constexpr (sizeof(Bits) == sizeof(double)) {
      return std::bit_cast<double>(bits);
    } else {
      // Aligns the mantissa with that of a float. Only `f16` then has another
      // exponent bias, 15 rather than 127.
      auto aligned =
          std::bit_cast<float>(uint32_t{bits} << (23 - MantissaBits));
      if constexpr (MantissaBits == 10)
        return bits == infinity ? std::numeric_limits<double>::infinity()
                                : aligned * 0x1p112;
      return aligned;
    }
  }
};
} // namespace

/// Calls `function` with the `Encoding` of `format`.
template <typename Function>
static auto withEncoding(FloatFormat format, Function function) {
  switch (format) {
  case FloatFormat::F16:
    return function(Encoding<uint16_t, 10>());
  case FloatFormat::BF16:
    return function(Encoding<uint16_t, 7>());
  case FloatFormat::F32:
    return function(Encoding<uint32_t, 23>());
  case FloatFormat::F64:
    break;
  }
  return function(Encoding<uint64_t, 52>());
}

WeightView::WeightView(std::span<const std::byte> data, FloatFormat format,
                       std::span<const int64_t> shape, size_t reductionAxis,
                       std::optional<size_t> featureAxis)
    : data(data), format(format), matrixOffsets{0} {
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (axis == reductionAxis) {
      columns = shape[axis];
      columnStride = stride;
    } else if (axis == featureAxis) {
      rows = shape[axis];
      rowStride = stride;
    } else {
      size_t inner = matrixOffsets.size();
      matrixOffsets.resize(inner * shape[axis]);
      for (size_t i = inner; i < matrixOffsets.size(); ++i)
        matrixOffsets[i] = matrixOffsets[i - inner] + stride;
    }
  }
}

int64_t WeightView::getNumElements() const {
  return std::ssize(matrixOffsets) * rows * columns;
}

std::vector<Tile> WeightView::getTiles(int64_t height, int64_t width) const {
  std::vector<Tile> tiles;
  for (int64_t matrix : matrixOffsets)
    for (int64_t row = 0; row < rows; row += height)
      for (int64_t column = 0; column < columns; column += width)
        tiles.push_back({matrix + row * rowStride + column * columnStride,
                         std::min(height, rows - row),
                         std::min(width, columns - column)});
  return tiles;
}

/// Calls `visit` with the index of each element of `tile` in the tensor and in
/// a buffer whose rows are `width` long, in the order of the tensor's memory.
template <typename Visit>
static void forEachElement(Tile tile, int64_t rowStride, int64_t columnStride,
                           int64_t width, Visit visit) {
  auto visitAt = [&](int64_t row, int64_t column) {
    visit(tile.offset + row * rowStride + column * columnStride,
          row * width + column);
  };
  if (columnStride <= rowStride) {
    for (int64_t row = 0; row < tile.rows; ++row)
      for (int64_t column = 0; column < tile.columns; ++column)
        visitAt(row, column);
    return;
  }
  for (int64_t column = 0; column < tile.columns; ++column)
    for (int64_t row = 0; row < tile.rows; ++row)
      visitAt(row, column);
}

void WeightView::loadMagnitudes(Tile tile, int64_t width,
                                std::span<double> magnitudes) const {
  if (tile.rows * tile.columns != std::ssize(magnitudes))
    std::ranges::fill(magnitudes, 0);
  withEncoding(format, [&]<typename E>(E) {
    forEachElement(tile, rowStride, columnStride, width,
                   [data = data, magnitudes](int64_t element, int64_t slot) {
                     magnitudes[slot] = E::getMagnitude(E::load(data, element));
                   });
  });
}

void WeightView::storeMask(Tile tile, int64_t width,
                           std::span<const uint8_t> bits,
                           std::span<uint8_t> mask) const {
  forEachElement(
      tile, rowStride, columnStride, width,
      [=](int64_t element, int64_t slot) { mask[element] = bits[slot]; });
}

bool WeightView::isFinite() const {
  return withEncoding(format, [&]<typename E>(E) {
    bool finite = true;
    for (int64_t i = 0, e = getNumElements(); i < e; ++i)
      finite &= (E::load(data, i) & E::magnitudeMask) < E::infinity;
    return finite;
  });
}

void WeightView::applyMask(std::span<const uint8_t> mask,
                           std::span<std::byte> output) const {
  withEncoding(format, [data = data, mask, output]<typename E>(E) {
    for (size_t i = 0; i < mask.size(); ++i) {
      typename E::Bits bits = E::load(data, i);
      bits = mask[i] ? bits : 0;
      std::memcpy(&output[i * sizeof(bits)], &bits, sizeof(bits));
    }
  });
}
