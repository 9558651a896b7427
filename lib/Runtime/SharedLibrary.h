//===- SharedLibrary.h - Libraries loaded at run time -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_RUNTIME_SHAREDLIBRARY_H
#define SPARSE_OPT_LIB_RUNTIME_SHAREDLIBRARY_H

#include <memory>
#include <string>

namespace sparse_opt {

class SharedLibrary {
public:
  /// Throws `Error` with the loader's message if `dlopen` fails.
  explicit SharedLibrary(const std::string &name);

  /// Throws `Error` if the library does not export `symbol`.
  template <typename Pointer>
  void lookUp(const std::string &symbol, Pointer &result) const {
    result = reinterpret_cast<Pointer>(getAddress(symbol));
  }

  /// Null if the library lacks the symbol.
  void *find(const std::string &symbol) const;

private:
  void *getAddress(const std::string &symbol) const;

  std::shared_ptr<void> handle;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_RUNTIME_SHAREDLIBRARY_H
