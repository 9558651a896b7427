//===- ASPAttrs.cpp - Attributes of the asp dialect -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/IR/StripSchedule.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;

#include "sparse-opt/Dialect/ASP/IR/ASPEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "sparse-opt/Dialect/ASP/IR/ASPAttrs.cpp.inc"

void ASPDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "sparse-opt/Dialect/ASP/IR/ASPAttrs.cpp.inc"
      >();
}

PatternAttr PatternAttr::getDense(MLIRContext *context) {
  return get(context, PatternKind::Dense, 0, 0);
}

PatternAttr PatternAttr::getGrouped(MLIRContext *context, unsigned kept,
                                    unsigned groupSize) {
  return get(context, PatternKind::Grouped, kept, groupSize);
}

bool PatternAttr::implies(unsigned kept, unsigned groupSize) const {
  if (!isGrouped())
    return false;
  if (groupSize % getGroupSize() == 0)
    return getKept() * (groupSize / getGroupSize()) <= kept;
  return getGroupSize() % groupSize == 0 && getKept() <= kept;
}

std::string PatternAttr::str() const {
  if (!isGrouped())
    return stringifyPatternKind(getKind()).str();
  return llvm::formatv("{0}:{1}{2}", getKept(), getGroupSize(),
                       getKind() == PatternKind::Transposable ? " transposable"
                                                              : "");
}

LogicalResult PatternAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  PatternKind kind, unsigned kept,
                                  unsigned groupSize) {
  if (kind == PatternKind::Dense || kind == PatternKind::Unstructured) {
    if (kept != 0 || groupSize != 0)
      return emitError() << "only an N:M pattern has groups";
    return success();
  }
  if (kept == 0 || kept >= groupSize)
    return emitError() << "an N:M pattern keeps N of every M entries, so it "
                          "needs 0 < N < M, but got "
                       << kept << ":" << groupSize;
  return success();
}

Attribute PatternAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseLess())
    return {};

  PatternKind kind = PatternKind::Grouped;
  unsigned kept = 0, groupSize = 0;
  if (succeeded(parser.parseOptionalKeyword("dense"))) {
    kind = PatternKind::Dense;
  } else if (succeeded(parser.parseOptionalKeyword("unstructured"))) {
    kind = PatternKind::Unstructured;
  } else {
    if (parser.parseInteger(kept) || parser.parseColon() ||
        parser.parseInteger(groupSize))
      return {};
    if (succeeded(parser.parseOptionalKeyword("transposable")))
      kind = PatternKind::Transposable;
  }
  if (parser.parseGreater())
    return {};
  return parser.getChecked<PatternAttr>(loc, parser.getContext(), kind, kept,
                                        groupSize);
}

void PatternAttr::print(AsmPrinter &printer) const {
  printer << '<' << str() << '>';
}

LogicalResult GPUTileAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  int64_t features, int64_t tokens,
                                  int64_t warpFeatures, int64_t warpTokens,
                                  int64_t stages) {
  for (int64_t size : {features, tokens, warpFeatures, warpTokens})
    if (size < 16 || size > 256 || !llvm::isPowerOf2_64(size))
      return emitError() << "a tile's sizes are powers of two from 16 to 256, "
                            "but got "
                         << size;
  if (warpFeatures > features || warpTokens > tokens ||
      features * tokens > 32 * warpFeatures * warpTokens)
    return emitError() << "a tile is divided among 1 to 32 warps";
  if (stages < 2 || stages > 8)
    return emitError() << "a tile has 2 to 8 stages, but got " << stages;
  return success();
}
