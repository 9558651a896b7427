//===- SharedLibrary.cpp - Libraries loaded at run time -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SharedLibrary.h"

#include "sparse-opt/Runtime/Error.h"

#include <dlfcn.h>

using namespace sparse_opt;

SharedLibrary::SharedLibrary(const std::string &name) {
  void *opened = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!opened)
    throw Error(dlerror());
  handle.reset(opened, dlclose);
}

void *SharedLibrary::find(const std::string &symbol) const {
  return dlsym(handle.get(), symbol.c_str());
}

void *SharedLibrary::getAddress(const std::string &symbol) const {
  void *address = find(symbol);
  if (!address)
    throw Error(dlerror());
  return address;
}
