//===- Samples.h - Calibration data in batches ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_SAMPLES_H
#define SPARSE_OPT_LIB_DRIVER_SAMPLES_H

#include "sparse-opt/Runtime/Model.h"
#include "sparse-opt/Runtime/Safetensors.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::asp {

/// A tensor together with whatever holds its data, which is aligned.
struct OwnedTensor {
  sparse_opt::TensorView view;
  std::shared_ptr<const void> owner;
};

/// Samples for an entry point, in safetensors files. The first axis of each
/// input is the sample, and files may differ in their other sizes.
class Samples {
public:
  /// Throws `sparse_opt::Error` for a file that lacks what the model takes.
  Samples(func::FuncOp entryPoint, ArrayRef<std::string> paths);

  /// Removes one sample in eight, up to a limit, and returns those.
  Samples holdOut();
  /// At most `count` evenly spaced samples, if the model can take so few.
  Samples thin(int64_t count) const;
  /// The same samples, in batches as small as the model takes.
  Samples unbatch() const;

  int64_t getNumSamples() const;
  size_t getNumBatches() const { return batches.size(); }
  ArrayRef<std::string> getInputNames() const { return inputNames; }
  OwnedTensor read(size_t batch, const std::string &name) const;

  /// Runs `entryPoint` on the named inputs of a batch and on `others`. An error
  /// names the batch's file.
  void run(sparse_opt::ExecutionContext &context, size_t batch,
           ArrayRef<std::string> names, sparse_opt::Results &results,
           sparse_opt::TensorMap others = {},
           std::string_view entryPoint = {}) const;

  /// Which of the `numTokens` tokens of a tensor are not padding. They all
  /// count unless the batch has a padding mask with that many entries.
  std::vector<bool> findRealTokens(size_t batch, int64_t numTokens) const;

private:
  struct File {
    std::filesystem::path path;
    sparse_opt::SafetensorsFile contents;
    int64_t numSamples = 1;
    /// The most groups that a batch should have.
    int64_t batchLimit = 1;
    /// Each padding mask, and the value that marks a real token.
    SmallVector<std::pair<std::string, bool>, 1> masks;
  };
  /// As many neighbouring samples as the model must take at once.
  struct Group {
    size_t file;
    int64_t first;
  };

  void addFile(const std::filesystem::path &path,
               ArrayRef<std::string> maskNames, bool canBatchPadding);
  /// Moves `count` evenly spaced groups to the result.
  Samples take(int64_t count);
  void formBatches();

  std::vector<std::string> inputNames;
  /// The model's batch size, or nothing if that is dynamic.
  std::optional<int64_t> fixedBatch;
  std::vector<File> files;
  std::vector<Group> groups;
  /// The first of each batch's groups, and their number.
  std::vector<std::pair<size_t, size_t>> batches;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_SAMPLES_H
