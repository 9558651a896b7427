//===- SpQRTest.cpp - The SpQR format and quantiser -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RandomLayer.h"
#include "sparse-opt/Compression/SpQRQuantizer.h"
#include "sparse-opt/Runtime/Safetensors.h"

#include <gtest/gtest.h>

#include <cstring>

using namespace sparse_opt;
using spqr::EncodedMatrix;
using spqr::kTileSize;

template <typename T>
static Matrix fromRows(const std::vector<T> &values, int64_t columns) {
  Matrix matrix(std::ssize(values) / columns, columns);
  for (int64_t i = 0; i < std::ssize(values); ++i)
    matrix(i / columns, i % columns) = values[i];
  return matrix;
}

static Matrix decode(const EncodedMatrix &matrix) {
  return fromRows(matrix.decode(), matrix.columns);
}

TEST(SpQR, RoundsAsACastDoes) {
  for (uint64_t bits = 0; bits < 0x7f800000; bits += 0x1000)
    for (uint32_t change : {0u, 1u, 0x80000fffu}) {
      auto value = std::bit_cast<float>(static_cast<uint32_t>(bits) | change);
      ASSERT_EQ(std::bit_cast<uint32_t>(spqr::roundToHalf(value)),
                std::bit_cast<uint32_t>(
                    static_cast<float>(static_cast<_Float16>(value))));
    }
}

TEST(SpQR, EncodesConstantsExactly) {
  for (float constant : {0.0f, 5.0f, -spqr::roundToHalf(0.01f)}) {
    Matrix weight(20, 35);
    std::ranges::fill(weight.values, constant);
    EXPECT_EQ(decode(spqr::quantize(weight, 0)).values, weight.values);
  }
}

TEST(SpQR, KeepsNarrowRangesFinite) {
  Matrix weight(16, 16);
  for (int64_t i = 0; i < 256; ++i)
    weight(i / 16, i % 16) =
        static_cast<float>(i % 8) * (i < 128 ? 0.01f : 0.010001f);
  Matrix decoded = decode(spqr::quantize(weight, 0));
  for (int64_t i = 0; i < 256; ++i)
    EXPECT_NEAR(decoded.values[i], weight.values[i], 2e-4);
}

TEST(SpQR, StoresWhatAnOutlierLacks) {
  Matrix weight(16, 16);
  for (int64_t i = 0; i < 256; ++i)
    weight(i / 16, i % 16) = 1 + static_cast<float>(i % 8) / 7;
  weight(3, 5) = 9;
  EncodedMatrix encoded = spqr::quantize(weight, 1.0 / 256);
  ASSERT_EQ(encoded.getOutliers(3).size(), 1u);
  EXPECT_NEAR(decode(encoded)(3, 5), 9, 0.01);
}

TEST(SpQR, OutliersAndFeedbackEachHelpARaggedWeight) {
  Matrix weight = drawMatrix(77, 203, /*seed=*/2),
         hessian = drawHessian(203, 400);
  for (float &value : weight.values)
    value *= std::abs(value);
  ErrorFeedback feedback(hessian, {.order = getActivationOrder(hessian)});
  auto getError = [&](const EncodedMatrix &encoded) {
    EXPECT_FALSE(checkOutliers(encoded.rowOffsets, encoded.outliers, 203));
    return getOutputError(weight, decode(encoded), hessian);
  };
  EncodedMatrix best = spqr::quantize(weight, feedback, 0.01);
  EXPECT_LE(best.outliers.size(), 156u);
  EXPECT_GE(best.outliers.size(), 140u);
  EXPECT_LT(getError(best),
            0.85 * getError(spqr::quantize(weight, feedback, 0)));
  EXPECT_LT(getError(best), 0.5 * getError(spqr::quantize(weight, 0.01)));
}

TEST(SpQR, NeverCountsOnAnOutlierBeyondTheBudget) {
  // Equal spikes, of which only four can be outliers.
  Matrix weight = drawMatrix(16, 16, /*seed=*/3);
  for (int64_t row = 0; row < 16; ++row)
    weight(row, row) = 50;
  EncodedMatrix encoded = spqr::quantize(weight, 4.0 / 256);
  EXPECT_LE(encoded.outliers.size(), 4u);
  Matrix decoded = decode(encoded);
  for (int64_t row = 0; row < 16; ++row)
    EXPECT_NEAR(decoded(row, row), 50, 8);
}

namespace {
/// Layers that the original implementation has quantised, packed and decoded.
class GoldenSpQR : public testing::TestWithParam<std::string> {
protected:
  void SetUp() override {
    std::string path = SPARSE_OPT_GOLDEN_DIR "/" + GetParam() + ".safetensors";
    if (!std::filesystem::exists(path))
      GTEST_SKIP() << "the golden data is absent";
    file.emplace(path);
    rows = find("weight").shape[0];
    columns = find("weight").shape[1];
  }

  const TensorView &find(const std::string &name) const {
    return file->getTensors().at(GetParam() + "." + name);
  }

  template <typename T>
  std::vector<T> read(const std::string &name) const {
    std::vector<T> values(find(name).getByteSize() / sizeof(T));
    std::copy_n(static_cast<const char *>(find(name).data),
                find(name).getByteSize(),
                reinterpret_cast<char *>(values.data()));
    return values;
  }

  std::optional<SafetensorsFile> file;
  int64_t rows = 0, columns = 0;
};
} // namespace

TEST_P(GoldenSpQR, PacksTheSameWords) {
  auto codes = read<uint8_t>("q_weight"), scales = read<uint8_t>("q_scale"),
       zeros = read<uint8_t>("q_zero");
  auto statistics = read<std::array<_Float16, 4>>("second_order");
  EncodedMatrix matrix = {rows, columns};
  matrix.words.resize(EncodedMatrix::countWords(rows, columns));
  int64_t width = columns / kTileSize;
  for (int64_t index = 0; index < std::ssize(statistics); ++index) {
    auto [scalesScale, zerosScale, scalesZero, zerosZero] = statistics[index];
    spqr::Tile tile = {{scalesScale, scalesZero}, {zerosScale, zerosZero}};
    for (int64_t row = 0; row < kTileSize; ++row) {
      int64_t group = (index / width * kTileSize + row) * width + index % width;
      tile.groups[row] = {scales[group], zeros[group]};
      std::copy_n(&codes[group * kTileSize], kTileSize,
                  tile.groups[row].codes.begin());
    }
    matrix.setTile(index / width, index % width, tile);
  }
  EXPECT_EQ(matrix.words, read<uint64_t>("dense_weights"));
}

TEST_P(GoldenSpQR, QuantisesBetterWithAsManyOutliers) {
  Matrix weight = fromRows(read<_Float16>("weight"), columns);
  Matrix inputs = fromRows(read<_Float16>("calib"), columns),
         hessian(columns, columns);
  multiply(inputs.all(), inputs.all(), hessian.all(), 1, 0, Transpose::Left);
  auto outliers = read<_Float16>("outliers");
  auto count = std::ssize(outliers) - std::ranges::count(outliers, _Float16(0));

  std::vector<int64_t> order = getActivationOrder(hessian);
  auto recorded = read<uint16_t>("in_perm");
  if (!std::ranges::is_sorted(recorded))
    EXPECT_TRUE(std::ranges::equal(order, recorded));
  EncodedMatrix ours = spqr::quantize(
      weight, ErrorFeedback(hessian, {.order = order}),
      static_cast<double>(count) / static_cast<double>(rows * columns));
  EXPECT_LE(std::ssize(ours.outliers), count);
  double theirs = getOutputError(
      weight, fromRows(read<float>("quantizer_weight"), columns), hessian);
  EXPECT_LT(getOutputError(weight, decode(ours), hessian), theirs);
}

INSTANTIATE_TEST_SUITE_P(Recorded, GoldenSpQR,
                         testing::Values("spqr0", "spqr1", "spqr3", "spqr5"));
