//===- Interface.h - What a library was built for ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Compiled code takes the types and sizes of its tensors for granted. So a
// library records them, and the runtime refuses a manifest or weights that say
// otherwise.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_INTERFACE_H
#define SPARSE_OPT_RUNTIME_INTERFACE_H

#include "sparse-opt/Runtime/Manifest.h"

namespace sparse_opt {

/// The `uint64_t` in which a library exports `hashInterface`. Older libraries
/// lack it.
inline constexpr char kInterfaceSymbol[] = "sparse_opt_interface";

/// Covers the entry points, the state, the kernels, and the types and shapes of
/// `parameters`, which are in the manifest's order. It is part of the format,
/// so the same arguments must always give the same result.
uint64_t hashInterface(const Manifest &manifest,
                       std::span<const TensorView> parameters);

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_INTERFACE_H
