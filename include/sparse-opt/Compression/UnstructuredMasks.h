//===- UnstructuredMasks.h - Masks over a whole tensor ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The masks of dense-sparse-dense training. Each is 1 where an entry is kept,
// and has as many entries as the weight.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_UNSTRUCTUREDMASKS_H
#define SPARSE_OPT_COMPRESSION_UNSTRUCTUREDMASKS_H

#include <cstddef>
#include <cstdint>
#include <span>

namespace sparse_opt {

/// How many of `size` entries a sparsity of `percent`, from 0 to 100, keeps.
/// It rounds down, and is exact for a percentage with at most six decimals.
size_t countKept(size_t size, double percent);

/// Keeps the `count` largest magnitudes. The later entry wins a tie, and a NaN
/// ranks largest.
void keepLargest(std::span<const float> weight, size_t count,
                 std::span<uint8_t> mask);

/// Keeps the magnitudes that are not below `threshold`.
void keepAtLeast(std::span<const float> weight, float threshold,
                 std::span<uint8_t> mask);

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_UNSTRUCTUREDMASKS_H
