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
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <unistd.h>

using namespace sparse_opt;
namespace fs = std::filesystem;

static constexpr std::string_view kScratchPrefix = ".sparse-opt-";

[[noreturn]] static void throwErrno() {
  throw std::system_error(errno, std::generic_category());
}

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

    std::string pattern = destination.parent_path() / kScratchPrefix;
    pattern += "XXXXXX";
    if (!mkdtemp(pattern.data()))
      throwErrno();
    scratch = pattern;
    staged = scratch / destination.filename();
    if (kind != Kind::File)
      fs::create_directory(staged);
  } catch (const std::system_error &error) {
    rmdir(scratch.c_str());
    throw Error("cannot write ", path, ": ", error.code().message());
  }
}

AtomicOutput::~AtomicOutput() {
  std::error_code ignored;
  fs::remove_all(scratch, ignored);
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
