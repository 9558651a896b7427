//===- SpQRQuantizer.h - Finds the codes of SpQR ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In a result, at most `outlierShare` of the weights are outliers. A weight
// must be finite. If it exceeds the range of `f16`, the result is not.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_SPQRQUANTIZER_H
#define SPARSE_OPT_COMPRESSION_SPQRQUANTIZER_H

#include "sparse-opt/Compression/ErrorFeedback.h"
#include "sparse-opt/Compression/SpQR.h"

namespace sparse_opt::spqr {

/// Encodes `weight` with its columns in the order of `feedback`. This one is
/// part of the solvers' library.
EncodedMatrix quantize(Matrix weight, const ErrorFeedback &feedback,
                       double outlierShare);

/// Encodes `weight` as if all inputs mattered alike, and were unrelated.
EncodedMatrix quantize(Matrix weight, double outlierShare);

/// What both have in common. `weight` is in the order in which `sweep` applies
/// its step, and `factors` has the 16x16 blocks along the diagonal of the
/// feedback's factor, side by side.
EncodedMatrix
quantize(ConstBlock weight, ConstBlock factors, double outlierShare,
         const std::function<void(const ErrorFeedback::Step &)> &sweep);

} // namespace sparse_opt::spqr

#endif // SPARSE_OPT_COMPRESSION_SPQRQUANTIZER_H
