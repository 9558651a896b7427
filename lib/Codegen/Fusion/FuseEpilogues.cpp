//===- FuseEpilogues.cpp - Arithmetic after a product ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Utils.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::asp;

/// Whether the input has a map that an extra of a product may have.
static bool isPlainInput(linalg::GenericOp op, OpOperand *input) {
  AffineMap map = op.getMatchingIndexingMap(input);
  return !op.isScalar(input) &&
         map.isProjectedPermutation(/*allowZeroInResults=*/true) &&
         llvm::all_of(llvm::zip_equal(map.getResults(), op.getShape(input)),
                      [](auto dim) {
                        return isa<AffineDimExpr>(std::get<0>(dim)) ||
                               std::get<1>(dim) == 1;
                      });
}

bool asp::isPlainArithmetic(linalg::GenericOp op) {
  if (!isParallel(op) ||
      !llvm::all_of(op.getDpsInputOperands(),
                    [&](OpOperand *input) { return isPlainInput(op, input); }))
    return false;
  Block *body = op.getBody();
  // An epilogue may run on the padding of a tile too, so it must not trap.
  return llvm::all_of(*body, [&](Operation &nested) {
    return isSpeculatable(&nested) &&
           (isa<linalg::YieldOp>(nested) ||
            isa<arith::ArithDialect, math::MathDialect>(nested.getDialect())) &&
           llvm::all_of(nested.getOperands(), [&](Value operand) {
             return operand.getParentBlock() == body ||
                    matchPattern(operand, m_Constant());
           });
  });
}

static bool canStore(MaskedMatmulOp op, Type type) {
  return isKernelFloat(type) ||
         (op.isQuantized() && (type.isInteger(8) || type.isInteger(32) ||
                               isa<Float8E4M3FNType>(type)));
}

LogicalResult asp::fuseEpilogue(MaskedMatmulOp op, PatternRewriter &rewriter) {
  if (!op->hasOneUse())
    return failure();
  OpOperand &use = *op->use_begin();
  auto user = dyn_cast<linalg::GenericOp>(use.getOwner());
  if (!isPlainArithmetic(user) || !user.isDpsInput(&use) ||
      user->getBlock() != op->getBlock() ||
      user.getMatchingIndexingMap(&use) != user.getIndexingMapsArray().back() ||
      !canStore(op, getElementTypeOrSelf(user.getResult(0))))
    return failure();

  AffineMap userLoops = inversePermutation(user.getMatchingIndexingMap(&use))
                            .compose(op.getResultMap());
  SmallVector<Value> extras(op.getExtras());
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (OpOperand *input : user.getDpsInputOperands()) {
    if (input == &use)
      continue;
    extras.push_back(input->get());
    maps.insert(maps.end() - 1,
                user.getMatchingIndexingMap(input).compose(userLoops));
  }

  // The new extras may be defined after the product, so it moves to its user.
  Location loc = op.getLoc();
  Value init = user.getOutputs().front();
  rewriter.setInsertionPoint(user);
  auto fused = MaskedMatmulOp::create(
      rewriter, loc, init.getType(), op.getInput(), op.getWeight(),
      op.getMask(), extras, init, rewriter.getAffineMapArrayAttr(maps),
      op.getPattern(), op.getGroupDimAttr(), op.getScheduleAttr(),
      op.getTf32Attr());

  SmallVector<Type> types = {op.getAccumulatorType()};
  for (Value extra : extras)
    types.push_back(getElementTypeOrSelf(extra));
  Block *block = rewriter.createBlock(&fused.getEpilogue(), {}, types,
                                      SmallVector<Location>(types.size(), loc));
  ValueRange arguments = block->getArguments();
  size_t numOld = 1 + op.getExtras().size();
  Value product = op.getEpilogue().empty()
                      ? buildFloatCast(rewriter, loc, arguments.front(),
                                       op.getType().getElementType())
                      : inlineBody(rewriter, op.getEpilogue().front(),
                                   arguments.take_front(numOld));
  SmallVector<Value> elements(arguments.drop_front(numOld));
  elements.insert(elements.begin() + use.getOperandNumber(), product);
  YieldOp::create(rewriter, loc,
                  inlineBody(rewriter, *user.getBody(), elements));

  rewriter.replaceOp(user, fused);
  rewriter.eraseOp(op);
  return success();
}

static LogicalResult foldRoundTrip(arith::FPToSIOp op,
                                   PatternRewriter &rewriter) {
  auto widening = op.getIn().getDefiningOp<arith::SIToFPOp>();
  auto type = dyn_cast<FloatType>(op.getIn().getType());
  if (!widening || !type || widening.getIn().getType() != op.getType() ||
      op.getType().getIntOrFloatBitWidth() > type.getFPMantissaWidth())
    return failure();
  rewriter.replaceOp(op, widening.getIn());
  return success();
}

void asp::populateExactConversionPatterns(RewritePatternSet &patterns) {
  patterns.add(foldRoundTrip);
}

void asp::populateEpilogueFusionPatterns(RewritePatternSet &patterns) {
  patterns.add(fuseEpilogue);
  populateExactConversionPatterns(patterns);
}
