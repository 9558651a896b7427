//===- Statistics.cpp - What calibration attaches to an observer ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Statistics.h"

using namespace mlir;
using namespace mlir::asp;

std::optional<Statistics> Statistics::read(ObserveOp op) {
  DictionaryAttr fields = op.getStatisticsAttr();
  if (!fields)
    return std::nullopt;
  int64_t numChannels = op.getType().getDimSize(op.getAxis());
  auto maxima = fields.getAs<DenseF32ArrayAttr>("max");
  auto means = fields.getAs<DenseF32ArrayAttr>("mean");
  if (!maxima || !means || maxima.size() != numChannels ||
      means.size() != numChannels)
    return std::nullopt;

  Statistics statistics = {maxima.asArrayRef(), means.asArrayRef()};
  auto counts = fields.getAs<DenseF64ArrayAttr>("histogram");
  auto limit = fields.getAs<FloatAttr>("limit");
  if (counts && limit && counts.size() == sparse_opt::Histogram::kNumBins)
    statistics.histogram = {counts.asArrayRef(), limit.getValueAsDouble()};
  else
    statistics.histogram.observe(statistics.maxima);
  return statistics;
}

void Statistics::attachTo(ObserveOp op) const {
  Builder builder(op.getContext());
  op.setStatisticsAttr(builder.getDictionaryAttr(
      {{"max", builder.getDenseF32ArrayAttr(maxima)},
       {"mean", builder.getDenseF32ArrayAttr(means)},
       {"histogram", builder.getDenseF64ArrayAttr(histogram.counts)},
       {"limit", builder.getF64FloatAttr(histogram.limit)}}));
}
