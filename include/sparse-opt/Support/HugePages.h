//===- HugePages.h - Advice on large buffers --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_SUPPORT_HUGEPAGES_H
#define SPARSE_OPT_SUPPORT_HUGEPAGES_H

#include <cstdint>
#include <memory>
#include <span>
#include <sys/mman.h>

namespace sparse_opt {

inline constexpr int64_t kHugePageBytes = 2 << 20;

/// Asks the kernel to back with huge pages as much of `bytes` as it can.
inline void preferHugePages(std::span<char> bytes) {
  void *start = bytes.data();
  size_t size = bytes.size();
  if (std::align(kHugePageBytes, kHugePageBytes, start, size))
    madvise(start, size, MADV_HUGEPAGE);
}

} // namespace sparse_opt

#endif // SPARSE_OPT_SUPPORT_HUGEPAGES_H
