//===- AtomicOutput.cpp - Output that appears whole -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/AtomicOutput.h"

#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Manifest.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <mutex>
#include <set>
#include <sys/file.h>
#include <sys/utsname.h>
#include <thread>
#include <unistd.h>

using namespace sparse_opt;
namespace fs = std::filesystem;

static constexpr std::string_view kScratchPrefix = ".sparse-opt-";
static constexpr std::string_view kUniquePart = "XXXXXX";

[[noreturn]] static void throwErrno() {
  throw std::system_error(errno, std::generic_category());
}

//===----------------------------------------------------------------------===//
// Scratch folders
//===----------------------------------------------------------------------===//

namespace {
/// The scratch folders of this process.
struct Scratches {
  /// Recursive, since memory may run out while it is held.
  std::recursive_mutex mutex;
  std::set<fs::path> folders;
};
} // namespace

/// It is never destroyed, since a signal may come while the process exits.
static Scratches &getScratches() {
  static auto *scratches = new Scratches;
  return *scratches;
}

/// Names the machine, since a shared file system may not share its locks.
static std::string getLocalPrefix() {
  utsname system = {};
  uname(&system);
  return std::string(kScratchPrefix) + system.nodename + "+";
}

static int openFolder(const fs::path &path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/// Removes the scratch folders in `parent` whose processes were killed.
static void removeAbandoned(const fs::path &parent) {
  std::error_code ignored;
  std::string prefix = getLocalPrefix();
  for (const fs::path &path : fs::directory_iterator(parent, ignored)) {
    int lock =
        path.filename().native().starts_with(prefix) ? openFolder(path) : -1;
    if (lock < 0)
      continue;
    if (!flock(lock, LOCK_EX | LOCK_NB))
      fs::remove_all(path, ignored);
    close(lock);
  }
}

/// Makes a scratch folder in `parent`, and gives it with its lock.
static std::pair<fs::path, int> createScratch(const fs::path &parent) {
  // Until it is locked, another process may take it for abandoned.
  while (true) {
    std::string path = parent / getLocalPrefix().append(kUniquePart);
    if (!mkdtemp(path.data()))
      throwErrno();
    int lock = openFolder(path);
    flock(lock, LOCK_EX);
    if (fs::exists(path))
      return {path, lock};
    close(lock);
  }
}

std::string AtomicOutput::hideStaging(std::string message) {
  std::string prefix = getLocalPrefix();
  for (size_t start = message.find(prefix); start != std::string::npos;
       start = message.find(prefix, start))
    message.erase(start, prefix.size() + kUniquePart.size() + 1);
  return message;
}

void AtomicOutput::abandonAll() {
  getScratches().mutex.lock();
  std::error_code ignored;
  for (const fs::path &folder : getScratches().folders)
    fs::remove_all(folder, ignored);
}

void AtomicOutput::removeOnInterrupt() {
  sigset_t signals;
  sigemptyset(&signals);
  for (int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN)
      sigaddset(&signals, number);
  }
  // A handler may not walk folders, so a thread waits for the signal instead.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread thread([signals] {
    int number = 0;
    sigwait(&signals, &number);
    abandonAll();
    std::signal(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    std::raise(number);
  });
  // A library such as BLAS starts its threads before `main`, with nothing
  // blocked.
  static pthread_t waiter;
  waiter = thread.native_handle();
  thread.detach();
  for (int number : {SIGINT, SIGTERM, SIGHUP})
    if (sigismember(&signals, number))
      std::signal(number, [](int caught) { pthread_kill(waiter, caught); });
}

//===----------------------------------------------------------------------===//
// Outputs
//===----------------------------------------------------------------------===//

/// A damaged model should be replaceable too, so one file may be missing. Any
/// one of these names alone is too common to mean that the folder is ours.
static bool isCompiledModel(const fs::path &folder) {
  int found = 0;
  for (const char *name : {kManifestFile, kLibraryFile, kWeightsFile})
    found += fs::exists(folder / name);
  return found >= 2;
}

/// Whether `folder` holds only what a training run leaves when it is killed.
static bool isUnfinishedTraining(const fs::path &folder) {
  return std::ranges::all_of(
      fs::directory_iterator(folder), [](const fs::path &path) {
        return path.filename() == kCheckpointFile ||
               path.filename().native().starts_with(kScratchPrefix);
      });
}

/// Puts the folder `staged` in the place of `destination`, whose old contents
/// end up somewhere in the parent of `staged`.
static void replaceFolder(const fs::path &staged, const fs::path &destination) {
  if (!renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, destination.c_str(),
                 RENAME_EXCHANGE))
    return;
  // Not every file system can exchange, so take two steps and be ready to undo.
  fs::path previous = fs::path(staged) += ".previous";
  fs::rename(destination, previous);
  std::error_code error;
  fs::rename(staged, destination, error);
  if (error) {
    fs::rename(previous, destination);
    throw std::system_error(error);
  }
}

AtomicOutput::AtomicOutput(const fs::path &path, Kind kind) : kind(kind) {
  try {
    // A symbolic link stays, and what it points to is replaced.
    destination = fs::weakly_canonical(fs::absolute(path));
    if (kind != Kind::File && !destination.has_filename())
      destination = destination.parent_path();
    checkReplaceable();

    removeAbandoned(destination.parent_path());
    std::scoped_lock guard(getScratches().mutex);
    std::tie(scratch, lock) = createScratch(destination.parent_path());
    staged = scratch / destination.filename();
    if (kind != Kind::File)
      fs::create_directory(staged);
    getScratches().folders.insert(scratch);
  } catch (const std::system_error &error) {
    rmdir(scratch.c_str());
    close(lock);
    throw Error("cannot write ", path, ": ", error.code().message());
  }
}

AtomicOutput::~AtomicOutput() {
  std::scoped_lock guard(getScratches().mutex);
  getScratches().folders.erase(scratch);
  std::error_code ignored;
  fs::remove_all(scratch, ignored);
  close(lock);
}

void AtomicOutput::checkReplaceable() const {
  if (!fs::exists(destination))
    return;
  if (kind == Kind::File) {
    if (!fs::is_regular_file(destination))
      throw Error("cannot write ", destination, ": it is not a regular file");
    return;
  }
  if (!fs::is_directory(destination))
    throw Error("cannot write ", destination, ": it is not a folder");
  if (kind == Kind::TrainedFolder && isUnfinishedTraining(destination))
    return;
  if (kind == Kind::NewFolder && !fs::is_empty(destination))
    throw Error("refusing to replace ", destination, ": it is not empty");
  if (!fs::is_empty(destination) && !isCompiledModel(destination))
    throw Error("refusing to replace ", destination,
                ": it is not empty and not a compiled model");
}

void AtomicOutput::commit() {
  std::scoped_lock guard(getScratches().mutex);
  try {
    checkReplaceable();
    if (kind != Kind::File && fs::exists(destination))
      replaceFolder(staged, destination);
    else
      fs::rename(staged, destination);
  } catch (const std::system_error &error) {
    throw Error("cannot write ", destination, ": ", error.code().message());
  }
}
