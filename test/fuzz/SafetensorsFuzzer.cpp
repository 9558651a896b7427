//===- SafetensorsFuzzer.cpp - Fuzzes tensor files ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A file that is accepted must be readable in full, and survive being written
// and read again.
//
//===----------------------------------------------------------------------===//

#include "Support.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Safetensors.h"

#include <algorithm>
#include <optional>

using namespace sparse_opt;
using namespace sparse_opt::fuzz;

static std::string_view getBytes(const TensorView &tensor) {
  return {static_cast<const char *>(tensor.data),
          static_cast<size_t>(tensor.getByteSize())};
}

static bool areEqual(const TensorMap::value_type &lhs,
                     const TensorMap::value_type &rhs) {
  return lhs.first == rhs.first && lhs.second.dtype == rhs.second.dtype &&
         lhs.second.shape == rhs.second.shape &&
         getBytes(lhs.second) == getBytes(rhs.second);
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t maxSize, unsigned seed) {
  return Bundle::mutate(data, size, maxSize, seed, /*numTexts=*/0);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::filesystem::path path = getScratchFolder() / "tensors";
  writeFile(path, {reinterpret_cast<const char *>(data), size});
  std::optional<SafetensorsFile> file;
  try {
    file.emplace(path);
  } catch (const Error &) {
    return 0;
  }

  std::filesystem::remove(path);
  writeSafetensors(path, file->getTensors(), int64_t{1} << size % 9);
  if (!std::ranges::equal(file->getTensors(),
                          SafetensorsFile(path).getTensors(), areEqual))
    abort();
  for (const auto &[name, tensor] : file->getTensors())
    file->evict(tensor);
  return 0;
}
// NOLINTEND(readability-identifier-naming)
