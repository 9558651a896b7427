//===- HopperInstructions.cpp - The instructions that sm_90a adds ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "HopperInstructions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;

static Type getClusterAddressType(DeviceBuilder &builder) {
  return builder.getType<LLVM::LLVMPointerType>(
      unsigned(NVVM::NVVMMemorySpace::SharedCluster));
}

/// The block's own shared memory, as the cluster addresses it.
static Value toClusterAddress(DeviceBuilder &builder, Pointer shared) {
  Value offset = LLVM::PtrToIntOp::create(builder, builder.getI64Type(),
                                          shared.getAddress());
  return LLVM::IntToPtrOp::create(builder, getClusterAddressType(builder),
                                  offset);
}

Value hopper::electLane(DeviceBuilder &builder) {
  return NVVM::ElectSyncOp::create(builder, builder.getI1Type(), Value());
}

void hopper::setRegisters(DeviceBuilder &builder, int64_t count, bool grow) {
  NVVM::SetMaxRegisterOp::create(builder, count,
                                 grow ? NVVM::SetMaxRegisterAction::increase
                                      : NVVM::SetMaxRegisterAction::decrease);
}

//===----------------------------------------------------------------------===//
// Clusters and barriers
//===----------------------------------------------------------------------===//

Pointer hopper::inBlock(DeviceBuilder &builder, Pointer shared, Int rank) {
  return {builder,
          NVVM::MapaOp::create(builder, getClusterAddressType(builder),
                               shared.getAddress(),
                               rank.cast(builder.getI32Type())),
          shared.getElementType()};
}

void hopper::clusterBarrier(DeviceBuilder &builder, bool relaxed) {
  if (relaxed)
    NVVM::ClusterArriveRelaxedOp::create(builder, /*aligned=*/UnitAttr());
  else
    NVVM::ClusterArriveOp::create(builder, /*aligned=*/UnitAttr());
  NVVM::ClusterWaitOp::create(builder, /*aligned=*/UnitAttr());
}

void hopper::initializeBarrier(DeviceBuilder &builder, Pointer barrier,
                               int64_t arrivals) {
  NVVM::MBarrierInitOp::create(builder, barrier.getAddress(),
                               builder.int32(arrivals), /*predicate=*/Value());
}

void hopper::publishBarriers(DeviceBuilder &builder) {
  NVVM::FenceMbarrierInitOp::create(builder);
}

void hopper::arrive(DeviceBuilder &builder, Pointer barrier) {
  NVVM::MBarrierArriveOp::create(builder, TypeRange(), barrier.getAddress(),
                                 /*count=*/Value());
}

void hopper::arriveExpecting(DeviceBuilder &builder, Pointer barrier,
                             int64_t bytes) {
  NVVM::MBarrierArriveExpectTxOp::create(
      builder, TypeRange(), barrier.getAddress(), builder.int32(bytes),
      NVVM::MemScopeKind::CTA, /*relaxed=*/false, /*predicate=*/Value());
}

void hopper::awaitPhase(DeviceBuilder &builder, Pointer barrier, Int parity) {
  auto loop = scf::WhileOp::create(builder, TypeRange(), ValueRange());
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&loop.getBefore());
  Value complete = NVVM::MBarrierTryWaitOp::create(
      builder, builder.getI1Type(), barrier.getAddress(),
      parity.cast(builder.getI32Type()), /*ticks=*/Value());
  scf::ConditionOp::create(builder, builder.negate(complete), ValueRange());
  builder.createBlock(&loop.getAfter());
  scf::YieldOp::create(builder);
}

//===----------------------------------------------------------------------===//
// Bulk copies
//===----------------------------------------------------------------------===//

void hopper::prefetchTensorMap(DeviceBuilder &builder, Value tensorMap) {
  NVVM::PrefetchOp::create(builder, /*cacheLevel=*/nullptr,
                           /*evictPriority=*/nullptr, tensorMap,
                           /*predicate=*/Value(), /*tensormap=*/true);
}

void hopper::copyBytes(DeviceBuilder &builder, Pointer to, Pointer from,
                       int64_t bytes, Pointer barrier) {
  NVVM::CpAsyncBulkGlobalToSharedClusterOp::create(
      builder, toClusterAddress(builder, to), from.getAddress(),
      barrier.getAddress(), builder.int32(bytes), /*multicastMask=*/Value(),
      /*l2CacheHint=*/Value());
}

void hopper::copyBox(DeviceBuilder &builder, Pointer to, Value tensorMap,
                     Int row, Int byte, Pointer barrier, int64_t numBlocks) {
  Value blocks;
  if (numBlocks > 1)
    blocks = arith::ConstantIntOp::create(builder, (1 << numBlocks) - 1,
                                          /*width=*/16);
  Type i32 = builder.getI32Type();
  NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
      builder, toClusterAddress(builder, to), tensorMap,
      Values{byte.cast(i32), row.cast(i32)}, barrier.getAddress(),
      /*im2colOffsets=*/ValueRange(), blocks, /*l2CacheHint=*/Value(),
      NVVM::TMALoadMode::TILE, /*isCTAOnly=*/false, /*group=*/nullptr,
      /*predicate=*/Value());
}

//===----------------------------------------------------------------------===//
// wgmma
//===----------------------------------------------------------------------===//

/// The fields are those of the PTX ISA's matrix descriptor, in units of a
/// chunk.
Value hopper::describeRows(DeviceBuilder &builder, Pointer box, int64_t byte) {
  constexpr int64_t kAddressRange = 1 << 18;
  constexpr int64_t kUnusedLeadingOffset = int64_t(1) << 16;
  constexpr int64_t kStrideOffset = kBoxAlignment / kChunkBytes << 32;
  constexpr int64_t kSwizzle128 = int64_t(1) << 62;
  Int address = builder.wrap(LLVM::PtrToIntOp::create(
      builder, builder.getI32Type(), box.getAddress()));
  Int low = address % kAddressRange / kChunkBytes +
            (byte / kChunkBytes + kUnusedLeadingOffset);
  return low.cast(builder.getI64Type()) + (kStrideOffset | kSwizzle128);
}

/// NVVM's op is dense, and takes operand A only from shared memory.
Values hopper::wgmma(DeviceBuilder &builder, Type type, ValueRange a, Value b,
                     ValueRange sums, Value metadata, int64_t selector) {
  int64_t next = 0;
  auto name = [&](size_t count) {
    SmallVector<std::string> names;
    while (names.size() < count)
      names.push_back("$" + std::to_string(next++));
    return llvm::join(names, ", ");
  };
  std::string operands = "{" + name(sums.size()) + "}, ";
  next += std::ssize(sums);
  operands += "{" + name(a.size()) + "}, ";
  operands += name(1);
  if (metadata)
    operands += ", " + name(1) + ", " + std::to_string(selector);

  // The product is added, neither factor is negated, and B is not transposed.
  unsigned bits = type.getIntOrFloatBitWidth();
  operands += type.isInteger() ? ", 1"
              : bits == 8      ? ", 1, 1, 1"
                               : ", 1, 1, 1, 0";
  StringRef types = type.isInteger() ? "s32.s8.s8"
                    : bits == 8      ? "f32.e4m3.e4m3"
                    : type.isF16()   ? "f32.f16.f16"
                                     : "f32.bf16.bf16";
  Values inputs(a);
  inputs.push_back(b);
  if (metadata)
    inputs.push_back(metadata);
  return builder.callAssembly(
      llvm::formatv("wgmma.mma_async{0}.sync.aligned.m64n{1}k{2}.{3} {4};",
                    metadata ? ".sp" : "", 2 * sums.size(),
                    (metadata ? 512 : 256) / bits, types, operands)
          .str(),
      sums, inputs);
}

void hopper::fenceWgmma(DeviceBuilder &builder) {
  NVVM::WgmmaFenceAlignedOp::create(builder);
}

void hopper::commitWgmma(DeviceBuilder &builder) {
  NVVM::WgmmaGroupSyncAlignedOp::create(builder);
}

void hopper::waitForWgmma(DeviceBuilder &builder, int64_t pending) {
  NVVM::WgmmaWaitGroupSyncOp::create(builder, pending);
}
