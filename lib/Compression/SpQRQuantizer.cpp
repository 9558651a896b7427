//===- SpQRQuantizer.cpp - Finds the codes of SpQR ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Errors are measured by what they cost on the layer's outputs, and an outlier
// has a price in the same unit. Each group is fitted without the entries that
// would gain more than that price, and these fits set the grids of its tile.
//
// The paper then rounds each fit to those grids, and has a fixed price. Here a
// group tries all 64 pairs of codes, and the price follows a budget.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/SpQRQuantizer.h"

#include <limits>
#include <numeric>

using namespace sparse_opt::spqr;
using sparse_opt::ConstBlock;
using sparse_opt::ErrorFeedback;
using sparse_opt::Matrix;

static constexpr float kInfinity = std::numeric_limits<float>::infinity();
static constexpr float kLeastPrice = 1e-20f;
static constexpr int kNumCodes = kMaxCode + 1;

/// The nearest code. Written so that loops around it vectorise.
static float encode(float value, float inverseScale, float zero) {
  float code = value * inverseScale + zero;
  code = code > 0 ? code : 0;
  code = code < kMaxCode ? code : kMaxCode;
  return code + 0x1p23f - 0x1p23f;
}

static float getInverseScale(Grid grid) {
  return 1 / std::max(grid.scale, 1e-9f);
}

namespace {
struct Range {
  float low = kInfinity, high = -kInfinity;

  void include(float value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  /// A grid from end to end, not yet rounded to `f16`.
  Grid fit() const {
    if (low > high || (low == 0 && high == 0))
      return {0, 0};
    if (low == high)
      return {std::abs(low), -std::copysign(1.0f, low)};
    // Closer levels would merge in `f16`, and their zero point would overflow.
    float scale = std::max((high - low) / kMaxCode, std::abs(low) / 512);
    return {scale, -low / scale};
  }

  Grid fitHalves() const {
    Grid grid = fit();
    if (grid.scale == 0)
      return grid;
    float scale = std::max(roundToHalf(grid.scale), 0x1p-24f);
    return {scale, roundToHalf(-low / scale)};
  }
};

/// One row of one tile, as far as the sweep has updated it.
class GroupValues {
public:
  /// `factor` is the block of the feedback's factor for these columns.
  GroupValues(ConstBlock columns, int64_t row, ConstBlock factor)
      : size(columns.columns), factor(factor) {
    for (int64_t j = 0; j < size; ++j)
      values[j] = columns(row, j);
  }

  /// For each entry, by how much the group's error falls without it.
  std::array<float, kTileSize> getGains() const;
  /// The grid for the entries that gain no more than `price`.
  Grid fit(float price) const;
  /// Sets the codes for the scale and zero point that cost least, and gives a
  /// bit for each entry that is then an outlier.
  uint32_t chooseCodes(const Tile &tile, float price, Group &group) const;

private:
  /// Fits a grid to all entries but `skipped`, and gives their errors.
  std::array<float, kTileSize> getErrors(int64_t skipped) const;

  int64_t size;
  ConstBlock factor;
  std::array<float, kTileSize> values = {};
};

/// Spreads a number of outliers over the columns. It plans with the gains of
/// the original weight, and corrects the price as the sweep spends.
class Budget {
public:
  Budget(ConstBlock weight, ConstBlock factors, int64_t total);

  /// The price at which what is left lasts from this tile column to the end.
  float getPrice(int64_t index);
  bool trySpend(int64_t count) {
    if (count > left)
      return false;
    left -= count;
    return true;
  }

private:
  struct Candidate {
    float gain;
    int32_t index;
  };
  /// By descending gain.
  std::vector<Candidate> candidates;
  /// No other entry gains more than this.
  float threshold = 0;
  int64_t total, left;
  /// The candidates that the prices so far were meant to admit.
  int64_t planned = 0;
};
} // namespace

std::array<float, kTileSize> GroupValues::getErrors(int64_t skipped) const {
  Range range;
  for (int64_t j = 0; j < size; ++j)
    if (j != skipped)
      range.include(values[j]);
  Grid grid = range.fit();
  float inverse = getInverseScale(grid);
  std::array<float, kTileSize> errors = {};
  for (int64_t j = 0; j < size; ++j) {
    float rounded =
        grid.scale * (encode(values[j], inverse, grid.zero) - grid.zero);
    float error = (values[j] - rounded) / factor(j, j);
    errors[j] = j == skipped ? 0 : error * error;
  }
  return errors;
}

std::array<float, kTileSize> GroupValues::getGains() const {
  auto sum = [](const auto &errors) {
    return std::reduce(errors.begin(), errors.end());
  };
  // Only leaving out an end of the range changes the grid.
  std::array<float, kTileSize> gains = getErrors(/*skipped=*/-1);
  float total = sum(gains);
  auto [least, largest] =
      std::minmax_element(values.begin(), values.begin() + size);
  for (int64_t end : {least - values.begin(), largest - values.begin()})
    gains[end] = total - sum(getErrors(end));
  return gains;
}

Grid GroupValues::fit(float price) const {
  std::array<float, kTileSize> gains = getGains();
  Range range;
  for (int64_t j = 0; j < size; ++j)
    if (!(gains[j] > price))
      range.include(values[j]);
  return range.fit();
}

/// Runs the sweep over this group, for all pairs of codes side by side.
uint32_t GroupValues::chooseCodes(const Tile &tile, float price,
                                  Group &group) const {
  constexpr int kPairs = kNumCodes * kNumCodes;
  using Lanes = std::array<float, kPairs>;
  Lanes scales, inverses, zeros, costs = {};
  for (int code = 0; code < kNumCodes; ++code) {
    Grid grid = {tile.scales.decode(code), tile.zeros.decode(code)};
    for (int other = 0; other < kNumCodes; ++other) {
      scales[code * kNumCodes + other] = grid.scale;
      inverses[code * kNumCodes + other] = getInverseScale(grid);
      zeros[other * kNumCodes + code] = grid.zero;
    }
  }

  std::array<Lanes, kTileSize> errors;
  std::array<uint32_t, kPairs> outliers = {};
  for (int64_t j = 0; j < size; ++j) {
    Lanes current;
    current.fill(values[j]);
    for (int64_t i = 0; i < j; ++i) {
      float feed = factor(i, j);
      for (int pair = 0; pair < kPairs; ++pair)
        current[pair] -= errors[i][pair] * feed;
    }
    float sensitivity = 1 / factor(j, j);
    for (int pair = 0; pair < kPairs; ++pair) {
      float code = encode(current[pair], inverses[pair], zeros[pair]);
      float error =
          (current[pair] - scales[pair] * (code - zeros[pair])) * sensitivity;
      bool isOutlier = error * error > price;
      costs[pair] += isOutlier ? price : error * error;
      errors[j][pair] = isOutlier ? 0 : error;
      outliers[pair] |= isOutlier ? 1u << j : 0;
    }
  }
  int64_t best = std::ranges::min_element(costs) - costs.begin();
  group.scaleCode = best / kNumCodes;
  group.zeroCode = best % kNumCodes;
  return outliers[best];
}

static GroupValues getGroup(ConstBlock weight, ConstBlock factors, int64_t row,
                            int64_t index) {
  int64_t first = index * kTileSize,
          end = std::min(first + kTileSize, weight.columns);
  return {weight.sliceColumns(first, end), row,
          factors.sliceColumns(first, end)};
}

Budget::Budget(ConstBlock weight, ConstBlock factors, int64_t total)
    : total(total), left(total) {
  // Spare candidates stand in where the sweep finds fewer than planned.
  size_t kept = 4 * total + 1;
  auto trim = [&] {
    std::ranges::sort(candidates, std::greater(), &Candidate::gain);
    if (candidates.size() > kept) {
      candidates.resize(kept);
      threshold = candidates.back().gain;
    }
  };
  for (int32_t index = 0; index < countTiles(weight.columns); ++index) {
    for (int64_t row = 0; row < weight.rows; ++row)
      for (float gain : getGroup(weight, factors, row, index).getGains())
        if (gain > threshold)
          candidates.push_back({gain, index});
    if (candidates.size() > 2 * kept)
      trim();
  }
  trim();
}

float Budget::getPrice(int64_t index) {
  if (left == 0)
    return kInfinity;
  std::erase_if(candidates, [&](Candidate next) { return next.index < index; });
  // Gains overstate what an outlier saves once codes are searched for, so fewer
  // are spent than planned. At first there is little to tell by how much.
  int64_t prior = total / 16 + 1;
  int64_t count = std::min(left * (planned + prior) / (total - left + prior),
                           std::ssize(candidates));
  planned += std::ranges::count(std::span(candidates).first(count), index,
                                &Candidate::index);
  return count < std::ssize(candidates) ? candidates[count].gain : threshold;
}

/// Chooses all of a tile but the codes of its weights, and marks its outliers.
static Tile startTile(ConstBlock band, ConstBlock factors, int64_t index,
                      float price, uint32_t *marks) {
  Range scales, zeros;
  for (int64_t row = 0; row < band.rows; ++row) {
    Grid grid = getGroup(band, factors, row, index).fit(price);
    scales.include(grid.scale);
    if (grid.scale != 0)
      zeros.include(grid.zero);
  }
  Tile tile = {scales.fitHalves(), zeros.fitHalves()};
  for (int64_t row = 0; row < band.rows; ++row)
    marks[row] = getGroup(band, factors, row, index)
                     .chooseCodes(tile, price, tile.groups[row]);
  return tile;
}

EncodedMatrix sparse_opt::spqr::quantize(
    ConstBlock weight, ConstBlock factors, double outlierShare,
    const std::function<void(const ErrorFeedback::Step &)> &sweep) {
  int64_t rows = weight.rows, columns = weight.columns;
  EncodedMatrix result = {rows, columns};
  result.words.resize(EncodedMatrix::countWords(rows, columns));

  Budget budget(
      weight, factors,
      static_cast<int64_t>(outlierShare * static_cast<double>(rows * columns)));
  std::vector<uint32_t> marks(rows);
  std::vector<Tile> tiles(countTiles(rows));
  std::vector<std::vector<Outlier>> outliers(rows);
  sweep([&](int64_t position, ConstBlock current, std::span<float> column) {
    int64_t index = position / kTileSize, j = position % kTileSize;
    auto tryPrice = [&](float price) {
      for (int64_t first = 0; first < rows; first += kTileSize)
        tiles[first / kTileSize] = startTile(
            current.sliceRows(first, std::min(first + kTileSize, rows)),
            factors, index, price, &marks[first]);
      return budget.trySpend(std::transform_reduce(marks.begin(), marks.end(),
                                                   int64_t{0}, std::plus(),
                                                   std::popcount<uint32_t>));
    };
    // A grid that counts on an outlier must get it. None costs over infinity.
    if (j == 0)
      for (float price = budget.getPrice(index); !tryPrice(price);)
        price = std::max(2 * price, kLeastPrice);

    for (int64_t row = 0; row < rows; ++row) {
      Tile &tile = tiles[row / kTileSize];
      Grid grid = tile.getGrid(row % kTileSize);
      auto code = static_cast<uint8_t>(
          encode(column[row], getInverseScale(grid), grid.zero));
      tile.groups[row % kTileSize].codes[j] = code;
      float value = grid.decode(code), rest = roundToHalf(column[row] - value);
      if (marks[row] >> j & 1 && rest != 0) {
        outliers[row].push_back(
            {static_cast<uint16_t>(position), static_cast<_Float16>(rest)});
        value = roundToHalf(value + rest);
      }
      column[row] = value;
    }

    if (j + 1 == kTileSize || position + 1 == columns)
      for (int64_t band = 0; band < std::ssize(tiles); ++band)
        result.setTile(band, index, tiles[band]);
  });

  result.rowOffsets = {0};
  for (const std::vector<Outlier> &row : outliers) {
    result.outliers.insert(result.outliers.end(), row.begin(), row.end());
    result.rowOffsets.push_back(static_cast<int32_t>(result.outliers.size()));
  }
  return result;
}

EncodedMatrix sparse_opt::spqr::quantize(Matrix weight, double outlierShare) {
  Matrix factors(kTileSize, weight.columns);
  for (int64_t j = 0; j < weight.columns; ++j)
    factors(j % kTileSize, j) = 1;
  return quantize(weight.all(), factors.all(), outlierShare,
                  [&](const ErrorFeedback::Step &step) {
                    for (int64_t j = 0; j < weight.columns; ++j)
                      step(j, weight.all(), weight.column(j));
                  });
}
