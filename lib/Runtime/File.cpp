//===- File.cpp - Files with readable errors ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "File.h"

#include "sparse-opt/Runtime/Error.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utility>

using namespace sparse_opt;
namespace fs = std::filesystem;

File::File(fs::path filePath, Mode mode)
    : path(std::move(filePath)), mode(mode) {
  std::error_code ignored;
  fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status))
    throw Error(path, " is not a regular file");
  int flags = mode == Mode::Read ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC;
  descriptor = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0)
    throwSystemError();
}

File::~File() {
  if (descriptor >= 0)
    ::close(descriptor);
}

void File::throwSystemError() const {
  throw Error(mode == Mode::Read ? "cannot read " : "cannot write ", path, ": ",
              std::strerror(errno));
}

int64_t File::getSize() const {
  struct stat status;
  if (fstat(descriptor, &status))
    throwSystemError();
  return status.st_size;
}

std::shared_ptr<const char> File::map() const {
  size_t size = getSize();
  void *start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED)
    throwSystemError();
  return {static_cast<const char *>(start),
          [start, size](const char *) { munmap(start, size); }};
}

size_t File::read(std::span<char> buffer) {
  ssize_t count =
      TEMP_FAILURE_RETRY(::read(descriptor, buffer.data(), buffer.size()));
  if (count < 0)
    throwSystemError();
  return count;
}

std::string File::readAll() {
  std::string contents(getSize(), '\0');
  size_t size = 0;
  while (size_t count = read(std::span(contents).subspan(size)))
    size += count;
  contents.resize(size);
  return contents;
}

void File::write(const void *data, size_t size) {
  std::span rest(static_cast<const char *>(data), size);
  while (!rest.empty()) {
    ssize_t count =
        TEMP_FAILURE_RETRY(::write(descriptor, rest.data(), rest.size()));
    if (count < 0)
      throwSystemError();
    rest = rest.subspan(count);
  }
}

void File::close() {
  if (::close(std::exchange(descriptor, -1)))
    throwSystemError();
}
