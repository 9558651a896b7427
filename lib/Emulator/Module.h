//===- Module.h - A loaded PTX module ---------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_MODULE_H
#define SPARSE_OPT_LIB_EMULATOR_MODULE_H

#include "GlobalMemory.h"
#include "Kernel.h"

#include <list>

namespace sparse_opt::emulator {

struct Module {
  /// Parses and decodes `ptx`, and puts its variables in `memory`.
  static std::unique_ptr<Module> load(std::string_view ptx,
                                      GlobalMemory &memory);

  explicit Module(GlobalMemory &memory) : memory(memory) {}
  Module(const Module &) = delete;
  ~Module() {
    for (uint64_t address : variables)
      memory.free(address);
  }

  GlobalMemory &memory;
  std::list<Kernel> kernels;
  /// The addresses of the `.global` and `.const` variables.
  std::vector<uint64_t> variables;
};

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_MODULE_H
