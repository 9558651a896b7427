//===- Error.h - Errors of the runtime --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_ERROR_H
#define SPARSE_OPT_RUNTIME_ERROR_H

#include <sstream>
#include <stdexcept>

namespace sparse_opt {

/// A failure whose message is meant for the user.
class Error : public std::runtime_error {
public:
  /// The message is the concatenation of `parts`, as a stream prints them.
  template <typename... Parts>
  explicit Error(const Parts &...parts)
      : std::runtime_error(concat(parts...)) {}

private:
  template <typename... Parts>
  static std::string concat(const Parts &...parts) {
    std::ostringstream stream;
    (stream << ... << parts);
    return stream.str();
  }
};

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_ERROR_H
