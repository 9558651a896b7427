//===- Permutation.h - Orders channels for N:M pruning ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_PERMUTATION_H
#define SPARSE_OPT_COMPRESSION_PERMUTATION_H

#include "sparse-opt/Compression/Masks.h"
#include "sparse-opt/Compression/Matrix.h"

namespace sparse_opt {

/// The sum of the highest `scores` that `pattern` keeps in each row, if column
/// `order[i]` is at position `i`. A last, shorter group does not count.
double getKeptScore(ConstBlock scores, GroupPattern pattern,
                    std::span<const int64_t> order);

/// Searches for an order that raises `getKeptScore`. `scores` are not negative.
/// The result depends on nothing else, is never worse than the present order,
/// and is that one if it loses next to nothing. The time is linear in the
/// number of scores.
std::vector<int64_t> findChannelOrder(ConstBlock scores, GroupPattern pattern);

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_PERMUTATION_H
