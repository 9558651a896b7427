//===- Errors.cpp - How far results are from those of the dense model -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Errors.h"

#include "../Floats.h"
#include "sparse-opt/Codegen/Common/Program.h"

using namespace mlir;
using namespace mlir::asp;

void ErrorMeter::add(std::span<const float> actual,
                     std::span<const float> expected) {
  for (auto [a, b] : llvm::zip_equal(actual, expected)) {
    // Masked logits and the like have no size to compare with.
    if (!std::isfinite(b))
      continue;
    double difference = std::isnan(a) ? INFINITY : std::abs(double(a) - b);
    largestDifference = std::max(largestDifference, difference);
    largestValue = std::max(largestValue, std::abs(double(b)));
    squaredDifferences += difference * difference;
    squaredValues += double(b) * b;
  }
}

Report::Error ErrorMeter::getError() const {
  if (largestDifference == 0)
    return {};
  return {largestDifference / largestValue,
          std::sqrt(squaredDifferences / squaredValues)};
}

SmallVector<Value> ReferenceOutputs::listTensors(func::FuncOp function) {
  return llvm::filter_to_vector(
      function.front().getTerminator()->getOperands(), [](Value output) {
        return output.getDefiningOp() &&
               isa<FloatType>(getElementTypeOrSelf(output));
      });
}

ReferenceOutputs::ReferenceOutputs(func::FuncOp function,
                                   const BlockStream &stream)
    : samples(&stream.getSamples()) {
  SmallVector<Value> compared = listTensors(function);
  Signature signature = *getSignature(function);
  for (auto [port, tensor] : llvm::zip_equal(
           signature.outputs, function.front().getTerminator()->getOperands()))
    if (llvm::is_contained(compared, tensor))
      outputs.push_back({port.name, tensor, stream.share(tensor)});
}

std::vector<Report::Output> ReferenceOutputs::compare(
    function_ref<void(size_t)> start,
    function_ref<OwnedTensor(const Output &, size_t)> read) const {
  std::vector<ErrorMeter> meters(outputs.size());
  std::vector<float> actualStorage, expectedStorage;
  for (size_t batch : llvm::seq(samples->getNumBatches())) {
    start(batch);
    for (auto [output, meter] : llvm::zip_equal(outputs, meters)) {
      OwnedTensor actual = read(output, batch),
                  expected = output.expected->read(batch);
      ArrayRef<int64_t> shape = expected.view.shape;
      int64_t numTokens = shape.size() > 2 ? shape[0] * shape[1] : 1;
      std::vector<bool> isReal = samples->findRealTokens(batch, numTokens);
      std::span<const float> a = asFloats(actual.view, actualStorage),
                             b = asFloats(expected.view, expectedStorage);
      for (int64_t token : llvm::seq(numTokens))
        if (size_t size = b.size() / numTokens; isReal[token])
          meter.add(a.subspan(token * size, size),
                    b.subspan(token * size, size));
    }
  }
  std::vector<Report::Output> errors;
  for (auto [output, meter] : llvm::zip_equal(outputs, meters))
    errors.push_back({output.name, meter.getError()});
  return errors;
}

std::vector<Report::Output>
ReferenceOutputs::compare(const BlockStream &stream) const {
  return compare([](size_t) {},
                 [&](const Output &output, size_t batch) {
                   return stream.read(output.tensor, batch);
                 });
}

std::vector<Report::Output>
ReferenceOutputs::compare(const sparse_opt::Model &model) const {
  sparse_opt::ExecutionContext context(model);
  sparse_opt::Results results;
  return compare(
      [&](size_t batch) {
        samples->run(context, batch, samples->getInputNames(), results);
      },
      [&](const Output &output, size_t) {
        return OwnedTensor{results.getTensors().at(output.name)};
      });
}
