//===- CostModel.h - The choice of a GPU schedule ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_COSTMODEL_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_COSTMODEL_H

#include "sparse-opt/Codegen/GPU/Tuning.h"

namespace mlir::asp {

/// Numbers of tokens that round up to the same power of two form a class, as do
/// all those beyond either end.
inline constexpr int64_t kFewestTokens = 8, kMostTokens = 8192;
inline int64_t getTokenClass(int64_t tokens) {
  return llvm::PowerOf2Ceil(std::clamp(tokens, kFewestTokens, kMostTokens));
}

/// The product once for each class of tokens that a launch may have, in
/// ascending order. Empty if another of its sizes is dynamic.
SmallVector<GPUProduct, 0> listTokenClasses(GPUProduct product);

struct ScheduleChoice {
  GPUScheduleAttr schedule;
  /// Whether the table had a say.
  bool tuned = false;
};

/// Takes what `table` knows of a product, and estimates the rest.
ScheduleChoice chooseSchedule(MLIRContext *context, const GPUProduct &product,
                              const TuningTable &table);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_COSTMODEL_H
