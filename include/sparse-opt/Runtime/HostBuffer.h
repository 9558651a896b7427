//===- HostBuffer.h - Memory that only grows --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_HOSTBUFFER_H
#define SPARSE_OPT_RUNTIME_HOSTBUFFER_H

#include <cstdint>
#include <cstdlib>
#include <memory>

namespace sparse_opt {

/// Uninitialised host memory at `abi::kBufferAlignment`, kept between calls.
class HostBuffer {
public:
  /// Returns room for `size` bytes. Growing drops the contents, and throws
  /// `Error` if there is not enough memory.
  void *reserve(int64_t size);

  bool contains(const void *pointer) const;

private:
  struct Free {
    void operator()(char *pointer) const { std::free(pointer); }
  };

  std::unique_ptr<char, Free> memory;
  int64_t capacity = 0;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_HOSTBUFFER_H
