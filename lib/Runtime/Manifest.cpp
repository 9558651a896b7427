//===- Manifest.cpp - What a compiled model holds -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/Manifest.h"

#include "File.h"
#include "sparse-opt/Limits.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Interface.h"

#include <algorithm>
#include <iomanip>
#include <nlohmann/json.hpp>

#define XXH_INLINE_ALL
#include <xxhash.h>

using namespace sparse_opt;
using nlohmann::json;
namespace fs = std::filesystem;

//===----------------------------------------------------------------------===//
// JSON
//===----------------------------------------------------------------------===//

// NOLINTBEGIN(readability-identifier-naming): the library looks these names up.
template <>
struct nlohmann::adl_serializer<DType> {
  static void to_json(json &value, DType dtype) { value = getName(dtype); }
  static void from_json(const json &value, DType &dtype) {
    dtype = parseDType(value.get<std::string>());
  }
};

template <>
struct nlohmann::adl_serializer<Manifest::Dim> {
  static void to_json(json &value, const Manifest::Dim &dim) {
    std::visit([&](const auto &sizeOrName) { value = sizeOrName; }, dim);
  }
  static void from_json(const json &value, Manifest::Dim &dim) {
    if (value.is_string())
      dim = value.get<std::string>();
    else
      dim = value.get<int64_t>();
  }
};
// NOLINTEND(readability-identifier-naming)

namespace sparse_opt {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest::Input, name, dtype, dims)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest::Output, name, dtype, rank)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest::EntryPoint, name, symbols, inputs,
                                   outputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, target, cpuFeatures, parameters,
                                   state, checks, kernels, entryPoints)
} // namespace sparse_opt

//===----------------------------------------------------------------------===//
// Checksums
//===----------------------------------------------------------------------===//

static std::string formatChecksum(XXH64_hash_t hash) {
  std::ostringstream stream;
  stream << std::hex << std::setfill('0') << std::setw(16) << hash;
  return stream.str();
}

/// Goes through a small buffer rather than a mapping, so that weights which a
/// call never reads, such as most of an embedding, do not become resident.
static std::string getChecksum(File &file) {
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  std::vector<char> buffer(128 * 1024);
  while (size_t count = file.read(buffer))
    XXH3_64bits_update(&state, buffer.data(), count);
  return formatChecksum(XXH3_64bits_digest(&state));
}

/// Covers all but the checksum itself, and does not depend on the formatting.
static std::string getChecksum(json root) {
  root.erase("checksum");
  std::string text = root.dump();
  return formatChecksum(XXH3_64bits(text.data(), text.size()));
}

uint64_t sparse_opt::hashInterface(const Manifest &manifest,
                                   std::span<const TensorView> parameters) {
  // Spelled out, so that a new field of the manifest does not change it.
  json facts = json::array({manifest.targetsGPU(), manifest.parameters,
                            manifest.state, manifest.kernels});
  for (const TensorView &parameter : parameters)
    facts.push_back(json::array({parameter.dtype, parameter.shape}));
  for (const Manifest::EntryPoint &entry : manifest.entryPoints) {
    facts.push_back(json::array({entry.name, entry.symbols}));
    for (const Manifest::Input &input : entry.inputs)
      facts.push_back(json::array({input.name, input.dtype, input.dims}));
    for (const Manifest::Output &output : entry.outputs)
      facts.push_back(json::array({output.name, output.dtype, output.rank}));
  }
  std::vector<uint8_t> bytes = json::to_cbor(facts);
  return XXH3_64bits(bytes.data(), bytes.size());
}

static std::vector<const char *> getFileNames(const Manifest &manifest) {
  if (manifest.targetsGPU())
    return {kLibraryFile, kWeightsFile, kCubinFile, kPtxFile};
  return {kLibraryFile, kWeightsFile};
}

static void verifyFile(const fs::path &path, const json &record) {
  File file(path);
  auto size = record.at("size").get<int64_t>();
  if (file.getSize() != size)
    throw Error(path, " is damaged: it has ", file.getSize(),
                " bytes instead of ", size);
  if (getChecksum(file) != record.at("checksum").get<std::string>())
    throw Error(path, " is damaged: its checksum does not match the manifest");
}

//===----------------------------------------------------------------------===//
// Writing and reading
//===----------------------------------------------------------------------===//

void sparse_opt::writeManifest(const fs::path &folder,
                               const Manifest &manifest) {
  fs::path path = folder / kManifestFile;
  json root = manifest;
  root["formatVersion"] = Manifest::kFormatVersion;
  for (const char *name : getFileNames(manifest)) {
    File file(folder / name);
    root["files"][name] = {{"size", file.getSize()},
                           {"checksum", getChecksum(file)}};
  }

  std::string text;
  try {
    root["checksum"] = getChecksum(root);
    text = root.dump(2) + "\n";
  } catch (const json::exception &error) {
    throw Error("cannot write ", path, ": ", error.what());
  }
  File file(path, File::Mode::Write);
  file.write(text.data(), text.size());
  file.close();
}

/// The library would convert these to integers, even where they do not fit.
static bool holdsFloat(const json &value) {
  if (value.is_structured())
    return std::any_of(value.begin(), value.end(), holdsFloat);
  return value.is_number_float();
}

static json parseManifest(const fs::path &path) {
  File file(path);
  std::string_view text;
  std::shared_ptr<const char> mapping;
  if (size_t size = file.getSize()) {
    mapping = file.map();
    text = {mapping.get(), size};
  }
  if (std::optional<std::string> fault = checkJSONLimits(text))
    throw Error(path, " is damaged: ", *fault);
  return json::parse(text);
}

Manifest sparse_opt::readManifest(const fs::path &folder) {
  std::error_code error;
  if (!fs::is_directory(folder, error))
    throw Error(folder, " is not a compiled model: ",
                error ? error.message() : "it is not a folder");

  fs::path path = folder / kManifestFile;
  try {
    json root = parseManifest(path);
    const json &version = root.at("formatVersion");
    if (!version.is_number_integer() || version < 1 ||
        version > Manifest::kFormatVersion)
      throw Error(folder, " has format version ", version,
                  ", but this runtime reads versions 1 to ",
                  Manifest::kFormatVersion,
                  "; update it, or compile the model again");
    if (getChecksum(root) != root.at("checksum").get<std::string>())
      throw Error(path, " is damaged: its checksum does not match");
    if (holdsFloat(root))
      throw Error(path, " is damaged: it has a number that is no integer");

    auto manifest = root.get<Manifest>();
    for (const char *name : getFileNames(manifest))
      verifyFile(folder / name, root.at("files").at(name));
    return manifest;
  } catch (const json::exception &error) {
    throw Error(path, " is damaged: ", error.what());
  }
}
