//===- ReplaceWeights.cpp - Weights from a checkpoint ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Files.h"
#include "sparse-opt/Codegen/Fusion/Precision.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Runtime/Error.h"
#include "sparse-opt/Runtime/Safetensors.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <set>

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Error;
using sparse_opt::TensorView;
namespace fs = std::filesystem;

/// The safetensors files of a Hugging Face model folder.
static std::set<fs::path> listShards(const fs::path &folder) {
  fs::path single = folder / "model.safetensors";
  fs::path index = folder / "model.safetensors.index.json";
  if (fs::exists(single))
    return {single};
  auto buffer = llvm::MemoryBuffer::getFile(index.native());
  if (!buffer)
    throw Error(folder, " holds neither ", single.filename(),
                " nor a readable ", index.filename());

  llvm::Expected<llvm::json::Value> root =
      llvm::json::parse((*buffer)->getBuffer());
  if (!root)
    throw Error(index, " is damaged: ", llvm::toString(root.takeError()));
  std::map<std::string, std::string> shardOfTensor;
  llvm::json::Path::Root errorPath;
  llvm::json::ObjectMapper mapper(*root, errorPath);
  if (!mapper || !mapper.map("weight_map", shardOfTensor))
    throw Error(index, " is damaged: ", llvm::toString(errorPath.getError()));

  std::set<fs::path> shards;
  for (const std::string &shard : llvm::make_second_range(shardOfTensor))
    shards.insert(folder / shard);
  return shards;
}

/// Copies `tensor` so that dimension `i` is its dimension `layout[i]`.
static void copyPermuted(const TensorView &tensor, ArrayRef<int64_t> layout,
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

static LogicalResult replaceValue(ParamOp param, const std::string &name,
                                  const TensorView &tensor) {
  // A tensor with the exporter's name has the exporter's layout too.
  RankedTensorType type = param.getTensorType();
  auto layout = llvm::to_vector(llvm::seq(type.getRank()));
  if (param.getLayout() && param.getSourceName() != name)
    layout.assign(*param.getLayout());
  SmallVector<int64_t> shape =
      applyPermutation(type.getShape(), invertPermutationVector(layout));
  if (!llvm::equal(shape, tensor.shape))
    throw Error("--weights: '", name, "' has the shape ",
                sparse_opt::formatShape(tensor.shape), ", but the model needs ",
                sparse_opt::formatShape(shape));

  Type given = getElementType(tensor.dtype, param.getContext());
  if (given.isUnsignedInteger())
    given = IntegerType::get(param.getContext(), given.getIntOrFloatBitWidth());
  auto floatType = dyn_cast<FloatType>(type.getElementType());
  if (type.getEncoding() ||
      (given != type.getElementType() && !(floatType && isa<FloatType>(given))))
    return emitError(param.getLoc())
           << "--weights: '" << name << "' holds " << given
           << ", but the model needs " << type;

  FailureOr<ElementsAttr> value = createBlob(
      type.clone(given), param.getSymName(), [&](MutableArrayRef<char> bytes) {
        copyPermuted(tensor, layout, bytes);
      });
  if (given != type.getElementType())
    value = roundWeight(param, *value, floatType);
  if (failed(value))
    return failure();
  param.setValueAttr(*value);
  return success();
}

/// The parameter that the tensor `name` stands for, or null. With `loosely`,
/// either may have an extra first component, as `bert.` is in a model with a
/// task head.
static ParamOp findParam(ModuleOp module, StringRef name, bool loosely) {
  auto matches =
      llvm::filter_to_vector(module.getOps<ParamOp>(), [&](ParamOp param) {
        StringRef own = param.getSymName();
        if (loosely)
          return own.split('.').second == name || name.split('.').second == own;
        return own == name || param.getSourceName() == name;
      });
  if (matches.size() > 1)
    throw Error("--weights: '", name.str(), "' could be '",
                matches[0].getSymName().str(), "' or '",
                matches[1].getSymName().str(), "'");
  return matches.empty() ? ParamOp() : matches.front();
}

LogicalResult asp::replaceWeights(ModuleOp module, const fs::path &path) {
  bool isFolder = fs::is_directory(path);
  DenseMap<ParamOp, std::string> replaced;
  SmallVector<std::string> unused;
  for (const fs::path &shard : isFolder ? listShards(path) : std::set{path}) {
    sparse_opt::SafetensorsFile file(shard);
    for (const auto &[name, tensor] : file.getTensors()) {
      ParamOp param = findParam(module, name, /*loosely=*/false);
      if (!param && isFolder)
        param = findParam(module, name, /*loosely=*/true);
      if (!param) {
        unused.push_back(name);
        continue;
      }
      if (auto [entry, isNew] = replaced.try_emplace(param, name); !isNew)
        throw Error("--weights: both '", entry->second, "' and '", name,
                    "' stand for '", param.getSymName().str(), "'");
      if (failed(replaceValue(param, name, tensor)))
        return failure();
    }
  }

  // A file says exactly what to replace. A folder holds a whole model, with
  // parts that the exporter may have left out.
  if (!isFolder && !unused.empty())
    throw Error("--weights: the model has no parameter named '",
                llvm::join(unused, "', '"), "'");
  if (replaced.empty())
    throw Error("--weights: ", path, " holds none of the model's parameters");
  if (!isFolder)
    return success();
  for (ParamOp param : module.getOps<ParamOp>()) {
    RankedTensorType type = param.getTensorType();
    auto isLong = [](int64_t size) { return size > 1; };
    if (!replaced.contains(param) && isa<FloatType>(type.getElementType()) &&
        llvm::count_if(type.getShape(), isLong) > 1)
      throw Error("--weights: ", path, " has no tensor for '",
                  param.getSymName().str(), "'");
  }
  if (!unused.empty())
    emitWarning(UnknownLoc::get(module.getContext()))
        << "--weights: the model does not use '" << llvm::join(unused, "', '")
        << "'";
  return success();
}
