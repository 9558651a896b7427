//===- Tiles.h - What a tile asks of a GPU ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_TILES_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_TILES_H

#include "sparse-opt/Codegen/GPU/Tuning.h"

namespace mlir::asp {

/// A GPU architecture. Its counts and rates are those of a typical member, and
/// only steer the choice of schedules.
struct Chip {
  /// Null for an architecture without sparse tensor cores, which is reported if
  /// there is an `emitError`.
  static const Chip *find(StringRef name,
                          function_ref<InFlightDiagnostic()> emitError = {});

  StringRef name;
  bool hasFloat8;
  /// Whether it has `wgmma`, bulk copies and clusters.
  bool hasWarpgroups;
  /// The shared memory that a block can count on, wherever its code runs.
  int64_t sharedBytesPerBlock;
  int64_t sharedBytesPerMultiprocessor;
  int64_t multiprocessors;
  /// Dense 16-bit multiply-adds in a cycle of one multiprocessor.
  double multiplyAdds;
  /// The bytes that memory and the second-level cache deliver in a cycle.
  double memoryBytes, cacheBytes;
};

/// The threads that run a `wgmma` together.
inline constexpr int64_t kWarpgroupSize = 128;

/// The resources of a block, for the generator and the cost model alike.
struct TileResources {
  TileResources(const Chip &chip, sparse_opt::FragmentLayout layout,
                GPUTileAttr tile);

  /// The two parts of a stage.
  int64_t activationBytes, weightBytes;
  int64_t getStageBytes() const { return activationBytes + weightBytes; }

  /// Whether a block takes one tile after another. It then fills stages for the
  /// next while it stores results.
  bool persistent;
  /// Whether the splits of a tile are a cluster, and read one another's shared
  /// memory. Otherwise their sums meet in the runtime's scratch memory.
  bool splitsInCluster;
  int64_t clusterBlocks;

  /// Sums cross shared memory at `resultOffset`, `resultTokens` at a time, with
  /// `resultPitch` words from one token to the next.
  int64_t resultOffset, resultTokens, resultPitch;
  /// Where the `mbarrier`s of a `wgmma` tile are, two for each stage.
  int64_t barrierOffset;
  /// Where an SpQR loader spreads out outliers, for each fragment of each warp.
  int64_t decoderOffset;
  int64_t sharedBytes;

  /// All threads, and the first ones, which multiply.
  int64_t threads, workers;
  /// The blocks that fit a multiprocessor.
  int64_t residentBlocks;
  /// If not zero, the registers of each worker once the other threads have
  /// given up all but `kCopierRegisters` of theirs.
  int64_t workerRegisters = 0;
  static constexpr int64_t kCopierRegisters = 40;
};

/// Says why `tile` cannot compute `product`, or returns an empty string.
std::string findObstacle(const GPUProduct &product,
                         sparse_opt::FragmentLayout layout, GPUTileAttr tile);

/// The schedule of `tiles` that packs the weight of `product` most tightly,
/// with at most `maxScaleDepth` columns to a scale.
GPUScheduleAttr getSchedule(MLIRContext *context, const GPUProduct &product,
                            bool sparse, ArrayRef<GPUTileAttr> tiles,
                            int64_t minBlocks = 0, int64_t maxScaleDepth = 128);

/// Gives a schedule that a user wrote the packing that `product` allows.
GPUScheduleAttr completeSchedule(const GPUProduct &product,
                                 GPUScheduleAttr schedule);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_TILES_H
