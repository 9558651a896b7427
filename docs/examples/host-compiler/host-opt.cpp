//===- host-opt.cpp - A compiler that embeds the passes -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// `host.signum` implements `OptimizerOpInterface`, and that is all it takes to
// have its results masked.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/CPU/Passes.h"
#include "sparse-opt/Conversion/Passes.h"
#include "sparse-opt/Conversion/Patterns.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.h"
#include "sparse-opt/Dialect/ASP/Transforms/Passes.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"
#include "sparse-opt/InitAll.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/InitAllDialects.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include "HostDialect.h.inc"
#define GET_OP_CLASSES
#include "Host.h.inc"

#include "HostDialect.cpp.inc"
#define GET_OP_CLASSES
#include "Host.cpp.inc"

using namespace mlir;

void host::HostDialect::initialize() { addOperations<SignumOp>(); }

static LogicalResult lowerSignum(host::SignumOp op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value sum = arith::AddFOp::create(b, op.getSum(), op.getGradient());
  Value rate = arith::ConstantOp::create(
      b, DenseElementsAttr::get(op.getSum().getType(), op.getRateAttr()));
  Value step = math::CopySignOp::create(b, rate, sum);
  Value parameter = arith::SubFOp::create(b, op.getParameter(), step);
  rewriter.replaceOp(op, {parameter, sum});
  return success();
}

namespace {
/// Lowers the host's op and, for a host with its own back end, ours with it.
struct LowerPass : PassWrapper<LowerPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerPass)

  explicit LowerPass(bool lowersASP) : lowersASP(lowersASP) {}

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<linalg::LinalgDialect, math::MathDialect>();
  }

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(lowerSignum);
    if (lowersASP)
      asp::populateASPToLinalgPatterns(patterns);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }

  bool lowersASP;
};
} // namespace

int main(int argc, char **argv) {
  PassPipelineRegistration<>("host-sparsify", "Prune to 2:4, and keep it so",
                             [](OpPassManager &pm) {
                               pm.addPass(asp::createRaiseMatmulsPass());
                               pm.addPass(asp::createPrunePass());
                               pm.addPass(asp::createInsertMasksPass());
                               pm.addPass(asp::createVerifyMasksPass());
                             });
  PassPipelineRegistration<>(
      "host-to-linalg", "Lower to upstream's ops", [](OpPassManager &pm) {
        pm.addPass(std::make_unique<LowerPass>(/*lowersASP=*/true));
      });
  PassPipelineRegistration<>(
      "host-to-cpu", "Lower to sparse kernels", [](OpPassManager &pm) {
        pm.addPass(std::make_unique<LowerPass>(/*lowersASP=*/false));
        asp::buildLowerToCPUPipeline(pm, {});
      });

  DialectRegistry registry;
  registerAllDialects(registry);
  asp::registerDialects(registry);
  registry.insert<host::HostDialect>();
  return asMainReturnCode(MlirOptMain(argc, argv, "host-opt\n", registry));
}
