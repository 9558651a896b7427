//===- Samples.cpp - Calibration data in batches --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Samples.h"

#include "Files.h"
#include "Floats.h"
#include "sparse-opt/Codegen/Common/Program.h"
#include "sparse-opt/Runtime/Error.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Error;
using sparse_opt::TensorView;

/// A file may have this even if the model does not take it.
static constexpr char kMaskName[] = "attention_mask";
static constexpr int64_t kMaxHeldOut = 32;

/// The inputs that the bias of some attention is made from, with no product in
/// between.
static SmallVector<std::string> findMaskInputs(func::FuncOp function,
                                               const Signature &signature) {
  SetVector<Value> sources;
  function.walk([&](AttentionOp op) {
    if (op.getBias())
      sources.insert(op.getBias());
  });
  SmallVector<std::string> names = {kMaskName};
  for (size_t i = 0; i < sources.size(); ++i) {
    Operation *op = sources[i].getDefiningOp();
    if (op && !isa<MaskedMatmulOp>(op))
      sources.insert_range(
          llvm::make_filter_range(op->getOperands(), [](Value operand) {
            return isa<TensorType>(operand.getType());
          }));
  }
  for (auto [argument, port] :
       llvm::zip_equal(function.getArguments(), signature.inputs))
    if (sources.contains(argument) && port.name != kMaskName)
      names.push_back(port.name);
  return names;
}

/// Whether the tokens of a sample stay together, as they do in its mask.
static bool keepsSamplesFirst(func::FuncOp function) {
  auto countsSamples = [](Value size) {
    auto dim = size.getDefiningOp<tensor::DimOp>();
    return dim && isa<BlockArgument>(dim.getSource()) &&
           dim.getConstantIndex() == 0;
  };
  return llvm::none_of(function.getOps<tensor::EmptyOp>(),
                       [&](tensor::EmptyOp op) {
                         ValueRange sizes = op.getDynamicSizes();
                         return !sizes.empty() &&
                                llvm::any_of(sizes.drop_front(), countsSamples);
                       });
}

/// Element `index` of `tensor` if it is 0 or 1, in any type.
static std::optional<bool> readFlag(const TensorView &tensor, int64_t index) {
  int64_t width = getByteWidth(tensor.dtype), bits = 0;
  llvm::copy(asBytes(tensor).subspan(index * width, width),
             reinterpret_cast<uint8_t *>(&bits));
  std::vector<float> storage;
  auto value =
      isFloat(tensor.dtype)
          ? sparse_opt::asFloats({tensor.dtype, {}, &bits}, storage).front()
          : static_cast<float>(bits);
  return value == 0 || value == 1 ? std::optional(value == 1) : std::nullopt;
}

/// The value that marks real tokens, if `tensor` looks like a padding mask.
/// Only the usual name tells which that is. Otherwise all samples must start
/// with it.
static std::optional<bool> findRealValue(StringRef name,
                                         const TensorView &tensor) {
  if (tensor.shape.size() != 2 || tensor.getByteSize() == 0)
    return std::nullopt;
  std::optional<bool> real = name == kMaskName ? true : readFlag(tensor, 0);
  for (int64_t i : llvm::seq(tensor.shape[0] * tensor.shape[1])) {
    std::optional<bool> flag = readFlag(tensor, i);
    if (!flag ||
        (name != kMaskName && i % tensor.shape[1] == 0 && flag != real))
      return std::nullopt;
  }
  return real;
}

/// A layer may read a sample without the model running, which would check it.
static void checkFits(const std::filesystem::path &path,
                      sparse_opt::Manifest::Input input,
                      const TensorView &tensor) {
  if (!input.dims.empty())
    input.dims.front() = "samples";
  try {
    checkInput(input, tensor);
  } catch (const Error &error) {
    throw Error("cannot calibrate on ", path, ": ", error.what());
  }
}

Samples::Samples(func::FuncOp entryPoint, ArrayRef<std::string> paths) {
  Signature signature = *getSignature(entryPoint);
  for (const Port &port : signature.inputs) {
    inputNames.push_back(port.name);
    if (port.type.getRank() > 0 && !port.type.isDynamicDim(0))
      fixedBatch = std::max(fixedBatch.value_or(1), port.type.getDimSize(0));
  }
  SmallVector<std::string> maskNames = findMaskInputs(entryPoint, signature);
  bool canBatchPadding = keepsSamplesFirst(entryPoint);
  for (const std::string &path : paths) {
    addFile(path, maskNames, canBatchPadding);
    for (const Port &port : signature.inputs)
      checkFits(path, describeInput(port, signature),
                files.back().contents.getTensors().at(port.name));
  }
  formBatches();
}

void Samples::addFile(const std::filesystem::path &path,
                      ArrayRef<std::string> maskNames, bool canBatchPadding) {
  File &file =
      files.emplace_back(File{path, sparse_opt::SafetensorsFile(path)});
  const sparse_opt::TensorMap &tensors = file.contents.getTensors();
  // A batch is worth about a million floats; a token stands for a thousand.
  constexpr int64_t kBatchFloats = 1 << 20, kTokenFloats = 1 << 10;
  constexpr int64_t kMaxBatch = 256;
  file.batchLimit = fixedBatch ? 1 : kMaxBatch;
  std::optional<int64_t> numSamples;
  for (const std::string &name : inputNames) {
    auto found = tensors.find(name);
    if (found == tensors.end())
      throw Error(path, " lacks the model's input '", name, "'");
    const TensorView &tensor = found->second;
    if (tensor.shape.empty())
      continue;
    if (numSamples && numSamples != tensor.shape.front())
      throw Error("the inputs in ", path, " differ in their number of samples");
    numSamples = tensor.shape.front();
    int64_t size = llvm::product_of(ArrayRef(tensor.shape).drop_front()) *
                   (isFloat(tensor.dtype) ? 1 : kTokenFloats);
    file.batchLimit = std::clamp<int64_t>(
        kBatchFloats / std::max<int64_t>(size, 1), 1, file.batchLimit);
  }
  file.numSamples = numSamples.value_or(1);
  int64_t groupSize = fixedBatch.value_or(1);
  if (file.numSamples < groupSize)
    throw Error(path, " has ", file.numSamples,
                " samples, but the model takes ", groupSize, " at a time");

  for (const std::string &name : maskNames)
    if (auto found = tensors.find(name); found != tensors.end())
      if (std::optional<bool> real = findRealValue(name, found->second);
          real && found->second.shape.front() == file.numSamples)
        file.masks.emplace_back(name, *real);
  if (!file.masks.empty() && !canBatchPadding)
    file.batchLimit = 1;

  // A last, short group is filled up with earlier samples.
  for (int64_t next = 0; next < file.numSamples; next += groupSize)
    groups.push_back(
        {files.size() - 1, std::min(next, file.numSamples - groupSize)});
}

void Samples::formBatches() {
  batches.clear();
  for (auto [index, group] : llvm::enumerate(groups)) {
    if (index == 0 || group.file != groups[index - 1].file ||
        std::cmp_equal(batches.back().second, files[group.file].batchLimit))
      batches.emplace_back(index, 0);
    ++batches.back().second;
  }
}

Samples Samples::take(int64_t count) {
  std::vector<Group> all = std::exchange(groups, {});
  Samples taken = *this;
  for (auto [index, group] : llvm::enumerate(all)) {
    int64_t next = std::ssize(taken.groups);
    bool isTaken =
        next < count &&
        std::cmp_equal(index, (2 * next + 1) * std::ssize(all) / (2 * count));
    (isTaken ? taken.groups : groups).push_back(group);
  }
  formBatches();
  taken.formBatches();
  return taken;
}

Samples Samples::holdOut() {
  return take(
      std::min(std::ssize(groups) / 8,
               llvm::divideCeilSigned(kMaxHeldOut, fixedBatch.value_or(1))));
}

Samples Samples::thin(int64_t count) const {
  return Samples(*this).take(
      std::min(std::ssize(groups),
               llvm::divideCeilSigned(count, fixedBatch.value_or(1))));
}

Samples Samples::unbatch() const {
  Samples result = *this;
  for (File &file : result.files)
    file.batchLimit = 1;
  result.formBatches();
  return result;
}

int64_t Samples::getNumSamples() const {
  return std::ssize(groups) * fixedBatch.value_or(1);
}

OwnedTensor Samples::read(size_t batch, const std::string &name) const {
  ArrayRef<Group> members =
      ArrayRef(groups).slice(batches[batch].first, batches[batch].second);
  const File &file = files[members.front().file];
  const TensorView &all = file.contents.getTensors().at(name);
  TensorView view = all;
  auto bytes = std::make_shared<std::vector<uint8_t>>();
  if (all.shape.empty()) {
    llvm::append_range(*bytes, asBytes(all));
  } else {
    int64_t size = fixedBatch.value_or(1),
            stride = all.getByteSize() / file.numSamples;
    for (Group group : members)
      llvm::append_range(
          *bytes, asBytes(all).subspan(group.first * stride, size * stride));
    view.shape.front() = size * std::ssize(members);
  }
  file.contents.evict(all);
  view.data = bytes->data();
  return {view, bytes};
}

void Samples::run(sparse_opt::ExecutionContext &context, size_t batch,
                  ArrayRef<std::string> names, sparse_opt::Results &results,
                  sparse_opt::TensorMap others,
                  std::string_view entryPoint) const {
  std::vector<OwnedTensor> inputs;
  for (const std::string &name : names)
    others[name] = inputs.emplace_back(read(batch, name)).view;
  try {
    context.run(others, results, entryPoint);
  } catch (const Error &error) {
    throw Error("cannot calibrate on ",
                files[groups[batches[batch].first].file].path, ": ",
                error.what());
  }
}

std::vector<bool> Samples::findRealTokens(size_t batch,
                                          int64_t numTokens) const {
  std::vector<bool> isReal(numTokens, true);
  for (const auto &[name, real] :
       files[groups[batches[batch].first].file].masks) {
    OwnedTensor mask = read(batch, name);
    if (llvm::product_of(mask.view.shape) == numTokens)
      for (int64_t token : llvm::seq(numTokens))
        isReal[token] = isReal[token] && readFlag(mask.view, token) == real;
  }
  return isReal;
}
