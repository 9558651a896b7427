//===- NativeWork.h - Work that Python waits for ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_BINDINGS_PYTHON_NATIVEWORK_H
#define SPARSE_OPT_LIB_BINDINGS_PYTHON_NATIVEWORK_H

#include "sparse-opt/Runtime/Interrupt.h"

#include <exception>
#include <nanobind/nanobind.h>

namespace sparse_opt::python {

/// Runs C++ without the interpreter's lock, until it ends or Python raises an
/// exception, as it does for Ctrl-C.
class NativeWork {
public:
  template <typename Work>
  void run(Work work) {
    InterruptScope scope([this] {
      callPython([] {
        if (PyErr_CheckSignals())
          throw nanobind::python_error();
      });
      return bool(raised);
    });
    try {
      nanobind::gil_scoped_release unlocked;
      work();
    } catch (...) {
      if (!raised)
        throw;
    }
    if (raised)
      std::rethrow_exception(raised);
  }

  /// For use by the work. What `call` throws stops the work, and leaves `run`.
  template <typename Call>
  void callPython(Call call) {
    if (raised)
      return;
    nanobind::gil_scoped_acquire locked;
    try {
      call();
    } catch (const std::exception &) {
      raised = std::current_exception();
    }
  }

private:
  std::exception_ptr raised;
};

} // namespace sparse_opt::python

#endif // SPARSE_OPT_LIB_BINDINGS_PYTHON_NATIVEWORK_H
