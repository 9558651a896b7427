//===- CompileFlags.h - Flags that the tools share --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DRIVER_COMPILEFLAGS_H
#define SPARSE_OPT_DRIVER_COMPILEFLAGS_H

#include "sparse-opt/Driver/Compile.h"

#include "llvm/Support/CommandLine.h"

namespace mlir::asp {

/// Registers a command-line flag for each of the `CompileOptions` while it
/// lives.
class CompileFlags {
public:
  explicit CompileFlags(llvm::cl::OptionCategory &category);
  ~CompileFlags();

  /// Call it once the command line is parsed.
  CompileOptions getOptions() const;

private:
  struct Impl;
  std::unique_ptr<Impl> impl;
};

template <typename T>
std::optional<T> ifGiven(const llvm::cl::opt<T> &flag) {
  if (flag.getNumOccurrences() == 0)
    return std::nullopt;
  return flag.getValue();
}

} // namespace mlir::asp

#endif // SPARSE_OPT_DRIVER_COMPILEFLAGS_H
