//===- Generators.h - A GPU function for each kind of op --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_GENERATORS_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_GENERATORS_H

#include "DeviceBuilder.h"
#include "Tiles.h"
#include "sparse-opt/Codegen/Common/Kernel.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <numeric>

namespace mlir::asp {

/// The host code that launches one GPU function.
struct Launcher {
  CodeBuilder &builder;
  const KernelArguments &arguments;
  /// The `abi::Call`.
  Value call;
  /// Queues some blocks, given the `i64` words of the extra parameters.
  function_ref<void(Int blocks, ValueRange extras)> launch;
};

/// Calls the function at `offset` bytes in an `abi::Call`, with the call and
/// then `operands`.
void callRuntime(CodeBuilder &builder, Value call, size_t offset,
                 ValueRange operands);

/// Writes one GPU function for a kernel's op. Its blocks are numbered from
/// zero, and none waits for another outside its cluster.
class Generator {
public:
  virtual ~Generator() = default;

  /// Tells the function from the kernel's others.
  virtual std::string getSuffix() const { return ""; }
  virtual int64_t getNumThreads() const = 0;
  virtual int64_t getSharedBytes() const { return 0; }
  /// The neighbouring blocks that start together and can share memory.
  virtual int64_t getClusterBlocks() const { return 1; }
  /// If not zero, registers are limited so that this many blocks fit a
  /// multiprocessor.
  virtual int64_t getResidentBlocks() const { return 0; }
  /// The parameters that follow the kernel's words. Each is an `i64`, but the
  /// last may be an array of them, which the function gets by address.
  virtual SmallVector<Type> getExtraParameters(Builder &builder) const {
    return {};
  }

  virtual Int countBlocks(CodeBuilder &builder,
                          const KernelArguments &arguments) const = 0;
  /// Whether a launch should prefer this function to the kernel's later ones.
  /// The last one is not asked.
  virtual Value isPreferred(CodeBuilder &builder,
                            const KernelArguments &arguments) const {
    llvm_unreachable("the kernel has a single function");
  }
  /// Launches the function, with at most `countBlocks` blocks at a time.
  virtual void emitLaunches(const Launcher &host) const {
    host.launch(countBlocks(host.builder, host.arguments), {});
  }

  virtual void emitBlock(DeviceBuilder &builder,
                         const KernelArguments &arguments, Int block) const = 0;
};

/// A function with an independent thread for each point of a space.
class PointGenerator : public Generator {
public:
  int64_t getNumThreads() const final { return 128; }

  Int countBlocks(CodeBuilder &builder,
                  const KernelArguments &arguments) const final {
    return builder.product(getSpace(arguments)).ceilDiv(getNumThreads());
  }

  void emitBlock(DeviceBuilder &builder, const KernelArguments &arguments,
                 Int block) const final {
    SmallVector<Int> space = getSpace(arguments);
    Int thread = block * getNumThreads() + builder.getThread();
    builder.when(thread < builder.product(space), [&] {
      emitPoint(builder, arguments, builder.delinearize(thread, space));
    });
  }

protected:
  /// The sizes of the space, along the last of which threads are neighbours.
  virtual SmallVector<Int> getSpace(const KernelArguments &arguments) const = 0;
  virtual void emitPoint(DeviceBuilder &builder,
                         const KernelArguments &arguments,
                         ArrayRef<Int> point) const = 0;
};

/// `tile` is one of those of the op's schedule, and meets no obstacle.
std::unique_ptr<Generator>
createMatmulGenerator(MaskedMatmulOp op, GPUTileAttr tile, const Chip &chip);
std::unique_ptr<Generator> createAttentionGenerator(AttentionOp op);
/// `op` is an `asp.norm` or an `asp.norm_and_round`.
std::unique_ptr<Generator> createNormGenerator(Operation *op);
std::unique_ptr<Generator> createScatterAddGenerator(ScatterAddOp op);
std::unique_ptr<Generator> createGenericGenerator(linalg::GenericOp op);

/// How many neighbours in a row of `length` elements, which may be dynamic, a
/// thread takes at once. Such vectors are aligned and never cross a row's end.
inline int64_t chooseVectorWidth(int64_t length) {
  return ShapedType::isDynamic(length) ? 1 : std::gcd<int64_t>(length, 4);
}

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_GENERATORS_H
