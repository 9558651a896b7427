//===- AllocationWatch.cpp - Notices exhausted memory ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "AllocationWatch.h"

#include "llvm/Support/ErrorHandling.h"

#include <atomic>
#include <mutex>
#include <new>

using namespace mlir::asp;

static std::atomic<int64_t> numFailures = 0;

[[noreturn]] static void failAllocation() {
  ++numFailures;
  throw std::bad_alloc();
}

AllocationWatch::AllocationWatch() : failuresBefore(numFailures) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    if (std::get_new_handler())
      return;
    std::set_new_handler(failAllocation);
    llvm::install_bad_alloc_error_handler(
        [](void *, const char *, bool) { failAllocation(); });
  });
}

void AllocationWatch::throwIfAnyFailed() const {
  if (numFailures != failuresBefore)
    throw std::bad_alloc();
}
