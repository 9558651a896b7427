//===- PackOp.cpp - Packing at run time -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/PackOp.h"

using namespace mlir;
using namespace mlir::asp;

#define GET_OP_CLASSES
#include "sparse-opt/Dialect/ASP/IR/PackOp.cpp.inc"

LogicalResult PackOp::verify() {
  if (getWeight().getType().getEncoding() ||
      !isa_and_present<PackedAttr>(getResult().getType().getEncoding()))
    return emitOpError("needs a plain weight and a packed result");
  return success();
}
