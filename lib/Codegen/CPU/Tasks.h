//===- Tasks.h - Kernels as independent tasks -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_CODEGEN_CPU_TASKS_H
#define SPARSE_OPT_LIB_CODEGEN_CPU_TASKS_H

#include "sparse-opt/Codegen/Common/Payload.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"

namespace mlir::asp::cpu {

/// Generates one kernel as a number of independent tasks. One instance counts
/// them in the launcher, and another emits them in the task function.
class TaskGenerator {
public:
  /// Everything that a generator works from, valid in one function.
  struct Context {
    CodeBuilder &b;
    const KernelArguments &arguments;
    Int numThreads;
    /// The `f32` lanes of a vector register.
    int64_t lanes;
  };

  explicit TaskGenerator(const Context &context)
      : b(context.b), arguments(context.arguments),
        numThreads(context.numThreads), lanes(context.lanes) {}
  virtual ~TaskGenerator() = default;

  /// Zero if the result is empty.
  virtual Int countTasks() = 0;
  virtual void emitTask(Int task) = 0;

protected:
  /// Elementwise code works on two registers at a time, to overlap the long
  /// dependency chains of polynomials.
  int64_t getWideLanes() const { return 2 * lanes; }

  /// How many rows of `rowWork` elements are worth a task of their own.
  Int getRowsPerTask(Int rowWork) const {
    constexpr int64_t kTaskWork = 8192;
    return b.index(kTaskWork).ceilDiv(rowWork.max(1));
  }

  CodeBuilder &b;
  const KernelArguments &arguments;
  Int numThreads;
  int64_t lanes;
};

std::unique_ptr<TaskGenerator>
createGenerator(MaskedMatmulOp op, const TaskGenerator::Context &context);
std::unique_ptr<TaskGenerator>
createGenerator(AttentionOp op, const TaskGenerator::Context &context);
std::unique_ptr<TaskGenerator>
createGenerator(NormOp op, const TaskGenerator::Context &context);
std::unique_ptr<TaskGenerator>
createGenerator(ScatterAddOp op, const TaskGenerator::Context &context);
std::unique_ptr<TaskGenerator>
createGenerator(linalg::GenericOp op, const TaskGenerator::Context &context);

/// Runs the kernel of `first` in calls where `condition` holds, and else that
/// of `second`.
std::unique_ptr<TaskGenerator>
createChoice(Value condition, std::unique_ptr<TaskGenerator> first,
             std::unique_ptr<TaskGenerator> second,
             const TaskGenerator::Context &context);

/// Null unless `op` reduces its inputs along their rows.
std::unique_ptr<TaskGenerator>
createReductionGenerator(linalg::GenericOp op,
                         const TaskGenerator::Context &context);

/// Covers `[0, count)` with vectors. `body` gets the first lane's position, a
/// mask that is null for whole vectors, and the values that the loop carries.
Values forEachVector(CodeBuilder &b, Int count, int64_t lanes,
                     ValueRange initial,
                     function_ref<Values(Int, Value, ValueRange)> body);
void forEachVector(CodeBuilder &b, Int count, int64_t lanes,
                   function_ref<void(Int, Value)> body);

/// Runs `body` on the points `[begin, end)` of a row-major space, with their
/// coordinates. These count on from the first point's, to avoid divisions.
void forEachPoint(CodeBuilder &b, Int begin, Int end, ArrayRef<Int> sizes,
                  function_ref<void(Int, ArrayRef<Int>)> body);

/// The values are LLVM's localities.
enum class CacheLevel { First = 3, Second = 2 };

/// Starts to fetch `count` elements into the cache. They need not exist.
void prefetch(CodeBuilder &b, Pointer first, int64_t count,
              CacheLevel level = CacheLevel::Second);

/// Resolves a pass's `lanes` option, or reports that it is invalid.
FailureOr<int64_t> getVectorLanes(Location loc, unsigned option);

} // namespace mlir::asp::cpu

#endif // SPARSE_OPT_LIB_CODEGEN_CPU_TASKS_H
