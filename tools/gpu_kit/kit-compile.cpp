//===- kit-compile.cpp - Compiles the trials of a product -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Tune.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Target/LLVMIR/Dialect/All.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;
using sparse_opt::OperandFormat;
namespace cl = llvm::cl;

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  cl::opt<std::string> folder(cl::Positional, cl::Required,
                              cl::desc("<folder>"));
  cl::opt<std::string> chip("chip", cl::Required);
  cl::opt<OperandFormat> operands(
      "operands", cl::Required,
      cl::values(clEnumValN(OperandFormat::F16, "f16", ""),
                 clEnumValN(OperandFormat::BF16, "bf16", ""),
                 clEnumValN(OperandFormat::TF32, "tf32", ""),
                 clEnumValN(OperandFormat::I8, "int8", ""),
                 clEnumValN(OperandFormat::F8E4M3, "fp8", "")));
  cl::opt<bool> sparse("sparse"), symmetric("symmetric"), spqr("spqr");
  cl::opt<unsigned> group("group"), features("features", cl::Required),
      depth("depth", cl::Required), count("candidates", cl::Required);
  cl::list<int64_t> tokens("tokens", cl::CommaSeparated, cl::OneOrMore);
  cl::ParseCommandLineOptions(
      argc, argv,
      "Compiles candidate schedules of a product into a folder, and prints a "
      "tuning table with an entry for each trial. ./dev gpu-kit runs it.\n");

  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllToLLVMIRTranslations(registry);
  MLIRContext context(registry);
  asp::GPUProduct product = {.chip = chip,
                             .operands = operands,
                             .sparse = sparse,
                             .group = group,
                             .symmetric = symmetric,
                             .spqr = spqr,
                             .features = features,
                             .depth = depth};
  try {
    FailureOr<asp::TuningTable> table =
        asp::compileTrials(&context, product, tokens, count, folder.getValue());
    if (failed(table))
      return 1;
    table->print(llvm::outs());
    return 0;
  } catch (const std::exception &error) {
    llvm::errs() << "kit-compile: error: " << error.what() << '\n';
    return 1;
  }
}
