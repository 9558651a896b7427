//===- DeviceBuilder.cpp - GPU instructions for generators ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DeviceBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::asp;

/// Reads a special register as an `index`.
template <typename OpTy>
static Int readRegister(CodeBuilder &builder) {
  return builder.wrap(OpTy::create(builder, builder.getI32Type()))
      .cast(builder.getIndexType());
}

/// The result type of an instruction that gives `count` registers.
static Type getRegistersType(Type element, int64_t count) {
  if (count == 1)
    return element;
  return LLVM::LLVMStructType::getLiteral(element.getContext(),
                                          SmallVector<Type>(count, element));
}

static std::array<NVVM::MMATypes, 2> getPtxTypes(Type type) {
  auto ptxType = type.isF16()    ? NVVM::MMATypes::f16
                 : type.isBF16() ? NVVM::MMATypes::bf16
                 : type.isF32()  ? NVVM::MMATypes::tf32
                                 : NVVM::MMATypes::s8;
  return {ptxType, ptxType};
}

static std::optional<NVVM::MMAIntOverflow> getOverflow(Type type) {
  if (type.isInteger())
    return NVVM::MMAIntOverflow::wrapped;
  return std::nullopt;
}

/// The depth of a dense `mma`.
static int64_t getMmaDepth(Type type) {
  return 256 / type.getIntOrFloatBitWidth();
}

DeviceBuilder::DeviceBuilder(Location loc, OpBuilder &builder,
                             int64_t numThreads, Value shared,
                             ValueRange extraArguments)
    : CodeBuilder(loc, builder), numThreads(numThreads),
      // The remainder tells the optimiser the range.
      thread(readRegister<NVVM::ThreadIdXOp>(*this) % numThreads),
      shared(*this, shared, getI8Type()), extraArguments(extraArguments) {}

Int DeviceBuilder::getUniformWarp() {
  return wrap(NVVM::ShflOp::create(
      *this, getI32Type(), int32(-1), getWarp().cast(getI32Type()), int32(0),
      int32(kWarpSize - 1), NVVM::ShflKind::idx, UnitAttr()));
}

Int DeviceBuilder::getGridWidth() {
  return readRegister<NVVM::GridDimXOp>(*this);
}

Int DeviceBuilder::getBlockIndex() {
  Int x = readRegister<NVVM::BlockIdXOp>(*this);
  Int y = readRegister<NVVM::BlockIdYOp>(*this);
  return y * getGridWidth() + x;
}

void DeviceBuilder::distribute(int64_t count,
                               function_ref<void(int64_t)> body) {
  for (int64_t first = 0; first < count; first += numThreads) {
    if (count - first >= numThreads)
      body(first);
    else
      when(thread < count - first, [&] { body(first); });
  }
}

void DeviceBuilder::narrow(Int warp, int64_t numWarps,
                           function_ref<void()> body,
                           function_ref<void()> otherwise) {
  auto branch =
      scf::IfOp::create(*this, warp < numWarps, /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.elseBlock());
  otherwise();

  setInsertionPointToStart(branch.thenBlock());
  llvm::SaveAndRestore narrowed(isNarrowed, true);
  llvm::SaveAndRestore count(numThreads, numWarps * kWarpSize);
  llvm::SaveAndRestore position(thread, thread % numThreads);
  body();
}

void DeviceBuilder::rolledLoop(Int begin, Int end,
                               function_ref<void(Int)> body) {
  rolledLoop(begin, end, {}, [&](Int iteration, ValueRange) {
    body(iteration);
    return Values();
  });
}

Values DeviceBuilder::rolledLoop(Int begin, Int end, ValueRange initial,
                                 function_ref<Values(Int, ValueRange)> body) {
  auto unroll = LLVM::LoopUnrollAttr::get(
      getContext(), /*disable=*/getBoolAttr(true), {}, {}, {}, {}, {}, {});
  return loop(begin, end, 1, initial, [&](Int iteration, ValueRange values) {
    getInsertionBlock()->getParentOp()->setAttr(
        "loop_annotation",
        LLVM::LoopAnnotationAttr::get(getContext(), {}, {}, {}, unroll, {}, {},
                                      {}, {}, {}, {}, {}, {}, {}, {}, {}));
    return body(iteration, values);
  });
}

void DeviceBuilder::barrier() {
  if (isNarrowed)
    NVVM::BarrierOp::create(
        *this, TypeRange(), /*barrierId=*/int32(1), int32(numThreads),
        /*reductionOp=*/nullptr, /*reductionPredicate=*/Value());
  else
    NVVM::Barrier0Op::create(*this);
}

Value DeviceBuilder::countArrival(Pointer counter, int64_t limit) {
  NVVM::MembarOp::create(*this, NVVM::MemScopeKind::GPU);
  Value earlier = LLVM::AtomicRMWOp::create(
      *this, LLVM::AtomicBinOp::uinc_wrap, counter.getAddress(),
      int32(limit - 1), LLVM::AtomicOrdering::monotonic,
      /*syncscope=*/"device");
  NVVM::MembarOp::create(*this, NVVM::MemScopeKind::GPU);
  return earlier;
}

Value DeviceBuilder::shuffleXor(Value value, int64_t laneMask) {
  Type type = value.getType();
  if (type.getIntOrFloatBitWidth() == 32)
    return NVVM::ShflOp::create(*this, type, int32(-1), value, int32(laneMask),
                                int32(kWarpSize - 1), NVVM::ShflKind::bfly,
                                UnitAttr());

  auto wordsType = VectorType::get(2, getI32Type());
  Value words = LLVM::BitcastOp::create(*this, wordsType, value);
  Values shuffled;
  for (int64_t position : {0, 1})
    shuffled.push_back(shuffleXor(
        vector::ExtractOp::create(*this, words, position), laneMask));
  return LLVM::BitcastOp::create(
      *this, type, vector::FromElementsOp::create(*this, wordsType, shuffled));
}

Value DeviceBuilder::reduceLanes(Value value, int64_t width,
                                 function_ref<Value(Value, Value)> combine) {
  for (int64_t distance = 1; distance < width; distance *= 2)
    value = combine(value, shuffleXor(value, distance));
  return value;
}

void DeviceBuilder::copyAsync(Pointer to, Pointer from, int64_t bytes,
                              Value valid) {
  // A block reads a tile once, so it skips the first-level cache where it may.
  auto cache = bytes == kChunkBytes ? NVVM::LoadCacheModifierKind::CG
                                    : NVVM::LoadCacheModifierKind::CA;
  Value bytesToRead = valid ? select(valid, int32(bytes), int32(0)) : Value();
  NVVM::CpAsyncOp::create(*this, to.getAddress(), from.getAddress(), bytes,
                          cache, bytesToRead);
}

void DeviceBuilder::commitCopies() {
  NVVM::CpAsyncCommitGroupOp::create(*this);
}

void DeviceBuilder::waitForCopies(int64_t pending) {
  NVVM::CpAsyncWaitGroupOp::create(*this, pending);
}

Values DeviceBuilder::loadMatrices(Pointer row, int64_t count, bool transpose) {
  return unpackStruct(NVVM::LdMatrixOp::create(
      *this, getRegistersType(getI32Type(), count), row.getAddress(), count,
      transpose ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      NVVM::LdStMatrixShapeAttr::get(getContext(), 8, 8),
      NVVM::LdStMatrixEltType::B16));
}

Value DeviceBuilder::packPair(Value low, Value high, Type type) {
  Value pair = vector::FromElementsOp::create(
      *this, VectorType::get(2, getF32Type()), ValueRange{low, high});
  return LLVM::BitcastOp::create(*this, getI32Type(), castFloat(pair, type));
}

Values DeviceBuilder::roundToTF32(ValueRange registers) {
  return llvm::map_to_vector(registers, [&](Value bits) -> Value {
    return NVVM::ConvertFloatToTF32Op::create(
        *this, getI32Type(), LLVM::BitcastOp::create(*this, getF32Type(), bits),
        NVVM::FPRoundingMode::RNA);
  });
}

Values DeviceBuilder::mma(Type type, ValueRange a, ValueRange b,
                          ValueRange sums) {
  if (isa<Float8E4M3FNType>(type))
    return callFloat8Mma("mma.m16n8k32", {a, b, sums});
  Values lhs = asOperand(type, a), rhs = asOperand(type, b);
  return unpackStruct(NVVM::MmaOp::create(
      *this, getRegistersType(sums[0].getType(), 4), lhs, rhs, sums,
      {16, 8, getMmaDepth(type)}, /*b1Op=*/std::nullopt, getOverflow(type),
      getPtxTypes(type),
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col}));
}

Values DeviceBuilder::sparseMma(Type type, ValueRange a, ValueRange b,
                                ValueRange sums, Value metadata,
                                int64_t selector) {
  Value lanes = int32(selector);
  if (isa<Float8E4M3FNType>(type))
    return callFloat8Mma("mma.sp.ordered.metadata.m16n8k64",
                         {a, b, sums, metadata, lanes});
  Values lhs = asOperand(type, a), rhs = asOperand(type, b);
  auto op = NVVM::MmaSpOp::create(*this, getRegistersType(sums[0].getType(), 4),
                                  lhs, rhs, sums, metadata, lanes,
                                  {16, 8, 2 * getMmaDepth(type)},
                                  getOverflow(type), getPtxTypes(type));
  op.setOrderedMetadata(true);
  return unpackStruct(op);
}

Values DeviceBuilder::callFloat8Mma(StringRef instruction,
                                    ArrayRef<ValueRange> operands) {
  Values arguments;
  for (ValueRange operand : operands)
    llvm::append_range(arguments, operand);
  StringAttr name =
      getStringAttr("llvm.nvvm." + instruction + ".row.col.f32.e4m3.e4m3.f32");
  return unpackStruct(
      LLVM::CallIntrinsicOp::create(*this, getRegistersType(getF32Type(), 4),
                                    name, arguments)
          .getResults());
}

Value DeviceBuilder::fastExp(Value exponent) {
  Value binary =
      multiply(exponent, floatConstant(getF32Type(), llvm::numbers::log2e));
  return LLVM::CallIntrinsicOp::create(
             *this, getF32Type(), getStringAttr("llvm.nvvm.ex2.approx.ftz"),
             binary)
      .getResults();
}

Value DeviceBuilder::createAssembly(Type type, StringRef text,
                                    StringRef constraints, ValueRange operands,
                                    bool hasSideEffects) {
  return LLVM::InlineAsmOp::create(
             *this, type, operands, text, constraints, hasSideEffects,
             /*is_align_stack=*/false, LLVM::TailCallKind::None,
             /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr)
      .getRes();
}

Values DeviceBuilder::callAssembly(StringRef text, ValueRange updated,
                                   ValueRange inputs) {
  auto getClass = [](Type type) -> std::string {
    return type.isF32() ? "f" : type.isInteger(64) ? "l" : "r";
  };
  SmallVector<std::string> constraints;
  for (Type type : updated.getTypes())
    constraints.push_back("=" + getClass(type));
  for (size_t result : llvm::seq(updated.size()))
    constraints.push_back(std::to_string(result));
  llvm::append_range(constraints, llvm::map_range(inputs.getTypes(), getClass));
  Values operands(updated);
  llvm::append_range(operands, inputs);
  return unpackStruct(createAssembly(
      getRegistersType(updated.front().getType(), updated.size()), text,
      llvm::join(constraints, ","), operands,
      /*hasSideEffects=*/true));
}

Values DeviceBuilder::pin(ValueRange values) {
  return callAssembly("", values, {});
}

/// A store that never runs, since no grid is deep, is a use that stays in
/// place.
void DeviceBuilder::keep(ValueRange values) {
  for (Value value : values)
    createAssembly(Type(), "@$0 st.volatile.shared.b32 [$1], $2;", "b,l,r",
                   {index(1) < readRegister<NVVM::GridDimZOp>(*this),
                    shared.getAddress(), value},
                   /*hasSideEffects=*/true);
}

Value DeviceBuilder::maskAndSet(Value bits, Value mask, Value set) {
  return createAssembly(getI32Type(), "lop3.b32 $0, $1, $2, $3, 0xea;",
                        "=r,r,r,r", {bits, mask, set},
                        /*hasSideEffects=*/false);
}

Value DeviceBuilder::add(Value lhs, Value rhs) {
  return arith::AddFOp::create(*this, lhs, rhs);
}

Value DeviceBuilder::subtract(Value lhs, Value rhs) {
  return arith::SubFOp::create(*this, lhs, rhs);
}

Value DeviceBuilder::multiply(Value lhs, Value rhs) {
  return arith::MulFOp::create(*this, lhs, rhs);
}

Value DeviceBuilder::select(Value condition, Value ifTrue, Value ifFalse) {
  return createOrFold<arith::SelectOp>(condition, ifTrue, ifFalse);
}

Value DeviceBuilder::both(Value lhs, Value rhs) {
  return createOrFold<arith::AndIOp>(lhs, rhs);
}

Value DeviceBuilder::negate(Value condition) {
  return createOrFold<arith::XOrIOp>(
      condition, arith::ConstantOp::create(*this, getBoolAttr(true)));
}

Value DeviceBuilder::int32(int64_t constant) {
  return arith::ConstantOp::create(*this, getI32IntegerAttr(constant));
}

Values DeviceBuilder::asOperand(Type type, ValueRange registers) {
  if (!type.isF16())
    return registers;
  return llvm::map_to_vector(registers, [&](Value bits) -> Value {
    return LLVM::BitcastOp::create(*this, VectorType::get(2, type), bits);
  });
}

Values DeviceBuilder::unpackStruct(Value aggregate) {
  auto type = dyn_cast<LLVM::LLVMStructType>(aggregate.getType());
  if (!type)
    return {aggregate};
  Values fields;
  for (int64_t position : llvm::seq<int64_t>(type.getBody().size()))
    fields.push_back(LLVM::ExtractValueOp::create(*this, aggregate, position));
  return fields;
}
