//===- ReplaceWeights.cpp - Weights from a checkpoint ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Files.h"
#include "SpQRCheckpoint.h"
#include "WeightFiles.h"
#include "sparse-opt/Codegen/Fusion/Precision.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Runtime/Error.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Error;
using sparse_opt::TensorView;
namespace fs = std::filesystem;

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

LogicalResult asp::replaceWeights(ModuleOp module, const fs::path &path) {
  bool isFolder = fs::is_directory(path);
  DenseMap<ParamOp, std::string> replaced;
  SmallVector<std::string> unused;
  WeightFiles files(path);
  bool isSpQR = SpQRCheckpoint::open(path).has_value();
  for (const auto &[tensorName, tensor] : files.getTensors()) {
    // The arrays of an SpQR layer are read once products are raised.
    std::optional<std::string> encoded =
        isSpQR ? SpQRCheckpoint::getWeightName(tensorName) : std::nullopt;
    const std::string &name = encoded ? *encoded : tensorName;
    ParamOp param = files.findParam(module, name);
    if (!param) {
      unused.push_back(tensorName);
      continue;
    }
    if (auto entry = replaced.try_emplace(param, name).first;
        entry->second != name)
      throw Error("--weights: both '", entry->second, "' and '", name,
                  "' stand for '", param.getSymName().str(), "'");
    if (!encoded && failed(replaceValue(param, name, tensor)))
      return failure();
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
