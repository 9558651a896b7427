//===- HostBuffer.cpp - Memory that only grows ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/HostBuffer.h"

#include "sparse-opt/Runtime/ABI.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Support/HugePages.h"

#include <algorithm>
#include <sys/sysinfo.h>

using namespace sparse_opt;

/// The kernel may promise more than this, and kill the process that uses it.
static int64_t getMachineMemory() {
  struct sysinfo info;
  if (sysinfo(&info))
    return INT64_MAX;
  return (info.totalram + info.totalswap) * info.mem_unit;
}

void *HostBuffer::reserve(int64_t size) {
  if (memory && size <= capacity)
    return memory.get();

  memory.reset();
  capacity = 0;
  size = std::max<int64_t>(size, 1);
  // Kernels stride through large buffers, and would miss the TLB all the time.
  bool isHuge = size >= kHugePageBytes;
  void *start;
  if (size > getMachineMemory() ||
      posix_memalign(&start, isHuge ? kHugePageBytes : abi::kBufferAlignment,
                     size))
    throw Error("out of memory: these inputs need a buffer of ", size,
                " bytes");
  memory.reset(static_cast<char *>(start));
  preferHugePages({memory.get(), size_t(size)});
  capacity = size;
  return start;
}

bool HostBuffer::contains(const void *pointer) const {
  return reinterpret_cast<uintptr_t>(pointer) -
             reinterpret_cast<uintptr_t>(memory.get()) <
         static_cast<uintptr_t>(capacity);
}
