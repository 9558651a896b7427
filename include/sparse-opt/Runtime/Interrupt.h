//===- Interrupt.h - Stops long work ----------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_INTERRUPT_H
#define SPARSE_OPT_RUNTIME_INTERRUPT_H

#include <chrono>
#include <functional>

namespace sparse_opt {

/// While this lives, compiling, training and calling on its thread ask
/// `shouldStop` about ten times a second, between two passes or kernels. Once
/// that says yes they fail, as they do for any other cause.
class InterruptScope {
public:
  /// `shouldStop` is called on this thread, and must not throw.
  explicit InterruptScope(std::function<bool()> shouldStop);
  InterruptScope(const InterruptScope &) = delete;
  InterruptScope &operator=(const InterruptScope &) = delete;
  ~InterruptScope();

  bool hasStopped() const { return stopped; }

private:
  friend bool isInterrupted();

  std::function<bool()> shouldStop;
  InterruptScope *outer;
  std::chrono::steady_clock::time_point nextQuestion;
  bool stopped = false;
};

/// Whether this thread should give up its work. It takes a few nanoseconds.
bool isInterrupted();

/// Throws `Error` if so.
void throwIfInterrupted();

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_INTERRUPT_H
