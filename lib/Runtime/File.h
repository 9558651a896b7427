//===- File.h - Files with readable errors ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_RUNTIME_FILE_H
#define SPARSE_OPT_LIB_RUNTIME_FILE_H

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace sparse_opt {

/// An open file. Every failure throws an `Error` with the path and the cause.
class File {
public:
  enum class Mode { Read, Write };

  explicit File(std::filesystem::path path, Mode mode = Mode::Read);
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File();

  int64_t getSize() const;
  /// Maps the whole file, which must not be empty. The result may outlive this.
  std::shared_ptr<const char> map() const;
  /// Reads on into `buffer`, and returns how many bytes came: none at the end.
  size_t read(std::span<char> buffer);
  std::string readAll();

  void write(const void *data, size_t size);
  /// Reports the write errors that a file system holds back until now.
  void close();

private:
  [[noreturn]] void throwSystemError() const;

  std::filesystem::path path;
  Mode mode;
  int descriptor;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_RUNTIME_FILE_H
