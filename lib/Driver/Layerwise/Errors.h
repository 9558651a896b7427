//===- Errors.h - How far results are from those of the dense model -*- C++
//-*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_LAYERWISE_ERRORS_H
#define SPARSE_OPT_LIB_DRIVER_LAYERWISE_ERRORS_H

#include "Blocks.h"
#include "sparse-opt/Driver/Report.h"

namespace mlir::asp {

/// Compares any number of values with what they should be.
class ErrorMeter {
public:
  void add(std::span<const float> actual, std::span<const float> expected);
  Report::Error getError() const;

private:
  double largestDifference = 0, largestValue = 0;
  double squaredDifferences = 0, squaredValues = 0;
};

/// The floating-point outputs of a model on some samples. They outlive its IR.
class ReferenceOutputs {
public:
  /// The outputs that can be compared.
  static SmallVector<Value> listTensors(func::FuncOp function);

  /// `stream` has finished with a block that gives `listTensors`.
  ReferenceOutputs(func::FuncOp function, const BlockStream &stream);

  /// These leave out padding tokens. The first needs the IR to be unchanged.
  std::vector<Report::Output> compare(const BlockStream &stream) const;
  std::vector<Report::Output> compare(const sparse_opt::Model &model) const;

private:
  struct Output {
    std::string name;
    Value tensor;
    std::shared_ptr<const StoredTensor> expected;
  };
  std::vector<Report::Output>
  compare(function_ref<void(size_t batch)> start,
          function_ref<OwnedTensor(const Output &, size_t batch)> read) const;

  const Samples *samples;
  std::vector<Output> outputs;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_LAYERWISE_ERRORS_H
