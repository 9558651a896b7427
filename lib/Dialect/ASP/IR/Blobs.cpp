//===- Blobs.cpp - The bytes of constant tensors --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;
using namespace mlir::asp;

int64_t asp::getElementBytes(Type type) {
  if (type.isIndex())
    return sizeof(int64_t);
  return llvm::divideCeil(type.getIntOrFloatBitWidth(), CHAR_BIT);
}

int64_t asp::getStorageBytes(RankedTensorType type) {
  if (auto packed = dyn_cast_if_present<PackedAttr>(type.getEncoding()))
    return packed.getBytes();
  return type.getNumElements() * getElementBytes(type.getElementType());
}

ElementsAttr asp::createBlob(RankedTensorType type, StringRef name,
                             function_ref<void(MutableArrayRef<char>)> fill) {
  AsmResourceBlob blob = HeapAsmResourceBlob::allocate(
      getStorageBytes(type), alignof(std::max_align_t));
  fill(blob.getMutableData());
  return DenseResourceElementsAttr::get(type, name, std::move(blob));
}

ArrayRef<char> asp::getBytes(ElementsAttr value,
                             SmallVectorImpl<char> &storage) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
    return resource.getData();

  auto dense = cast<DenseElementsAttr>(value);
  storage.clear();
  if (dense.getElementType().isInteger(1)) {
    llvm::append_range(storage, dense.getValues<bool>());
    return storage;
  }
  if (!dense.isSplat())
    return dense.getRawData();
  for (int64_t i = 0, e = dense.getNumElements(); i < e; ++i)
    llvm::append_range(storage, dense.getRawData());
  return storage;
}

std::vector<float> asp::getFloats(ElementsAttr value) {
  SmallVector<char> storage;
  ArrayRef<char> bytes = getBytes(value, storage);
  std::vector<float> floats(value.getNumElements());
  auto type = cast<FloatType>(value.getElementType());
  if (type.isF32()) {
    llvm::copy(bytes, reinterpret_cast<char *>(floats.data()));
    return floats;
  }

  int64_t stride = getElementBytes(type);
  APInt bits(type.getWidth(), 0);
  for (auto [index, result] : llvm::enumerate(floats)) {
    llvm::LoadIntFromMemory(
        bits, reinterpret_cast<const uint8_t *>(&bytes[index * stride]),
        stride);
    APFloat element(type.getFloatSemantics(), bits);
    bool losesInfo;
    element.convert(APFloat::IEEEsingle(), APFloat::rmNearestTiesToEven,
                    &losesInfo);
    result = element.convertToFloat();
  }
  return floats;
}

ParamOp asp::getFrozenParam(Value value, SymbolTableCollection &symbols) {
  auto read = value.getDefiningOp<ReadOp>();
  if (!read)
    return {};
  auto param =
      symbols.lookupNearestSymbolFrom<ParamOp>(read, read.getParamAttr());
  return param && !param.getIsMutable() ? param : ParamOp();
}
