//===- HopperInstructions.h - The instructions that sm_90a adds -*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each function is one instruction or a short idiom. A `barrier` is the address
// of an `mbarrier` in the block's shared memory.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_HOPPERINSTRUCTIONS_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_HOPPERINSTRUCTIONS_H

#include "DeviceBuilder.h"

namespace mlir::asp::hopper {

/// The bytes of each row of a box that `copyBox` moves and `wgmma` reads.
inline constexpr int64_t kBoxRowBytes = 128;
/// A box starts at a multiple of this many bytes, after which its permutation
/// of chunks repeats.
inline constexpr int64_t kBoxAlignment = 8 * kBoxRowBytes;

/// True in one lane of the warp, in a way that ptxas recognises.
Value electLane(DeviceBuilder &builder);
/// Has a warpgroup give up registers, or wait for more, so that each of its
/// threads has `count`.
void setRegisters(DeviceBuilder &builder, int64_t count, bool grow);

/// The same address in the shared memory of another block of the cluster.
Pointer inBlock(DeviceBuilder &builder, Pointer shared, Int rank);
/// Waits for all threads of the cluster, and orders their memory accesses. If
/// `relaxed`, it orders only what `publishBarriers` did.
void clusterBarrier(DeviceBuilder &builder, bool relaxed = false);

void initializeBarrier(DeviceBuilder &builder, Pointer barrier,
                       int64_t arrivals);
/// Follows the initialisation of barriers, before the block or the cluster
/// meets.
void publishBarriers(DeviceBuilder &builder);
/// The barrier may also be another block's.
void arrive(DeviceBuilder &builder, Pointer barrier);
/// Arrives, and makes the phase wait for copies of that many bytes too.
void arriveExpecting(DeviceBuilder &builder, Pointer barrier, int64_t bytes);
/// Waits until the last phase of the given parity is complete.
void awaitPhase(DeviceBuilder &builder, Pointer barrier, Int parity);

void prefetchTensorMap(DeviceBuilder &builder, Value tensorMap);
/// Starts to copy whole chunks from global to shared memory.
void copyBytes(DeviceBuilder &builder, Pointer to, Pointer from, int64_t bytes,
               Pointer barrier);
/// Starts to copy a box of the matrix that `tensorMap` describes, with zeros
/// beyond its edges. Each of the cluster's first `numBlocks` gets it at the
/// same address, and counts its bytes on its own barrier.
void copyBox(DeviceBuilder &builder, Pointer to, Value tensorMap, Int row,
             Int byte, Pointer barrier, int64_t numBlocks);

/// Describes the rows of a box from one of their bytes on, as operand B.
Value describeRows(DeviceBuilder &builder, Pointer box, int64_t byte);
/// Has a warpgroup start to add a product to `sums`, and returns those. Each
/// warp gives 16 rows in `a`, and gets two sums for every four rows of `b`.
/// With `metadata` it is sparse.
Values wgmma(DeviceBuilder &builder, Type type, ValueRange a, Value b,
             ValueRange sums, Value metadata, int64_t selector);
/// Comes between any other use of a register and a `wgmma` that uses it.
void fenceWgmma(DeviceBuilder &builder);
/// Closes a group of `wgmma`s.
void commitWgmma(DeviceBuilder &builder);
/// Waits until at most the warp's last `pending` groups are left.
void waitForWgmma(DeviceBuilder &builder, int64_t pending);

} // namespace mlir::asp::hopper

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_HOPPERINSTRUCTIONS_H
