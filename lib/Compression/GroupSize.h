//===- GroupSize.h - Group sizes as constants -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_COMPRESSION_GROUPSIZE_H
#define SPARSE_OPT_LIB_COMPRESSION_GROUPSIZE_H

#include <type_traits>

namespace sparse_opt {

/// Calls `function` with `size`, as a compile-time constant where it is common,
/// so that the loops over a group unroll.
template <typename Function>
void withGroupSize(unsigned size, Function function) {
  if (size == 4)
    return function(std::integral_constant<unsigned, 4>());
  if (size == 8)
    return function(std::integral_constant<unsigned, 8>());
  function(size);
}

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_COMPRESSION_GROUPSIZE_H
