//===- Generators.h - A GPU function for each kind of op --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_GPU_GENERATORS_H
#define SPARSE_OPT_LIB_CODEGEN_GPU_GENERATORS_H

#include "DeviceBuilder.h"
#include "sparse-opt/Codegen/Common/Kernel.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <numeric>

namespace mlir::asp {

/// Writes one GPU function for a kernel's op. Its blocks are independent and
/// numbered from zero.
class Generator {
public:
  virtual ~Generator() = default;

  /// Tells the function from the kernel's others.
  virtual std::string getSuffix() const { return ""; }
  virtual int64_t getNumThreads() const = 0;
  virtual int64_t getSharedBytes() const { return 0; }

  virtual Int countBlocks(CodeBuilder &builder,
                          const KernelArguments &arguments) const = 0;
  /// Whether a launch should prefer this function to the kernel's later ones.
  /// The last one is not asked.
  virtual Value isPreferred(CodeBuilder &builder,
                            const KernelArguments &arguments) const {
    llvm_unreachable("the kernel has a single function");
  }

  virtual void emitBlock(DeviceBuilder &builder,
                         const KernelArguments &arguments, Int block) const = 0;
};

/// `tile` is one of those of the op's schedule.
std::unique_ptr<Generator> createMatmulGenerator(MaskedMatmulOp op,
                                                 GPUTileAttr tile);
std::unique_ptr<Generator> createAttentionGenerator(AttentionOp op);
std::unique_ptr<Generator> createNormGenerator(NormOp op);
std::unique_ptr<Generator> createScatterAddGenerator(ScatterAddOp op);
std::unique_ptr<Generator> createGenericGenerator(linalg::GenericOp op);

/// How many neighbours in a row of `length` elements, which may be dynamic, a
/// thread takes at once. Such vectors are aligned and never cross a row's end.
inline int64_t chooseVectorWidth(int64_t length) {
  return ShapedType::isDynamic(length) ? 1 : std::gcd<int64_t>(length, 4);
}

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_CODEGEN_GPU_GENERATORS_H
