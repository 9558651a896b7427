//===- ConvertASPToLinalg.cpp - Leaves the asp dialect --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RaiseOperands.h"
#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::asp {
#define GEN_PASS_DEF_CONVERTASPTOLINALGPASS
#include "sparse-opt/Conversion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

/// The value of `param` in a form that upstream can translate to LLVM IR, which
/// a resource of scalars or of elements narrower than a byte is not.
static ElementsAttr getTranslatableValue(ParamOp param) {
  ElementsAttr value = getDecoded(param.getValue(), param.getSymName());
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  if (!resource)
    return value;
  RankedTensorType type = param.getTensorType();
  ArrayRef<char> bytes = resource.getData();
  if (type.getElementType().isInteger(1))
    return DenseElementsAttr::get(
        type, SmallVector<bool>(bytes.begin(), bytes.end()));
  if (type.getNumElements() <= 1 || type.getElementType().isIndex() ||
      type.getElementTypeBitWidth() < CHAR_BIT)
    return DenseElementsAttr::getFromRawBuffer(type, bytes);
  return resource;
}

static Value createCopy(OpBuilder &builder, Location loc, Value tensor) {
  return bufferization::AllocTensorOp::create(
      builder, loc, cast<RankedTensorType>(tensor.getType()),
      /*dynamicSizes=*/ValueRange(), tensor);
}

static bool becomesGlobal(ParamOp param) {
  return param.getIsMutable() || param->hasAttr(kGlobalAttr);
}

static void lowerRead(RewriterBase &rewriter, ReadOp read, ParamOp param) {
  if (!becomesGlobal(param)) {
    rewriter.replaceOpWithNewOp<arith::ConstantOp>(
        read, cast<TypedAttr>(param.getValue()));
    return;
  }
  Value loaded = ml_program::GlobalLoadOp::create(
      rewriter, read.getLoc(), read.getType(), read.getParamAttr());
  // A bufferised load aliases the global, so a later store would show through.
  if (param.getIsMutable())
    loaded = createCopy(rewriter, read.getLoc(), loaded);
  rewriter.replaceOp(read, loaded);
}

/// Pruning writes its zeros into a frozen weight, so a host need not apply the
/// mask again on each call.
static void dropRedundantMask(RewriterBase &rewriter, MaskedMatmulOp op,
                              SymbolTableCollection &symbols) {
  Value read = op.getMask();
  ParamOp mask = read ? getFrozenParam(read, symbols) : ParamOp();
  ParamOp weight = getFrozenParam(op.getWeight(), symbols);
  if (!mask || !weight)
    return;
  SmallVector<char> weightStorage, maskStorage;
  ArrayRef<char> bytes = getBytes(weight.getValue(), weightStorage);
  int64_t stride = getElementBytes(weight.getTensorType().getElementType());
  for (auto [index, isKept] :
       llvm::enumerate(getBytes(mask.getValue(), maskStorage)))
    if (!isKept &&
        llvm::any_of(bytes.slice(index * stride, stride), std::identity()))
      return;
  op.setMask({});
  if (read.use_empty())
    rewriter.eraseOp(read.getDefiningOp());
}

static void lowerAssign(RewriterBase &rewriter, AssignOp assign) {
  // Bufferisation does not count a store as reading its operand, and would let
  // it be overwritten first. It does count a copy.
  rewriter.replaceOpWithNewOp<ml_program::GlobalStoreOp>(
      assign, assign.getParamAttr(),
      createCopy(rewriter, assign.getLoc(), assign.getValue()));
}

static void lowerParam(RewriterBase &rewriter, ParamOp param) {
  rewriter.setInsertionPoint(param);
  auto visibility = param->getAttrOfType<StringAttr>(kGlobalAttr);
  if (becomesGlobal(param))
    ml_program::GlobalOp::create(
        rewriter, param.getLoc(), param.getSymName(), param.getType(),
        param.getIsMutable(), param.getValue(),
        visibility ? visibility : rewriter.getStringAttr("private"));
  rewriter.eraseOp(param);
}

namespace {
struct ConvertASPToLinalgPass
    : asp::impl::ConvertASPToLinalgPassBase<ConvertASPToLinalgPass> {
  void runOnOperation() override {
    SmallVector<ParamOp> params;
    getOperation().walk([&](ParamOp param) { params.push_back(param); });
    for (ParamOp param : params) {
      if (isa_and_present<PackedAttr>(param.getTensorType().getEncoding())) {
        param.emitOpError("is packed for a kernel, so it has no reference "
                          "lowering");
        return signalPassFailure();
      }
      param.setValueAttr(getTranslatableValue(param));
    }

    IRRewriter rewriter(&getContext());
    SymbolTableCollection symbols;
    getOperation().walk(
        [&](MaskedMatmulOp op) { dropRedundantMask(rewriter, op, symbols); });
    getOperation().walk([&](Operation *op) {
      rewriter.setInsertionPoint(op);
      if (auto read = dyn_cast<ReadOp>(op)) {
        lowerRead(rewriter, read,
                  symbols.lookupNearestSymbolFrom<ParamOp>(
                      read, read.getParamAttr()));
      } else if (auto assign = dyn_cast<AssignOp>(op)) {
        lowerAssign(rewriter, assign);
      } else if (isa_and_present<ASPDialect>(op->getDialect()) &&
                 !isa<ParamOp, YieldOp>(op) &&
                 failed(lowerToLinalg(rewriter, op))) {
        op->emitOpError("has no reference lowering");
        signalPassFailure();
      }
    });
    for (ParamOp param : params)
      lowerParam(rewriter, param);
  }
};
} // namespace
