//===- AllAttrs.td - Every attribute of the dialect --------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The dialect's parser and printer are generated from this file.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_ALLATTRS_TD
#define SPARSE_OPT_DIALECT_ASP_IR_ALLATTRS_TD

include "sparse-opt/Dialect/ASP/IR/ASPAttrs.td"
include "sparse-opt/Dialect/ASP/IR/StripSchedule.td"

#endif // SPARSE_OPT_DIALECT_ASP_IR_ALLATTRS_TD
