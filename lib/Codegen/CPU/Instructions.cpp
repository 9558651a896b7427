//===- Instructions.cpp - What instruction sets differ in -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions.h"

#include "Tasks.h"
#include "sparse-opt/Codegen/Common/SharedLibrary.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;
using sparse_opt::ByteProduct;

//===----------------------------------------------------------------------===//
// Instruction sets
//===----------------------------------------------------------------------===//

namespace {
struct Description {
  InstructionSet instructions;
  /// The set that it extends, and the processor feature that it adds.
  InstructionSet base;
  StringLiteral feature;
  int64_t lanes;
  ByteProduct product;
};
} // namespace

/// The better sets come first.
static constexpr Description kDescriptions[] = {
    {InstructionSet::AVX512VNNI, InstructionSet::AVX512, "avx512vnni", 16,
     ByteProduct::OffsetActivations},
    {InstructionSet::AVX512, InstructionSet::AVX2, "avx512bw", 16,
     ByteProduct::Magnitudes},
    {InstructionSet::AVXVNNI, InstructionSet::AVX2, "avxvnni", 8,
     ByteProduct::OffsetActivations},
    {InstructionSet::AVX2, InstructionSet::Portable, "avx2", 8,
     ByteProduct::Magnitudes},
    {InstructionSet::NeonDot, InstructionSet::Neon, "dotprod", 4,
     ByteProduct::Signed},
    {InstructionSet::Neon, InstructionSet::Portable, "neon", 4,
     ByteProduct::Signed}};

static const Description &describe(InstructionSet instructions) {
  return *llvm::find_if(kDescriptions, [&](const Description &description) {
    return description.instructions == instructions;
  });
}

ByteProduct cpu::getByteProduct(InstructionSet instructions) {
  if (instructions == InstructionSet::Portable)
    return ByteProduct::OffsetActivations;
  return describe(instructions).product;
}

FailureOr<VectorTarget> VectorTarget::get(Location loc, unsigned lanesOption,
                                          StringRef name) {
  FailureOr<int64_t> lanes = getVectorLanes(loc, lanesOption);
  if (failed(lanes))
    return failure();
  if (name.empty()) {
    HostProcessor processor = HostProcessor::getNative();
    for (const Description &description : kDescriptions)
      if (description.lanes == *lanes && processor.has(description.feature))
        return VectorTarget{description.instructions, *lanes};
    return VectorTarget{InstructionSet::Portable, *lanes};
  }

  std::optional<InstructionSet> instructions = symbolizeInstructionSet(name);
  if (!instructions)
    return emitError(loc) << "unknown instruction set '" << name << "'";
  if (instructions == InstructionSet::Portable)
    return VectorTarget{*instructions, *lanes};
  int64_t ownLanes = describe(*instructions).lanes;
  if (lanesOption != 0 && lanesOption != ownLanes)
    return emitError(loc) << "a vector of " << name << " has " << ownLanes
                          << " lanes, not " << lanesOption;
  return VectorTarget{*instructions, ownLanes};
}

bool VectorTarget::includes(InstructionSet other) const {
  InstructionSet set = instructions;
  while (set != other && set != InstructionSet::Portable)
    set = describe(set).base;
  return set == other;
}

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

bool VectorUnit::isX86() const {
  return VectorTarget{instructions, lanes}.includes(InstructionSet::AVX2);
}

bool VectorUnit::sumsPairs() const {
  return getByteProduct(instructions) == ByteProduct::Magnitudes;
}

VectorType VectorUnit::getType(Type elementType) const {
  return VectorType::get(lanes * 32 / elementType.getIntOrFloatBitWidth(),
                         elementType);
}

Value VectorUnit::constant(Type elementType, ArrayRef<int64_t> pattern) const {
  VectorType type = getType(elementType);
  SmallVector<APInt> elements;
  for (int64_t i = 0; i < type.getNumElements(); ++i)
    elements.emplace_back(type.getElementTypeBitWidth(),
                          pattern[i % pattern.size()]);
  return arith::ConstantOp::create(b, DenseElementsAttr::get(type, elements));
}

Value VectorUnit::bitcast(Value vector, Type elementType) const {
  return b.createOrFold<vector::BitCastOp>(getType(elementType), vector);
}

Value VectorUnit::call(const Twine &intrinsic, Type elementType,
                       ValueRange operands) const {
  return LLVM::CallIntrinsicOp::create(b, getType(elementType),
                                       b.getStringAttr("llvm." + intrinsic),
                                       operands)
      .getResult(0);
}

//===----------------------------------------------------------------------===//
// Shuffles
//===----------------------------------------------------------------------===//

Value VectorUnit::repeat(Pointer address, int64_t count) const {
  // In this form it becomes one broadcasting load.
  int64_t bits = count * address.getElementType().getIntOrFloatBitWidth();
  Type word = b.getIntegerType(std::min<int64_t>(bits, 64));
  int64_t words = llvm::divideCeilSigned(bits, 64);
  Value loaded = address.as(word).load(words);
  SmallVector<int64_t> mask;
  for (int64_t i = 0; i < getType(word).getNumElements(); ++i)
    mask.push_back(i % words);
  return bitcast(vector::ShuffleOp::create(b, loaded, loaded, mask),
                 address.getElementType());
}

Value VectorUnit::pickBySelecting(Pointer table, int64_t size,
                                  Value indices) const {
  auto type = cast<VectorType>(indices.getType());
  auto splat = [&](int64_t index) {
    return b.splat((table + index).load(), type.getNumElements());
  };
  Value picked = splat(0);
  for (int64_t index = 1; index < size; ++index) {
    Value isChosen =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, indices,
                              constant(type.getElementType(), index));
    picked = arith::SelectOp::create(b, isChosen, splat(index), picked);
  }
  return picked;
}

Value VectorUnit::pickBytes(Pointer table, int64_t size, Value indices) const {
  if (instructions == InstructionSet::Portable)
    return pickBySelecting(table, size, indices);
  StringRef intrinsic = !isX86()     ? "aarch64.neon.tbl1"
                        : lanes == 8 ? "x86.avx2.pshuf.b"
                                     : "x86.avx512.pshuf.b.512";
  return call(intrinsic, b.getI8Type(), {repeat(table, size), indices});
}

Value VectorUnit::pickFloats(Pointer table, Value indices) const {
  Type i8 = b.getI8Type(), i32 = b.getI32Type();
  if (isX86())
    return call(lanes == 8 ? "x86.avx.vpermilvar.ps.256"
                           : "x86.avx512.vpermilvar.ps.512",
                b.getF32Type(), {repeat(table, 4), indices});

  indices = arith::AndIOp::create(b, indices, constant(i32, 3));
  if (instructions == InstructionSet::Portable)
    return pickBySelecting(table, 4, indices);
  Value first = arith::MulIOp::create(b, indices, constant(i32, 0x04040404));
  Value bytes =
      arith::AddIOp::create(b, bitcast(first, i8), constant(i8, {0, 1, 2, 3}));
  return bitcast(pickBytes(table.as(i8), 16, bytes), b.getF32Type());
}

//===----------------------------------------------------------------------===//
// Dot products
//===----------------------------------------------------------------------===//

static Value addNeighbours(CodeBuilder &b, Value terms) {
  auto halves = vector::DeinterleaveOp::create(b, terms);
  return arith::AddIOp::create(b, halves.getRes1(), halves.getRes2());
}

Value VectorUnit::dotByWidening(Value sums, Value lhs, Value rhs) const {
  auto widenBytes = [&](Value bytes, bool isSigned) -> Value {
    Type type = cast<VectorType>(bytes.getType()).clone(b.getI32Type());
    if (isSigned)
      return arith::ExtSIOp::create(b, type, bytes);
    return arith::ExtUIOp::create(b, type, bytes);
  };
  Value products = arith::MulIOp::create(
      b, widenBytes(lhs, getByteProduct(instructions) == ByteProduct::Signed),
      widenBytes(rhs, true));
  return arith::AddIOp::create(b, sums,
                               addNeighbours(b, addNeighbours(b, products)));
}

Value VectorUnit::multiplyPairs(Value lhs, Value rhs) const {
  return call(lanes == 8 ? "x86.avx2.pmadd.ub.sw" : "x86.avx512.pmaddubs.w.512",
              b.getI16Type(), {lhs, rhs});
}

Value VectorUnit::dot(Value sums, Value lhs, Value rhs) const {
  if (sumsPairs())
    return arith::AddIOp::create(b, sums, widen(multiplyPairs(lhs, rhs)));
  if (isX86())
    return call("x86.avx512.vpdpbusd." + Twine(lanes * 32), b.getI32Type(),
                {sums, lhs, rhs});
  if (instructions == InstructionSet::NeonDot)
    return call("aarch64.neon.sdot", b.getI32Type(), {sums, lhs, rhs});
  return dotByWidening(sums, lhs, rhs);
}

VectorType VectorUnit::getShortSumsType() const {
  return getType(b.getIntegerType(sumsPairs() ? 16 : 32));
}

Value VectorUnit::dotShort(Value sums, Value lhs, Value rhs) const {
  if (!sumsPairs())
    return dot(sums, lhs, rhs);
  return arith::AddIOp::create(b, sums, multiplyPairs(lhs, rhs));
}

Value VectorUnit::widen(Value sums) const {
  if (!sumsPairs())
    return sums;
  return dotHalves(constant(b.getI32Type(), 0), sums,
                   constant(b.getI16Type(), 1));
}

Value VectorUnit::dotHalves(Value sums, Value lhs, Value rhs) const {
  if (isX86())
    return b.createOrFold<arith::AddIOp>(
        call(lanes == 8 ? "x86.avx2.pmadd.wd" : "x86.avx512.pmaddw.d.512",
             b.getI32Type(), {lhs, rhs}),
        sums);
  auto type = VectorType::get(2 * lanes, b.getI32Type());
  Value products =
      arith::MulIOp::create(b, arith::ExtSIOp::create(b, type, lhs),
                            arith::ExtSIOp::create(b, type, rhs));
  return arith::AddIOp::create(b, sums, addNeighbours(b, products));
}
