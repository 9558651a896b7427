//===- ModelFuzzer.cpp - Fuzzes compiled models ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An input is a manifest and packed weights. Its checksums are put right, so
// that damage gets past them, and a model that loads is run.
//
// The code is never mutated. The manifest's `library` names a file in the
// folder `libraries`, where seeds.py has put kernels compiled with ASan.
//
//===----------------------------------------------------------------------===//

#include "Support.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Model.h"

#include <dlfcn.h>
#include <map>
#include <nlohmann/json.hpp>

#define XXH_INLINE_ALL
#include <xxhash.h>

using namespace sparse_opt;
using namespace sparse_opt::fuzz;
using nlohmann::json;
namespace fs = std::filesystem;

static constexpr size_t kNumTexts = 1;

static std::string getChecksum(std::string_view bytes) {
  char text[17];
  snprintf(text, sizeof(text), "%016lx",
           XXH3_64bits(bytes.data(), bytes.size()));
  return text;
}

/// A folder for each library, which stays loaded.
static const std::map<std::string, fs::path> &getFolders() {
  static const auto folders = [] {
    std::map<std::string, fs::path> folders;
    for (const fs::path &library : fs::directory_iterator("libraries")) {
      fs::path folder = getScratchFolder() / library.filename();
      fs::create_directory(folder);
      fs::copy_file(library, folder / kLibraryFile);
      if (!dlopen((folder / kLibraryFile).c_str(), RTLD_NOW))
        throw Error(dlerror());
      folders[library.filename()] = folder;
    }
    return folders;
  }();
  return folders;
}

/// Gives the folder with the model.
static fs::path writeModel(const Bundle &bundle) {
  std::string manifest = bundle.texts.front();
  fs::path folder = getFolders().begin()->second;
  try {
    json root = json::parse(manifest);
    folder = getFolders().at(root.at("library").get<std::string>());
    root.at("files").at(kWeightsFile) = {
        {"size", bundle.tensors.size()},
        {"checksum", getChecksum(bundle.tensors)}};
    root.erase("checksum");
    root["checksum"] = getChecksum(root.dump());
    manifest = root.dump();
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch)
    // The runtime gets the text as it is.
  }
  writeFile(folder / kManifestFile, manifest);
  writeFile(folder / kWeightsFile, bundle.tensors);
  return folder;
}

/// Runs an entry point on zeros, with `size` for each named dimension.
static void run(ExecutionContext &context, const Manifest::EntryPoint &entry,
                int64_t size) {
  TensorMap inputs;
  std::vector<std::vector<char>> buffers;
  for (const Manifest::Input &input : entry.inputs) {
    TensorView &tensor = inputs[input.name] = {input.dtype};
    for (const Manifest::Dim &dim : input.dims)
      tensor.shape.push_back(
          std::holds_alternative<int64_t>(dim) ? std::get<int64_t>(dim) : size);
    tensor.data = buffers.emplace_back(tensor.getByteSize()).data();
  }
  Results results;
  context.run(inputs, results, entry.name);
}

static void test(const Bundle &bundle) {
  Model model(writeModel(bundle));
  ExecutionContext context(model, /*numThreads=*/1);
  // Kernels have a version for one token, and one for many.
  for (const Manifest::EntryPoint &entry : model.getManifest().entryPoints)
    for (int64_t tokens : {1, 19})
      run(context, entry, tokens);
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t maxSize, unsigned seed) {
  return Bundle::mutate(data, size, maxSize, seed, kNumTexts);
}

extern "C" int LLVMFuzzerInitialize(int *, char ***) {
  requireValidSeeds(test, kNumTexts);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) try {
  test(Bundle(data, size, kNumTexts));
  return 0;
} catch (const Error &) {
  return 0;
}
// NOLINTEND(readability-identifier-naming)
