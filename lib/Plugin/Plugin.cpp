//===- Plugin.cpp - Loads the dialect and passes into mlir-opt ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/InitAll.h"
#include "sparse-opt/Version.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

// Either of mlir-opt's two flags gives the passes, so one is enough.

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "SparseOpt", SPARSE_OPT_VERSION,
          [](DialectRegistry *registry) {
            asp::registerDialects(*registry);
            asp::registerPasses();
          }};
}

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "SparseOpt", SPARSE_OPT_VERSION,
          asp::registerPasses};
}
