//===- Support.h - What the fuzzers share -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_TEST_FUZZ_SUPPORT_H
#define SPARSE_OPT_TEST_FUZZ_SUPPORT_H

#include <cstdint>
#include <filesystem>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace sparse_opt::fuzz {

/// The choices of one mutation.
class Random {
public:
  explicit Random(unsigned seed) : engine(seed) {}

  size_t below(size_t bound) { return engine() % bound; }
  bool oneIn(size_t count) { return below(count) == 0; }
  template <typename Range>
  decltype(auto) pick(Range &range) {
    return *std::next(std::begin(range), below(std::size(range)));
  }

  /// A neighbour of `value`, a small number, or one at the edge of a type.
  int64_t mutate(int64_t value);
  /// Applies one of libFuzzer's own mutations.
  void mutate(std::string &bytes);
  /// Keeps the length.
  void overwrite(std::string &bytes);

private:
  std::mt19937 engine;
};

/// An input that is some JSON texts, each ended by a zero byte, and then a
/// safetensors file.
struct Bundle {
  Bundle(const uint8_t *data, size_t size, size_t numTexts);

  /// A custom mutator. It changes one part, most often so that it still parses.
  static size_t mutate(uint8_t *data, size_t size, size_t maxSize,
                       unsigned seed, size_t numTexts);

  std::vector<std::string> texts;
  std::string tensors;
};

/// Ends a custom mutator: replaces the input by `mutant` if that fits.
size_t replaceInput(std::string_view mutant, uint8_t *data, size_t size,
                    size_t maxSize);

/// Exits unless `test` gets through each file in the folder `seeds` without an
/// `Error`. A target whose seeds are all refused would seem to find nothing.
void requireValidSeeds(void (*test)(const Bundle &), size_t numTexts);

/// An object that serves many inputs, but not all: an MLIR context is slow to
/// make, and never frees what it has been given.
template <typename T>
T &getRenewed() {
  constexpr int64_t kUses = 1000;
  static std::optional<T> object;
  static int64_t uses = 0;
  if (uses++ % kUses == 0)
    object.emplace();
  return *object;
}

/// A folder that lives as long as the process.
const std::filesystem::path &getScratchFolder();
void writeFile(const std::filesystem::path &path, std::string_view contents);

} // namespace sparse_opt::fuzz

#endif // SPARSE_OPT_TEST_FUZZ_SUPPORT_H
