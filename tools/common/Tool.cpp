//===- Tool.cpp - What the tools on LLVM share ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tool.h"

#include "sparse-opt/Runtime/AtomicOutput.h"
#include "sparse-opt/Runtime/Error.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <sys/resource.h>
#include <utility>
#include <vector>

using namespace mlir;
using sparse_opt::AtomicOutput;

/// Removing a folder takes memory too.
static std::vector<char> reserve;

[[noreturn]] static void exitWithError(const char *cause) {
  // Other threads that fail wait here, and this one may fail again.
  static std::recursive_mutex mutex;
  static bool isExiting = false;
  mutex.lock();
  if (!std::exchange(isExiting, true)) {
    reserve = std::vector<char>();
    std::fprintf(stderr, "error: %s\n", cause);
    AtomicOutput::abandonAll();
  }
  std::_Exit(EXIT_FAILURE);
}

static void handleFatalError(void *, const char *reason, bool isBug) {
  if (StringRef(reason).starts_with("pthread_create"))
    exitWithError("out of memory or threads: cannot start a thread");
  if (!isBug)
    exitWithError(reason);
  // LLVM goes on to abort, with a stack dump.
  llvm::errs() << "LLVM ERROR: " << reason << '\n';
}

/// A thread of OpenBLAS that finds no room for its buffer tries for ever, and
/// the library's destructor would wait for it.
static void skipLibraryDestructors() {
  on_exit(
      [](int status, void *) {
        std::fflush(nullptr);
        std::_Exit(status);
      },
      nullptr);
}

void asp::installFailureHandlers() {
  if (rlimit limit;
      !getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur != RLIM_INFINITY)
    skipLibraryDestructors();

  // A write beyond the limit on file sizes then fails as on a full disk. LLVM
  // would handle the signal even if it were ignored.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  llvm::install_fatal_error_handler(handleFatalError);
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { exitWithError("out of memory"); });
  llvm::install_out_of_memory_new_handler();
  reserve.reserve(1 << 20);
  try {
    AtomicOutput::removeOnInterrupt();
  } catch (const std::system_error &) {
    handleFatalError(nullptr, "pthread_create", /*isBug=*/false);
  }
}

LogicalResult asp::writeWhole(StringRef destination,
                              function_ref<LogicalResult(StringRef)> write) {
  bool isSpecial = false;
  (void)llvm::sys::fs::is_other(destination, isSpecial);
  if (destination == "-" || isSpecial)
    return write(destination);
  try {
    AtomicOutput output(destination.str(), AtomicOutput::Kind::File);
    if (failed(write(output.getPath().native())))
      return failure();
    // A flag such as --show-dialects writes nothing.
    if (exists(output.getPath()))
      output.commit();
    return success();
  } catch (const sparse_opt::Error &error) {
    llvm::errs() << "error: " << error.what() << '\n';
    return failure();
  }
}
