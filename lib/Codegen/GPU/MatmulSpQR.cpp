//===- MatmulSpQR.cpp - Decodes SpQR weights for tensor cores -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Codes become `f16` in registers. Outliers reach their lanes through a run of
// zeros that each warp keeps in shared memory for each of its fragments: lanes
// write patches into it, the warp loads it like dense weights and adds those in
// its last multiply-add, and then the lanes take their patches out again. So
// outliers cost the same for any number of tokens.
//
//===----------------------------------------------------------------------===//

#include "PackedWeightLoader.h"
#include "sparse-opt/Compression/SpQRFragments.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::FragmentLayout;
using sparse_opt::spqr::CodePairs;
using sparse_opt::spqr::kBits;
using sparse_opt::spqr::kMaxCode;
using sparse_opt::spqr::Panel;

static_assert(sizeof(Panel) == FragmentLayout::kSpQRPanelBytes &&
              Panel::kDepth == FragmentLayout::kSpQRPanelDepth);

namespace {
class SpQRWeightLoader : public PackedWeightLoader {
public:
  explicit SpQRWeightLoader(const MatmulBlock &block)
      : PackedWeightLoader(block),
        pairType(VectorType::get(2, builder.getF16Type())),
        operandType(getElementTypeOrSelf(MaskedMatmulOp(block.op).getInput())),
        numFragments(WarpTile(block).featureFragments) {
    runs = builder.getShared() + block.resources.decoderOffset +
           builder.getWarp() * (numFragments * Panel::kRunBytes);
    Pointer bytes =
        block.arguments.getBuffer(MaskedMatmulOp(block.op).getWeight()).data;
    spare = (bytes.as(builder.getI8Type()) +
             layout.getNumSlices(*block.sizes.depth.getConstant()) * sliceBytes)
                .as(builder.getI32Type());
  }

  void start() const override {
    for (int64_t fragment = 0; fragment < numFragments; ++fragment)
      wipe(runs + fragment * Panel::kRunBytes);
  }

  void load(Pointer stage, Int feature, int64_t step,
            WeightFragment &fragment) const override {
    Pointer panel = getPanel(stage, feature);
    Pointer run = runs + feature / FragmentLayout::kPanelRows % numFragments *
                             Panel::kRunBytes;
    int64_t runIndex = step / Panel::kRunTiles, inRun = step % Panel::kRunTiles;
    if (step == 0)
      fragment.held = loadHeld(panel);
    ArrayRef<Value> held = fragment.held;

    if (inRun == 0)
      spreadPatches(run, runIndex, held);
    Values outliers = loadRegisters(
        run + inRun * (Panel::kRunBytes / Panel::kRunTiles), Panel::kRegisters);
    if (inRun + 1 == Panel::kRunTiles)
      removePatches(run, runIndex, held);

    // The scales, and then the zero points, of the lane's two rows.
    Value statistics = (panel + offsetof(Panel, statistics) +
                        step * sizeof(Panel::statistics[0]))
                           .as(builder.getF16Type())
                           .load(4, /*mask=*/{}, sizeof(Panel::statistics[0]));
    auto decodeGrid = [&](int64_t which) {
      Value codes = extract(held.slice(kGroupCodes, kBits), 2 * step + which);
      return builder.multiply(
          builder.subtract(codes, twice(statistics, 2 * which + 1)),
          twice(statistics, 2 * which));
    };
    Value scales = decodeGrid(0), zeros = decodeGrid(1);

    fragment.values.clear();
    for (int64_t reg = 0; reg < Panel::kRegisters; ++reg) {
      Value codes = extract(held.slice(runIndex * kBits, kBits),
                            inRun * Panel::kRegisters + reg);
      Value pair = LLVM::FMAOp::create(
          builder, builder.subtract(codes, twice(zeros, reg % 2)),
          twice(scales, reg % 2), asPair(outliers[reg]));
      fragment.values.push_back(LLVM::BitcastOp::create(
          builder, builder.getI32Type(), builder.castFloat(pair, operandType)));
    }
  }

private:
  /// What a lane holds for a whole panel, after its codes.
  static constexpr int64_t kPatch = Panel::kRuns * kBits,
                           kGroupCodes = kPatch + 1,
                           kSpare = kGroupCodes + kBits;

  Values loadHeld(Pointer panel) const {
    static_assert(offsetof(Panel, patches) ==
                  kPatch * FragmentLayout::kRegisterBytes);
    Values held = loadRegisters(panel, 4);
    llvm::append_range(
        held, loadRegisters(panel + 4 * FragmentLayout::kRegisterBytes, 2));
    auto loadWords = [&](Pointer first, int64_t count) {
      for (int64_t i = 0; i < count; ++i)
        held.push_back((first.as(builder.getI32Type()) + i).load());
    };
    loadWords(panel + offsetof(Panel, patches) +
                  builder.getLane() * sizeof(Panel::Patch),
              1);
    loadWords(panel + offsetof(Panel, groupCodes) +
                  builder.getLane() / 4 * sizeof(CodePairs),
              kBits);
    loadWords(panel + offsetof(Panel, spare), Panel::kRuns + 1);
    return held;
  }

  Value asPair(Value bits) const {
    return LLVM::BitcastOp::create(builder, pairType, bits);
  }

  Value twice(Value halves, int64_t index) const {
    return builder.splat(
        LLVM::ExtractElementOp::create(builder, halves, builder.int32(index)),
        2);
  }

  /// A code under the power of two whose last place is its own is already a
  /// float, so most need no shift, and none a conversion.
  Value extract(ArrayRef<Value> words, int64_t pair) const {
    constexpr int kMantissaBits = 10, kBias = 15;
    auto inBoth = [&](int64_t half) {
      return builder.int32(half << 16 | half);
    };
    auto shift = [&](Value word, int count) {
      return builder.createOrFold<arith::ShRUIOp>(word, builder.int32(count));
    };
    bool isSpare = pair + 1 == CodePairs::kSize;
    int first = isSpare ? 0 : CodePairs::kShifts[pair % CodePairs::kPerWord];
    int place = first % (kMantissaBits - 1), power = kMantissaBits - place;
    Value bits = inBoth((power + kBias) << kMantissaBits);
    if (isSpare)
      for (int bit = 0; bit < kBits; ++bit)
        bits = builder.maskAndSet(shift(words[bit], CodePairs::kSpareBit - bit),
                                  inBoth(1 << bit), bits);
    else
      bits = builder.maskAndSet(
          shift(words[pair / CodePairs::kPerWord], first - place),
          inBoth(kMaxCode << place), bits);
    return builder.subtract(asPair(bits),
                            builder.floatConstant(pairType, 1 << power));
  }

  void synchronizeWarp() const {
    NVVM::SyncWarpOp::create(builder, builder.int32(-1));
  }

  void wipe(Pointer run) const {
    Value zeros = arith::ConstantOp::create(
        builder, builder.getI32VectorAttr({0, 0, 0, 0}));
    for (int64_t first = 0; first < Panel::kRunBytes;
         first += kWarpSize * kChunkBytes)
      (run + builder.getLane() * kChunkBytes + first)
          .as(builder.getI32Type())
          .store(zeros, /*mask=*/{}, kChunkBytes);
  }

  /// Stores the value of `patch`, or else zero, if its place is in this run.
  void write(Pointer run, int64_t runIndex, Value patch, bool hasValue) const {
    Int word = builder.wrap(patch), place = word % (1 << 16);
    builder.when((place / Panel::kRunBytes).equals(runIndex), [&] {
      (run + (place % Panel::kRunBytes).cast(builder.getIndexType()))
          .as(builder.getI16Type())
          .store((hasValue ? word / (1 << 16) : word.constant(0))
                     .cast(builder.getI16Type()));
    });
  }

  void spreadPatches(Pointer run, int64_t runIndex,
                     ArrayRef<Value> held) const {
    synchronizeWarp();
    write(run, runIndex, held[kPatch], /*hasValue=*/true);
    auto getSpare = [&](int64_t index) {
      return builder.wrap(held[kSpare + index]).cast(builder.getIndexType());
    };
    Int first = getSpare(runIndex) + builder.getLane();
    Int rounds = (getSpare(runIndex + 1) - first).ceilDiv(kWarpSize);
    builder.rolledLoop(builder.index(0), rounds, [&](Int round) {
      write(run, runIndex, (spare + first + round * kWarpSize).load(),
            /*hasValue=*/true);
    });
    synchronizeWarp();
  }

  /// Reading spare patches again would cost more than wiping the run.
  void removePatches(Pointer run, int64_t runIndex,
                     ArrayRef<Value> held) const {
    synchronizeWarp();
    Value hasNoSpare = builder.wrap(held[kSpare + runIndex])
                           .equals(builder.wrap(held[kSpare + runIndex + 1]));
    builder.when(hasNoSpare, [&] {
      write(run, runIndex, held[kPatch], /*hasValue=*/false);
    });
    builder.when(builder.negate(hasNoSpare), [&] { wipe(run); });
  }

  VectorType pairType;
  Type operandType;
  int64_t numFragments;
  /// The warp's runs in shared memory, and the weight's spare patches.
  Pointer runs, spare;
};
} // namespace

std::unique_ptr<WeightLoader>
mlir::asp::createSpQRWeightLoader(const MatmulBlock &block) {
  return std::make_unique<SpQRWeightLoader>(block);
}
