//===- MatrixTest.cpp - Tensor-core instructions --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace sparse_opt::emulator {
namespace {

/// A product on small integers, which every type holds exactly.
struct Product {
  bool sparse;
  unsigned depth;
  std::string input = "f16", accumulator = "f32";
  unsigned selector = 0;
  bool ordered = true;

  int a[16][64] = {}, b[64][8] = {}, c[16][8] = {};
  /// The positions kept in each group of columns of A.
  unsigned kept[16][16][2] = {};

  unsigned getBits() const {
    return input == "tf32" ? 32 : input.ends_with("16") ? 16 : 8;
  }
  unsigned getGroupSize() const { return input == "tf32" ? 2 : 4; }
  /// The two rows of a quad take a nibble for each group.
  unsigned getMetadataLanes() const { return 2 * depth / getGroupSize() / 8; }
};

uint32_t encode(const std::string &type, int value) {
  if (type == "s32")
    return value;
  if (type == "s8" || type == "u8")
    return uint8_t(value);
  if (type == "e4m3") {
    constexpr uint32_t codes[] = {0, 0x38, 0x40, 0x44, 0x48, 0x4a, 0x4c, 0x4e};
    return codes[std::abs(value)] | (value < 0 ? 0x80 : 0);
  }
  if (type == "f16")
    return std::bit_cast<uint16_t>(_Float16(float(value)));
  return std::bit_cast<uint32_t>(float(value)) >> (type == "bf16" ? 16 : 0);
}

std::string listRegisters(unsigned first, unsigned count) {
  std::string list;
  for (unsigned i = 0; i < count; ++i)
    list += (i ? ", %r" : "{%r") + std::to_string(first + i);
  return list + "}";
}

/// Fills the words of one lane: A from 0, B from 4, C from 8, metadata at 12.
void packLane(const Product &p, unsigned lane, uint32_t *words) {
  unsigned g = lane / 4, t = lane % 4;
  unsigned count = 32 / p.getBits(), group = p.getGroupSize();
  for (unsigned r = 0; r < 4; ++r)
    for (unsigned i = 0; i < count; ++i) {
      unsigned row = g + (r & 1 ? 8 : 0);
      unsigned column = (t + (r & 2 ? 4 : 0)) * count + i;
      if (unsigned chunk = column / (group / 2); p.sparse)
        column = group * chunk + p.kept[row][chunk][column % (group / 2)];
      words[r] |= encode(p.input, p.a[row][column]) << p.getBits() * i;
      words[4 + r] |= encode(p.input, p.b[(4 * r + t) * count + i][g])
                      << p.getBits() * i;
    }
  for (unsigned i = 0; i < 4; ++i) {
    uint32_t bits =
        encode(p.accumulator, p.c[g + (i & 2 ? 8 : 0)][2 * t + (i & 1)]);
    if (p.accumulator != "f16")
      words[8 + i] = bits;
    else
      words[8 + i / 2] |= bits << 16 * (i & 1);
  }
  // The lanes that the selector leaves out keep zero, which is illegal if read.
  if (!p.sparse || t / p.getMetadataLanes() != p.selector)
    return;
  unsigned h = t % p.getMetadataLanes();
  for (unsigned j = 0; j < 8; ++j) {
    const unsigned *kept = count == 4
                               ? p.kept[h & 1 ? g + 8 : g][j + (h & 2 ? 8 : 0)]
                               : p.kept[j < 4 ? g : g + 8][j % 4 + 4 * h];
    unsigned nibble =
        count == 1 ? (kept[0] ? 0xe : 0x4) : kept[0] | kept[1] << 2;
    words[12] |= nibble << 4 * j;
  }
}

class Matrix : public EmulatorTest {
protected:
  /// Returns 16 words for each lane, with D at the start.
  Words multiply(const Product &p) {
    Words input(32 * 16);
    for (unsigned lane = 0; lane < 32; ++lane)
      packLane(p, lane, &input[16 * lane]);
    std::ostringstream code;
    for (unsigned i = 0; i < 16; i += 4)
      code << "ld.global.v4.b32 " << listRegisters(i, 4) << ", [%x+" << 4 * i
           << "];";
    std::string sums = listRegisters(8, p.accumulator != "f16" ? 4 : 2);
    code << (!p.sparse   ? "mma"
             : p.ordered ? "mma.sp::ordered_metadata"
                         : "mma.sp")
         << ".sync.aligned.m16n8k" << p.depth << ".row.col." << p.accumulator
         << '.' << p.input << '.' << p.input << '.' << p.accumulator << ' '
         << sums << ", "
         << listRegisters(0, p.depth * p.getBits() / (p.sparse ? 128 : 64))
         << ", " << listRegisters(4, p.depth * p.getBits() / 128) << ", "
         << sums;
    if (p.sparse)
      code << ", %r12, " << p.selector;
    code << "; st.global.v4.b32 [%y], " << listRegisters(8, 4) << ";";
    return run(code.str(), input, input.size(), {}, 16);
  }

  static uint32_t getResult(const Product &p, const Words &d, unsigned row,
                            unsigned column) {
    const uint32_t *words = &d[16 * (row % 8 * 4 + column / 2)];
    return p.accumulator != "f16" ? words[row / 8 * 2 + column % 2]
                                  : uint16_t(words[row / 8] >> column % 2 * 16);
  }

  void checkOnRandomData(Product p) {
    SCOPED_TRACE(testing::Message()
                 << "k" << p.depth << ' ' << p.input << ' ' << p.accumulator
                 << " selector " << p.selector);
    auto draw = [&]() -> int {
      if (p.accumulator != "s32")
        return int(random() % 15) - 7;
      return int(random() % 256) - (p.input == "s8" ? 128 : 0);
    };
    unsigned group = p.getGroupSize();
    for (unsigned row = 0; row < 16; ++row)
      for (unsigned chunk = 0; chunk < p.depth / group; ++chunk) {
        unsigned positions[] = {0, 1, 2, 3};
        std::shuffle(positions, positions + group, random);
        if (p.ordered)
          std::sort(positions, positions + group / 2);
        std::copy_n(positions, 2, p.kept[row][chunk]);
        for (unsigned i = 0; i < (p.sparse ? group / 2 : group); ++i)
          p.a[row][group * chunk + positions[i]] = draw();
      }
    for (auto &row : p.b)
      std::ranges::generate(row, draw);
    for (auto &row : p.c)
      std::ranges::generate(row, draw);

    Words d = multiply(p);
    for (unsigned row = 0; row < 16; ++row)
      for (unsigned column = 0; column < 8; ++column) {
        int sum = p.c[row][column];
        for (unsigned k = 0; k < p.depth; ++k)
          sum += p.a[row][k] * p.b[k][column];
        ASSERT_EQ(getResult(p, d, row, column), encode(p.accumulator, sum));
      }
  }
};

const std::pair<const char *, const char *> kTypes[] = {
    {"f16", "f32"}, {"f16", "f16"}, {"bf16", "f32"}};

TEST_F(Matrix, DenseProducts) {
  uint64_t before = getCount("mma");
  for (auto [input, accumulator] : kTypes)
    for (unsigned depth : {8, 16})
      checkOnRandomData({false, depth, input, accumulator});
  EXPECT_EQ(getCount("mma") - before, 6u);
}

TEST_F(Matrix, SparseProductsWithRandomMasks) {
  uint64_t before = getCount("mma.sp");
  for (auto [input, accumulator] : kTypes)
    for (unsigned depth : {16, 32})
      for (unsigned selector = 0; selector < 64 / depth; ++selector)
        for (bool ordered : {true, false})
          checkOnRandomData(
              {true, depth, input, accumulator, selector, ordered});
  EXPECT_EQ(getCount("mma.sp") - before, 36u);
}

TEST_F(Matrix, ProductsOfBytesAndOfTF32) {
  for (Product p :
       {Product{false, 16, "s8", "s32"}, Product{false, 32, "s8", "s32"},
        Product{false, 32, "u8", "s32"}, Product{false, 32, "e4m3"},
        Product{false, 4, "tf32"}, Product{false, 8, "tf32"}}) {
    checkOnRandomData(p);
    p.sparse = true;
    p.depth *= 2;
    for (; p.selector < 4 / p.getMetadataLanes(); ++p.selector)
      checkOnRandomData(p);
  }
}

TEST_F(Matrix, TF32MetadataKeepsWholeElements) {
  EXPECT_TRUE(faults("mov.b32 %r9, 0x44444449;"
                     "mma.sp.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                     "{%r0, %r1, %r2, %r3}, {%t, %t}, {%t, %t},"
                     "{%t, %t, %t, %t}, %r9, 0;",
                     "tf32 allows only"));
}

TEST_F(Matrix, ConversionsOfOperands) {
  auto convert = [&](const std::string &code, float value) {
    return run("ld.global.b32 %r1, [%x];" + code + "; st.global.b32 [%y], %r0;",
               {std::bit_cast<uint32_t>(value)}, 1, {1})[0];
  };
  auto toTF32 = [&](float value) {
    return std::bit_cast<float>(convert("cvt.rna.tf32.f32 %r0, %r1", value));
  };
  EXPECT_EQ(toTF32(2049), 2050);
  EXPECT_EQ(toTF32(-2049), -2050);
  EXPECT_EQ(toTF32(2048.9), 2048);
  EXPECT_TRUE(std::isnan(toTF32(NAN)));

  // The upper half of the pair is 1.
  auto throughE4M3 = [&](float value) {
    uint32_t pair = convert("cvt.rn.satfinite.e4m3x2.f32 %h0, 0f3f800000, %r1;"
                            "cvt.rn.f16x2.e4m3x2 %r0, %h0",
                            value);
    EXPECT_EQ(pair >> 16, encode("f16", 1));
    return float(std::bit_cast<_Float16>(uint16_t(pair)));
  };
  EXPECT_EQ(throughE4M3(17), 16);
  EXPECT_EQ(throughE4M3(-19), -20);
  EXPECT_EQ(throughE4M3(0x1.8p-9), 0x1p-8);
  EXPECT_EQ(throughE4M3(INFINITY), 448);
  EXPECT_TRUE(std::isnan(throughE4M3(NAN)));
}

// The inputs and outputs of LLVM's integration test sparse-mma-2-4-f16.mlir,
// which runs on hardware.
TEST_F(Matrix, RecordedSparseProduct) {
  Product p{true, 32};
  for (int i = 0; i < 16; ++i)
    for (int j = 0; j < 16; ++j) {
      p.a[i][2 * j] = i + j + 1;
      p.kept[i][j / 2][j % 2] = 2 * (j % 2);
    }
  for (int k = 0; k < 32; ++k)
    for (int n = 0; n < 8; ++n)
      p.b[k][n] = n - k;
  Words d = multiply(p);
  EXPECT_EQ(getResult(p, d, 0, 0), encode("f32", -2720));
  EXPECT_EQ(getResult(p, d, 0, 7), encode("f32", -1768));
  EXPECT_EQ(getResult(p, d, 15, 0), encode("f32", -6320));
  EXPECT_EQ(getResult(p, d, 15, 7), encode("f32", -3688));
}

TEST_F(Matrix, LoadsAndTransposes) {
  Words input = getRandomWords(128);
  uint16_t tiles[4][8][8], fragments[8][4][4][2];
  std::memcpy(tiles, input.data(), sizeof(tiles));
  auto expectFragments = [&](unsigned count, const std::string &modifier,
                             const std::string &after, bool transposed) {
    // Unused lanes give an address that would fault.
    Words output = run("mad.lo.u32 %r4, %t, 16, %s;"
                       "cp.async.cg.shared.global [%r4], [%x], 16; "
                       "cp.async.wait_all; bar.warp.sync -1;"
                       "setp.ge.u32 %p0, %t, " +
                           std::to_string(8 * count) +
                           "; @%p0 mov.u32 %r4, -1;"
                           "ldmatrix.sync.aligned.m8n8.x" +
                           std::to_string(count) + modifier + ".shared.b16 " +
                           listRegisters(0, count) + ", [%r4];" + after +
                           "st.global.v4.b32 [%y], {%r0, %r1, %r2, %r3};",
                       input, 128, {32, 1, 512}, 4);
    std::memcpy(fragments, output.data(), sizeof(fragments));
    for (unsigned m = 0; m < count; ++m)
      for (unsigned i = 0; i < 8; ++i)
        for (unsigned j = 0; j < 8; ++j)
          ASSERT_EQ(fragments[i][j / 2][m][j % 2],
                    transposed ? tiles[m][j][i] : tiles[m][i][j]);
  };
  for (unsigned count : {1, 2, 4}) {
    expectFragments(count, "", "", false);
    expectFragments(count, ".trans", "", true);
  }
  expectFragments(1, "", "movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0;",
                  true);
}

} // namespace
} // namespace sparse_opt::emulator
