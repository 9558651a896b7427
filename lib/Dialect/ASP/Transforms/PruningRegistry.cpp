//===- PruningRegistry.cpp - Other layers and pruning methods -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/Transforms/PruningRegistry.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::MaskMethod;

PruningRegistry::PruningRegistry() {
  auto add = [&](StringRef name, MaskMethod method) {
    auto compute = [method](const sparse_opt::WeightView &weight,
                            sparse_opt::GroupPattern pattern,
                            std::span<uint8_t> mask) {
      computeMask(weight, pattern, method, mask);
    };
    addMethod(name, {compute, method != MaskMethod::Magnitude1D});
  };
  add("mask_1d", MaskMethod::Magnitude1D);
  add("mask_2d_greedy", MaskMethod::Greedy2D);
  add("mask_2d_best", MaskMethod::Best2D);
}

const PruningMethod *PruningRegistry::getMethod(StringRef name,
                                                Location loc) const {
  if (auto entry = methods.find(name.str()); entry != methods.end())
    return &entry->second;
  emitError(loc) << "unknown pruning method '" << name << "'; the choices are "
                 << llvm::join(llvm::make_first_range(methods), ", ");
  return nullptr;
}

const PrunableLayer *PruningRegistry::getLayer(Operation *op) const {
  auto entry = layers.find(op->getName().getStringRef());
  return entry == layers.end() ? nullptr : &entry->second;
}
