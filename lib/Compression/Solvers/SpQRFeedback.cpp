//===- SpQRFeedback.cpp - SpQR with error feedback ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Compression/SpQRQuantizer.h"

using namespace sparse_opt;

spqr::EncodedMatrix spqr::quantize(Matrix weight, const ErrorFeedback &feedback,
                                   double outlierShare) {
  Matrix factors(kTileSize, weight.columns);
  for (int64_t j = 0; j < weight.columns; ++j)
    for (int64_t i = j - j % kTileSize; i <= j; ++i)
      factors(i % kTileSize, j) = feedback.getFactor()(i, j);

  std::span<const int64_t> order = feedback.getOrder();
  EncodedMatrix result =
      quantize(permuteColumns(weight, order).all(), factors.all(), outlierShare,
               [&](const ErrorFeedback::Step &step) {
                 feedback.sweep(weight, kTileSize, step);
               });
  result.order.assign(order.begin(), order.end());
  return result;
}
