//===- pass-times.cpp - Processor time of each pass -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Runs two pipelines on a module. For each pass of the second, prints its name,
// the number of ops that it was given, whether it changed them, and its
// seconds. Processor time, unlike `--mlir-timing`, does not depend on other
// programs.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/InitAll.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/ADT/MapVector.h"

#include <ctime>

using namespace mlir;

namespace {
struct Measurement {
  std::string name;
  int64_t numOps = 0;
  bool changed = false;
  std::clock_t ticks = 0;
  std::optional<OperationFingerPrint> before;
};

struct Stopwatch : PassInstrumentation {
  void runBeforePass(Pass *pass, Operation *root) override {
    Measurement &entry = passes[pass];
    entry.name = pass->getArgument();
    root->walk([&](Operation *) { ++entry.numOps; });
    entry.before.emplace(root);
    entry.ticks -= std::clock();
  }

  void runAfterPass(Pass *pass, Operation *root) override {
    Measurement &entry = passes[pass];
    entry.ticks += std::clock();
    entry.changed |= entry.before != OperationFingerPrint(root);
  }

  void print() const {
    for (const Measurement &entry : llvm::make_second_range(passes))
      if (!entry.name.empty())
        llvm::outs() << entry.name << ' ' << entry.numOps << ' '
                     << entry.changed << ' '
                     << static_cast<double>(entry.ticks) / CLOCKS_PER_SEC
                     << '\n';
  }

  llvm::MapVector<Pass *, Measurement> passes;
};
} // namespace

int main(int argc, char **argv) {
  if (argc != 4) {
    llvm::errs() << "usage: pass-times FILE UNTIMED-PASSES TIMED-PASSES\n";
    return 1;
  }
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllPasses();
  asp::registerDialects(registry);
  asp::registerPasses();
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);

  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(argv[1], &context);
  auto untimed = PassManager::on<ModuleOp>(&context);
  auto timed = PassManager::on<ModuleOp>(&context);
  untimed.enableVerifier(false);
  timed.enableVerifier(false);
  auto owner = std::make_unique<Stopwatch>();
  const Stopwatch &stopwatch = *owner;
  timed.addInstrumentation(std::move(owner));
  if (!module || failed(parsePassPipeline(argv[2], untimed)) ||
      failed(parsePassPipeline(argv[3], timed)) ||
      failed(untimed.run(*module)) || failed(timed.run(*module)))
    return 1;
  stopwatch.print();
  return 0;
}
