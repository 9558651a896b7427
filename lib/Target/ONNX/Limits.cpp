//===- Limits.cpp - Limits on the shapes of tensors -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Limits.h"
#include "GraphBuilder.h"
#include "sparse-opt/Limits.h"

using namespace mlir;
using namespace mlir::asp;

LogicalResult GraphBuilder::verifyRank(int64_t rank) const {
  if (rank > sparse_opt::kMaxRank)
    return emitError() << "rank " << rank << " is above the limit of "
                       << sparse_opt::kMaxRank;
  return success();
}

LogicalResult GraphBuilder::verifyVolume(ArrayRef<Size> shape) const {
  // Dynamic dimensions count as one, and so do the sizes of an empty tensor.
  uint64_t elements = 1, terms = 1, degree = 0;
  auto multiply = [](uint64_t &product, uint64_t factor) {
    product = llvm::SaturatingMultiply(product, std::max<uint64_t>(factor, 1));
  };
  for (const Size &size : shape) {
    if (size.getConstant().value_or(0) < 0)
      return emitError() << "shape " << sizes.describeShape(shape)
                         << " has a negative size";
    multiply(elements, size.getMagnitude());
    multiply(terms, size.getNumTerms());
    degree += size.getDegree();
  }
  if (!llvm::isUInt<kMaxElementsLog2>(elements))
    return emitError() << "shape " << sizes.describeShape(shape)
                       << " is too large; the limit is 2^" << kMaxElementsLog2
                       << " elements";
  if (terms > kMaxTerms || degree > kMaxDegree)
    return emitError() << "the dynamic sizes of a tensor multiply out to more "
                          "than the limit of "
                       << kMaxTerms << " terms of " << kMaxDegree << " factors";
  return success();
}

LogicalResult GraphBuilder::verifyShape(ArrayRef<Size> shape) const {
  return failed(verifyRank(std::ssize(shape))) ? failure()
                                               : verifyVolume(shape);
}

LogicalResult GraphBuilder::verifyNewTensors() {
  Block *body = getInsertionBlock();
  auto first = lastVerified ? ++lastVerified->getIterator() : body->begin();
  for (Operation &op : llvm::make_range(first, body->end())) {
    lastVerified = &op;
    for (Type type : op.getResultTypes()) {
      auto tensor = dyn_cast<RankedTensorType>(type);
      if (tensor && failed(verifyVolume(getFixedSizes(tensor.getShape()))))
        return failure();
    }
  }
  return success();
}
