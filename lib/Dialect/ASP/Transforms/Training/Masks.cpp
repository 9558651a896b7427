//===- Masks.cpp - Masks of parameters ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Masks.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Access.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"

#include "mlir/Analysis/SliceWalk.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::asp;

FailureOr<ParamOp> asp::findMask(ParamOp param, SymbolTable &symbols) {
  auto named = param->getAttrOfType<FlatSymbolRefAttr>(kMaskAttr);
  std::string name = named ? named.getValue().str() : param.getMaskName();
  Operation *symbol = symbols.lookup(name);
  if (!named && !symbol)
    return ParamOp();
  auto mask = dyn_cast_if_present<ParamOp>(symbol);
  if (!mask || mask.getType() != getMaskType(param.getType()) ||
      !isa<FloatType>(param.getTensorType().getElementType()))
    return emitError(param.getLoc())
           << "'" << param.getSymName()
           << "' needs floating-point elements, and its mask '" << name
           << "' must be a parameter of type " << getMaskType(param.getType());
  return mask;
}

bool asp::hasSparsePattern(ParamOp param) {
  return param.getPattern() && !param.getPattern()->isDense();
}

bool asp::isReadOf(Value value, ParamOp param) {
  auto read = value.getDefiningOp<ReadOp>();
  return read && read.getParam() == param.getSymName();
}

/// If `value` is a cast or a masking, whole or in a payload: what of.
static Value getCastSource(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<arith::ExtFOp, arith::TruncFOp, tensor::CastOp,
                      ElementwiseMulOp>(op))
    return op->getOperand(0);

  linalg::LinalgOp elementwise = getElementwiseProducer(value);
  if (!elementwise || op->getNumResults() != 1)
    return {};
  Value element = elementwise.getBlock()->getTerminator()->getOperand(0);
  while (Value source = getCastSource(element))
    element = source;
  auto argument = dyn_cast<BlockArgument>(element);
  if (!argument || argument.getOwner() != elementwise.getBlock())
    return {};
  OpOperand *input = elementwise.getMatchingOpOperand(argument);
  if (elementwise.getMatchingIndexingMap(input) !=
      elementwise.getIndexingMapsArray().back())
    return {};
  return input->get();
}

/// The values that control flow may forward to `value`.
static std::optional<SmallVector<Value>> getPredecessors(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *owner = argument && argument.getOwner()->isEntryBlock()
                         ? argument.getOwner()->getParentOp()
                         : value.getDefiningOp();
  auto branch = dyn_cast_if_present<RegionBranchOpInterface>(owner);
  if (!branch)
    return getControlFlowPredecessors(value);

  // Upstream's function crashes on the arguments of a loop.
  RegionBranchInverseSuccessorMapping sources;
  branch.getSuccessorInputOperandMapping(sources);
  if (!sources.contains(value))
    return std::nullopt;
  return llvm::map_to_vector(sources[value],
                             [](OpOperand *source) { return source->get(); });
}

SmallVector<Value> asp::findOrigins(Value value,
                                    function_ref<bool(Value)> isOrigin) {
  SmallVector<Value> origins;
  (void)walkSlice(value, [&](Value current) {
    if (!isOrigin || !isOrigin(current)) {
      if (Value source = getCastSource(current))
        return WalkContinuation::advanceTo(source);
      if (auto predecessors = getPredecessors(current))
        return WalkContinuation::advanceTo(*predecessors);
    }
    origins.push_back(current);
    return WalkContinuation::skip();
  });
  return origins;
}

SmallVector<char> asp::findNonZeros(ParamOp param) {
  SmallVector<char> storage;
  ArrayRef<char> bytes = getBytes(param.getValue(), storage);
  int64_t width = getElementBytes(param.getTensorType().getElementType());
  SmallVector<char> nonZeros;
  nonZeros.reserve(bytes.size() / width);
  for (; !bytes.empty(); bytes = bytes.drop_front(width)) {
    // The sign is the top bit of the last byte.
    int bits = bytes[width - 1] & 0x7f;
    for (char byte : bytes.take_front(width - 1))
      bits |= byte;
    nonZeros.push_back(bits != 0);
  }
  return nonZeros;
}

bool asp::obeysMask(ParamOp param, ParamOp mask) {
  if (matchPattern(param.getValue(), m_AnyZeroFloat()) ||
      matchPattern(mask.getValue(), m_One()))
    return true;
  SmallVector<char> storage;
  return std::ranges::equal(findNonZeros(param),
                            getBytes(mask.getValue(), storage),
                            std::less_equal());
}
