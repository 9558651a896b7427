//===- Dialect.h - C API of the dialect -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Ops are built, and passes are run, through MLIR's own C API.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_INCLUDE_SPARSE_OPT_C_DIALECT_H
#define SPARSE_OPT_INCLUDE_SPARSE_OPT_C_DIALECT_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(ASP, asp);

/// Makes the passes and pipelines known to `mlirParsePassPipeline`. Further
/// calls do nothing.
MLIR_CAPI_EXPORTED void mlirRegisterASPPasses(void);

MLIR_CAPI_EXPORTED bool mlirAttributeIsAASPPatternAttr(MlirAttribute attr);
MLIR_CAPI_EXPORTED MlirTypeID mlirASPPatternAttrGetTypeID(void);

/// The pattern that keeps `kept` of every `groupSize` entries. If there is
/// none, reports that at `loc` and returns null.
MLIR_CAPI_EXPORTED MlirAttribute mlirASPPatternAttrGetChecked(
    MlirLocation loc, unsigned kept, unsigned groupSize, bool isTransposable);

/// These two are zero for a dense or unstructured pattern.
MLIR_CAPI_EXPORTED unsigned mlirASPPatternAttrGetKept(MlirAttribute attr);
MLIR_CAPI_EXPORTED unsigned mlirASPPatternAttrGetGroupSize(MlirAttribute attr);
MLIR_CAPI_EXPORTED bool mlirASPPatternAttrIsDense(MlirAttribute attr);
MLIR_CAPI_EXPORTED bool mlirASPPatternAttrIsTransposable(MlirAttribute attr);

#ifdef __cplusplus
}
#endif

#endif // SPARSE_OPT_INCLUDE_SPARSE_OPT_C_DIALECT_H
