//===- ASPAttrs.cpp - Attributes of the asp dialect -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;

#include "sparse-opt/Dialect/ASP/IR/ASPEnums.cpp.inc"

static ParseResult parseGPUTiles(AsmParser &parser,
                                 SmallVector<GPUTileAttr> &tiles) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    return parser.parseCustomAttributeWithFallback(tiles.emplace_back());
  });
}

static void printGPUTiles(AsmPrinter &printer, ArrayRef<GPUTileAttr> tiles) {
  printer << '[';
  printer.printStrippedAttrOrType(tiles);
  printer << ']';
}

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
                                  int64_t stages, GPUFamily family,
                                  int64_t splits, int64_t cluster,
                                  int64_t maxTokens) {
  for (auto [size, least] :
       {std::pair(features, 16), std::pair(warpFeatures, 16),
        std::pair(tokens, 8), std::pair(warpTokens, 8)})
    if (size < least || size > 256 || !llvm::isPowerOf2_64(size))
      return emitError() << "a tile's sizes are powers of two from " << least
                         << " to 256, but got " << size;
  if (warpFeatures > features || warpTokens > tokens ||
      features * tokens > 32 * warpFeatures * warpTokens)
    return emitError() << "a tile is divided among 1 to 32 warps";
  if (stages < 2 || stages > 16)
    return emitError() << "a tile has 2 to 16 stages, but got " << stages;
  if (splits < 1 || splits > 8)
    return emitError() << "a tile has 1 to 8 splits, but got " << splits;
  if (maxTokens < 0)
    return emitError() << "'maxTokens' cannot be negative";

  if (family == GPUFamily::WGMMA &&
      (warpTokens != tokens || warpFeatures * tokens > 32 * 128 ||
       !llvm::is_contained({4, 8}, features / warpFeatures)))
    return emitError() << "a wgmma tile has 4 or 8 warps, each with all of the "
                          "tokens and at most 4096 results";
  if (cluster != 1 && (cluster != 2 || family != GPUFamily::WGMMA ||
                       splits != 1 || tokens < 16))
    return emitError() << "a cluster is two wgmma tiles of at least 16 tokens, "
                          "without splits";
  return success();
}

LogicalResult
GPUScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                        bool sparse, ArrayRef<GPUTileAttr> tiles, int64_t,
                        int64_t scaleDepth, bool, Attribute decoder) {
  if (auto name = dyn_cast_if_present<StringAttr>(decoder);
      decoder && (!name || name != "spqr" || sparse || scaleDepth != 0))
    return emitError() << "the only 'decoder' is \"spqr\", which is not sparse "
                          "and has no 'scaleDepth'";
  if (tiles.empty())
    return emitError() << "a schedule needs a tile";
  if (!llvm::is_contained({0, 32, 64, 128}, scaleDepth) &&
      (sparse || scaleDepth != 16))
    return emitError() << "'scaleDepth' is 32, 64 or 128, or 16 if not sparse, "
                          "but got "
                       << scaleDepth;
  return success();
}

/// Checks the sizes that both CPU schedules have.
static LogicalResult
verifyCPUSizes(function_ref<InFlightDiagnostic()> emitError, int64_t lanes,
               int64_t height, int64_t depth, int64_t depthMultiple,
               int64_t maxDepth) {
  if (!llvm::is_contained({4, 8, 16}, lanes))
    return emitError() << "a vector has 4, 8 or 16 lanes, not " << lanes;
  if (height < 1 || height > 16)
    return emitError() << "a tile has 1 to 16 vectors or tokens, not "
                       << height;
  if (depth < 1 || depth > maxDepth || depth % depthMultiple != 0)
    return emitError() << "'depth' must be a multiple of " << depthMultiple
                       << " up to " << maxDepth << ", but got " << depth;
  return success();
}

LogicalResult
CPUScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                        int64_t lanes, int64_t vectors, int64_t depth, bool) {
  // Packed weights store a column of a block in one byte.
  return verifyCPUSizes(emitError, lanes, vectors, depth, /*depthMultiple=*/4,
                        /*maxDepth=*/256);
}

LogicalResult
CPUStripsAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                      InstructionSet, int64_t lanes, int64_t tokens,
                      int64_t depth, Type weights, bool, int64_t group, bool,
                      Attribute otherwise) {
  constexpr int64_t kRun = 32;
  if (!weights.isF32() && !weights.isSignlessInteger(8) &&
      !weights.isSignlessInteger(4) && !weights.isSignlessInteger(3))
    return emitError() << "'weights' must be f32, i8, i4 or i3, but got "
                       << weights;
  if (group < 0 || group % kRun != 0 || (group != 0) != weights.isInteger(4))
    return emitError()
           << "i4 weights, and no others, need a 'group' that is a multiple of "
           << kRun;
  if (otherwise && !isa<CPUScheduleAttr>(otherwise))
    return emitError() << "'otherwise' must be an #asp.cpu_schedule";
  return verifyCPUSizes(emitError, lanes, tokens, depth, std::max(group, kRun),
                        /*maxDepth=*/1024);
}
