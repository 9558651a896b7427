//===- Groups.h - What the pruners share ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_COMPRESSION_SOLVERS_GROUPS_H
#define SPARSE_OPT_LIB_COMPRESSION_SOLVERS_GROUPS_H

#include "sparse-opt/Compression/Pruners.h"

namespace sparse_opt {

/// Sets `mask` to keep the highest `scores` of each group. Of two equal scores
/// the later one wins.
void keepHighest(ConstBlock scores, GroupPattern pattern, Block mask);

/// Sets the entries that `mask` drops to +0.0.
inline void applyMask(std::span<float> values, std::span<const float> mask) {
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = mask[i] != 0 ? values[i] : 0.0f;
}

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_COMPRESSION_SOLVERS_GROUPS_H
