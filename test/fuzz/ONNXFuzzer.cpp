//===- ONNXFuzzer.cpp - Fuzzes the ONNX importer --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An import must give either a module or an error. The module is verified.
//
//===----------------------------------------------------------------------===//

#include "Support.h"
#include "sparse-opt/Target/ONNX/ONNX.h"

using namespace mlir;
using namespace sparse_opt::fuzz;

namespace {
struct Session {
  Session() {
    // What the seeds' external data points to.
    writeFile(getScratchFolder() / "data", std::string(1024, 1));
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
};
} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  MLIRContext &context = getRenewed<Session>().context;
  std::string errors;
  context.printOpOnDiagnostic(false);
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      errors += diagnostic.str() + "\n";
  });

  std::filesystem::path path = getScratchFolder() / "model.onnx";
  writeFile(path, {reinterpret_cast<const char *>(data), size});
  bool isImported(asp::importONNX(path.native(), &context));
  if (isImported != errors.empty()) {
    llvm::errs() << (isImported ? errors : "failed without a message\n");
    abort();
  }
  return 0;
}
