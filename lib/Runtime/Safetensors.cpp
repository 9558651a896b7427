//===- Safetensors.cpp - Tensor files -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Runtime/Safetensors.h"

#include "File.h"
#include "sparse-opt/Limits.h"
#include "sparse-opt/Runtime/Error.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <sys/mman.h>
#include <unistd.h>

using namespace sparse_opt;
using nlohmann::json;

static_assert(std::endian::native == std::endian::little,
              "safetensors data is little-endian");

static constexpr int64_t kLengthBytes = sizeof(uint64_t);
static constexpr std::string_view kMetadataKey = "__metadata__";
static constexpr std::string_view kFillerPrefix = "__filler__.";

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

/// The library's own conversion would truncate fractions and wrap around.
static std::vector<int64_t> parseSizes(const json &list) {
  auto isSize = [](const json &value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), isSize))
    throw Error("a shape or an offset is not a list of sizes");
  return list.get<std::vector<int64_t>>();
}

static TensorMap parseTensors(const json &header, std::string_view data) {
  if (!header.is_object())
    throw Error("its header is not a JSON object");

  TensorMap tensors;
  std::vector<std::pair<int64_t, int64_t>> extents;
  for (const auto &[name, entry] : header.items()) {
    if (name == kMetadataKey)
      continue;
    TensorView tensor{parseDType(entry.at("dtype").get<std::string>()),
                      parseSizes(entry.at("shape"))};
    std::vector<int64_t> offsets = parseSizes(entry.at("data_offsets"));
    if (offsets.size() != 2 || offsets[1] - offsets[0] != tensor.getByteSize())
      throw Error("the offsets of '", name, "' do not match its shape");
    if (offsets[1] > std::ssize(data))
      throw Error("it is truncated: '", name, "' ends beyond it");
    tensor.data = data.data() + offsets[0];
    extents.emplace_back(offsets[0], offsets[1]);
    if (!name.starts_with(kFillerPrefix))
      tensors.emplace(name, std::move(tensor));
  }

  std::ranges::sort(extents);
  int64_t covered = 0;
  for (auto [begin, end] : extents) {
    if (begin != covered)
      throw Error("its tensors overlap or leave a gap");
    covered = end;
  }
  if (covered != std::ssize(data))
    throw Error("it goes on after its last tensor");
  return tensors;
}

static TensorMap parseFile(std::string_view contents) {
  if (contents.size() < kLengthBytes)
    throw Error("it is too short to have a header");
  uint64_t headerBytes;
  std::memcpy(&headerBytes, contents.data(), kLengthBytes);
  contents.remove_prefix(kLengthBytes);
  if (headerBytes > contents.size())
    throw Error("the length of its header is out of range");
  std::string_view header = contents.substr(0, headerBytes);
  if (std::optional<std::string> fault = checkJSONLimits(header))
    throw Error(*fault);
  return parseTensors(json::parse(header), contents.substr(headerBytes));
}

SafetensorsFile::SafetensorsFile(const std::filesystem::path &path) {
  File file(path);
  size_t size = file.getSize();
  if (size)
    mapping = file.map();
  try {
    tensors = parseFile({mapping.get(), size});
  } catch (const std::exception &error) {
    throw Error(path, " is not a valid safetensors file: ", error.what());
  }
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

static int64_t getPadding(int64_t offset, int64_t alignment) {
  return -offset & (alignment - 1);
}

void SafetensorsFile::evict(const TensorView &tensor) const {
  int64_t offset = static_cast<const char *>(tensor.data) - mapping.get();
  int64_t slack = offset % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char *>(mapping.get()) + offset - slack,
          tensor.getByteSize() + slack, MADV_DONTNEED);
}

void sparse_opt::writeSafetensors(const std::filesystem::path &path,
                                  const TensorMap &tensors, int64_t alignment) {
  // With the widest elements first, all are aligned without any filler.
  std::multimap<int64_t, const TensorMap::value_type *, std::greater<>> order;
  for (const TensorMap::value_type &entry : tensors) {
    if (entry.first == kMetadataKey || entry.first.starts_with(kFillerPrefix))
      throw Error("the tensor name '", entry.first, "' is reserved");
    order.emplace(getByteWidth(entry.second.dtype), &entry);
  }

  json header = json::object();
  std::vector<std::pair<const void *, int64_t>> pieces;
  int64_t offset = 0;
  auto append = [&](const std::string &name, const TensorView &tensor) {
    int64_t size = tensor.getByteSize();
    header[name] = {{"dtype", getName(tensor.dtype)},
                    {"shape", tensor.shape},
                    {"data_offsets", {offset, offset + size}}};
    pieces.emplace_back(tensor.data, size);
    offset += size;
  };
  const std::vector<char> zeros(alignment);
  for (auto [width, entry] : order) {
    if (int64_t padding = getPadding(offset, alignment))
      append(std::string(kFillerPrefix) + std::to_string(offset),
             {DType::U8, {padding}, zeros.data()});
    append(entry->first, entry->second);
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const json::exception &error) {
    throw Error("cannot write ", path, ": ", error.what());
  }
  text.append(getPadding(kLengthBytes + std::ssize(text),
                         std::max(alignment, getByteWidth(DType::F64))),
              ' ');
  uint64_t headerBytes = text.size();

  File file(path, File::Mode::Write);
  file.write(&headerBytes, kLengthBytes);
  file.write(text.data(), text.size());
  for (auto [data, size] : pieces)
    file.write(data, size);
  file.close();
}
