//===- Support.cpp - What the fuzzers share -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Support.h"

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace sparse_opt::fuzz;
namespace fs = std::filesystem;
// Not `nlohmann::json`, whose instrumented copy the linker might then drop.
using JSON = nlohmann::ordered_json;

// NOLINTBEGIN(readability-identifier-naming): libFuzzer and the linker's names.
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);
extern "C" decltype(mmap) __real_mmap;

/// ASan does not know where a mapped file ends, so this tells it.
extern "C" void *__wrap_mmap(void *hint, size_t size, int protection, int flags,
                             int descriptor, off_t offset) {
  void *start = __real_mmap(hint, size, protection, flags, descriptor, offset);
  if (start != MAP_FAILED && descriptor >= 0)
    __asan_poison_memory_region(static_cast<char *>(start) + size,
                                -size % sysconf(_SC_PAGESIZE));
  return start;
}
// NOLINTEND(readability-identifier-naming)

//===----------------------------------------------------------------------===//
// Numbers and bytes
//===----------------------------------------------------------------------===//

int64_t Random::mutate(int64_t value) {
  static constexpr int kEdges[] = {7, 8, 15, 16, 24, 31, 32, 40, 62, 63};
  auto bits = static_cast<uint64_t>(value);
  switch (below(6)) {
  case 0:
    return bits + below(5) - 2;
  case 1:
    return oneIn(2) ? bits * 2 : value / 2;
  case 2:
    bits = (uint64_t{1} << pick(kEdges)) + below(3) - 1;
    return oneIn(3) ? -bits : bits;
  case 3:
    return below(33);
  default:
    return below(9) - 3;
  }
}

static size_t mutateBytes(std::string &bytes, size_t size) {
  return LLVMFuzzerMutate(reinterpret_cast<uint8_t *>(bytes.data()), size,
                          bytes.size());
}

void Random::mutate(std::string &bytes) {
  size_t size = bytes.size();
  bytes.resize(size + 64);
  bytes.resize(mutateBytes(bytes, size));
}

void Random::overwrite(std::string &bytes) {
  if (bytes.empty())
    return;
  if (oneIn(4)) {
    mutateBytes(bytes, bytes.size());
    return;
  }
  // An index or an offset is most likely an aligned integer.
  for (size_t count = size_t{1} << below(5); count > 0; --count) {
    size_t width = std::min(size_t{1} << below(4), bytes.size());
    char *place = &bytes[below(bytes.size() / width) * width];
    int64_t value = 0;
    std::memcpy(&value, place, width);
    value = mutate(value);
    std::memcpy(place, &value, width);
  }
}

//===----------------------------------------------------------------------===//
// JSON and safetensors
//===----------------------------------------------------------------------===//

static void collectNodes(JSON &node, std::vector<JSON *> &nodes) {
  nodes.push_back(&node);
  if (node.is_structured())
    for (JSON &child : node)
      collectNodes(child, nodes);
}

static void mutateChildren(JSON &node, Random &random) {
  auto child = std::next(node.begin(), random.below(node.size()));
  JSON copy = *child;
  std::string key = node.is_object() ? child.key() : "";
  size_t choice = random.below(3);
  if (choice != 0)
    node.erase(child);
  if (choice == 1)
    return;
  if (node.is_array())
    return node.push_back(std::move(copy));
  random.mutate(key);
  node[key] = std::move(copy);
}

static void mutateTree(JSON &root, Random &random) {
  std::vector<JSON *> nodes;
  collectNodes(root, nodes);
  JSON &node = *random.pick(nodes);
  if (random.oneIn(5)) {
    const JSON others[] = {nullptr,       true,           0.5,
                           1e300,         UINT64_MAX,     "",
                           JSON::array(), JSON::object(), JSON::array({node})};
    node = random.oneIn(2) ? random.pick(others) : *random.pick(nodes);
  } else if (node.is_number_integer()) {
    node = random.mutate(node.get<int64_t>());
  } else if (node.is_string()) {
    random.mutate(node.get_ref<std::string &>());
  } else if (node.is_structured() && !node.empty()) {
    mutateChildren(node, random);
  }
}

static std::string print(const JSON &root) {
  return root.dump(-1, ' ', false, JSON::error_handler_t::ignore);
}

static void mutateText(std::string &text, Random &random) {
  JSON root = JSON::parse(text, nullptr, /*allow_exceptions=*/false);
  if (root.is_discarded() || random.oneIn(8))
    return random.mutate(text);
  mutateTree(root, random);
  text = print(root);
}

/// Changes the contents or the length of one tensor, and keeps the file valid.
static void mutateTensor(JSON &header, std::string &data, Random &random) {
  JSON &entry = random.pick(header);
  auto [begin, end] = entry.at("data_offsets").get<std::array<size_t, 2>>();
  std::string bytes = data.substr(begin, end - begin);
  size_t oldSize = bytes.size();
  if (random.oneIn(4)) {
    JSON &rows = entry.at("shape").at(0);
    size_t oldRows = std::max<size_t>(rows.get<size_t>(), 1);
    size_t newRows = static_cast<size_t>(random.mutate(oldRows)) % 4096;
    rows = newRows;
    bytes.resize(oldSize / oldRows * newRows);
    entry["data_offsets"][1] = begin + bytes.size();
    for (JSON &other : header)
      if (&other != &entry && other.contains("data_offsets") &&
          other["data_offsets"].at(0) >= end)
        for (JSON &offset : other["data_offsets"])
          offset = offset.get<size_t>() + bytes.size() - oldSize;
  } else {
    random.overwrite(bytes);
  }
  data.replace(begin, oldSize, bytes);
}

static void mutateSafetensors(std::string &file, Random &random) {
  uint64_t length = 0;
  if (file.size() < sizeof(length) || random.oneIn(16))
    return random.mutate(file);
  std::memcpy(&length, file.data(), sizeof(length));
  std::string text = file.substr(sizeof(length), length);
  std::string data = file.substr(sizeof(length) + text.size());
  size_t oldLength = text.size();

  JSON header = JSON::parse(text, nullptr, /*allow_exceptions=*/false);
  if (header.is_object() && !header.empty() && !random.oneIn(3)) {
    try {
      mutateTensor(header, data, random);
    } catch (const std::exception &) {
      mutateTree(header, random);
    }
    text = print(header);
  } else {
    mutateText(text, random);
  }
  // The data stays as aligned as it was.
  constexpr size_t kAlignment = 256;
  text.erase(text.find_last_not_of(' ') + 1);
  text.append((oldLength - text.size()) % kAlignment, ' ');
  length = text.size();
  file.assign(reinterpret_cast<char *>(&length), sizeof(length));
  file += text + data;
}

Bundle::Bundle(const uint8_t *data, size_t size, size_t numTexts) {
  std::string_view rest(reinterpret_cast<const char *>(data), size);
  while (texts.size() < numTexts) {
    size_t length = texts.emplace_back(rest.substr(0, rest.find('\0'))).size();
    rest.remove_prefix(std::min(length + 1, rest.size()));
  }
  tensors = rest;
}

size_t Bundle::mutate(uint8_t *data, size_t size, size_t maxSize, unsigned seed,
                      size_t numTexts) {
  Bundle bundle(data, size, numTexts);
  Random random(seed);
  if (numTexts > 0 && random.oneIn(3))
    mutateText(random.pick(bundle.texts), random);
  else
    mutateSafetensors(bundle.tensors, random);

  std::string mutant;
  for (const std::string &text : bundle.texts)
    mutant += text + '\0';
  return replaceInput(mutant + bundle.tensors, data, size, maxSize);
}

//===----------------------------------------------------------------------===//
// Inputs and files
//===----------------------------------------------------------------------===//

size_t sparse_opt::fuzz::replaceInput(std::string_view mutant, uint8_t *data,
                                      size_t size, size_t maxSize) {
  if (mutant.size() > maxSize)
    return size;
  return mutant.copy(reinterpret_cast<char *>(data), maxSize);
}

const fs::path &sparse_opt::fuzz::getScratchFolder() {
  static const struct Folder {
    Folder() {
      std::string pattern = fs::temp_directory_path() / "fuzz-XXXXXX";
      path = mkdtemp(pattern.data());
    }
    ~Folder() { fs::remove_all(path); }
    fs::path path;
  } folder;
  return folder.path;
}

void sparse_opt::fuzz::requireValidSeeds(void (*test)(const Bundle &),
                                         size_t numTexts) {
  for (const fs::directory_entry &seed : fs::directory_iterator("seeds")) {
    std::ifstream file(seed.path(), std::ios::binary);
    std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    try {
      test(Bundle(bytes.data(), bytes.size(), numTexts));
    } catch (const std::exception &error) {
      fprintf(stderr, "%s is refused: %s\n", seed.path().c_str(), error.what());
      exit(1);
    }
  }
}

void sparse_opt::fuzz::writeFile(const fs::path &path,
                                 std::string_view contents) {
  // File systems flush a file that is truncated and written again.
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << contents;
}
