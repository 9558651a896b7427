//===- QuadMasks.h - N:4 masks, many at a time ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_COMPRESSION_QUADMASKS_H
#define SPARSE_OPT_LIB_COMPRESSION_QUADMASKS_H

#include "sparse-opt/Compression/WeightView.h"

namespace sparse_opt {

/// `MaskMethod::Magnitude1D` for groups of four.
void keepLargestOfFour(const WeightView &weight, unsigned kept,
                       std::span<uint8_t> mask);

/// `MaskMethod::Best2D` for blocks of four by four.
void keepBestOfSixteen(const WeightView &weight, unsigned kept,
                       std::span<uint8_t> mask);

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_COMPRESSION_QUADMASKS_H
