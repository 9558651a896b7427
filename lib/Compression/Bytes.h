//===- Bytes.h - Appends arrays to a packed weight --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_COMPRESSION_BYTES_H
#define SPARSE_OPT_LIB_COMPRESSION_BYTES_H

#include <vector>

namespace sparse_opt {

template <typename T>
void appendBytes(std::vector<char> &bytes, const std::vector<T> &values) {
  const auto *first = reinterpret_cast<const char *>(values.data());
  bytes.insert(bytes.end(), first, first + values.size() * sizeof(T));
}

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_COMPRESSION_BYTES_H
