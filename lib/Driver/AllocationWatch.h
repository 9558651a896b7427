//===- AllocationWatch.h - Notices exhausted memory -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_ALLOCATIONWATCH_H
#define SPARSE_OPT_LIB_DRIVER_ALLOCATIONWATCH_H

#include <cstdint>

namespace mlir::asp {

/// Unless the program has a handler of its own, as the tools do, a failed
/// allocation throws `std::bad_alloc`, in LLVM too. But LLVM's thread pool
/// drops exceptions, so a pass whose task has thrown seems to have succeeded.
class AllocationWatch {
public:
  AllocationWatch();

  /// Covers every thread, since the watch was made.
  void throwIfAnyFailed() const;

private:
  int64_t failuresBefore;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_ALLOCATIONWATCH_H
