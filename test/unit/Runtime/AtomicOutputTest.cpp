//===- AtomicOutputTest.cpp - Output that appears whole -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/AtomicOutput.h"

#include "TestSupport.h"

#include <csignal>

using namespace sparse_opt;
using namespace sparse_opt::test;
using enum AtomicOutput::Kind;

namespace {

class AtomicOutputTest : public FolderTest {
protected:
  static void writeModel(const AtomicOutput &output, const char *contents) {
    for (const char *name : {kManifestFile, kLibraryFile, contents})
      writeFile(output.getPath() / name, contents);
  }

  int64_t countEntries() const {
    return std::distance(fs::directory_iterator(folder), {});
  }

  fs::path path = folder / "output";
};

TEST_F(AtomicOutputTest, ReplacesAFileOnlyOnCommit) {
  writeFile(path, "old");
  writeFile(AtomicOutput(path, File).getPath(), "abandoned");
  EXPECT_EQ(readFile(path), "old");
  {
    AtomicOutput output(path, File);
    writeFile(output.getPath(), "new");
    output.commit();
  }
  EXPECT_EQ(readFile(path), "new");
  EXPECT_EQ(countEntries(), 1);
}

TEST_F(AtomicOutputTest, ReplacesAModelOnlyOnCommit) {
  for (const char *contents : {"old", "new"}) {
    AtomicOutput output(path / "", ModelFolder);
    writeModel(output, contents);
    output.commit();
  }
  writeModel(AtomicOutput(path, ModelFolder), "abandoned");
  EXPECT_EQ(readFile(path / kManifestFile), "new");
  EXPECT_FALSE(fs::exists(path / "old"));
  EXPECT_EQ(countEntries(), 1);
}

TEST_F(AtomicOutputTest, RemovesWhatAKilledProcessLeft) {
  AtomicOutput living(folder / "living", ModelFolder);
  auto beKilled = [&] {
    AtomicOutput output(path, ModelFolder);
    writeModel(output, "killed");
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(beKilled(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(countEntries(), 2);
  writeModel(AtomicOutput(path, ModelFolder), "abandoned");
  EXPECT_EQ(countEntries(), 1);
  EXPECT_TRUE(fs::exists(living.getPath()));
}

TEST_F(AtomicOutputTest, WritesThroughASymbolicLink) {
  writeFile(folder / "target", "old");
  fs::create_symlink("target", path);
  AtomicOutput output(path, File);
  writeFile(output.getPath(), "new");
  output.commit();
  EXPECT_EQ(readFile(folder / "target"), "new");
}

TEST_F(AtomicOutputTest, RefusesToReplaceOtherThings) {
  writeFile(folder / kManifestFile, "of some other program");
  EXPECT_ERROR(AtomicOutput(folder, ModelFolder), "not a compiled model");
  EXPECT_ERROR(AtomicOutput(folder, File), "not a regular file");
  EXPECT_ERROR(AtomicOutput(folder / kManifestFile, ModelFolder),
               "not a folder");
  EXPECT_ERROR(AtomicOutput(path / "file", File), "No such file");
  EXPECT_EQ(countEntries(), 1);
}

TEST_F(AtomicOutputTest, LooksAgainBeforeItCommits) {
  fs::create_directory(path);
  AtomicOutput output(path, ModelFolder);
  writeFile(path / "notes", "precious");
  EXPECT_ERROR(output.commit(), "not a compiled model");
  EXPECT_EQ(readFile(path / "notes"), "precious");
}

} // namespace
