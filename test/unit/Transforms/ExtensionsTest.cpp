//===- ExtensionsTest.cpp - Tests how foreign ops join the passes ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingOps.h"
#include "sparse-opt/Dialect/ASP/Transforms/PruningRegistry.h"
#include "sparse-opt/Dialect/ASP/Transforms/Training/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

#include <gtest/gtest.h>

using namespace mlir;
using namespace mlir::asp;

namespace {
/// `w - g` is an optimizer.
struct Descent : OptimizerOpInterface::ExternalModel<Descent, arith::SubFOp> {
  static OpOperand &getParameterMutable(Operation *op) {
    return op->getOpOperand(0);
  }
  static OpOperand &getGradientMutable(Operation *op) {
    return op->getOpOperand(1);
  }
  static Value getUpdatedParameter(Operation *op) { return op->getResult(0); }
};

struct SinhRule
    : DifferentiableOpInterface::ExternalModel<SinhRule, math::SinhOp> {
  static LogicalResult buildGradients(Operation *op,
                                      ImplicitLocOpBuilder &builder,
                                      Gradients &gradients) {
    Value slope = math::CoshOp::create(builder, op->getOperand(0));
    gradients.add(
        builder, op->getOperand(0),
        arith::MulFOp::create(builder, gradients.get(op->getResult(0)), slope));
    return success();
  }
};

class Extensions : public testing::Test {
protected:
  Extensions()
      : handler(&context, [this](Diagnostic &d) { errors += d.str(); }) {
    context.loadDialect<ASPDialect, func::FuncDialect, math::MathDialect>();
    context.allowUnregisteredDialects();
  }

  /// Parses a module with the parameter `w` and a function with `body`.
  void parse(StringRef body, StringRef attributes = "") {
    module = parseSourceString<ModuleOp>(
        ("!t = tensor<4xf32>\n"
         "asp.param mutable @w : !t = dense<[4.0, 0.0, 0.0, 1.0]> : !t " +
         attributes +
         "func.func @main(%x: !t) -> !t {\n%w = asp.read @w : !t\n" + body +
         "\nreturn %y : !t }")
            .str(),
        &context);
    ASSERT_TRUE(module) << errors;
  }

  bool run(std::unique_ptr<Pass> pass) {
    PassManager manager(&context);
    manager.addPass(std::move(pass));
    return succeeded(manager.run(*module));
  }

  /// Prunes the second operand of `host.layer` to 1:4, by keeping `kept`.
  bool pruneLayer(ArrayRef<uint8_t> kept) {
    parse(R"(%y = "host.layer"(%x, %w) : (!t, !t) -> !t)");
    PruningRegistry registry;
    registry.addMethod("fixed",
                       {[=](const auto &, auto, std::span<uint8_t> mask) {
                         llvm::copy(kept, mask.begin());
                       }});
    registry.addLayer("host.layer",
                      {[](OpOperand &use) -> std::optional<WeightAxes> {
                         if (use.getOperandNumber() != 1)
                           return std::nullopt;
                         return WeightAxes{.group = 0};
                       },
                       "fixed"});
    return run(createPrunePass({.pattern = "1:4"}, registry));
  }

  ParamOp getParam(StringRef name) {
    return module->lookupSymbol<ParamOp>(name);
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::string errors;
  ScopedDiagnosticHandler handler;
  OwningOpRef<ModuleOp> module;
};
} // namespace

TEST_F(Extensions, MasksAForeignOptimizer) {
  arith::SubFOp::attachInterface<Descent>(context);
  parse("%y = arith.subf %w, %x : !t\nasp.assign @w = %y : !t",
        "{pattern = #asp.pattern<2:4>}");
  EXPECT_FALSE(run(createVerifyMasksPass()));
  EXPECT_TRUE(run(createInsertMasksPass())) << errors;
  EXPECT_TRUE(run(createVerifyMasksPass())) << errors;
}

TEST_F(Extensions, DifferentiatesAForeignOp) {
  parse("%y = math.sinh %w : !t");
  EXPECT_FALSE(run(createAppendBackwardPass({.loss = "mse"})));
  math::SinhOp::attachInterface<SinhRule>(context);
  EXPECT_TRUE(run(createAppendBackwardPass({.loss = "mse"}))) << errors;
  EXPECT_TRUE(module->walk([](math::CoshOp) { return WalkResult::interrupt(); })
                  .wasInterrupted());
}

TEST_F(Extensions, PrunesAForeignLayerByItsOwnMethod) {
  ASSERT_TRUE(pruneLayer({0, 0, 0, 1})) << errors;
  EXPECT_EQ(getFloats(getParam("w").getValue()),
            (std::vector<float>{0, 0, 0, 1}));
  EXPECT_EQ(getParam("w").getMethod(), "fixed");
  EXPECT_TRUE(getParam("w.asp_mask"));
}

TEST_F(Extensions, RejectsAMethodThatBreaksThePattern) {
  EXPECT_FALSE(pruneLayer({1, 0, 0, 1}));
  EXPECT_EQ(errors, "the method 'fixed' does not give 'w' the pattern 1:4");
}
