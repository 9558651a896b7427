//===- sparse-opt.cpp - Runs passes on IR ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tool.h"
#include "sparse-opt/InitAll.h"
#include "sparse-opt/Version.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"

int main(int argc, char **argv) {
  mlir::asp::installFailureHandlers();
  mlir::DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::registerAllPasses();
  mlir::asp::registerDialects(registry);
  mlir::asp::registerPasses();
  llvm::cl::AddExtraVersionPrinter(
      [](llvm::raw_ostream &os) { os << SPARSE_OPT_VERSION_LINE; });
  auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "sparse-opt pass driver\n", registry);
  return mlir::asMainReturnCode(
      mlir::asp::writeWhole(output, [&](llvm::StringRef path) {
        return mlir::MlirOptMain(argc, argv, input, path, registry);
      }));
}
