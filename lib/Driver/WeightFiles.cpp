//===- WeightFiles.cpp - The tensors of a checkpoint ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WeightFiles.h"

#include "Files.h"
#include "sparse-opt/Limits.h"
#include "sparse-opt/Runtime/Error.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/MemoryBuffer.h"

#include <set>

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Error;
using sparse_opt::TensorView;
namespace fs = std::filesystem;

llvm::json::Value asp::readJSON(const fs::path &path) {
  if (fs::exists(path) && !fs::is_regular_file(path))
    throw Error(path, " is not a regular file");
  auto buffer = llvm::MemoryBuffer::getFile(path.native());
  if (!buffer)
    throw Error("cannot read ", path, ": ", buffer.getError().message());
  if (auto fault = sparse_opt::checkJSONLimits((*buffer)->getBuffer()))
    throw Error(path, " is damaged: ", *fault);
  llvm::Expected<llvm::json::Value> root =
      llvm::json::parse((*buffer)->getBuffer());
  if (!root)
    throw Error(path, " is damaged: ", llvm::toString(root.takeError()));
  return std::move(*root);
}

/// The safetensors files of a Hugging Face model folder.
static std::set<fs::path> listShards(const fs::path &folder) {
  fs::path single = folder / "model.safetensors";
  fs::path index = folder / "model.safetensors.index.json";
  if (fs::exists(single))
    return {single};
  if (!fs::exists(index))
    throw Error(folder, " holds neither ", single.filename(),
                " nor a readable ", index.filename());

  llvm::json::Value root = readJSON(index);
  std::map<std::string, std::string> shardOfTensor;
  llvm::json::Path::Root errorPath;
  llvm::json::ObjectMapper mapper(root, errorPath);
  if (!mapper || !mapper.map("weight_map", shardOfTensor))
    throw Error(index, " is damaged: ", llvm::toString(errorPath.getError()));

  std::set<fs::path> shards;
  for (const std::string &name : llvm::make_second_range(shardOfTensor)) {
    // Only the name is checked. Like the folder's other files, a shard may be a
    // link, as it is in Hugging Face's cache.
    fs::path shard(name);
    if (shard.has_root_path() || llvm::is_contained(shard, ".."))
      throw Error(index, " names the shard ", shard,
                  ", which lies outside the model's folder");
    shards.insert(folder / shard);
  }
  return shards;
}

WeightFiles::WeightFiles(const fs::path &path)
    : isFolder(fs::is_directory(path)) {
  for (const fs::path &shard : isFolder ? listShards(path) : std::set{path})
    for (const auto &entry : files.emplace_back(shard).getTensors())
      if (!tensors.insert(entry).second)
        throw Error("--weights: several files of ", path, " hold '",
                    entry.first, "'");
}

bool asp::areLooselyEqual(StringRef lhs, StringRef rhs) {
  return lhs.split('.').second == rhs || rhs.split('.').second == lhs;
}

ParamOp WeightFiles::findParam(ModuleOp module, StringRef name) const {
  auto params = module.getOps<ParamOp>();
  auto matches = llvm::filter_to_vector(params, [&](ParamOp param) {
    return param.getSymName() == name || param.getSourceName() == name;
  });
  if (matches.empty() && isFolder)
    matches = llvm::filter_to_vector(params, [&](ParamOp param) {
      return areLooselyEqual(param.getSymName(), name);
    });
  if (matches.size() > 1)
    throw Error("--weights: '", name.str(), "' could be '",
                matches[0].getSymName().str(), "' or '",
                matches[1].getSymName().str(), "'");
  return matches.empty() ? ParamOp() : matches.front();
}

void asp::copyPermuted(const TensorView &tensor, ArrayRef<int64_t> layout,
                       MutableArrayRef<char> result) {
  const auto *source = static_cast<const char *>(tensor.data);
  if (isIdentityPermutation(layout) || result.empty()) {
    std::copy_n(source, result.size(), result.data());
    return;
  }

  SmallVector<int64_t> shape = applyPermutation(ArrayRef(tensor.shape), layout);
  SmallVector<int64_t> strides =
      applyPermutation(computeStrides(tensor.shape), layout);
  SmallVector<int64_t> rowStrides = computeStrides(ArrayRef(shape).drop_back());
  int64_t width = sparse_opt::getByteWidth(tensor.dtype);
  int64_t length = shape.back(), step = strides.pop_back_val() * width;
  char *next = result.data();
  for (int64_t row = 0; next != result.end(); ++row) {
    const char *start =
        source + linearize(delinearize(row, rowStrides), strides) * width;
    for (int64_t i = 0; i < length; ++i, next += width)
      std::memcpy(next, start + i * step, width);
  }
}

TensorView asp::getAuthorsView(ParamOp param,
                               std::optional<ArrayRef<int64_t>> layout,
                               SmallVector<char, 0> &storage) {
  TensorView view = getView(param, storage);
  if (!layout)
    return view;
  SmallVector<int64_t> inverse = invertPermutationVector(*layout);
  SmallVector<char, 0> permuted(view.getByteSize());
  copyPermuted(view, inverse, permuted);
  storage = std::move(permuted);
  view.data = storage.data();
  llvm::copy(applyPermutation(ArrayRef(view.shape), inverse),
             view.shape.begin());
  return view;
}
