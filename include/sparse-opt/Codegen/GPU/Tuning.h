//===- Tuning.h - Choosing among GPU schedules ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A tool that tunes lists the candidates for a product, times each, and puts
// the times in a table, which `--asp-schedule-gpu` then prefers to its cost
// model. A table with one entry for a product forces that schedule.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_CODEGEN_GPU_TUNING_H
#define SPARSE_OPT_CODEGEN_GPU_TUNING_H

#include "sparse-opt/Compression/Fragments.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include <limits>

namespace mlir::asp {

/// All that the choice of a schedule depends on. A size may be
/// `ShapedType::kDynamic`, except in a table.
struct GPUProduct {
  std::string chip;
  sparse_opt::OperandFormat operands = sparse_opt::OperandFormat::F16;
  /// Whether the weight is known to the compiler, which then packs it.
  bool frozen = true;
  /// Whether it is frozen and has the pattern that sparse tensor cores need.
  bool sparse = false;
  /// For a weight of 4-bit codes, the columns that can share a stored scale:
  /// 16, 32, 64 or 128. Otherwise zero.
  int64_t group = 0;
  /// Whether those codes have no zero points.
  bool symmetric = false;
  /// Whether the weight is SpQR, and the operands have 16 bits.
  bool spqr = false;
  int64_t batches = 1, features = 0, depth = 0, tokens = 0;

  bool operator==(const GPUProduct &) const = default;
};

/// Every schedule that the compiler considers for a product of static sizes,
/// each with one tile, from the one that the cost model likes best.
SmallVector<GPUScheduleAttr> listGPUSchedules(MLIRContext *context,
                                              const GPUProduct &product);

/// How `schedule` has a frozen weight packed. Any other weight takes as much
/// shared memory as a dense one that is packed.
sparse_opt::FragmentLayout getFragmentLayout(sparse_opt::OperandFormat format,
                                             GPUScheduleAttr schedule);

/// Times of schedules. docs/gpu-tuning.md describes the file.
struct TuningTable {
  struct Entry {
    GPUProduct product;
    /// It has one tile.
    GPUScheduleAttr schedule;
    /// Infinite if it has not been timed.
    double microseconds = std::numeric_limits<double>::infinity();
  };

  /// Reports a file that is malformed, or in which a schedule cannot compute
  /// its product, as a diagnostic.
  static FailureOr<TuningTable> read(StringRef path, MLIRContext *context);
  void print(raw_ostream &os) const;

  /// The fastest schedule among the entries for `product`, or else among those
  /// with the nearest number of tokens that rounds up to the same power of two.
  /// With `sparse`, only schedules of that kind count. Null if there is none.
  GPUScheduleAttr lookUp(const GPUProduct &product,
                         std::optional<bool> sparse = std::nullopt) const;

  std::vector<Entry> entries;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_CODEGEN_GPU_TUNING_H
