//===- WeightView.cpp - A weight as rows along its reduction --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/WeightView.h"

#include "GroupSize.h"

#include <algorithm>
#include <atomic>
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
                       std::optional<size_t> featureAxis,
                       ParallelFor parallelFor)
    : parallelFor(std::move(parallelFor)), data(data), format(format),
      matrixOffsets{0} {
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

WeightView WeightView::transpose() const {
  WeightView result = *this;
  std::swap(result.rows, result.columns);
  std::swap(result.rowStride, result.columnStride);
  return result;
}

void WeightView::visitRanges(
    int64_t count, int64_t elements,
    const std::function<void(int64_t, int64_t)> &visit) const {
  // Threads that fill the same huge page would wait for each other's faults.
  constexpr int64_t kTaskElements = 1 << 19;
  int64_t step = std::max<int64_t>(1, kTaskElements / elements);
  if (!parallelFor || count <= step)
    return visit(0, count);
  parallelFor((count + step - 1) / step, [&](size_t task) {
    visit(task * step, std::min<int64_t>(count, (task + 1) * step));
  });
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

void WeightView::visitTiles(
    int64_t height, int64_t width,
    const std::function<void(std::span<const Tile>)> &visit) const {
  std::vector<Tile> tiles = getTiles(height, width);
  visitRanges(std::ssize(tiles), height * width,
              [&](int64_t begin, int64_t end) {
                visit(std::span(tiles).subspan(begin, end - begin));
              });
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

/// The most entries besides zeros in any of `count` groups, which are
/// `groupStride` apart and whose entries are `stride` apart.
template <typename E>
static unsigned findFullestGroup(std::span<const std::byte> data, int64_t first,
                                 int64_t count, auto groupStride, auto size,
                                 auto stride) {
  unsigned fullest = 0;
  for (int64_t group = 0; group < count; ++group) {
    unsigned entries = 0;
    for (int64_t index = 0; index < size; ++index)
      entries += (E::load(data, first + group * groupStride + index * stride) &
                  E::magnitudeMask) != 0;
    fullest = std::max(fullest, entries);
  }
  return fullest;
}

bool WeightView::hasDenserGroup(unsigned limit, unsigned size) const {
  // Known strides let the usual layouts vectorise.
  constexpr std::integral_constant<int64_t, 1> one;
  auto isDenser = [&]<typename E>(E, Tile tile, auto size) {
    int64_t groups = tile.columns / size;
    unsigned fullest = findFullestGroup<E>(
        data, tile.offset + groups * size * columnStride, tile.rows, rowStride,
        tile.columns % size, columnStride);
    if (rowStride == 1 && groups == 1)
      return std::max(fullest, findFullestGroup<E>(data, tile.offset, tile.rows,
                                                   one, size, columnStride)) >
             limit;
    for (int64_t row = 0; row < tile.rows; ++row) {
      int64_t first = tile.offset + row * rowStride;
      fullest = std::max(
          fullest,
          columnStride == 1
              ? findFullestGroup<E>(data, first, groups, size, size, one)
              : findFullestGroup<E>(data, first, groups, size * columnStride,
                                    size, columnStride));
    }
    return fullest > limit;
  };

  if (!getNumElements())
    return false;
  std::atomic<bool> found = false;
  WeightView lines = isColumnMajor() ? transpose() : *this;
  lines.visitTiles(size, (lines.columns + size - 1) / size * size,
                   [&](std::span<const Tile> tiles) {
                     for (Tile tile : tiles) {
                       if (isColumnMajor())
                         std::swap(tile.rows, tile.columns);
                       withEncoding(format, [&](auto encoding) {
                         withGroupSize(size, [&](auto size) {
                           if (!found && isDenser(encoding, tile, size))
                             found = true;
                         });
                       });
                     }
                   });
  return found;
}

bool WeightView::isFinite() const {
  std::atomic<bool> result = true;
  visitRanges(getNumElements(), 1, [&](int64_t begin, int64_t end) {
    withEncoding(format, [&]<typename E>(E) {
      typename E::Bits overflows = 0;
      for (int64_t i = begin; i < end; ++i)
        overflows |= (E::load(data, i) & E::infinity) == E::infinity;
      if (overflows)
        result = false;
    });
  });
  return result;
}

void WeightView::applyMask(std::span<const uint8_t> mask,
                           std::span<std::byte> output) const {
  visitRanges(std::ssize(mask), 1, [&](int64_t begin, int64_t end) {
    withEncoding(format, [=, data = data]<typename E>(E) {
      for (int64_t i = begin; i < end; ++i) {
        typename E::Bits bits = E::load(data, i);
        bits = mask[i] ? bits : 0;
        std::memcpy(&output[i * sizeof(bits)], &bits, sizeof(bits));
      }
    });
  });
}
