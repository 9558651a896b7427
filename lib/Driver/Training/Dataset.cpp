//===- Dataset.cpp - Samples and batches ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dataset.h"

#include "../Floats.h"
#include "sparse-opt/Runtime/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>
#include <random>

using namespace sparse_opt;

static std::vector<int64_t> widenIntegers(const TensorView &tensor) {
  int64_t width = getByteWidth(tensor.dtype);
  bool isSigned =
      llvm::is_contained({DType::I8, DType::I16, DType::I32}, tensor.dtype);
  std::vector<int64_t> values(tensor.getByteSize() / width);
  for (auto [index, value] : llvm::enumerate(values)) {
    std::memcpy(&value, &asBytes(tensor)[index * width], width);
    if (isSigned)
      value = llvm::SignExtend64(value, width * 8);
  }
  return values;
}

Dataset::Dataset(const std::filesystem::path &path,
                 std::span<const Manifest::Input> inputs)
    : file(path) {
  for (const Manifest::Input &input : inputs) {
    auto found = file.getTensors().find(input.name);
    if (found == file.getTensors().end())
      throw Error(path, " has no tensor '", input.name, "'");
    const TensorView &tensor = found->second;
    if (tensor.shape.empty() || tensor.shape.front() == 0)
      throw Error(path, " has no samples of '", input.name,
                  "', whose shape is ", formatShape(tensor.shape));
    if (!columns.empty() && tensor.shape.front() != numSamples)
      throw Error(path, " has ", numSamples, " samples of '",
                  inputs.front().name, "', but ", tensor.shape.front(), " of '",
                  input.name, "'");
    numSamples = tensor.shape.front();

    // Data sets keep their class numbers in all sorts of integers.
    Column &column = columns[input.name] = {tensor};
    if (input.name == kLabels && input.dtype == DType::I64 &&
        !isFloat(tensor.dtype)) {
      column.widened = widenIntegers(tensor);
      column.all = {DType::I64, tensor.shape, column.widened.data()};
    }
  }
  if (columns.empty())
    throw Error("the model has no inputs to train on");
}

TensorMap Dataset::gather(std::span<const int64_t> samples) {
  TensorMap batch;
  for (auto &[name, column] : columns) {
    int64_t bytes = column.all.getByteSize() / numSamples;
    column.batch.resize(samples.size() * bytes);
    auto next = column.batch.begin();
    for (int64_t sample : samples)
      next = std::copy_n(static_cast<const char *>(column.all.data) +
                             sample * bytes,
                         bytes, next);
    TensorView &tensor =
        batch[name] = {column.all.dtype, column.all.shape, column.batch.data()};
    tensor.shape.front() = std::ssize(samples);
  }
  return batch;
}

void sparse_opt::shuffle(std::span<int64_t> samples, uint32_t seed,
                         uint32_t epoch) {
  // The standard fixes these numbers, but not what `std::shuffle` makes of
  // them.
  std::seed_seq sequence = {seed, epoch};
  llvm::shuffle(samples.begin(), samples.end(), std::mt19937_64(sequence));
}
