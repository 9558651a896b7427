//===- SpQRQuantizer.h - Finds the codes of SpQR ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_SPQRQUANTIZER_H
#define SPARSE_OPT_COMPRESSION_SPQRQUANTIZER_H

#include "sparse-opt/Compression/ErrorFeedback.h"
#include "sparse-opt/Compression/SpQR.h"

namespace sparse_opt::spqr {

/// Encodes `weight`, with its columns in the order of `feedback`, and replaces
/// it by the decoded values. At most `outlierShare` of them are outliers.
///
/// The weight must be finite. If it exceeds the range of `f16`, the result is
/// not.
EncodedMatrix quantize(Matrix &weight, const ErrorFeedback &feedback,
                       double outlierShare);

} // namespace sparse_opt::spqr

#endif // SPARSE_OPT_COMPRESSION_SPQRQUANTIZER_H
