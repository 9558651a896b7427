//===- Matmul.cpp - Products on tensor cores ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MatmulParts.h"
#include "sparse-opt/Runtime/ABI.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::FragmentLayout;
using sparse_opt::OperandFormat;
namespace abi = sparse_opt::abi;

std::optional<OperandFormat> mlir::asp::getOperandFormat(MaskedMatmulOp op) {
  Type type = getElementTypeOrSelf(op.getInput());
  if (type.isF16())
    return OperandFormat::F16;
  if (type.isBF16())
    return OperandFormat::BF16;
  if (type.isF32() && op.getTf32())
    return OperandFormat::TF32;
  if (op.isQuantized())
    return type.isInteger() ? OperandFormat::I8 : OperandFormat::F8E4M3;
  return std::nullopt;
}

GPUProduct mlir::asp::describeProduct(MaskedMatmulOp op, StringRef chip) {
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  auto countPoints = [&](ArrayRef<unsigned> loops) {
    int64_t count = 1;
    for (unsigned loop : loops)
      if (ShapedType::isDynamic(sizes[loop]) ||
          llvm::MulOverflow(count, sizes[loop], count))
        return ShapedType::kDynamic;
    return count;
  };
  MatmulLoops loops = op.classifyLoops();
  return {.chip = chip.str(),
          .operands = *getOperandFormat(op),
          .frozen = isa_and_present<PackedAttr>(
              op.getWeight().getType().getEncoding()),
          .batches = countPoints(loops.batch),
          .features = countPoints(loops.features),
          .depth = countPoints(loops.reduction),
          .tokens = countPoints(loops.tokens)};
}

FragmentLayout mlir::asp::getFragmentLayout(MaskedMatmulOp op) {
  FragmentLayout layout = getFragmentLayout(
      *getOperandFormat(op), cast<GPUScheduleAttr>(op.getScheduleAttr()));
  // Version 0.1 kept this beside the schedule.
  if (auto depth = op->getAttrOfType<IntegerAttr>("asp.scale_depth"))
    layout.scaleDepth = depth.getInt();
  return layout;
}

MatmulSizes::MatmulSizes(CodeBuilder &builder, const KernelArguments &arguments,
                         MaskedMatmulOp op)
    : loops(op.classifyLoops()), loopSizes(arguments.getLoopSizes()),
      batches(builder.product(selectLoops(loopSizes, loops.batch))),
      tokens(builder.product(selectLoops(loopSizes, loops.tokens))),
      features(builder.product(selectLoops(loopSizes, loops.features))),
      depth(builder.product(selectLoops(loopSizes, loops.reduction))) {}

/// Whether `map` has `loops` side by side and in order.
static bool areAdjacent(AffineMap map, ArrayRef<unsigned> loops) {
  auto dims = llvm::map_to_vector(loops, [&](unsigned loop) {
    return getAffineDimExpr(loop, map.getContext());
  });
  ArrayRef<AffineExpr> results = map.getResults();
  return !std::ranges::search(results, dims).empty();
}

Pointer MatmulBlock::getRow(OpOperand &operand, Int token) const {
  AffineMap map = MaskedMatmulOp(op).getMatchingIndexingMap(&operand);
  StridedView view = arguments.getView(operand);
  auto advance = [&](ArrayRef<unsigned> loops, Int linear) {
    // Division is slow on a GPU, and most operands need none.
    if (areAdjacent(map, loops))
      view.data = view.data + linear * view.strides[loops.back()];
    else if (!loops.empty())
      view.data = view.at(
          loops,
          builder.delinearize(linear, selectLoops(sizes.loopSizes, loops)));
  };
  advance(sizes.loops.batch, batch);
  advance(sizes.loops.tokens, token);
  return view.data;
}

Int MatmulBlock::getStride(OpOperand &operand, ArrayRef<unsigned> loop) const {
  return loop.empty() ? builder.index(0)
                      : arguments.getView(operand).strides[loop.front()];
}

WarpTile::WarpTile(const MatmulBlock &block)
    : featureFragments(block.tile.getWarpFeatures() / 16),
      tokenFragments(block.tile.getWarpTokens() / 8) {
  GPUTileAttr tile = block.tile;
  Int warp = block.builder.getWarp();
  int64_t featureWarps = tile.getFeatures() / tile.getWarpFeatures();
  firstFeature = warp % featureWarps * tile.getWarpFeatures();
  firstToken = warp / featureWarps * tile.getWarpTokens();
}

namespace {
/// An `mma` tile whose splits, if it has any, are a cluster.
class MatmulGenerator : public Generator {
public:
  MatmulGenerator(MaskedMatmulOp op, GPUTileAttr tile, TileResources resources)
      : op(op), tile(tile), resources(resources) {}

  std::string getSuffix() const override {
    return llvm::formatv("_{0}x{1}", tile.getFeatures(), tile.getTokens());
  }
  int64_t getNumThreads() const override { return resources.threads; }
  int64_t getSharedBytes() const override { return resources.sharedBytes; }
  int64_t getClusterBlocks() const override { return resources.clusterBlocks; }
  /// Left to itself, ptxas spills a few registers to fit blocks for which there
  /// is no shared memory.
  int64_t getResidentBlocks() const override { return 1; }

  Int countBlocks(CodeBuilder &builder,
                  const KernelArguments &arguments) const override {
    MatmulSizes sizes(builder, arguments, op);
    return builder.product({sizes.batches,
                            sizes.tokens.ceilDiv(tile.getTokens()),
                            sizes.features.ceilDiv(getTeamFeatures())}) *
           getTeamBlocks();
  }

  Value isPreferred(CodeBuilder &builder,
                    const KernelArguments &arguments) const override {
    Int tokens = MatmulSizes(builder, arguments, op).tokens;
    if (tile.getMaxTokens())
      return tokens - 1 < tile.getMaxTokens();
    auto schedule = cast<GPUScheduleAttr>(op.getScheduleAttr());
    Value filled = builder.index(tile.getTokens() / 2) < tokens;
    Value busy = builder.index(schedule.getMinBlocks()) <
                 countBlocks(builder, arguments) + 1;
    return arith::AndIOp::create(builder, filled, busy);
  }

  void emitBlock(DeviceBuilder &builder, const KernelArguments &arguments,
                 Int index) const override {
    MatmulBlock block = place(builder, arguments, index);
    emitResults(block, emitMainLoop(block));
  }

protected:
  /// Neighbouring blocks form teams: a tile's splits, or a cluster of tiles.
  int64_t getTeamBlocks() const { return tile.getSplits() * tile.getCluster(); }
  int64_t getTeamFeatures() const {
    return tile.getFeatures() * tile.getCluster();
  }

  MatmulBlock place(DeviceBuilder &builder, const KernelArguments &arguments,
                    Int index) const;

  mutable MaskedMatmulOp op;
  GPUTileAttr tile;
  TileResources resources;
};

/// An `mma` tile whose splits meet in the runtime's scratch memory. Tiles that
/// do not all fit there are launched a part at a time.
class ScratchMatmulGenerator : public MatmulGenerator {
public:
  using MatmulGenerator::MatmulGenerator;

  /// The scratch memory, and the number of the launch's first block.
  SmallVector<Type> getExtraParameters(Builder &builder) const override {
    return {builder.getI64Type(), builder.getI64Type()};
  }

  void emitLaunches(const Launcher &host) const override {
    CodeBuilder &builder = host.builder;
    int64_t limit = tile.getSplits() *
                    std::min<int64_t>(abi::kScratchCounters,
                                      (abi::kScratchBytes - kCounterBytes) /
                                          sizeof(float) / getTeamSums());
    Value scratch = loadCallField(
        builder, host.call, offsetof(abi::Call, scratch), builder.getI64Type());
    Int blocks = countBlocks(builder, host.arguments);
    builder.loop(builder.index(0), blocks, limit, [&](Int first) {
      host.launch((blocks - first).min(limit),
                  {scratch, toWord(builder, first)});
    });
  }

  void emitBlock(DeviceBuilder &builder, const KernelArguments &arguments,
                 Int index) const override {
    ValueRange extras = builder.getExtraArguments();
    Type global = builder.getType<LLVM::LLVMPointerType>(
        unsigned(NVVM::NVVMMemorySpace::Global));
    Pointer scratch(builder,
                    LLVM::IntToPtrOp::create(builder, global, extras[0]),
                    builder.getI8Type());
    MatmulBlock block =
        place(builder, arguments,
              index + builder.wrap(extras[1]).cast(builder.getIndexType()));
    Int team = index / tile.getSplits();
    emitResults(block, emitMainLoop(block),
                (scratch + kCounterBytes).as(op.getAccumulatorType()) +
                    team * getTeamSums(),
                scratch.as(builder.getI32Type()) + team);
  }

private:
  static constexpr int64_t kCounterBytes =
      abi::kScratchCounters * sizeof(int32_t);
  int64_t getTeamSums() const {
    return tile.getSplits() * tile.getFeatures() * tile.getTokens();
  }
};

/// A `wgmma` tile.
class WarpgroupMatmulGenerator : public MatmulGenerator {
public:
  using MatmulGenerator::MatmulGenerator;

  int64_t getResidentBlocks() const override {
    return resources.residentBlocks;
  }
  /// The tensor map of the activations.
  SmallVector<Type> getExtraParameters(Builder &builder) const override {
    return {LLVM::LLVMArrayType::get(builder.getI64Type(), kMapWords)};
  }

  void emitLaunches(const Launcher &host) const override {
    CodeBuilder &builder = host.builder;
    Int blocks = countBlocks(builder, host.arguments);
    builder.when(builder.index(0) < blocks, [&] {
      if (resources.persistent) {
        Int multiprocessors =
            builder
                .wrap(loadCallField(builder, host.call,
                                    offsetof(abi::Call, numMultiprocessors),
                                    builder.getI64Type()))
                .cast(builder.getIndexType());
        blocks = blocks.min(
            (multiprocessors * resources.residentBlocks / tile.getCluster())
                .max(1) *
            tile.getCluster());
      }
      host.launch(blocks, describeActivations(host));
    });
  }

  void emitBlock(DeviceBuilder &builder, const KernelArguments &arguments,
                 Int first) const override {
    // The blocks of a cluster take equally many tiles, since the grid and the
    // product both have whole clusters.
    auto walkTiles = [&](ValueRange initial, auto visit) {
      if (!resources.persistent)
        return void(visit(place(builder, arguments, first), initial));
      Type i32 = builder.getI32Type();
      Int stride = builder.getGridWidth();
      Int count = (countBlocks(builder, arguments) - first)
                      .cast(i32)
                      .ceilDiv(stride.cast(i32));
      builder.rolledLoop(
          builder.index(0), count.cast(builder.getIndexType()), initial,
          [&](Int round, ValueRange values) {
            return visit(place(builder, arguments, first + round * stride),
                         values);
          });
    };
    emitWarpgroupBlock(builder, tile, resources,
                       builder.getExtraArguments().front(), walkTiles);
  }

private:
  static constexpr int64_t kMapWords = sizeof(abi::TensorMap) / sizeof(int64_t);

  /// The words of the tensor map.
  Values describeActivations(const Launcher &host) const {
    CodeBuilder &builder = host.builder;
    MatmulSizes sizes(builder, host.arguments, op);
    Pointer map = builder.allocate(builder.getI64Type(), kMapWords);
    callRuntime(
        builder, host.call, offsetof(abi::Call, describeMatrix),
        {map.getAddress(),
         host.arguments.getBuffer(op.getInput()).data.getAddress(),
         toWord(builder, sizes.tokens),
         toWord(builder, sizes.depth * getFragmentLayout(op).getElementBytes()),
         toWord(builder, builder.index(tile.getTokens() / tile.getCluster()))});
    return llvm::map_to_vector(llvm::seq(kMapWords), [&](int64_t word) {
      return (map + word).load();
    });
  }
};
} // namespace

/// Walks the features in bands of a few token tiles, so that the blocks that
/// run together share both operands in the second-level cache.
MatmulBlock MatmulGenerator::place(DeviceBuilder &builder,
                                   const KernelArguments &arguments,
                                   Int index) const {
  constexpr int64_t kBand = 8;
  MatmulBlock block{builder, arguments, op,
                    tile,    resources, MatmulSizes(builder, arguments, op)};
  Int tokenTiles = block.sizes.tokens.ceilDiv(tile.getTokens());
  Int featureTiles = block.sizes.features.ceilDiv(getTeamFeatures());
  Int team = index / getTeamBlocks();
  block.rank = index % getTeamBlocks();
  block.batch = builder.index(0);
  if (!block.sizes.loops.batch.empty()) {
    block.batch = team / (tokenTiles * featureTiles);
    team = team % (tokenTiles * featureTiles);
  }

  // Dividing 64 bits is slow, and no memory holds 2^32 tiles of one matrix.
  auto divide = [&](Int lhs, Int rhs) {
    return (lhs.cast(builder.getI32Type()) / rhs.cast(builder.getI32Type()))
        .cast(builder.getIndexType());
  };
  Int bandStart = divide(team, featureTiles) / kBand * kBand;
  Int inBand = team - bandStart * featureTiles;
  Int height = (tokenTiles - bandStart).min(kBand);
  Int column = divide(inBand, height);
  block.firstToken = (bandStart + inBand - column * height) * tile.getTokens();
  block.firstFeature = column * getTeamFeatures() +
                       block.rank % tile.getCluster() * tile.getFeatures();

  Int slices =
      block.sizes.depth.ceilDiv(getFragmentLayout(op).getPanelDepth()).max(1);
  Int split = block.rank % tile.getSplits();
  block.firstSlice = split * slices / tile.getSplits();
  block.numSlices = (split + 1) * slices / tile.getSplits() - block.firstSlice;
  return block;
}

std::unique_ptr<Generator> mlir::asp::createMatmulGenerator(MaskedMatmulOp op,
                                                            GPUTileAttr tile,
                                                            const Chip &chip) {
  TileResources resources(chip, getFragmentLayout(op), tile);
  if (tile.usesWarpgroups())
    return std::make_unique<WarpgroupMatmulGenerator>(op, tile, resources);
  if (tile.getSplits() > 1 && !resources.splitsInCluster)
    return std::make_unique<ScratchMatmulGenerator>(op, tile, resources);
  return std::make_unique<MatmulGenerator>(op, tile, resources);
}
