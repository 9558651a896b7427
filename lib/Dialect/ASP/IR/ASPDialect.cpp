//===- ASPDialect.cpp - The asp dialect -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bytecode.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Dialect/ASP/IR/NormAndRoundOp.h"
#include "sparse-opt/Dialect/ASP/IR/PackOp.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/InliningUtils.h"

using namespace mlir;
using namespace mlir::asp;

#include "sparse-opt/Dialect/ASP/IR/ASPDialect.cpp.inc"

#define GET_OP_CLASSES
#include "sparse-opt/Dialect/ASP/IR/ASPOps.cpp.inc"

namespace {
struct ASPInlinerInterface : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};
} // namespace

void ASPDialect::initialize() {
  registerAttributes();
  addOperations<NormAndRoundOp, PackOp>();
  addOperations<
#define GET_OP_LIST
#include "sparse-opt/Dialect/ASP/IR/ASPOps.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.cpp.inc"
      >();
  registerQuantizationOps();
  addInterfaces<ASPBytecodeInterface, ASPInlinerInterface>();
}

Operation *ASPDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                           Type type, Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}
