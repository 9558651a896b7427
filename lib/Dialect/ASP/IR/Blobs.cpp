//===- Blobs.cpp - The bytes of constant tensors --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "sparse-opt/Support/HugePages.h"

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
  MutableArrayRef<char> bytes = blob.getMutableData();
  // Faulting a weight in by small pages takes longer than computing it.
  sparse_opt::preferHugePages({bytes.data(), bytes.size()});
  fill(bytes);
  return DenseResourceElementsAttr::get(type, name, std::move(blob));
}

static void storeFloats(ArrayRef<float> values, Type elementType,
                        MutableArrayRef<char> bytes) {
  if (elementType.isF32()) {
    std::copy_n(reinterpret_cast<const char *>(values.data()), bytes.size(),
                bytes.begin());
    return;
  }
  int64_t stride = getElementBytes(elementType);
  for (auto [index, value] : llvm::enumerate(values)) {
    APFloat element(value);
    bool losesInfo;
    element.convert(cast<FloatType>(elementType).getFloatSemantics(),
                    APFloat::rmNearestTiesToEven, &losesInfo);
    llvm::StoreIntToMemory(element.bitcastToAPInt(),
                           reinterpret_cast<uint8_t *>(&bytes[index * stride]),
                           stride);
  }
}

ElementsAttr asp::createFloatBlob(RankedTensorType type, StringRef name,
                                  ArrayRef<float> values) {
  return createBlob(type, name, [&](MutableArrayRef<char> bytes) {
    storeFloats(values, type.getElementType(), bytes);
  });
}

ElementsAttr asp::reshapeBlob(ElementsAttr value, RankedTensorType type) {
  if (auto blob = dyn_cast<DenseResourceElementsAttr>(value))
    return DenseResourceElementsAttr::get(type, blob.getRawHandle());
  return cast<DenseElementsAttr>(value).reshape(type);
}

ElementsAttr asp::getDecoded(ElementsAttr value, StringRef name) {
  auto encoding = dyn_cast<WeightEncodingAttr>(value);
  if (!encoding)
    return value;
  return createFloatBlob(cast<RankedTensorType>(value.getType()), name,
                         encoding.decode());
}

ArrayRef<char> asp::getBytes(ElementsAttr value,
                             SmallVectorImpl<char> &storage) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
    return resource.getData();
  if (auto encoding = dyn_cast<WeightEncodingAttr>(value)) {
    storage.resize(getStorageBytes(cast<RankedTensorType>(value.getType())));
    storeFloats(encoding.decode(), value.getElementType(), storage);
    return storage;
  }

  auto dense = cast<DenseElementsAttr>(value);
  storage.clear();
  if (dense.getElementType().isInteger(1)) {
    llvm::append_range(storage, dense.getValues<bool>());
    return storage;
  }
  if (!dense.isSplat())
    return dense.getRawData();
  storage.reserve(dense.getNumElements() * dense.getRawData().size());
  for (int64_t i = 0, e = dense.getNumElements(); i < e; ++i)
    llvm::append_range(storage, dense.getRawData());
  return storage;
}

std::vector<float> asp::getFloats(ElementsAttr value) {
  SmallVector<char> storage;
  ArrayRef<char> bytes = getBytes(value, storage);
  std::vector<float> floats(value.getNumElements());
  if (value.getElementType().isInteger(8)) {
    llvm::transform(bytes, floats.begin(),
                    [](char byte) { return static_cast<int8_t>(byte); });
    return floats;
  }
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

void asp::recordExpansion(ParamOp param) {
  param.setQuantization(cast<WeightEncodingAttr>(param.getValue()).describe() +
                        ", stored as floats for want of a kernel");
}

ParamOp asp::getFrozenParam(Value value, SymbolTableCollection &symbols) {
  auto read = value.getDefiningOp<ReadOp>();
  if (!read)
    return {};
  auto param =
      symbols.lookupNearestSymbolFrom<ParamOp>(read, read.getParamAttr());
  return param && !param.getIsMutable() ? param : ParamOp();
}
