//===- QuantizationOps.cpp - Ops that quantise ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace mlir::asp;

#define GET_OP_CLASSES
#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.cpp.inc"

void ASPDialect::registerQuantizationOps() {
  addOperations<
#define GET_OP_LIST
#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.cpp.inc"
      >();
}

//===----------------------------------------------------------------------===//
// Grid
//===----------------------------------------------------------------------===//

Type Grid::getStorageType() const {
  if (!codeType.isInteger())
    return codeType;
  return IntegerType::get(codeType.getContext(),
                          std::max(codeType.getIntOrFloatBitWidth(), 8u));
}

double Grid::getHighestCode() const {
  if (auto type = dyn_cast<FloatType>(codeType))
    return APFloat::getLargest(type.getFloatSemantics()).convertToDouble();
  return std::ldexp(1.0, codeType.getIntOrFloatBitWidth() - !isUnsigned()) - 1;
}

double Grid::getLowestCode() const {
  if (!codeType.isInteger())
    return -getHighestCode();
  return (isUnsigned() ? 0 : -getHighestCode() - 1) + narrow;
}

std::pair<unsigned, int64_t> Grid::getBlocks(AffineExpr index) {
  if (auto division = dyn_cast<AffineBinaryOpExpr>(index))
    return {cast<AffineDimExpr>(division.getLHS()).getPosition(),
            cast<AffineConstantExpr>(division.getRHS()).getValue()};
  return {cast<AffineDimExpr>(index).getPosition(), 1};
}

static bool isCodeType(Type type, bool mayBeWide) {
  auto integer = dyn_cast<IntegerType>(type);
  if (!integer)
    return isa<Float8E4M3FNType>(type);
  unsigned width = integer.getWidth();
  return !integer.isSigned() && ((width >= 2 && width <= 8) || width == 16 ||
                                 (mayBeWide && type.isSignlessInteger(32)));
}

/// The shape of the scales of a tensor of `shape`, if `map` is well formed.
static FailureOr<SmallVector<int64_t>> getScaleShape(AffineMap map,
                                                     ArrayRef<int64_t> shape) {
  if (map.getNumDims() != shape.size() || map.getNumSymbols() != 0)
    return failure();
  SmallVector<int64_t> sizes;
  llvm::SmallBitVector used(shape.size());
  for (AffineExpr index : map.getResults()) {
    int64_t blockSize = 1;
    if (index.getKind() == AffineExprKind::FloorDiv) {
      auto division = cast<AffineBinaryOpExpr>(index);
      auto divisor = dyn_cast<AffineConstantExpr>(division.getRHS());
      blockSize = divisor ? divisor.getValue() : 0;
      index = division.getLHS();
    }
    auto dim = dyn_cast<AffineDimExpr>(index);
    if (!dim || blockSize < 1 || used.test(dim.getPosition()))
      return failure();
    used.set(dim.getPosition());
    int64_t size = shape[dim.getPosition()];
    sizes.push_back(ShapedType::isDynamic(size)
                        ? size
                        : llvm::divideCeilSigned(size, blockSize));
  }
  return sizes;
}

/// `codes` is null for an op that neither takes nor gives any.
static LogicalResult verifyGrid(Operation *op, const Grid &grid, Value reals,
                                Value codes) {
  if (!isCodeType(grid.codeType, /*mayBeWide=*/isa<DequantizeOp>(op)))
    return op->emitOpError("cannot have codes of type ") << grid.codeType;
  for (Value tensor : {codes, grid.zeroPoint})
    if (tensor && getElementTypeOrSelf(tensor) != grid.getStorageType())
      return op->emitOpError("needs codes and zero points of type ")
             << grid.codeType << " to be held in " << grid.getStorageType();

  auto type = cast<ShapedType>(reals.getType());
  auto scaleType = cast<ShapedType>(grid.scale.getType());
  if (cast<ShapedType>(op->getOperand(0).getType()).getShape() !=
      cast<ShapedType>(op->getResult(0).getType()).getShape())
    return op->emitOpError("needs its result to have the input's shape");
  if (scaleType.getElementType() != type.getElementType())
    return op->emitOpError("needs a scale of type ") << type.getElementType();

  FailureOr<SmallVector<int64_t>> shape =
      getScaleShape(grid.map, type.getShape());
  if (failed(shape))
    return op->emitOpError("needs 'map' to select distinct dimensions of the "
                           "input, each divided by at most a block size");
  for (Value tensor : {grid.scale, grid.zeroPoint})
    if (tensor && failed(verifyCompatibleShape(
                      cast<ShapedType>(tensor.getType()).getShape(), *shape)))
      return op->emitOpError("needs scales and zero points shaped like ")
             << scaleType.clone(*shape) << ", but got " << tensor.getType();
  return success();
}

template <typename OpTy>
static void buildOnGrid(OpBuilder &builder, OperationState &state, Value input,
                        const Grid &grid, Type resultElementType) {
  state.addOperands({input, grid.scale});
  if (grid.zeroPoint)
    state.addOperands(grid.zeroPoint);
  state.addTypes(cast<ShapedType>(input.getType()).clone(resultElementType));
  auto &properties = state.getOrAddProperties<typename OpTy::Properties>();
  properties.code_type = TypeAttr::get(grid.codeType);
  if (grid.map && grid.map.getNumResults() != 0)
    properties.map = AffineMapAttr::get(grid.map);
  if (grid.narrow)
    properties.narrow = builder.getUnitAttr();
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

void QuantizeOp::build(OpBuilder &builder, OperationState &state, Value input,
                       const Grid &grid) {
  buildOnGrid<QuantizeOp>(builder, state, input, grid, grid.getStorageType());
}

LogicalResult QuantizeOp::verify() {
  return verifyGrid(*this, getGrid(), getInput(), getResult());
}

void DequantizeOp::build(OpBuilder &builder, OperationState &state, Value input,
                         const Grid &grid) {
  buildOnGrid<DequantizeOp>(builder, state, input, grid,
                            getElementTypeOrSelf(grid.scale));
}

LogicalResult DequantizeOp::verify() {
  return verifyGrid(*this, getGrid(), getResult(), getInput());
}

void FakeQuantOp::build(OpBuilder &builder, OperationState &state, Value input,
                        const Grid &grid) {
  buildOnGrid<FakeQuantOp>(builder, state, input, grid,
                           getElementTypeOrSelf(input));
}

LogicalResult FakeQuantOp::verify() {
  if (getType() != getInput().getType())
    return emitOpError("needs its result to have the input's type");
  return verifyGrid(*this, getGrid(), getInput(), /*codes=*/{});
}

LogicalResult ObserveOp::verify() {
  if (getAxis() >= static_cast<uint64_t>(getType().getRank()) ||
      getType().isDynamicDim(getAxis()))
    return emitOpError("needs 'axis' to be a dimension of static size");
  return success();
}
