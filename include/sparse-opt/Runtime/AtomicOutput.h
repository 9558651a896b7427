//===- AtomicOutput.h - Output that appears whole ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_RUNTIME_ATOMICOUTPUT_H
#define SPARSE_OPT_RUNTIME_ATOMICOUTPUT_H

#include <filesystem>

namespace sparse_opt {

/// A file or a compiled model that appears whole or not at all. It is written
/// beside its destination, and takes that place on `commit`. Without a commit
/// it is removed, and whatever was at the destination stays as it was. What
/// a killed process leaves is removed by the next output in the same folder.
class AtomicOutput {
public:
  /// A `TrainedFolder` may also replace a folder with just a checkpoint. A
  /// `NewFolder` replaces only an empty one.
  enum class Kind { File, ModelFolder, TrainedFolder, NewFolder };

  /// Makes room to write in, a folder included. Throws `Error` if it cannot,
  /// or if the destination holds something that must not be replaced: a thing
  /// of another kind, or a folder that is neither empty nor a compiled model.
  AtomicOutput(const std::filesystem::path &destination, Kind kind);
  AtomicOutput(const AtomicOutput &) = delete;
  AtomicOutput &operator=(const AtomicOutput &) = delete;
  ~AtomicOutput();

  /// Where to write until `commit`.
  const std::filesystem::path &getPath() const { return staged; }

  /// Throws `Error` on failure.
  void commit();

  /// Makes SIGINT, SIGTERM and SIGHUP remove all unfinished output before they
  /// end the process. For a `main` to call before it starts any thread.
  static void removeOnInterrupt();

  /// Removes all unfinished output, and blocks other threads that would make
  /// more. For a process that is about to end without unwinding.
  static void abandonAll();

  /// Returns `message` with each staged path spelled as its destination.
  static std::string hideStaging(std::string message);

private:
  void checkReplaceable() const;

  std::filesystem::path destination;
  Kind kind;
  /// A private folder beside the destination, which holds `staged`.
  std::filesystem::path scratch;
  std::filesystem::path staged;
  /// A descriptor of `scratch`, whose lock says that its owner is alive.
  int lock = -1;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_RUNTIME_ATOMICOUTPUT_H
