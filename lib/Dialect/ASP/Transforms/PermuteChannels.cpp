//===- PermuteChannels.cpp - Reorders channels for pruning ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/Permutation.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/PruningRegistry.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Threading.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::asp {
#define GEN_PASS_DEF_PERMUTECHANNELSPASS
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

namespace {
/// Finds the dimensions of tensors and parameters that must have one order.
class ChannelSpaces {
public:
  /// A dimension of a `Value` or a `ParamOp`, or a loop of another op.
  using Axis = std::pair<const void *, int64_t>;

  ChannelSpaces(ModuleOp module, SymbolTableCollection &symbols);

  /// What stands for all axes that are tied to a dimension of `param`, or
  /// nothing if their order must stay.
  std::optional<Axis> find(ParamOp param, int64_t dim) {
    Axis leader = classes.getOrInsertLeaderValue({param, dim});
    return classes.isEquivalent(leader, kFixed) ? std::nullopt
                                                : std::optional(leader);
  }

private:
  static constexpr Axis kFixed = {nullptr, 0};
  static Axis getAxis(Value tensor, int64_t dim) {
    return {tensor.getAsOpaquePointer(), dim};
  }
  static int64_t getRank(Value value) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    return type ? type.getRank() : 0;
  }

  void fix(ValueRange values);
  void tie(Value lhs, int64_t lhsDim, Value rhs, int64_t rhsDim) {
    classes.unionSets(getAxis(lhs, lhsDim), getAxis(rhs, rhsDim));
  }
  void tieAll(Value lhs, Value rhs);
  void visit(Operation *op);
  void visitLoops(IndexingMapOpInterface op);
  void visitReshape(Value collapsed, Value expanded,
                    ArrayRef<ReassociationIndices> groups);
  void visitPad(tensor::PadOp pad);

  SymbolTableCollection &symbols;
  llvm::EquivalenceClasses<Axis> classes;
};
} // namespace

ChannelSpaces::ChannelSpaces(ModuleOp module, SymbolTableCollection &symbols)
    : symbols(symbols) {
  module.walk([&](Operation *op) {
    for (Region &region : op->getRegions())
      for (Block &block : region)
        fix(block.getArguments());
    visit(op);
  });
}

void ChannelSpaces::fix(ValueRange values) {
  for (Value value : values)
    for (int64_t dim : llvm::seq(getRank(value)))
      classes.unionSets(kFixed, getAxis(value, dim));
}

void ChannelSpaces::tieAll(Value lhs, Value rhs) {
  if (getRank(lhs) != getRank(rhs))
    return fix({lhs, rhs});
  for (int64_t dim : llvm::seq(getRank(lhs)))
    tie(lhs, dim, rhs, dim);
}

/// Whether the order in which `op` goes through its summed loops cannot matter,
/// but for rounding.
static bool reducesInAnyOrder(linalg::LinalgOp op) {
  return op.isAllParallelLoops() ||
         llvm::all_of(op.getRegionOutputArgs(), [&](BlockArgument partial) {
           if (!partial.hasOneUse())
             return false;
           Operation *combiner = *partial.user_begin();
           return combiner->hasTrait<OpTrait::IsCommutative>() &&
                  combiner->hasOneUse() &&
                  isa<linalg::YieldOp>(*combiner->user_begin());
         });
}

void ChannelSpaces::visitLoops(IndexingMapOpInterface op) {
  auto getLoop = [&](uint64_t loop) { return Axis(op.getOperation(), loop); };
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (auto [dim, index] : llvm::enumerate(map.getResults())) {
      Axis axis = getAxis(operand.get(), static_cast<int64_t>(dim));
      if (!isa<AffineDimExpr>(index))
        classes.unionSets(kFixed, axis);
      index.walk([&](AffineExpr part) {
        if (auto loop = dyn_cast<AffineDimExpr>(part))
          classes.unionSets(axis, getLoop(loop.getPosition()));
      });
    }
  }
  op->walk([&](linalg::IndexOp index) {
    classes.unionSets(kFixed, getLoop(index.getDim()));
  });
  auto destinations = cast<DestinationStyleOpInterface>(op.getOperation());
  for (OpResult result : op->getResults())
    tieAll(result, destinations.getTiedOpOperand(result)->get());
}

void ChannelSpaces::visitReshape(Value collapsed, Value expanded,
                                 ArrayRef<ReassociationIndices> groups) {
  auto type = cast<RankedTensorType>(expanded.getType());
  for (auto [index, group] : llvm::enumerate(groups)) {
    auto dim = static_cast<int64_t>(index);
    auto parts = llvm::filter_to_vector(
        group, [&](int64_t part) { return type.getDimSize(part) != 1; });
    for (int64_t part : parts)
      tie(collapsed, dim, expanded, part);
    if (parts.size() > 1)
      classes.unionSets(kFixed, getAxis(collapsed, dim));
  }
}

void ChannelSpaces::visitPad(tensor::PadOp pad) {
  tieAll(pad.getSource(), pad);
  llvm::SmallBitVector padded = pad.getPaddedDims();
  for (unsigned dim : padded.set_bits())
    classes.unionSets(kFixed, getAxis(pad, dim));
  if (!pad.getConstantPaddingValue())
    fix(pad.getResult());
}

void ChannelSpaces::visit(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (isa<MaskedMatmulOp, AttentionOp>(op) ||
      (structured && reducesInAnyOrder(structured)))
    return visitLoops(cast<IndexingMapOpInterface>(op));

  DenseElementsAttr constant;
  if (isa<tensor::DimOp, tensor::EmptyOp>(op) ||
      (matchPattern(op, m_Constant(&constant)) && constant.isSplat()))
    return;
  TypeSwitch<Operation *>(op)
      .Case([&](ReadOp read) {
        ParamOp param = getFrozenParam(read, symbols);
        // A pattern or an encoding depends on the order.
        if (!param || isa<WeightEncodingAttr>(param.getValue()) ||
            param.getTensorType().getEncoding() || Weight{param}.isSparse())
          fix(read.getResult());
        for (int64_t dim : llvm::seq(param ? getRank(read) : 0))
          classes.unionSets({param, dim}, getAxis(read, dim));
      })
      .Case([&](NormOp norm) {
        tieAll(norm.getInput(), norm);
        for (Value vector : {norm.getScale(), norm.getBias()})
          if (vector)
            tie(vector, 0, norm, getRank(norm) - 1);
      })
      .Case([&](tensor::CastOp cast) { tieAll(cast.getSource(), cast); })
      .Case([&](tensor::PadOp pad) { visitPad(pad); })
      .Case([&](tensor::CollapseShapeOp collapse) {
        visitReshape(collapse, collapse.getSrc(),
                     collapse.getReassociationIndices());
      })
      .Case([&](tensor::ExpandShapeOp expand) {
        visitReshape(expand.getSrc(), expand, expand.getReassociationIndices());
      })
      .Default([&](Operation *) {
        fix(op->getOperands());
        fix(op->getResults());
      });
}

/// Calls `visit(first, channel, length)` for each run of elements of `param`
/// that have one index along `dim`.
static void forEachRun(ParamOp param, int64_t dim,
                       function_ref<void(int64_t, int64_t, int64_t)> visit) {
  ArrayRef<int64_t> shape = param.getTensorType().getShape();
  int64_t length = llvm::product_of(shape.drop_front(dim + 1)), first = 0;
  for (int64_t left = llvm::product_of(shape.take_front(dim)); left > 0; --left)
    for (int64_t channel = 0; channel < shape[dim]; ++channel, first += length)
      visit(first, channel, length);
}

static int64_t getChannelDim(const Weight &weight) {
  return static_cast<int64_t>(*getGroupAxis(weight.products.front()));
}

/// Stacks the weights that sum over one space, with a column for each channel.
static sparse_opt::Matrix getScores(ArrayRef<Weight> weights) {
  int64_t numChannels = ParamOp(weights.front().param)
                            .getTensorType()
                            .getDimSize(getChannelDim(weights.front()));
  int64_t numElements = 0;
  for (Weight weight : weights)
    numElements += weight.param.getTensorType().getNumElements();

  sparse_opt::Matrix scores(numElements / numChannels, numChannels);
  std::vector<int64_t> filled(numChannels);
  for (Weight weight : weights) {
    std::vector<float> values = getFloats(weight.param.getValue());
    auto norms =
        weight.param->getAttrOfType<DenseF32ArrayAttr>(kInputNormsAttr);
    bool hasNorms = norms && norms.size() == numChannels;
    forEachRun(weight.param, getChannelDim(weight),
               [&](int64_t first, int64_t channel, int64_t length) {
                 for (float value : ArrayRef(values).slice(first, length))
                   scores(filled[channel]++, channel) =
                       std::abs(value) * (hasNorms ? norms[channel] : 1);
               });
  }
  return scores;
}

static void permute(ParamOp param, int64_t dim, ArrayRef<int64_t> order) {
  RankedTensorType type = param.getTensorType();
  int64_t width = getElementBytes(type.getElementType());
  SmallVector<char> storage;
  ArrayRef<char> source = getBytes(param.getValue(), storage);
  param.setValueAttr(
      createBlob(type, param.getSymName(), [&](MutableArrayRef<char> bytes) {
        forEachRun(param, dim,
                   [&](int64_t first, int64_t channel, int64_t length) {
                     int64_t from = first + (order[channel] - channel) * length;
                     llvm::copy(source.slice(from * width, length * width),
                                &bytes[first * width]);
                   });
      }));
}

namespace {
struct PermuteChannelsPass
    : asp::impl::PermuteChannelsPassBase<PermuteChannelsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    PatternAttr target =
        parseGroupedPattern(module.getLoc(), pattern, /*isTransposable=*/false);
    if (!target)
      return signalPassFailure();
    FailureOr<SmallVector<Weight>> weights =
        findPrunableWeights(module, target, exclude);
    if (failed(weights))
      return signalPassFailure();

    struct Space {
      SmallVector<Weight, 0> readers;
      std::vector<int64_t> order;
    };
    SymbolTableCollection symbols;
    ChannelSpaces analysis(module, symbols);
    llvm::MapVector<ChannelSpaces::Axis, Space> spaces;
    for (const Weight &weight : *weights)
      if (auto axis = analysis.find(weight.param, getChannelDim(weight)))
        spaces[*axis].readers.push_back(weight);
    parallelForEach(&getContext(), spaces, [&](auto &entry) {
      entry.second.order = sparse_opt::findChannelOrder(
          getScores(entry.second.readers).all(),
          {target.getKept(), target.getGroupSize()});
    });

    module.walk([&](ParamOp param) {
      param->removeAttr(kInputNormsAttr);
      for (int64_t dim : llvm::seq(param.getTensorType().getRank())) {
        std::optional<ChannelSpaces::Axis> axis = analysis.find(param, dim);
        auto *space = axis ? spaces.find(*axis) : spaces.end();
        if (space != spaces.end() && !llvm::is_sorted(space->second.order))
          permute(param, dim, space->second.order);
      }
    });
    for (auto &[axis, space] : spaces)
      if (!llvm::is_sorted(space.order))
        for (Weight &weight : space.readers)
          weight.param->setAttr(kPermutedAttr, UnitAttr::get(&getContext()));
  }
};
} // namespace
