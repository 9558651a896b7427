//===- Blocks.h - Runs a model one block at a time --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A block is all that must run between two points at which the driver looks at
// tensors and may change weights. Weights are arguments of the blocks, so the
// repeated parts of a model are compiled once, and nothing is compiled again
// when a weight changes. Tensors wait between blocks in temporary files.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_LAYERWISE_BLOCKS_H
#define SPARSE_OPT_LIB_DRIVER_LAYERWISE_BLOCKS_H

#include "../HostModel.h"
#include "../Samples.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp {

class BlockProgram {
public:
  /// After block `i` has run, `wanted[i]` can be read. Those are tensors at the
  /// top level of `function`, with types that a model can give.
  static FailureOr<std::unique_ptr<BlockProgram>>
  compile(func::FuncOp function, ArrayRef<SmallVector<Value>> wanted);

  size_t getNumBlocks() const { return steps.size(); }

private:
  friend class BlockStream;
  friend class BlockPlanner;

  /// One use of a compiled block.
  struct Step {
    /// Empty if there is nothing to compute.
    std::string entryPoint;
    /// The block's arguments: inputs of the model, and then by position.
    SmallVector<std::string> modelInputs;
    SmallVector<ParamOp> params;
    SmallVector<Value> inputs, outputs;
    /// What later steps do not need.
    SmallVector<Value> dying;
  };

  SmallVector<Step, 0> steps;
  std::optional<sparse_opt::ExecutionContext> context;
  sparse_opt::Results results;
};

/// A tensor for each batch, on disk.
class StoredTensor {
public:
  void write(size_t batch, const sparse_opt::TensorView &tensor);
  OwnedTensor read(size_t batch) const;

private:
  ScratchFolder folder;
};

/// Values that stand in for those of some parameters.
using ParamValues = DenseMap<ParamOp, ElementsAttr>;

/// Takes all samples through the blocks. A copy continues from the same point.
class BlockStream {
public:
  BlockStream(BlockProgram &program, const Samples &samples)
      : program(&program), samples(&samples) {}

  /// Runs the next block, on the parameters as they are now.
  void advance(const ParamValues &replacements = ParamValues());
  /// Runs all blocks that are left.
  void finish(const ParamValues &replacements = ParamValues());

  const Samples &getSamples() const { return *samples; }
  /// These take a value that is wanted after the last block that ran.
  OwnedTensor read(Value tensor, size_t batch) const;
  /// Null for an input of the model.
  std::shared_ptr<const StoredTensor> share(Value tensor) const {
    return stored.lookup(tensor);
  }

private:
  BlockProgram *program;
  const Samples *samples;
  size_t next = 0;
  DenseMap<Value, std::shared_ptr<StoredTensor>> stored;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_DRIVER_LAYERWISE_BLOCKS_H
