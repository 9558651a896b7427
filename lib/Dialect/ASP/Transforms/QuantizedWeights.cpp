//===- QuantizedWeights.cpp - Weights behind quantisers -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantizedWeights.h"

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

using namespace mlir;
using namespace mlir::asp;

/// The dequantiser that the one use `use` of a weight leads to, if a zero in
/// the weight is a zero after it.
static DequantizeOp findDequantizer(OpOperand &use,
                                    SymbolTableCollection &symbols) {
  auto quantizer = dyn_cast<QuantizeOp>(use.getOwner());
  auto op = dyn_cast_if_present<DequantizeOp>(
      quantizer ? getOnlyDataUser(quantizer) : use.getOwner());
  if (!op || use.getOperandNumber() != 0 ||
      getElementBytes(op.getCodeType()) != 1 || !op.getType().hasStaticShape())
    return {};
  std::optional<GridValues> values = GridValues::get(op.getGrid(), symbols);
  if (!values || !values->hasPositiveScales())
    return {};
  if (quantizer && (quantizer.getCodeType() != op.getCodeType() ||
                    llvm::any_of(values->zeroPoints,
                                 [&](float zeroPoint) {
                                   return zeroPoint <
                                          quantizer.getGrid().getLowestCode();
                                 }) ||
                    quantizer.getMap() != op.getMap() ||
                    GridValues::get(quantizer.getGrid(), symbols) != values))
    return {};
  return op;
}

/// The products whose weight is `tensor`, or none if anything else reads it.
static SmallVector<MaskedMatmulOp> findProducts(Value tensor) {
  SmallVector<MaskedMatmulOp> products;
  for (OpOperand &use : tensor.getUses()) {
    auto product = dyn_cast<MaskedMatmulOp>(use.getOwner());
    if (!product || &use != &product.getWeightMutable() || product.getMask())
      return {};
    products.push_back(product);
  }
  return products;
}

QuantizedWeights::QuantizedWeights(MutableArrayRef<Weight> weights,
                                   SymbolTableCollection &symbols) {
  if (weights.empty())
    return;
  DenseMap<ParamOp, SmallVector<OpOperand *>> uses;
  weights.front().param->getParentOp()->walk([&](ReadOp read) {
    llvm::append_range(uses[getFrozenParam(read, symbols)],
                       llvm::make_pointer_range(read->getUses()));
  });

  for (Weight &weight : weights) {
    ParamOp param = weight.param;
    DequantizeOp op = uses[param].size() == 1
                          ? findDequantizer(*uses[param].front(), symbols)
                          : nullptr;
    if (!op || (weight.products = findProducts(op)).empty())
      continue;
    weight.otherUser = nullptr;
    Original &original = exposed[param];
    if (!op.getInput().getDefiningOp<ReadOp>())
      continue;

    original = {param.getValue(), op.getGrid(),
                *GridValues::get(op.getGrid(), symbols)};
    std::vector<float> numbers = readCodes(original.value, op.getCodeType());
    dequantize(numbers,
               getScaleLayout(original.grid.map, op.getType().getShape()),
               original.values.scales, original.values.zeroPoints);
    RankedTensorType type =
        op.getType().clone(Float32Type::get(op.getContext()));
    param.setType(type);
    param.setValueAttr(createFloatBlob(type, param.getSymName(), numbers));
  }
}

QuantizedWeights::~QuantizedWeights() {
  for (auto &[param, original] : exposed) {
    if (!original.value)
      continue;
    auto type = cast<RankedTensorType>(original.value.getType());
    std::vector<float> numbers = getFloats(param.getValue());
    std::vector<float> codes =
        readCodes(original.value, original.grid.codeType);
    getScaleLayout(original.grid.map, type.getShape())
        .forEach([&](int64_t element, int64_t scale) {
          if (numbers[element] == 0)
            codes[element] = original.values.zeroPoints[scale];
        });
    param.setType(type);
    param.setValueAttr(createNumberBlob(type, param.getSymName(), codes));
  }
}
