//===- GenerateKernels.cpp - Launchers and task functions -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions.h"
#include "Tasks.h"
#include "TrainingKernels.h"
#include "sparse-opt/Codegen/CPU/Passes.h"
#include "sparse-opt/Codegen/Common/SharedLibrary.h"
#include "sparse-opt/Dialect/ASP/IR/NormAndRoundOp.h"
#include "sparse-opt/Runtime/ABI.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::asp {
#define GEN_PASS_DEF_GENERATECPUKERNELSPASS
#include "sparse-opt/Codegen/CPU/Passes.h.inc"
} // namespace mlir::asp

using namespace mlir;
using namespace mlir::asp;
using namespace mlir::asp::cpu;
using sparse_opt::abi::Call;

FailureOr<int64_t> cpu::getVectorLanes(Location loc, unsigned option) {
  if (llvm::is_contained({4u, 8u, 16u}, option))
    return option;
  if (option != 0)
    return emitError(loc) << "a vector has 4, 8 or 16 lanes, not " << option;
  HostProcessor processor = HostProcessor::getNative();
  if (processor.has("avx512f"))
    return 16;
  return processor.has("avx") ? 8 : 4;
}

/// Runs `use` on a generator for `kernel`. `words` end with the thread count.
static void withGenerator(CodeBuilder &b, Kernel kernel, ValueRange words,
                          int64_t lanes,
                          function_ref<void(TaskGenerator &)> use) {
  KernelArguments arguments(b, kernel, words.drop_back());
  TaskGenerator::Context context = {
      b, arguments, b.wrap(words.back()).cast(b.getIndexType()), lanes};
  TypeSwitch<Operation *>(kernel.getOp())
      .Case<MaskedMatmulOp, AttentionOp, NormOp, PackOp, SampledMatmulOp,
            ScatterAddOp, linalg::GenericOp>(
          [&](auto op) { use(*createGenerator(op, context)); });
}

static LLVM::LLVMFuncOp emitTaskFunction(Kernel kernel, int64_t lanes) {
  CodeBuilder b(kernel.getOp()->getLoc(), kernel.getFunction());
  LLVM::LLVMFuncOp function =
      createVoidFunction(b, (kernel.getName() + "_task").str(),
                         {b.getType<LLVM::LLVMPointerType>(), b.getI64Type()},
                         LLVM::Linkage::Internal);

  Pointer memory(b, function.getArgument(0), b.getI64Type());
  Values words;
  for (int64_t i = 0; i <= kernel.getNumWords(); ++i)
    words.push_back((memory + i).load());
  withGenerator(b, kernel, words, lanes, [&](TaskGenerator &generator) {
    generator.emitTask(b.wrap(function.getArgument(1)).cast(b.getIndexType()));
  });
  return function;
}

static void emitLauncher(Kernel kernel, LLVM::LLVMFuncOp task, int64_t lanes) {
  CodeBuilder b(task.getLoc(), task.getContext());
  LLVM::LLVMFuncOp launcher = kernel.createLauncher(b);
  launcher.setNoInline(true);
  Value call = launcher.getArgument(0);
  Values words(launcher.getArguments().drop_front());
  words.push_back(
      loadCallField(b, call, offsetof(Call, numThreads), b.getI64Type()));

  withGenerator(b, kernel, words, lanes, [&](TaskGenerator &generator) {
    Type pointer = call.getType();
    auto type = LLVM::LLVMFunctionType::get(
        b.getType<LLVM::LLVMVoidType>(),
        {pointer, pointer, pointer, b.getI64Type()});
    LLVM::CallOp::create(
        b, type,
        ValueRange{loadCallField(b, call, offsetof(Call, parallelFor), pointer),
                   call, LLVM::AddressOfOp::create(b, task),
                   spillWords(b, words), toWord(b, generator.countTasks())});
  });
}

static LogicalResult checkSchedule(MaskedMatmulOp op, VectorTarget target) {
  if (!isa_and_present<CPUScheduleAttr, CPUStripsAttr>(op.getScheduleAttr()))
    return op.emitOpError("has no CPU schedule");
  auto strips = dyn_cast<CPUStripsAttr>(op.getScheduleAttr());
  if (strips && !target.includes(strips.getInstructions()))
    return op.emitOpError("is scheduled for ")
           << stringifyEnum(strips.getInstructions())
           << " instructions, but the target has "
           << stringifyEnum(target.instructions);
  return success();
}

namespace {
struct GenerateCPUKernelsPass
    : asp::impl::GenerateCPUKernelsPassBase<GenerateCPUKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<VectorTarget> target =
        VectorTarget::get(getOperation().getLoc(), lanes, instructions);
    if (failed(target))
      return signalPassFailure();
    for (Kernel kernel : Kernel::collect(getOperation())) {
      if (isa<NormAndRoundOp>(kernel.getOp())) {
        kernel.getOp()->emitOpError("has no kernel for the CPU");
        return signalPassFailure();
      }
      auto product = dyn_cast<MaskedMatmulOp>(kernel.getOp());
      if (product && failed(checkSchedule(product, *target)))
        return signalPassFailure();
      emitLauncher(kernel, emitTaskFunction(kernel, target->lanes),
                   target->lanes);
    }
  }
};
} // namespace
