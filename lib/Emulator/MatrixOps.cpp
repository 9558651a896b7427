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

namespace sparse_opt::emulator {
namespace {

/// D = A * B + C with a 16 x `depth` A, of which a sparse one stores half.
class Mma {
public:
  explicit Mma(Statement &s);
  void operator()(Warp &warp, LaneMask lanes) const;

private:
  static constexpr unsigned kRows = 16, kColumns = 8, kMaxDepth = 32;
  using Accumulators = float[kRows][kColumns];
  /// For each stored element of A, the row of B that it multiplies.
  using Positions = uint8_t[kRows][kMaxDepth];

  template <typename Fn>
  void forEachElement(const Lanes &fragment, Fn fn) const;
  void readMetadata(Warp &warp, Positions &positions) const;
  void readAccumulators(Warp &warp, Accumulators &sums) const;
  void writeAccumulators(Warp &warp, const Accumulators &sums) const;

  bool sparse, ordered;
  unsigned depth, storedDepth;
  Type resultType, inputType, addendType;
  std::vector<Slot> d, a, b, c;
  Slot metadata = 0;
  uint64_t selector = 0;
};

} // namespace

Mma::Mma(Statement &s) {
  ordered = s.take("sp::ordered_metadata");
  sparse = ordered || s.take("sp");
  s.takeWarpAligned();
  s.requireOneOf({"row"});
  s.requireOneOf({"col"});
  depth = sparse ? 16 << s.requireOneOf({"m16n8k16", "m16n8k32"})
                 : 8 << s.requireOneOf({"m16n8k8", "m16n8k16"});
  storedDepth = sparse ? depth / 2 : depth;

  resultType = s.takeType();
  inputType = s.takeType();
  if (s.takeType() != inputType || (inputType != kF16 && inputType != kBF16))
    s.reject("A and B must both be f16 or bf16");
  addendType = s.takeType();
  if (addendType != resultType ||
      (resultType != kF32 && (resultType != kF16 || inputType != kF16)))
    s.reject("C and D must both be f32, or f16 for f16 inputs");

  auto countRegisters = [](unsigned elements, Type type) {
    return elements * type.bits / 32 / kWarpSize;
  };
  d = s.takeResults(countRegisters(kRows * kColumns, resultType));
  a = s.takeSources(countRegisters(kRows * storedDepth, inputType));
  b = s.takeSources(countRegisters(depth * kColumns, inputType));
  c = s.takeSources(d.size(), addendType);
  if (!sparse)
    return;
  metadata = s.takeSource();
  selector = s.takeImmediate();
  if (selector >= 64 / depth)
    s.reject("the sparsity selector must be below ", 64 / depth);
}

/// Calls `fn(g, k, value)` for the 8 x 8 tile that one register holds.
template <typename Fn>
void Mma::forEachElement(const Lanes &fragment, Fn fn) const {
  const float *values = getValueTable(inputType);
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    for (unsigned half = 0; half < 2; ++half)
      fn(lane / 4, lane % 4 * 2 + half,
         values[uint16_t(fragment[lane] >> 16 * half)]);
}

/// A word describes 16 columns: those of row g in its low half, and those of
/// row g + 8 in its high half. The selector picks the lanes of a quad to read.
void Mma::readMetadata(Warp &warp, Positions &positions) const {
  unsigned wordsPerQuad = depth / 16;
  LaneMask quad = ((1 << wordsPerQuad) - 1) << selector * wordsPerQuad;
  warp.forEachLane(quad * 0x11111111, [&](unsigned lane) {
    for (unsigned j = 0; j < 8; ++j) {
      unsigned nibble = warp[metadata][lane] >> 4 * j & 0xf;
      unsigned first = nibble & 3, second = nibble >> 2;
      unsigned row = lane / 4 + 8 * (j / 4);
      unsigned chunk = 4 * (lane & (wordsPerQuad - 1)) + j % 4;
      if (ordered ? first >= second : first == second)
        fail(Status::IllegalInstruction, "illegal sparse metadata ",
             Hex{nibble}, " for row ", row, ", chunk ", chunk,
             ": the two indices must ", ordered ? "increase" : "differ");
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

void Mma::operator()(Warp &warp, LaneMask lanes) const {
  checkWholeWarp(lanes);
  Counts &counts = warp.block.device.counts;
  ++(sparse ? counts.sparseMma : counts.mma);

  float left[kRows][kMaxDepth], right[kMaxDepth][kColumns];
  for (unsigned r = 0; r < a.size(); ++r)
    forEachElement(warp[a[r]], [&](unsigned g, unsigned k, float value) {
      left[g + 8 * (r % 2)][8 * (r / 2) + k] = value;
    });
  for (unsigned r = 0; r < b.size(); ++r)
    forEachElement(warp[b[r]], [&](unsigned g, unsigned k, float value) {
      right[8 * r + k][g] = value;
    });
  Positions positions;
  if (sparse)
    readMetadata(warp, positions);

  Accumulators sums;
  readAccumulators(warp, sums);
  for (unsigned k = 0; k < storedDepth; ++k)
    for (unsigned row = 0; row < kRows; ++row) {
      const float *factors = right[sparse ? positions[row][k] : k];
      for (unsigned column = 0; column < kColumns; ++column)
        sums[row][column] += left[row][k] * factors[column];
    }
  writeAccumulators(warp, sums);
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

Action decodeMatrix(Statement &s) {
  if (s.is("mma"))
    return Mma(s);
  if (s.is("movmatrix"))
    return decodeTranspose(s);
  return {};
}

} // namespace sparse_opt::emulator
