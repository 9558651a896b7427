//===- SetPrecision.cpp - The operand type of products --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Utils.h"
#include "sparse-opt/Codegen/Fusion/Passes.h"
#include "sparse-opt/Codegen/Fusion/Precision.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"

#include "mlir/IR/Threading.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::asp {
#define GEN_PASS_DEF_SETPRECISIONPASS
#include "sparse-opt/Codegen/Fusion/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;

/// Rounds the elements in `source` into `result`. Fails if a finite one
/// overflows.
static LogicalResult convertElements(ArrayRef<char> source, FloatType from,
                                     MutableArrayRef<char> result,
                                     FloatType to) {
  const llvm::fltSemantics &fromSemantics = from.getFloatSemantics(),
                           &toSemantics = to.getFloatSemantics();
  size_t fromBytes = getElementBytes(from), toBytes = getElementBytes(to);
  size_t count = source.size() / fromBytes;
  const auto *input = reinterpret_cast<const uint8_t *>(source.data());
  auto *output = reinterpret_cast<uint8_t *>(result.data());

  constexpr size_t kChunk = 1 << 16;
  auto convertChunk = [&](size_t chunk) {
    APInt bits(from.getWidth(), 0);
    size_t end = std::min(count, (chunk + 1) * kChunk);
    for (size_t i = chunk * kChunk; i < end; ++i) {
      llvm::LoadIntFromMemory(bits, input + i * fromBytes, fromBytes);
      APFloat element(fromSemantics, bits);
      bool losesInfo;
      if (element.convert(toSemantics, APFloat::rmNearestTiesToEven,
                          &losesInfo) &
          APFloat::opOverflow)
        return failure();
      llvm::StoreIntToMemory(element.bitcastToAPInt(), output + i * toBytes,
                             toBytes);
    }
    return success();
  };
  return failableParallelForEachN(
      from.getContext(), 0, llvm::divideCeil(count, kChunk), convertChunk);
}

FailureOr<ElementsAttr> asp::roundWeight(ParamOp param, ElementsAttr value,
                                         FloatType type) {
  // Its values are those of `f16`, so none can overflow.
  if (auto encoding = dyn_cast<SpQRAttr>(value))
    return encoding.withElementType(type);
  SmallVector<char> storage;
  ArrayRef<char> source = getBytes(value, storage);
  bool fits = true;
  ElementsAttr rounded = createBlob(
      param.getTensorType().clone(type), param.getSymName(),
      [&](MutableArrayRef<char> result) {
        fits = succeeded(convertElements(
            source, cast<FloatType>(value.getElementType()), result, type));
      });
  if (!fits)
    return emitError(param.getLoc())
           << "the weight '" << param.getSymName()
           << "' holds a value that is too large for " << type;
  if (auto encoding = dyn_cast<WeightEncodingAttr>(value))
    return encoding.withElementType(type);
  return rounded;
}

/// Gives the epilogue its sum in the type that it was written for, since the
/// type of the sum follows that of the operands.
static void adaptEpilogue(MaskedMatmulOp op) {
  if (op.getEpilogue().empty())
    return;
  Block &block = op.getEpilogue().front();
  BlockArgument sum = block.getArgument(0);
  Type expected = sum.getType();
  if (expected == op.getAccumulatorType())
    return;
  sum.setType(op.getAccumulatorType());
  auto builder = OpBuilder::atBlockBegin(&block);
  Value widened = buildFloatCast(builder, op.getLoc(), sum, expected);
  sum.replaceAllUsesExcept(widened, widened.getDefiningOp());
}

namespace {
struct SetPrecisionPass : asp::impl::SetPrecisionPassBase<SetPrecisionPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    OpBuilder builder(&getContext());
    FloatType type = llvm::StringSwitch<FloatType>(precision)
                         .Cases({"f32", "tf32"}, builder.getF32Type())
                         .Case("f16", builder.getF16Type())
                         .Case("bf16", builder.getBF16Type())
                         .Default({});
    if (!type) {
      emitError(module.getLoc())
          << "unknown precision '" << precision
          << "'; the choices are f32, tf32, f16 and bf16";
      return signalPassFailure();
    }

    ParamTables symbols;
    llvm::MapVector<ParamOp, SmallVector<OpOperand *>> weights;
    llvm::MapVector<Value, SmallVector<OpOperand *>> activations;
    auto collect = [&](std::initializer_list<OpOperand *> operands) {
      for (OpOperand *operand : operands) {
        if (getElementTypeOrSelf(operand->get()) == type)
          continue;
        if (ParamOp param = getFrozenParam(operand->get(), symbols))
          weights[param].push_back(operand);
        else
          activations[operand->get()].push_back(operand);
      }
    };
    module.walk([&](MaskedMatmulOp op) {
      if (op.isQuantized())
        return;
      op.setTf32(precision == "tf32");
      collect({&op.getInputMutable(), &op.getWeightMutable()});
    });
    module.walk([&](SampledMatmulOp op) {
      collect({&op.getLhsMutable(), &op.getRhsMutable()});
    });
    module.walk([&](AttentionOp op) {
      op.setTf32(precision == "tf32");
      collect(
          {&op.getQueryMutable(), &op.getKeyMutable(), &op.getValueMutable()});
    });

    for (auto &[value, uses] : activations) {
      builder.setInsertionPointAfterValue(value);
      Value converted = buildFloatCast(builder, value.getLoc(), value, type);
      for (OpOperand *use : uses)
        use->set(converted);
    }
    for (auto &[param, uses] : weights) {
      FailureOr<ElementsAttr> value =
          roundWeight(param, param.getValue(), type);
      if (failed(value))
        return signalPassFailure();
      symbols.rewrite(param, *value, uses);
    }
    module.walk(adaptEpilogue);
  }
};
} // namespace
