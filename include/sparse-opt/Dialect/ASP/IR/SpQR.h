//===- SpQR.h - SpQR weights as plain arrays --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_SPQR_H
#define SPARSE_OPT_DIALECT_ASP_IR_SPQR_H

#include "sparse-opt/Compression/SpQR.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp {

/// Copies the components of `encoding`.
sparse_opt::spqr::Matrix getMatrix(SpQRAttr encoding);

/// Encodes a weight of type `type`, whose dimension `dim` is the columns of
/// `matrix`. The names of the blobs start with `name`.
SpQRAttr createSpQR(RankedTensorType type, int64_t dim,
                    const sparse_opt::spqr::Matrix &matrix, StringRef name);

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_IR_SPQR_H
