//===- Payload.cpp - Inlines the scalar regions of ops --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/Payload.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::asp;

static bool isVector(Value value) { return isa<VectorType>(value.getType()); }

bool asp::isVectorizable(Block &payload) {
  return llvm::all_of(payload.without_terminator(), [](Operation &op) {
    // An op that may trap, as a division does, must not see masked-off lanes.
    return isa<arith::ConstantOp, cf::AssertOp, linalg::IndexOp, tensor::DimOp,
               tensor::ExtractOp>(op) ||
           (op.hasTrait<OpTrait::Vectorizable>() && isSpeculatable(&op));
  });
}

namespace {
/// Copies a payload to the builder's insertion point, one op at a time.
class PayloadEmitter {
public:
  PayloadEmitter(CodeBuilder &builder, const KernelArguments &arguments,
                 const PayloadPosition &position)
      : b(builder), arguments(arguments), position(position) {}

  Values emit(Block &payload, ArrayRef<Value> inputs) {
    mapping.map(payload.getArguments(), inputs);
    for (Operation &op : payload.without_terminator())
      emit(op);
    return lookup(payload.getTerminator()->getOperands());
  }

private:
  void emit(Operation &op) {
    if (isa<cf::AssertOp>(op))
      return emitAssert(cast<cf::AssertOp>(op));
    mapping.map(
        op.getResults(),
        TypeSwitch<Operation *, Values>(&op)
            .Case<linalg::IndexOp, tensor::DimOp, tensor::ExtractOp>(
                [&](auto op) { return Values{emitValue(op)}; })
            .Default([&](Operation *op) { return emitElementwise(op); }));
  }

  Value lookup(Value value) {
    if (Value mapped = mapping.lookupOrNull(value))
      return mapped;
    return arguments.getScalar(value);
  }

  Values lookup(ValueRange values) {
    return llvm::map_to_vector(values,
                               [&](Value value) { return lookup(value); });
  }

  /// The vector that counts up from `first`.
  Value emitRamp(Int first) {
    Value ramp =
        arith::AddIOp::create(b, b.splat(first, position.lanes),
                              b.laneOffsets(position.lanes, b.index(1)));
    ramps[ramp] = first;
    return ramp;
  }

  Value emitValue(linalg::IndexOp op) {
    Int coordinate = position.coordinates[op.getDim()];
    if (position.lanes && op.getDim() == position.laneLoop)
      return emitRamp(coordinate);
    return coordinate;
  }

  Value emitValue(tensor::DimOp op) {
    return arguments.getBuffer(op.getSource()).sizes[*op.getConstantIndex()];
  }

  /// Payloads stay in bounds by clamping indices, which leaves an empty tensor
  /// nothing to read. Its elements are zero.
  Value emitValue(tensor::ExtractOp op) {
    const Buffer &buffer = arguments.getBuffer(op.getTensor());
    if (op.getTensor().getType().hasStaticShape())
      return emitLoad(op, buffer);
    // The builder hands `b` itself to both branches.
    Value element;
    auto guarded = scf::IfOp::create(
        b, b.index(0) < b.product(buffer.sizes),
        [&](OpBuilder &, Location) {
          element = emitLoad(op, buffer);
          scf::YieldOp::create(b, element);
        },
        [&](OpBuilder &, Location) {
          Value zero =
              arith::ConstantOp::create(b, b.getZeroAttr(element.getType()));
          scf::YieldOp::create(b, zero);
        });
    return guarded.getResult(0);
  }

  /// Padding and concatenation select an element where a condition holds, and
  /// elsewhere index any element. So neighbours do for all lanes, with no
  /// gather, unless they run off the buffer. Masking the load by the condition
  /// would cover that too, but LLVM 22 miscompiles it for x86.
  Value emitLoad(tensor::ExtractOp op, const Buffer &buffer) {
    Value guard;
    Values indices;
    auto choice = op->hasOneUse() ? dyn_cast<arith::SelectOp>(*op->user_begin())
                                  : nullptr;
    if (choice && choice.getTrueValue() == op.getResult())
      guard = mapping.lookupOrNull(choice.getCondition());
    for (Value index : op.getIndices()) {
      auto guarded = index.getDefiningOp<arith::SelectOp>();
      bool isGuarded =
          guard && guarded && guarded.getCondition() == choice.getCondition();
      indices.push_back(lookup(isGuarded ? guarded.getTrueValue() : index));
    }
    if (!guard || llvm::none_of(indices, [&](Value index) {
          return ramps.contains(index);
        }))
      return emitLoad(buffer, lookup(op.getIndices()));
    auto yieldLoad = [&](Values at) {
      return [this, &buffer, at](OpBuilder &, Location) {
        scf::YieldOp::create(b, b.splat(emitLoad(buffer, at), position.lanes));
      };
    };
    Value isSafe = holdsInAllLanes(guard);
    if (Access run = locate(buffer, indices); !run.offsets) {
      Int last = run.first + run.laneStride * (position.lanes - 1);
      auto isInside = [&](Int offset) -> Value {
        return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, offset,
                                     b.product(buffer.sizes));
      };
      isSafe = arith::AndIOp::create(b, isInside(run.first), isInside(last));
    }
    return scf::IfOp::create(b, isSafe, yieldLoad(indices),
                             yieldLoad(lookup(op.getIndices())))
        .getResult(0);
  }

  /// Lane `i` is at `first + i * laneStride`, plus any `offsets[i]`.
  struct Access {
    Int first, laneStride;
    Value offsets;
  };

  Access locate(const Buffer &buffer, ValueRange indices) {
    Access access = {b.index(0), b.index(0)};
    for (auto [index, stride] :
         llvm::zip_equal(indices, arguments.getStrides(buffer))) {
      if (!isVector(index)) {
        access.first = access.first + b.wrap(index) * stride;
      } else if (auto ramp = ramps.find(index); ramp != ramps.end()) {
        access.first = access.first + ramp->second * stride;
        access.laneStride = access.laneStride + stride;
      } else {
        Value more =
            arith::MulIOp::create(b, index, b.splat(stride, position.lanes));
        access.offsets = access.offsets
                             ? arith::AddIOp::create(b, access.offsets, more)
                             : more;
      }
    }
    return access;
  }

  Value emitLoad(const Buffer &buffer, ValueRange indices) {
    auto [first, laneStride, offsets] = locate(buffer, indices);
    if (!offsets)
      return loadLanes(b, buffer.data + first, laneStride, position);
    return (buffer.data + first)
        .gather(arith::AddIOp::create(
                    b, offsets, b.laneOffsets(position.lanes, laneStride)),
                position.mask);
  }

  Value holdsInAllLanes(Value condition) {
    if (!isVector(condition))
      return condition;
    if (position.mask)
      condition = arith::CmpIOp::create(b, arith::CmpIPredicate::uge, condition,
                                        position.mask);
    return vector::ReductionOp::create(b, vector::CombiningKind::AND,
                                       condition);
  }

  void emitAssert(cf::AssertOp op) {
    arguments.check(holdsInAllLanes(lookup(op.getArg())), op.getMsgAttr());
  }

  Values emitElementwise(Operation *op) {
    Values operands = lookup(op->getOperands());
    if (isa<arith::AddIOp>(op))
      for (int side : {0, 1})
        if (ramps.contains(operands[side]) && !isVector(operands[1 - side]))
          return {
              emitRamp(ramps.at(operands[side]) + b.wrap(operands[1 - side]))};

    if (isa<arith::SubIOp>(op) && ramps.contains(operands[0]) &&
        !isVector(operands[1]))
      return {emitRamp(ramps.at(operands[0]) - b.wrap(operands[1]))};

    SmallVector<Type> types(op->getResultTypes());
    if (llvm::any_of(operands, isVector)) {
      for (Value &operand : operands)
        operand = b.splat(operand, position.lanes);
      for (Type &type : types)
        type = VectorType::get(position.lanes, type);
    }
    return clone(b, op, types, operands)->getResults();
  }

  CodeBuilder &b;
  const KernelArguments &arguments;
  const PayloadPosition &position;
  IRMapping mapping;
  /// The first lanes of vectors that count up by one, which index without a
  /// gather.
  DenseMap<Value, Int> ramps;
};
} // namespace

Values asp::emitPayload(CodeBuilder &builder, const KernelArguments &arguments,
                        Block &payload, ArrayRef<Value> inputs,
                        const PayloadPosition &position) {
  return PayloadEmitter(builder, arguments, position).emit(payload, inputs);
}

Value asp::emitEpilogue(CodeBuilder &builder, const KernelArguments &arguments,
                        MaskedMatmulOp op, Value sum, ArrayRef<Value> extras,
                        const PayloadPosition &position) {
  if (op.getEpilogue().empty())
    return builder.castFloat(sum, getElementTypeOrSelf(op.getType()));
  Values inputs = {sum};
  llvm::append_range(inputs, extras);
  Value result = emitPayload(builder, arguments, op.getEpilogue().front(),
                             inputs, position)
                     .front();
  if (auto vector = dyn_cast<VectorType>(sum.getType()))
    return builder.splat(result, vector.getNumElements());
  return result;
}

/// Loads every other element, and touches none beyond the last of them.
static Value loadEvenLanes(CodeBuilder &builder, Pointer address, int64_t lanes,
                           Value mask) {
  SmallVector<int64_t> picks;
  SmallVector<int64_t> spreads[2];
  for (int64_t lane = 0; lane < lanes; ++lane) {
    picks.push_back(2 * lane + (2 * lane >= lanes));
    // A pick of `lanes` clears the mask.
    spreads[0].push_back(lane % 2 == 0 ? lane / 2 : lanes);
    spreads[1].push_back(lane % 2 == 1 ? (lanes + lane) / 2 : lanes);
  }
  Value halves[2];
  for (int64_t half : {0, 1}) {
    Value spread;
    if (mask)
      spread = vector::ShuffleOp::create(
          builder, mask, builder.laneMask(lanes, builder.index(0)),
          spreads[half]);
    halves[half] = (address + half * (lanes - 1)).load(lanes, spread);
  }
  return vector::ShuffleOp::create(builder, halves[0], halves[1], picks);
}

Value asp::loadLanes(CodeBuilder &builder, Pointer address, Int stride,
                     const PayloadPosition &position) {
  if (position.lanes == 0 || stride.getConstant() == 0)
    return address.load();
  if (stride.getConstant() == 1)
    return address.load(position.lanes, position.mask);
  if (stride.getConstant() == 2 && position.lanes % 2 == 0)
    return loadEvenLanes(builder, address, position.lanes, position.mask);
  return address.gather(builder.laneOffsets(position.lanes, stride),
                        position.mask);
}

//===----------------------------------------------------------------------===//
// linalg.generic
//===----------------------------------------------------------------------===//

namespace {
/// Reads and writes the operands of a generic at one position of its loops.
struct GenericAccess {
  /// The element of `tensor` that `map` selects, and the distance between
  /// lanes.
  std::pair<Pointer, Int> locate(Value tensor, AffineMap map) const {
    const Buffer &buffer = arguments.getBuffer(tensor);
    Pointer address = buffer.data;
    Int laneStride = b.index(0);
    Values coordinates(position.coordinates.begin(),
                       position.coordinates.end());
    for (auto [expr, stride] :
         llvm::zip_equal(map.getResults(), arguments.getStrides(buffer))) {
      auto evaluate = [&](AffineExpr expr) {
        return b.wrap(
            affine::expandAffineExpr(b, b.getLoc(), expr, coordinates, {}));
      };
      address = address + evaluate(expr) * stride;
      if (position.lanes)
        laneStride = laneStride + evaluate(getStep(expr, map)) * stride;
    }
    return {address, laneStride};
  }

  /// How much `expr` grows from one lane to the next.
  AffineExpr getStep(AffineExpr expr, AffineMap map) const {
    AffineExpr loop = b.getAffineDimExpr(position.laneLoop);
    if (!expr.isFunctionOfDim(position.laneLoop))
      return b.getAffineConstantExpr(0);
    return simplifyAffineExpr(expr.replace(loop, loop + 1) - expr,
                              map.getNumDims(), /*numSymbols=*/0);
  }

  /// Null if the payload has no use for the operand.
  Value load(OpOperand &operand) const {
    if (!op.payloadUsesValueFromOperand(&operand))
      return {};
    if (op.isScalar(&operand))
      return arguments.getScalar(operand.get());
    auto [address, stride] =
        locate(operand.get(), op.getMatchingIndexingMap(&operand));
    return loadLanes(b, address, stride, position);
  }

  void store(OpResult result, Value value) const {
    auto [address, stride] =
        locate(result, op.getIndexingMapMatchingResult(result));
    if (position.lanes == 0 || stride.getConstant() == 1)
      address.store(value, position.mask);
    else
      address.scatter(value, b.laneOffsets(position.lanes, stride),
                      position.mask);
  }

  /// Gives scalars the lanes that loop-carried and stored values have.
  Value widen(Value value) const {
    return position.lanes ? b.splat(value, position.lanes) : value;
  }

  CodeBuilder &b;
  const KernelArguments &arguments;
  mutable linalg::GenericOp op;
  const PayloadPosition &position;
};
} // namespace

bool asp::isVectorizable(linalg::GenericOp op, unsigned loop) {
  if (!isVectorizable(*op.getBody()))
    return false;
  // Lanes must be evenly spaced in every operand.
  bool evenlySpaced = true;
  for (AffineMap map : op.getIndexingMapsArray())
    for (AffineExpr result : map.getResults())
      result.walk([&](AffineExpr expr) {
        if (isa<AffineBinaryOpExpr>(expr) && expr.isFunctionOfDim(loop) &&
            !llvm::is_contained({AffineExprKind::Add, AffineExprKind::Mul},
                                expr.getKind()))
          evenlySpaced = false;
      });
  return evenlySpaced;
}

Values asp::emitGenericStep(CodeBuilder &builder,
                            const KernelArguments &arguments,
                            linalg::GenericOp op,
                            const PayloadPosition &position,
                            ValueRange carried) {
  GenericAccess access = {builder, arguments, op, position};
  Values inputs;
  for (OpOperand *input : op.getDpsInputOperands())
    inputs.push_back(access.load(*input));
  llvm::append_range(inputs, carried);
  return llvm::map_to_vector(
      emitPayload(builder, arguments, *op.getBody(), inputs, position),
      [&](Value value) { return access.widen(value); });
}

void asp::emitGenericPoint(CodeBuilder &builder,
                           const KernelArguments &arguments,
                           linalg::GenericOp op, PayloadPosition position) {
  SmallVector<unsigned> reductions;
  op.getReductionDims(reductions);
  SmallVector<Int> sizes = arguments.getLoopSizes();
  for (unsigned loop : reductions)
    position.coordinates[loop] = builder.index(0);
  GenericAccess access = {builder, arguments, op, position};

  Values initial;
  for (OpOperand &init : op.getDpsInitsMutable()) {
    Value value = access.load(init);
    if (!value)
      value = arith::ConstantOp::create(
          builder, builder.getZeroAttr(getElementTypeOrSelf(init.get())));
    initial.push_back(access.widen(value));
  }

  auto emitNest = [&](auto &self, ArrayRef<unsigned> loops,
                      ValueRange carried) -> Values {
    if (!loops.empty())
      return builder.loop(builder.index(0), sizes[loops.front()], 1, carried,
                          [&](Int coordinate, ValueRange inner) {
                            position.coordinates[loops.front()] = coordinate;
                            return self(self, loops.drop_front(), inner);
                          });
    return emitGenericStep(builder, arguments, op, position, carried);
  };
  Values results = emitNest(emitNest, reductions, initial);

  for (unsigned loop : reductions)
    position.coordinates[loop] = builder.index(0);
  for (auto [result, value] : llvm::zip_equal(op.getResults(), results))
    access.store(result, value);
}
