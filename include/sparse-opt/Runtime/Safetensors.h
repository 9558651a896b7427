//===- Safetensors.h - Tensor files -----------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Reads and writes the safetensors format: an eight-byte length, a JSON header
// of that length, and the data of the tensors with no gaps between them.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_SAFETENSORS_H
#define SPARSE_OPT_RUNTIME_SAFETENSORS_H

#include "sparse-opt/Runtime/Tensor.h"

#include <filesystem>
#include <memory>

namespace sparse_opt {

/// A validated, memory-mapped safetensors file. Copies share the mapping, and
/// the views are valid while any of them lives.
class SafetensorsFile {
public:
  /// Throws `Error` if the file is missing or malformed.
  explicit SafetensorsFile(const std::filesystem::path &path);

  /// The format does not promise that data is aligned, even to its element.
  const TensorMap &getTensors() const { return tensors; }

  /// Lets go of the memory that reading one of the file's tensors has made
  /// resident. The view stays valid.
  void evict(const TensorView &tensor) const;

private:
  std::shared_ptr<const char> mapping;
  TensorMap tensors;
};

/// Streams `tensors` into a file, each aligned to its element size and to
/// `alignment`, a power of two. The format allows no gaps, so filler tensors
/// take their place; `SafetensorsFile` hides those. Throws `Error` on failure.
void writeSafetensors(const std::filesystem::path &path,
                      const TensorMap &tensors, int64_t alignment = 1);

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_SAFETENSORS_H
