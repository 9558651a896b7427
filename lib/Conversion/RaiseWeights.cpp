//===- RaiseWeights.cpp - Stored tensors to asp.param ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RaiseOperands.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;
using namespace mlir::asp;

/// Whether an `asp.param` can hold `value`.
static bool canBeParam(Attribute value) {
  if (!isa_and_present<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(
          value))
    return false;
  auto type = dyn_cast<RankedTensorType>(cast<ElementsAttr>(value).getType());
  if (!type || type.getEncoding() || !type.getElementType().isIntOrFloat())
    return false;
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  return !resource || std::ssize(resource.getData()) == getStorageBytes(type);
}

bool asp::isStored(Value tensor) {
  return isa_and_present<ReadOp, arith::ConstantOp>(
      getWeightOrigin(tensor).getDefiningOp());
}

//===----------------------------------------------------------------------===//
// Globals
//===----------------------------------------------------------------------===//

static void raiseGlobal(RewriterBase &rewriter, ml_program::GlobalOp global,
                        ArrayRef<Operation *> users) {
  // An access must stay in sight of the symbol, which an unknown op may hide.
  auto isAccess = [&](Operation *user) {
    return isa<ml_program::GlobalLoadConstOp, ml_program::GlobalLoadOp,
               ml_program::GlobalStoreOp>(user) &&
           SymbolTable::getNearestSymbolTable(user) == global->getParentOp();
  };
  auto value = dyn_cast_if_present<ElementsAttr>(global.getValueAttr());
  if (users.empty() || !llvm::all_of(users, isAccess) || !canBeParam(value) ||
      value.getType() != global.getType())
    return;

  rewriter.setInsertionPoint(global);
  auto param =
      ParamOp::create(rewriter, global.getLoc(), global.getSymName(), value);
  param->setDiscardableAttrs(global->getDiscardableAttrDictionary());
  param->setAttr(
      kGlobalAttr,
      rewriter.getStringAttr(global.getSymVisibility().value_or("public")));
  // Code outside the module may store to a global that is not private.
  param.setIsMutable(
      global.getIsMutable() &&
      (!global.isPrivate() ||
       llvm::any_of(users, llvm::IsaPred<ml_program::GlobalStoreOp>)));
  rewriter.eraseOp(global);

  for (Operation *user : users) {
    rewriter.setInsertionPoint(user);
    if (auto store = dyn_cast<ml_program::GlobalStoreOp>(user))
      rewriter.replaceOpWithNewOp<AssignOp>(store, param.getSymName(),
                                            store.getValue());
    else
      rewriter.replaceOpWithNewOp<ReadOp>(user, param);
  }
}

void asp::raiseGlobals(RewriterBase &rewriter, ModuleOp module) {
  auto globals = llvm::to_vector(module.getOps<ml_program::GlobalOp>());
  if (globals.empty())
    return;
  // `SymbolUserMap` gives up on a module that has an unknown op with a region.
  DenseMap<StringAttr, SmallVector<Operation *>> users;
  module.walk([&](Operation *op) {
    op->getAttrDictionary().walk([&](SymbolRefAttr symbol) {
      users[symbol.getRootReference()].push_back(op);
    });
  });
  for (ml_program::GlobalOp global : globals)
    raiseGlobal(rewriter, global, users[global.getSymNameAttr()]);
}

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

void asp::promoteConstants(RewriterBase &rewriter, ModuleOp module) {
  SymbolTableCollection symbols;
  DenseMap<std::pair<Operation *, const void *>, ParamOp> params;
  auto getKey = [](arith::ConstantOp constant) {
    Attribute value = constant.getValue();
    return std::pair(SymbolTable::getNearestSymbolTable(constant),
                     isa<DenseResourceElementsAttr>(value)
                         ? value.getAsOpaquePointer()
                         : constant.getAsOpaquePointer());
  };

  module.walk([&](MaskedMatmulOp product) {
    auto constant =
        getWeightOrigin(product.getWeight()).getDefiningOp<arith::ConstantOp>();
    if (!constant || !canBeParam(constant.getValue()))
      return;
    auto key = getKey(constant);
    if (!key.first || params.contains(key))
      return;
    std::string name = "weight" + std::to_string(params.size());
    if (auto resource =
            dyn_cast<DenseResourceElementsAttr>(constant.getValue()))
      name = resource.getRawHandle().getKey();
    else if (auto location = dyn_cast<NameLoc>(constant.getLoc()))
      name = location.getName().str();

    OpBuilder builder(
        key.first->getRegion(0).front().findAncestorOpInBlock(*constant));
    SymbolTable &table = symbols.getSymbolTable(key.first);
    params[key] = ParamOp::create(builder, constant.getLoc(), name,
                                  cast<ElementsAttr>(constant.getValue()));
    table.insert(params[key]);
  });

  module.walk([&](arith::ConstantOp constant) {
    if (ParamOp param = params.lookup(getKey(constant))) {
      rewriter.setInsertionPoint(constant);
      rewriter.replaceOpWithNewOp<ReadOp>(constant, param);
    }
  });
}

//===----------------------------------------------------------------------===//
// Sparse encodings
//===----------------------------------------------------------------------===//

std::optional<Structure> Structure::get(Type type) {
  auto encoding = sparse_tensor::getSparseTensorEncoding(type);
  if (!encoding || !encoding.getDimToLvl())
    return std::nullopt;
  // The verifier makes a structured level the last, and `d mod M`.
  sparse_tensor::LevelType level = encoding.getLvlTypes().back();
  auto index =
      dyn_cast<AffineBinaryOpExpr>(encoding.getDimToLvl().getResults().back());
  if (!isNOutOfMLT(level) || !index || !isa<AffineDimExpr>(index.getLHS()) ||
      level.getN() == 0 || level.getN() >= level.getM())
    return std::nullopt;
  return Structure{
      PatternAttr::getGrouped(type.getContext(), level.getN(), level.getM()),
      cast<AffineDimExpr>(index.getLHS()).getPosition()};
}

Value asp::dropEncoding(ImplicitLocOpBuilder &builder, Value tensor) {
  RankedTensorType type =
      cast<RankedTensorType>(tensor.getType()).dropEncoding();
  if (auto convert = tensor.getDefiningOp<sparse_tensor::ConvertOp>();
      convert && convert.getSource().getType() == type)
    return convert.getSource();
  if (auto constant = tensor.getDefiningOp<arith::ConstantOp>();
      constant &&
      isa<DenseElementsAttr, DenseResourceElementsAttr>(constant.getValue()))
    return arith::ConstantOp::create(
        builder, constant.getLoc(),
        cast<TypedAttr>(
            reshapeBlob(cast<ElementsAttr>(constant.getValue()), type)));
  return sparse_tensor::ConvertOp::create(builder, type, tensor);
}
