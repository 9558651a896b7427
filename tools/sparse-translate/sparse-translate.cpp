//===- sparse-translate.cpp - Converts to and from ONNX -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Unlike mlirTranslateMain, this hands the importer a path, next to which it
// finds external data, and leaves an earlier output alone when it fails.
//
//===----------------------------------------------------------------------===//

#include "Tool.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"
#include "sparse-opt/Target/ONNX/ONNX.h"
#include "sparse-opt/Version.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/AsmState.h"
#include "mlir/InitAllDialects.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;
namespace cl = llvm::cl;

namespace {
enum class Action { Import, Export, ListOps, DocumentOps };
} // namespace

static cl::OptionCategory category("Translation options");

static cl::opt<Action> action(
    cl::desc("Translation to perform"), cl::Required, cl::cat(category),
    cl::values(clEnumValN(Action::Import, "import-onnx",
                          "Convert an ONNX model to MLIR"),
               clEnumValN(Action::Export, "export-onnx",
                          "Write the --source model with the input's weights"),
               clEnumValN(Action::ListOps, "list-onnx-ops",
                          "List the operators that can be imported"),
               clEnumValN(Action::DocumentOps, "document-onnx-ops",
                          "Print them as a Markdown page")));
static cl::opt<std::string> inputPath(cl::Positional, cl::desc("<input file>"),
                                      cl::cat(category));
static cl::opt<std::string> outputPath("o", cl::desc("Output file"),
                                       cl::value_desc("file"), cl::init("-"),
                                       cl::cat(category));
static cl::opt<std::string>
    sourcePath("source", cl::desc("The model that the input was imported from"),
               cl::value_desc("file"), cl::cat(category));
static cl::opt<bool> emitBytecode("emit-bytecode",
                                  cl::desc("Write bytecode rather than text"),
                                  cl::cat(category));

static LogicalResult translate(MLIRContext &context, raw_ostream &os) {
  if (action == Action::ListOps) {
    for (StringRef name : asp::getSupportedONNXOps())
      os << name << "\n";
    return success();
  }
  if (action == Action::DocumentOps) {
    asp::documentSupportedONNXOps(os);
    return success();
  }
  if (inputPath.empty())
    return emitError(UnknownLoc::get(&context), "no input file");

  if (action == Action::Export) {
    if (sourcePath.empty())
      return emitError(UnknownLoc::get(&context),
                       "--export-onnx needs --source");
    auto module = parseSourceFile<ModuleOp>(inputPath, &context);
    return module ? asp::exportONNX(*module, sourcePath, os) : failure();
  }

  OwningOpRef<ModuleOp> module = asp::importONNX(inputPath, &context);
  if (!module)
    return failure();
  if (emitBytecode)
    return writeBytecodeToFile(*module, os);
  module->print(os);
  return success();
}

int main(int argc, char **argv) {
  asp::installFailureHandlers();
  llvm::InitLLVM init(argc, argv);
  registerAsmPrinterCLOptions();
  cl::HideUnrelatedOptions(category);
  cl::SetVersionPrinter([](raw_ostream &os) { os << SPARSE_OPT_VERSION_LINE; });
  cl::ParseCommandLineOptions(argc, argv, "sparse-opt translation driver\n");

  DialectRegistry registry;
  registerAllDialects(registry);
  registry.insert<asp::ASPDialect>();
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);

  return failed(asp::writeWhole(outputPath, [&](StringRef path) {
    std::error_code error;
    llvm::raw_fd_ostream os(path, error);
    if (!error)
      return translate(context, os);
    return LogicalResult(emitError(UnknownLoc::get(&context))
                         << "cannot write '" << outputPath
                         << "': " << error.message());
  }));
}
