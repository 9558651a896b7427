//===- SpQR.h - Gives weights the SpQR encoding -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_SPQR_H
#define SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_SPQR_H

#include "sparse-opt/Compression/SpQRQuantizer.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

namespace mlir::asp {

/// The weights that `--asp-quantize-spqr` would encode. The others are told why
/// not. It is an error if that leaves `module` without any SpQR weight.
FailureOr<SmallVector<Weight>>
chooseSpQRWeights(ModuleOp module, const QuantizeSpQRPassOptions &options);

/// Gives one of those the encoding that `quantize` finds for its matrix, and
/// records that with the `remark`.
LogicalResult encodeSpQR(
    const Weight &weight,
    function_ref<sparse_opt::spqr::EncodedMatrix(sparse_opt::Matrix)> quantize,
    StringRef remark = "");

} // namespace mlir::asp

#endif // SPARSE_OPT_DIALECT_ASP_TRANSFORMS_QUANTIZATION_SPQR_H
