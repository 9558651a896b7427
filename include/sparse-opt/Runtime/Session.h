//===- Session.h - A model for many callers ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_SESSION_H
#define SPARSE_OPT_RUNTIME_SESSION_H

#include "sparse-opt/Runtime/Model.h"

namespace sparse_opt {

/// A model that any number of threads may call at once. Each call borrows an
/// execution context, of which there are as many as there have been calls at
/// one time. A model with state has one context, and its calls take turns.
///
/// The child of a `fork` may go on calling a CPU model, unless another thread
/// was in a call at that moment.
class Session {
public:
  /// `numThreads` is for each call. Throws `Error` as `ExecutionContext` does.
  explicit Session(Model model, int numThreads = 0);

  const Model &getModel() const;

  /// Like `ExecutionContext::run`. The results may outlive the session; once
  /// they are released, a later call reuses their memory.
  std::shared_ptr<const Results> run(const TensorMap &inputs,
                                     std::string_view entryPoint = {}) const;

private:
  struct Impl;
  std::shared_ptr<Impl> impl;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_SESSION_H
