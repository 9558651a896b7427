//===- Dialect.cpp - C API of the dialect ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt-c/Dialect.h"

#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/InitAll.h"

#include "mlir/CAPI/Registration.h"

using namespace mlir;
using namespace mlir::asp;

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(ASP, asp, ASPDialect)

void mlirRegisterASPPasses() { asp::registerPasses(); }

static PatternAttr getPattern(MlirAttribute attr) {
  return cast<PatternAttr>(unwrap(attr));
}

bool mlirAttributeIsAASPPatternAttr(MlirAttribute attr) {
  return isa_and_present<PatternAttr>(unwrap(attr));
}

MlirTypeID mlirASPPatternAttrGetTypeID() {
  return wrap(PatternAttr::getTypeID());
}

MlirAttribute mlirASPPatternAttrGetChecked(MlirLocation loc, unsigned kept,
                                           unsigned groupSize,
                                           bool isTransposable) {
  MLIRContext *context = unwrap(loc).getContext();
  context->loadDialect<ASPDialect>();
  return wrap(PatternAttr::getChecked(
      [&] { return emitError(unwrap(loc)); }, context,
      isTransposable ? PatternKind::Transposable : PatternKind::Grouped, kept,
      groupSize));
}

unsigned mlirASPPatternAttrGetKept(MlirAttribute attr) {
  return getPattern(attr).getKept();
}

unsigned mlirASPPatternAttrGetGroupSize(MlirAttribute attr) {
  return getPattern(attr).getGroupSize();
}

bool mlirASPPatternAttrIsDense(MlirAttribute attr) {
  return getPattern(attr).isDense();
}

bool mlirASPPatternAttrIsTransposable(MlirAttribute attr) {
  return getPattern(attr).getKind() == PatternKind::Transposable;
}
