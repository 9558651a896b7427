//===- TestSupport.h - Shared by the runtime tests --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_TEST_UNIT_RUNTIME_TESTSUPPORT_H
#define SPARSE_OPT_TEST_UNIT_RUNTIME_TESTSUPPORT_H

#include "sparse-opt/Runtime/ABI.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Manifest.h"
#include "sparse-opt/Runtime/Safetensors.h"

#include <fstream>
#include <gtest/gtest.h>

namespace sparse_opt::test {

namespace fs = std::filesystem;

/// Gives each test an empty folder.
class FolderTest : public testing::Test {
protected:
  FolderTest() {
    std::string pattern = fs::temp_directory_path() / "runtime-test-XXXXXX";
    folder = mkdtemp(pattern.data());
  }
  ~FolderTest() override { fs::remove_all(folder); }

  fs::path folder;
};

/// Returns the path of a file beside the test program.
inline fs::path getSibling(const char *name) {
  return fs::read_symlink("/proc/self/exe").replace_filename(name);
}

inline void writeFile(const fs::path &path, std::string_view contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

inline std::string readFile(const fs::path &path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

template <typename T>
std::vector<T> getValues(const TensorView &tensor) {
  const T *begin = static_cast<const T *>(tensor.data);
  size_t count = tensor.getByteSize() / sizeof(T);
  return {begin, begin + count};
}

template <typename Action>
testing::AssertionResult throwsError(Action action, std::string_view expected) {
  try {
    action();
  } catch (const Error &error) {
    if (std::string_view(error.what()).find(expected) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message was: " << error.what();
  }
  return testing::AssertionFailure() << "there was no error";
}

} // namespace sparse_opt::test

/// Expects an `Error` whose message contains `expected`.
#define EXPECT_ERROR(statement, expected)                                      \
  EXPECT_TRUE(                                                                 \
      ::sparse_opt::test::throwsError([&] { (void)(statement); }, expected))

#endif // SPARSE_OPT_TEST_UNIT_RUNTIME_TESTSUPPORT_H
