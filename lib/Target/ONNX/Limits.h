//===- Limits.h - Limits on imported models ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A small file can describe a huge model, through calls, loops and computed
// shapes. docs/limits.md lists these.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_TARGET_ONNX_LIMITS_H
#define SPARSE_OPT_LIB_TARGET_ONNX_LIMITS_H

#include <cstddef>
#include <cstdint>

namespace mlir::asp {

/// With functions inlined and loops unrolled.
inline constexpr int64_t kMaxNodes = 1 << 18;
/// The inputs of a node, and likewise its outputs.
inline constexpr int kMaxOperands = 1 << 14;
/// Of calls and subgraphs together.
inline constexpr int kMaxNesting = 64;
/// What inlining may copy, beyond the size of the model itself.
inline constexpr int64_t kMaxInlinedBytes = 1 << 28;
/// Of one loop. Each iteration adds its kernels to the model.
inline constexpr int64_t kMaxIterations = 1024;
/// Branches and iterations in all, since loops that nest multiply.
inline constexpr int64_t kMaxSubgraphs = 1 << 14;
/// Few enough that a size in bytes cannot overflow.
inline constexpr int kMaxElementsLog2 = 48;
/// The terms, and the factors in each, of the polynomial that counts the
/// elements of a tensor with dynamic sizes.
inline constexpr size_t kMaxTerms = 1024, kMaxDegree = 64;

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_TARGET_ONNX_LIMITS_H
