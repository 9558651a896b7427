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

/// If all `products` have a matrix as their weight, with one dimension for
/// features and the same other one to sum over: that other one.
std::optional<int64_t> getLinearInputDim(ArrayRef<MaskedMatmulOp> products);

/// Copies the components of `encoding`.
sparse_opt::spqr::EncodedMatrix getMatrix(SpQRAttr encoding);

/// Encodes a weight of type `type`, whose dimension `dim` is the columns of
/// `matrix`. The names of the blobs start with `name`.
SpQRAttr createSpQR(RankedTensorType type, int64_t dim,
                    const sparse_opt::spqr::EncodedMatrix &matrix,
                    StringRef name);

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_IR_SPQR_H
