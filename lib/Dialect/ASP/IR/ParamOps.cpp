//===- ParamOps.cpp - Ops on parameters and masks -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::asp;

//===----------------------------------------------------------------------===//
// ParamOp
//===----------------------------------------------------------------------===//

void ParamOp::build(OpBuilder &builder, OperationState &state, StringRef name,
                    ElementsAttr value) {
  auto &properties = state.getOrAddProperties<Properties>();
  properties.sym_name = builder.getStringAttr(name);
  properties.type = TypeAttr::get(value.getType());
  properties.value = value;
}

static LogicalResult verifyStorage(ParamOp op, ElementsAttr value) {
  auto type = cast<RankedTensorType>(value.getType());
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    int64_t bytes = resource.getData().size();
    if (bytes != getStorageBytes(type))
      return op.emitOpError("needs ")
             << getStorageBytes(type) << " bytes, but its resource holds "
             << bytes;
  } else if (!isa<DenseIntOrFPElementsAttr>(value) ||
             isa_and_present<PackedAttr>(type.getEncoding())) {
    return op.emitOpError("needs a 'dense_resource' value, or a 'dense' one if "
                          "it is not packed");
  }
  return success();
}

LogicalResult ParamOp::verify() {
  RankedTensorType type = getTensorType();
  if (!type.getElementType().isIntOrIndexOrFloat())
    return emitOpError("must hold integers or floats, but holds ")
           << type.getElementType();
  if (getValue().getType() != type)
    return emitOpError("has type ")
           << type << ", but its value has type " << getValue().getType();

  if (auto encoding = dyn_cast<WeightEncodingAttr>(getValue())) {
    if (getIsMutable())
      return emitOpError("cannot be both mutable and encoded");
    for (ElementsAttr component : encoding.getComponents())
      if (failed(verifyStorage(*this, component)))
        return failure();
    if (failed(encoding.verifyComponents([&] { return emitOpError(); })))
      return failure();
  } else if (failed(verifyStorage(*this, getValue()))) {
    return failure();
  }

  if (std::optional<ArrayRef<int64_t>> layout = getLayout())
    if (std::ssize(*layout) != type.getRank() || !isPermutationVector(*layout))
      return emitOpError("needs 'layout' to be a permutation of its ")
             << type.getRank() << " dimensions";
  return success();
}

//===----------------------------------------------------------------------===//
// ReadOp and AssignOp
//===----------------------------------------------------------------------===//

/// Finds the parameter that `op` accesses as a tensor of type `type`.
static FailureOr<ParamOp> resolveParam(Operation *op, FlatSymbolRefAttr name,
                                       Type type,
                                       SymbolTableCollection &symbols) {
  auto param = symbols.lookupNearestSymbolFrom<ParamOp>(op, name);
  if (!param)
    return op->emitOpError() << name << " is not an 'asp.param'";
  if (param.getType() == type)
    return param;
  InFlightDiagnostic diagnostic = op->emitOpError("uses ")
                                  << name << " as " << type;
  diagnostic.attachNote(param.getLoc()) << "declared as " << param.getType();
  return diagnostic;
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return resolveParam(*this, getParamAttr(), getType(), symbols);
}

LogicalResult AssignOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<ParamOp> param =
      resolveParam(*this, getParamAttr(), getValue().getType(), symbols);
  if (failed(param))
    return failure();
  if (!param->getIsMutable())
    return emitOpError() << getParamAttr() << " is not mutable";
  return success();
}

//===----------------------------------------------------------------------===//
// ElementwiseMulOp
//===----------------------------------------------------------------------===//

RankedTensorType asp::getMaskType(Type type) {
  return RankedTensorType::get(cast<ShapedType>(type).getShape(),
                               IntegerType::get(type.getContext(), 1));
}

OpFoldResult ElementwiseMulOp::fold(FoldAdaptor adaptor) {
  if (matchPattern(adaptor.getMask(), m_One()) ||
      matchPattern(adaptor.getInput(), m_PosZeroFloat()))
    return getInput();

  auto producer = getInput().getDefiningOp<ElementwiseMulOp>();
  if (producer && producer.getMask() == getMask())
    return getInput();

  auto mask = dyn_cast_if_present<DenseIntElementsAttr>(adaptor.getMask());
  if (!mask)
    return {};
  auto type = cast<ShapedType>(getType());
  APFloat zero = APFloat::getZero(
      cast<FloatType>(type.getElementType()).getFloatSemantics());
  if (matchPattern(mask, m_Zero()))
    return DenseElementsAttr::get(type, zero);

  auto input = dyn_cast_if_present<DenseFPElementsAttr>(adaptor.getInput());
  if (!input)
    return {};
  SmallVector<APFloat> values;
  for (auto [value, kept] : llvm::zip_equal(input, mask.getValues<bool>()))
    values.push_back(kept ? value : zero);
  return DenseElementsAttr::get(type, values);
}
