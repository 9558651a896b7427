//===- Interrupt.cpp - Stops long work ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/Interrupt.h"

#include "sparse-opt/Runtime/Error.h"

#include <utility>

using namespace sparse_opt;
using Clock = std::chrono::steady_clock;

/// An answer may be slow: Python's has to wait for the interpreter's lock.
static constexpr std::chrono::milliseconds kInterval(100);

static thread_local InterruptScope *innermost = nullptr;

InterruptScope::InterruptScope(std::function<bool()> shouldStop)
    : shouldStop(std::move(shouldStop)), outer(std::exchange(innermost, this)),
      nextQuestion(Clock::now() + kInterval) {}

InterruptScope::~InterruptScope() { innermost = outer; }

bool sparse_opt::isInterrupted() {
  InterruptScope *scope = innermost;
  if (!scope)
    return false;
  if (!scope->stopped && Clock::now() >= scope->nextQuestion) {
    scope->stopped = scope->shouldStop();
    scope->nextQuestion = Clock::now() + kInterval;
  }
  return scope->stopped;
}

void sparse_opt::throwIfInterrupted() {
  if (isInterrupted())
    throw Error("interrupted");
}
