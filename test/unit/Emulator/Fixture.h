//===- Fixture.h - Running PTX in a test ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_TEST_UNIT_EMULATOR_FIXTURE_H
#define SPARSE_OPT_TEST_UNIT_EMULATOR_FIXTURE_H

#include "DriverAPI.h"

#include <gtest/gtest.h>
#include <random>

namespace sparse_opt::emulator {

using Words = std::vector<uint32_t>;

struct Shape {
  unsigned threads = 32, blocks = 1, dynamicSharedBytes = 0, clusterSize = 1;
  bool overlaps = false;
};

/// Returns `body` less the first `part` of it.
inline std::string without(std::string body, const std::string &part) {
  return body.erase(body.find(part), part.size());
}

class EmulatorTest : public testing::Test {
protected:
  void SetUp() override;
  void TearDown() override;

  /// Throws the driver's message unless `status` is success.
  static void check(Status status);
  static uint64_t getCount(const std::string &name);

  /// Loads a kernel with the given body, in which these are ready:
  ///   %t        the thread's index
  ///   %in, %out the two buffers
  ///   %x, %y    the same, advanced by `stride` words for each thread
  ///   %s, %w    the dynamic shared array, and the thread's word of it
  Kernel *load(const std::string &body, unsigned stride = 1);
  static Status launch(Kernel *kernel, Shape shape, DevicePointer in,
                       DevicePointer out);
  static DevicePointer allocate(size_t words);
  static DevicePointer upload(const Words &words);

  /// Runs `body`, and returns the first `outputWords` of its output.
  Words run(const std::string &body, const Words &input, size_t outputWords,
            Shape shape = {}, unsigned stride = 1);

  /// Whether running `body` fails with a message that contains `cause`. Both
  /// buffers have 256 words, and the output is unwritten.
  testing::AssertionResult faults(const std::string &body,
                                  const std::string &cause,
                                  Shape shape = {64, 1, 1024});

  Words getRandomWords(size_t count);

  std::mt19937 random{1};
};

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_TEST_UNIT_EMULATOR_FIXTURE_H
