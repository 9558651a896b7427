//===- LegalizeProducts.cpp - Layouts of products and attention -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Utils.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;

using LoopList = SmallVector<unsigned>;

/// The loops of `subset`, in the order in which `order` lists them.
static LoopList sortLike(ArrayRef<unsigned> order, ArrayRef<unsigned> subset) {
  return llvm::filter_to_vector(
      order, [&](unsigned loop) { return llvm::is_contained(subset, loop); });
}

static LoopList join(std::initializer_list<ArrayRef<unsigned>> parts) {
  LoopList loops;
  for (ArrayRef<unsigned> part : parts)
    llvm::append_range(loops, part);
  return loops;
}

/// Reorders `operand`, whose dimensions stand for the loops `from`.
static void transposeOperand(RewriterBase &rewriter, OpOperand &operand,
                             ArrayRef<unsigned> from, ArrayRef<unsigned> to) {
  Operation *op = operand.getOwner();
  rewriter.setInsertionPoint(op);
  operand.set(buildTranspose(rewriter, op->getLoc(), operand.get(), from, to));
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

namespace {
/// Rewrites one product in place, step by step.
class ProductLegalizer {
public:
  ProductLegalizer(RewriterBase &rewriter, MaskedMatmulOp op,
                   ParamTables &symbols);

  bool hasKernel(const LegalizeForKernelsPassOptions &kernels);
  void run(const LegalizeForKernelsPassOptions &kernels);

private:
  void applyMask();
  bool isWeightOrdered();
  void orderWeight();
  void mergeLoops(LoopList &group);
  void collapse(OpOperand &operand, ArrayRef<ReassociationIndices> groups);
  void renumberLoops();

  RewriterBase &rewriter;
  MaskedMatmulOp op;
  ParamTables &symbols;
  /// The loops by role, each list in the order that the operands will have.
  MatmulLoops roles;
  /// The loops that the operands' dimensions stand for. The op's maps are out
  /// of date until `renumberLoops`.
  LoopList input, weight, result;
};
} // namespace

ProductLegalizer::ProductLegalizer(RewriterBase &rewriter, MaskedMatmulOp op,
                                   ParamTables &symbols)
    : rewriter(rewriter), op(op), symbols(symbols), roles(op.classifyLoops()),
      input(getLoops(op.getInputMap())), weight(getLoops(op.getWeightMap())),
      result(getLoops(op.getResultMap())) {
  roles.reduction = sortLike(weight, roles.reduction);
  roles.features = sortLike(weight, roles.features);
  // Follow the result, or the input if the result needs a transpose anyway.
  auto follow = [&](ArrayRef<unsigned> order) {
    roles.batch = sortLike(order, roles.batch);
    roles.tokens = sortLike(order, roles.tokens);
  };
  follow(result);
  if (result != join({roles.batch, roles.tokens, roles.features}))
    follow(input);
}

bool ProductLegalizer::hasKernel(const LegalizeForKernelsPassOptions &kernels) {
  if (roles.features.size() > 1 && !op.getExtras().empty())
    return false;
  Type type = getElementTypeOrSelf(op.getInput());
  if (!op.isQuantized())
    return isKernelFloat(type);
  bool isPacked =
      isa_and_present<PackedAttr>(op.getWeight().getType().getEncoding());
  return (type.isInteger() ? kernels.int8 : kernels.fp8) && isWeightOrdered() &&
         (isPacked || getFrozenParam(op.getWeight(), symbols)) &&
         (!op.getMask() || getFrozenParam(op.getMask(), symbols));
}

void ProductLegalizer::run(const LegalizeForKernelsPassOptions &kernels) {
  orderWeight();
  bool isPackable =
      getFrozenParam(op.getWeight(), symbols) ||
      (kernels.training && weight.size() == 2 && roles.features.size() == 1 &&
       roles.reduction.size() == 1 &&
       op.getWeight().getType().hasStaticShape());
  if (op.getMask() && !(isPackable && getFrozenParam(op.getMask(), symbols)))
    applyMask();

  LoopList newInput = join({roles.batch, roles.tokens, roles.reduction});
  LoopList newResult = join({roles.batch, roles.tokens, roles.features});
  transposeOperand(rewriter, op.getInputMutable(), input, newInput);
  transposeResult(rewriter, op, result, newResult);
  input = newInput;
  result = newResult;

  mergeLoops(roles.reduction);
  mergeLoops(roles.features);
  renumberLoops();
}

void ProductLegalizer::applyMask() {
  rewriter.setInsertionPoint(op);
  op.getWeightMutable().assign(ElementwiseMulOp::create(
      rewriter, op.getLoc(), op.getWeight(), op.getMask()));
  op.setMask({});
}

/// Loops can be merged only if they are neighbours in the weight.
bool ProductLegalizer::isWeightOrdered() {
  return llvm::all_of(ArrayRef<LoopList>{roles.features, roles.reduction},
                      [&](const LoopList &group) {
                        return group.empty() ||
                               !std::ranges::search(weight, group).empty();
                      });
}

void ProductLegalizer::orderWeight() {
  if (isWeightOrdered())
    return;
  if (ParamOp param = getFrozenParam(op.getWeight(), symbols)) {
    param.setKernel("dense");
    param.setReason("it is transposed at run time");
  }
  if (op.getMask())
    applyMask();
  LoopList order = join({roles.batch, roles.features, roles.reduction});
  transposeOperand(rewriter, op.getWeightMutable(), weight, order);
  weight = order;
}

/// Merges the loops of `group` into its last one.
void ProductLegalizer::mergeLoops(LoopList &group) {
  if (group.size() <= 1)
    return;

  // Groups of M survive only along the innermost loop, and only if whole.
  PatternAttr pattern = op.getPattern();
  if (pattern.isGrouped()) {
    int64_t size = op.getWeight().getType().getDimSize(
        llvm::find(weight, group.back()) - weight.begin());
    bool whole =
        ShapedType::isStatic(size) && size % pattern.getGroupSize() == 0;
    if (&group == &roles.reduction &&
        !(whole && op.getGroupDim() == group.back()))
      dropPattern(op, symbols);
    else if (&group == &roles.features)
      op.setPatternAttr(PatternAttr::getGrouped(
          op.getContext(), pattern.getKept(), pattern.getGroupSize()));
  }

  // Returns the reassociation, or nothing if `loops` lacks the group.
  auto merge = [&](LoopList &loops) {
    SmallVector<ReassociationIndices> groups;
    if (!llvm::is_contained(loops, group.front()))
      return groups;
    for (auto [dim, loop] : llvm::enumerate(loops)) {
      if (!llvm::is_contained(llvm::drop_begin(group), loop))
        groups.emplace_back();
      groups.back().push_back(dim);
    }
    llvm::erase_if(loops, [&](unsigned loop) {
      return llvm::is_contained(llvm::drop_end(group), loop);
    });
    return groups;
  };

  SmallVector<ReassociationIndices> groups = merge(weight);
  collapse(op.getWeightMutable(), groups);
  if (op.getMask())
    collapse(op.getMaskMutable()[0], groups);
  if (groups = merge(input); !groups.empty())
    collapse(op.getInputMutable(), groups);
  if (groups = merge(result); !groups.empty()) {
    Location loc = op.getLoc();
    Value init = op.getInit();
    rewriter.setInsertionPoint(op);
    SmallVector<OpFoldResult> sizes =
        tensor::getMixedSizes(rewriter, loc, init);
    changeResult(rewriter, op,
                 tensor::CollapseShapeOp::create(rewriter, loc, init, groups),
                 [&](Value merged) -> Value {
                   return tensor::ExpandShapeOp::create(
                       rewriter, loc, init.getType(), merged, groups, sizes);
                 });
  }
  group = {group.back()};
}

/// A frozen parameter changes its own shape, and so stays frozen.
void ProductLegalizer::collapse(OpOperand &operand,
                                ArrayRef<ReassociationIndices> groups) {
  ParamOp param = getFrozenParam(operand.get(), symbols);
  if (!param) {
    rewriter.setInsertionPoint(op);
    operand.set(tensor::CollapseShapeOp::create(rewriter, op.getLoc(),
                                                operand.get(), groups));
    return;
  }

  RankedTensorType type = tensor::CollapseShapeOp::inferCollapsedType(
      param.getTensorType(), groups);
  if (isa<WeightEncodingAttr>(param.getValue()))
    recordExpansion(param);
  ElementsAttr value =
      reshapeBlob(getDecoded(param.getValue(), param.getSymName()), type);
  param.removeLayoutAttr();
  symbols.rewrite(param, value, &operand);
}

void asp::dropPattern(MaskedMatmulOp op, SymbolTableCollection &symbols) {
  op.setPatternAttr(PatternAttr::getDense(op.getContext()));
  if (ParamOp param = getFrozenParam(op.getWeight(), symbols))
    param.setReason("its groups are not neighbours along the whole reduction");
}

/// Numbers the loops (batch..., tokens..., n, k), and updates the maps.
void ProductLegalizer::renumberLoops() {
  MLIRContext *context = op.getContext();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  unsigned numOldLoops = maps.front().getNumDims();
  maps.front() = getLoopMap(context, numOldLoops, input);
  std::fill_n(maps.begin() + 1, op.getMask() ? 2 : 1,
              getLoopMap(context, numOldLoops, weight));
  maps.back() = getLoopMap(context, numOldLoops, result);

  LoopList order = join({result, roles.reduction});
  AffineMap oldFromNew = inverseAndBroadcastProjectedPermutation(
      getLoopMap(context, numOldLoops, order));
  for (AffineMap &map : maps)
    map = map.compose(oldFromNew);
  op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  if (op.getGroupDim())
    op.setGroupDim(order.size() - 1);
}

LogicalResult asp::legalizeProduct(RewriterBase &rewriter, MaskedMatmulOp op,
                                   const LegalizeForKernelsPassOptions &kernels,
                                   ParamTables &symbols) {
  // A depthwise convolution has too little to sum for a product's kernel.
  if (!kernels.generic && !isDepthwise(op)) {
    if (isConvolution(op)) {
      if (kernels.convolutions && succeeded(legalizeDirectConvolution(
                                      rewriter, op, kernels.int8, symbols)))
        return success();
      unfoldWindows(rewriter, op, symbols);
    }
    ProductLegalizer legalizer(rewriter, op, symbols);
    if (legalizer.hasKernel(kernels)) {
      legalizer.run(kernels);
      return success();
    }
  }
  if (ParamOp param = getFrozenParam(op.getWeight(), symbols)) {
    param.setKernel("generic");
    if (kernels.generic)
      param.setReason("the model is not optimised");
    else if (op.isQuantized())
      param.setReason("the target has no kernel for its quantised product");
    else if (!op.getPattern().isDense())
      param.setReason("no sparse kernel has its product's type and form");
  }
  rewriter.setInsertionPoint(op);
  return lowerToLinalg(rewriter, op);
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

LogicalResult
asp::legalizeAttention(RewriterBase &rewriter, AttentionOp op,
                       const LegalizeForKernelsPassOptions &kernels) {
  std::pair<OpOperand *, unsigned> depths[] = {
      {&op.getQueryMutable(), op.getDepthLoop()},
      {&op.getKeyMutable(), op.getDepthLoop()},
      {&op.getValueMutable(), op.getValueDepthLoop()},
      {&op.getInitMutable(), op.getValueDepthLoop()}};

  Type type = getElementTypeOrSelf(op.getQuery());
  bool hasKernel = !kernels.generic && isKernelFloat(type) &&
                   (kernels.tf32Attention || !op.getTf32()) &&
                   getElementTypeOrSelf(op.getKey()) == type &&
                   getElementTypeOrSelf(op.getValue()) == type;
  for (auto [operand, depth] : depths) {
    LoopList loops = getLoops(op.getMatchingIndexingMap(operand));
    int64_t size =
        op.getShape(operand)[llvm::find(loops, depth) - loops.begin()];
    hasKernel &=
        ShapedType::isStatic(size) && size > 0 && size <= kMaxAttentionDepth;
  }
  if (!hasKernel) {
    rewriter.setInsertionPoint(op);
    return lowerToLinalg(rewriter, op);
  }

  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (auto [operand, depth] : depths) {
    AffineMap &map = maps[operand->getOperandNumber()];
    LoopList from = getLoops(map), to = from;
    llvm::erase(to, depth);
    to.push_back(depth);
    if (op.isDpsInit(operand))
      transposeResult(rewriter, op, from, to);
    else
      transposeOperand(rewriter, *operand, from, to);
    map = getLoopMap(op.getContext(), map.getNumDims(), to);
  }
  op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  return success();
}
