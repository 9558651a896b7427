//===- Version.h - The release number ---------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_VERSION_H
#define SPARSE_OPT_VERSION_H

/// CMake and the Python package read the version from this line.
#define SPARSE_OPT_VERSION "0.1.0"

/// What `--version` prints.
#define SPARSE_OPT_VERSION_LINE "sparse-opt version " SPARSE_OPT_VERSION "\n"

#endif // SPARSE_OPT_VERSION_H
