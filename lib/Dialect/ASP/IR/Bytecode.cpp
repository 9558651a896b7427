//===- Bytecode.cpp - Versions and encodings in bytecode ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bytecode.h"

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

using namespace mlir;
using namespace mlir::asp;

/// Goes up when a reader of the last release could misread a file. Bytecode of
/// release 0.1.0 has no version.
static constexpr uint64_t kVersion = 1;

std::unique_ptr<DialectVersion>
ASPBytecodeInterface::readVersion(DialectBytecodeReader &reader) const {
  uint64_t version;
  if (failed(reader.readVarInt(version)))
    return nullptr;
  if (version <= kVersion)
    return std::make_unique<DialectVersion>();
  reader.emitError("the bytecode has version ")
      << version
      << " of the asp dialect, but this sparse-opt reads up to version "
      << kVersion << "; update it";
  return nullptr;
}

void ASPBytecodeInterface::writeVersion(DialectBytecodeWriter &writer) const {
  writer.writeVarInt(kVersion);
}

/// These numbers are in files, so they never change.
static constexpr uint64_t kGroupQuantized = 0, kSpQR = 1;

static Attribute readGroupQuantized(DialectBytecodeReader &reader,
                                    ShapedType type, int64_t dim) {
  uint64_t bits;
  int64_t groupSize;
  ElementsAttr codes, scales, zeroPoints;
  if (failed(reader.readVarInt(bits)) ||
      failed(reader.readSignedVarInt(groupSize)) ||
      failed(reader.readAttribute(codes)) ||
      failed(reader.readAttribute(scales)) ||
      failed(reader.readOptionalAttribute(zeroPoints)))
    return {};
  return GroupQuantizedAttr::getChecked(
      [&] { return reader.emitError(); }, reader.getContext(), type,
      static_cast<unsigned>(bits), dim, groupSize, codes, scales, zeroPoints);
}

static Attribute readSpQR(DialectBytecodeReader &reader, ShapedType type,
                          int64_t dim) {
  ElementsAttr words, rowOffsets, outliers, order;
  if (failed(reader.readAttribute(words)) ||
      failed(reader.readAttribute(rowOffsets)) ||
      failed(reader.readAttribute(outliers)) ||
      failed(reader.readOptionalAttribute(order)))
    return {};
  return SpQRAttr::getChecked([&] { return reader.emitError(); },
                              reader.getContext(), type, dim, words, rowOffsets,
                              outliers, order);
}

Attribute
ASPBytecodeInterface::readAttribute(DialectBytecodeReader &reader) const {
  uint64_t kind;
  ShapedType type;
  int64_t dim;
  if (failed(reader.readVarInt(kind)) || failed(reader.readType(type)) ||
      failed(reader.readSignedVarInt(dim)))
    return {};
  if (kind == kGroupQuantized)
    return readGroupQuantized(reader, type, dim);
  if (kind == kSpQR)
    return readSpQR(reader, type, dim);
  reader.emitError("unknown weight encoding ") << kind;
  return {};
}

LogicalResult
ASPBytecodeInterface::writeAttribute(Attribute attribute,
                                     DialectBytecodeWriter &writer) const {
  auto writeHead = [&](uint64_t kind, auto encoding) {
    writer.writeVarInt(kind);
    writer.writeType(encoding.getType());
    writer.writeSignedVarInt(encoding.getDim());
  };
  if (auto encoding = dyn_cast<GroupQuantizedAttr>(attribute)) {
    writeHead(kGroupQuantized, encoding);
    writer.writeVarInt(encoding.getBits());
    writer.writeSignedVarInt(encoding.getGroupSize());
    writer.writeAttribute(encoding.getCodes());
    writer.writeAttribute(encoding.getScales());
    writer.writeOptionalAttribute(encoding.getZeroPoints());
    return success();
  }
  if (auto encoding = dyn_cast<SpQRAttr>(attribute)) {
    writeHead(kSpQR, encoding);
    writer.writeAttribute(encoding.getWords());
    writer.writeAttribute(encoding.getRowOffsets());
    writer.writeAttribute(encoding.getOutliers());
    writer.writeOptionalAttribute(encoding.getOrder());
    return success();
  }
  return failure();
}
