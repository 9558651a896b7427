//===- Statistics.h - What calibration attaches to an observer --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_STATISTICS_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_STATISTICS_H

#include "sparse-opt/Compression/Observers.h"
#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h"

namespace mlir::asp {

/// The `statistics` attribute of an `asp.observe`.
struct Statistics {
  /// Of the magnitudes in each channel.
  std::vector<float> maxima, means;
  sparse_opt::Histogram histogram;

  /// Nothing if the attribute is absent, or lacks a figure for some channel.
  static std::optional<Statistics> read(ObserveOp op);
  void attachTo(ObserveOp op) const;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_STATISTICS_H
