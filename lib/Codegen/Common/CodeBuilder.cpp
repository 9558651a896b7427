//===- CodeBuilder.cpp - Shorthand for generating loop nests --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/CodeBuilder.h"

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::asp;

/// `type` with another element type, if it is a vector, or else just that.
static Type withElementType(Type type, Type elementType) {
  if (auto vector = dyn_cast<VectorType>(type))
    return vector.clone(elementType);
  return elementType;
}

//===----------------------------------------------------------------------===//
// Int
//===----------------------------------------------------------------------===//

std::optional<int64_t> Int::getConstant() const {
  return getConstantIntValue(value);
}

Int Int::constant(int64_t constant) const {
  return {*builder,
          arith::ConstantOp::create(
              *builder, builder->getIntegerAttr(value.getType(), constant))};
}

Int Int::cast(Type type) const {
  Type source = value.getType();
  if (source == type)
    return *this;
  if (source.isIndex() || type.isIndex())
    return {*builder, builder->createOrFold<arith::IndexCastUIOp>(type, value)};
  if (source.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    return {*builder, builder->createOrFold<arith::ExtUIOp>(type, value)};
  return {*builder, builder->createOrFold<arith::TruncIOp>(type, value)};
}

#define ASP_INT_OPERATION(NAME, OP)                                            \
  Int Int::NAME(Int other) const {                                             \
    return {*builder, builder->createOrFold<arith::OP>(value, other.value)};   \
  }
ASP_INT_OPERATION(operator+, AddIOp)
ASP_INT_OPERATION(operator-, SubIOp)
ASP_INT_OPERATION(operator*, MulIOp)
ASP_INT_OPERATION(operator/, DivUIOp)
ASP_INT_OPERATION(operator%, RemUIOp)
ASP_INT_OPERATION(operator^, XOrIOp)
ASP_INT_OPERATION(min, MinSIOp)
ASP_INT_OPERATION(max, MaxSIOp)
#undef ASP_INT_OPERATION

Int Int::ceilDiv(Int other) const { return (*this + (other - 1)) / other; }

Value Int::operator<(Int other) const {
  return builder->createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, value,
                                              other.value);
}

Value Int::equals(Int other) const {
  return builder->createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, value,
                                              other.value);
}

//===----------------------------------------------------------------------===//
// Pointer
//===----------------------------------------------------------------------===//

/// The type in which elements of `type` lie in memory.
static Type getStorageType(Type type) {
  if (type.isInteger(1) || isa<IndexType, Float8E4M3FNType>(type))
    return IntegerType::get(type.getContext(),
                            getElementBytes(type) * CHAR_BIT);
  return type;
}

/// Converts between a scalar or vector and its form in memory.
static Value convertStorage(CodeBuilder &builder, Value value, Type target) {
  Type source = getElementTypeOrSelf(value);
  Type type = withElementType(value.getType(), target);
  if (source == target)
    return value;
  if (isa<FloatType>(source) || isa<FloatType>(target))
    return arith::BitcastOp::create(builder, type, value);
  if (source.isIndex() || target.isIndex())
    return arith::IndexCastOp::create(builder, type, value);
  if (source.isInteger(1))
    return arith::ExtUIOp::create(builder, type, value);
  Value zero =
      arith::ConstantOp::create(builder, builder.getZeroAttr(value.getType()));
  return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, value, zero);
}

/// The address, or the vector of addresses, `offset` elements from `base`.
static Value getAddressAt(CodeBuilder &builder, Pointer base, Value offset) {
  Type type = base.getAddress().getType();
  if (auto vector = dyn_cast<VectorType>(offset.getType()))
    type = vector.clone(type);
  if (getElementTypeOrSelf(offset).isIndex())
    offset = convertStorage(builder, offset, builder.getI64Type());
  return LLVM::GEPOp::create(builder, type,
                             getStorageType(base.getElementType()),
                             base.getAddress(), offset);
}

Pointer Pointer::operator+(Int offset) const {
  if (offset.getConstant() == 0)
    return *this;
  return {*builder, getAddressAt(*builder, *this, offset), elementType};
}

Pointer Pointer::operator+(int64_t offset) const {
  return *this + builder->index(offset);
}

Value Pointer::load() const {
  Value loaded =
      LLVM::LoadOp::create(*builder, getStorageType(elementType), address);
  return convertStorage(*builder, loaded, elementType);
}

Value Pointer::load(int64_t lanes, Value mask, unsigned alignment) const {
  auto type = VectorType::get(lanes, getStorageType(elementType));
  if (alignment == 0)
    alignment = getElementBytes(elementType);
  Value loaded;
  if (mask)
    loaded = LLVM::MaskedLoadOp::create(*builder, type, address, mask,
                                        LLVM::ZeroOp::create(*builder, type),
                                        alignment);
  else
    loaded = LLVM::LoadOp::create(*builder, type, address, alignment);
  return convertStorage(*builder, loaded, elementType);
}

/// `mask`, or else one that enables every lane of `vector`.
static Value getMaskOrAll(CodeBuilder &builder, Value mask, Value vector) {
  int64_t lanes = cast<VectorType>(vector.getType()).getNumElements();
  return mask ? mask : builder.laneMask(lanes, builder.index(lanes));
}

Value Pointer::gather(Value offsets, Value mask) const {
  Type type = withElementType(offsets.getType(), getStorageType(elementType));
  Value zero = LLVM::ZeroOp::create(*builder, type);
  Value loaded = LLVM::masked_gather::create(
      *builder, type, getAddressAt(*builder, *this, offsets),
      getMaskOrAll(*builder, mask, offsets), zero,
      getElementBytes(elementType));
  return convertStorage(*builder, loaded, elementType);
}

/// How many lanes `mask` enables, if they are known to be just the first ones.
static int64_t getConstantPrefix(Value mask) {
  DenseIntElementsAttr constant;
  if (!mask || !matchPattern(mask, m_Constant(&constant)))
    return 0;
  auto lanes = constant.getValues<bool>();
  return std::is_sorted(lanes.begin(), lanes.end(), std::greater())
             ? llvm::count(lanes, true)
             : 0;
}

void Pointer::store(Value value, Value mask, unsigned alignment) const {
  value = convertStorage(*builder, value, getStorageType(elementType));
  if (alignment == 0)
    alignment = getElementBytes(elementType);
  // Some processors take a dozen cycles over a masked store.
  if (int64_t count = getConstantPrefix(mask)) {
    value = vector::ShuffleOp::create(*builder, value, value,
                                      llvm::to_vector(llvm::seq(count)));
    mask = {};
  }
  if (mask)
    LLVM::MaskedStoreOp::create(*builder, value, address, mask, alignment);
  else
    LLVM::StoreOp::create(*builder, value, address, alignment);
}

void Pointer::scatter(Value value, Value offsets, Value mask) const {
  LLVM::masked_scatter::create(
      *builder, convertStorage(*builder, value, getStorageType(elementType)),
      getAddressAt(*builder, *this, offsets),
      getMaskOrAll(*builder, mask, offsets), getElementBytes(elementType));
}

//===----------------------------------------------------------------------===//
// CodeBuilder
//===----------------------------------------------------------------------===//

Int CodeBuilder::index(int64_t constant) {
  return wrap(arith::ConstantIndexOp::create(*this, constant));
}

Int CodeBuilder::product(ArrayRef<Int> factors) {
  Int result = factors.empty() ? index(1) : factors.front().constant(1);
  for (Int factor : factors)
    result = result * factor;
  return result;
}

SmallVector<Int> CodeBuilder::delinearize(Int linear, ArrayRef<Int> sizes) {
  SmallVector<Int> coordinates(sizes.size());
  for (size_t i = sizes.size(); i-- > 1;) {
    coordinates[i] = linear % sizes[i];
    linear = linear / sizes[i];
  }
  if (!sizes.empty())
    coordinates.front() = linear;
  return coordinates;
}

Value CodeBuilder::floatConstant(Type type, double constant) {
  TypedAttr value = getFloatAttr(getElementTypeOrSelf(type), constant);
  if (auto vector = dyn_cast<VectorType>(type))
    value = DenseElementsAttr::get(vector, value);
  return arith::ConstantOp::create(*this, value);
}

Value CodeBuilder::castFloat(Value value, Type elementType) {
  Type source = getElementTypeOrSelf(value);
  if (source == elementType)
    return value;
  unsigned from = source.getIntOrFloatBitWidth();
  unsigned to = elementType.getIntOrFloatBitWidth();
  if (from == to)
    return castFloat(castFloat(value, getF32Type()), elementType);
  Type type = withElementType(value.getType(), elementType);
  if (from < to)
    return arith::ExtFOp::create(*this, type, value);
  return arith::TruncFOp::create(*this, type, value);
}

Value CodeBuilder::splat(Value value, int64_t lanes) {
  if (isa<VectorType>(value.getType()))
    return value;
  return createOrFold<vector::BroadcastOp>(
      VectorType::get(lanes, value.getType()), value);
}

Value CodeBuilder::laneOffsets(int64_t lanes, Int stride) {
  Value steps = arith::ConstantOp::create(
      *this,
      DenseElementsAttr::get(VectorType::get(lanes, getIndexType()),
                             ArrayRef(llvm::to_vector(llvm::seq(lanes)))));
  return createOrFold<arith::MulIOp>(steps, splat(stride, lanes));
}

Value CodeBuilder::laneMask(int64_t lanes, Int count) {
  Value steps = arith::ConstantOp::create(
      *this, getI32VectorAttr(llvm::to_vector(llvm::seq<int32_t>(lanes))));
  Value bound = splat(count.min(lanes).cast(getI32Type()), lanes);
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, steps, bound);
}

void CodeBuilder::loop(Int begin, Int end, int64_t step,
                       function_ref<void(Int)> body) {
  loop(begin, end, step, {}, [&](Int iteration, ValueRange) {
    body(iteration);
    return Values();
  });
}

Values CodeBuilder::loop(Int begin, Int end, int64_t step, ValueRange initial,
                         function_ref<Values(Int, ValueRange)> body) {
  auto loop =
      scf::ForOp::create(*this, begin, end, begin.constant(step), initial,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(
      *this, body(wrap(loop.getInductionVar()), loop.getRegionIterArgs()));
  return loop.getResults();
}

void CodeBuilder::when(Value condition, function_ref<void()> body) {
  if (std::optional<int64_t> known = getConstantIntValue(condition)) {
    if (*known)
      body();
    return;
  }
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
}

Pointer CodeBuilder::allocate(Type elementType, int64_t count) {
  constexpr unsigned kCacheLine = 64;
  Operation *function = getInsertionBlock()->getParentOp();
  if (!isa<FunctionOpInterface>(function))
    function = function->getParentOfType<FunctionOpInterface>();

  InsertionGuard guard(*this);
  setInsertionPointToStart(&function->getRegion(0).front());
  Value address = LLVM::AllocaOp::create(
      *this, LLVM::LLVMPointerType::get(getContext()),
      getStorageType(elementType), index(count).cast(getI64Type()), kCacheLine);
  return {*this, address, elementType};
}
