//===- prune.c - Runs the passes through the C API ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// usage: prune FILE.mlir
//
// Prunes a module to 2:4, and prints each weight's name and pattern.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt-c/Dialect.h"

#include "mlir-c/BuiltinAttributes.h"
#include "mlir-c/Pass.h"
#include "mlir-c/RegisterEverything.h"

#include <stdio.h>

#define STRING mlirStringRefCreateFromCString

static void printError(MlirStringRef text, void *unused) {
  fwrite(text.data, 1, text.length, stderr);
}

static MlirWalkResult printPattern(MlirOperation op, void *unused) {
  MlirAttribute pattern =
      mlirOperationGetAttributeByName(op, STRING("pattern"));
  MlirAttribute name = mlirOperationGetAttributeByName(op, STRING("sym_name"));
  if (mlirAttributeIsAASPPatternAttr(pattern) && !mlirAttributeIsNull(name)) {
    MlirStringRef text = mlirStringAttrGetValue(name);
    printf("%.*s %u:%u\n", (int)text.length, text.data,
           mlirASPPatternAttrGetKept(pattern),
           mlirASPPatternAttrGetGroupSize(pattern));
  }
  return MlirWalkResultAdvance;
}

int main(int argc, char **argv) {
  if (argc != 2)
    return 1;
  mlirRegisterASPPasses();
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  mlirRegisterAllDialects(registry);
  mlirDialectHandleInsertDialect(mlirGetDialectHandle__asp__(), registry);
  MlirContext context = mlirContextCreateWithRegistry(registry, false);

  MlirModule module = mlirModuleCreateParseFromFile(context, STRING(argv[1]));
  if (mlirModuleIsNull(module))
    return 1;
  MlirOperation root = mlirModuleGetOperation(module);
  MlirPassManager manager = mlirPassManagerCreate(context);
  const char *pipeline =
      "builtin.module(asp-raise-matmuls,asp-prune{pattern=2:4})";
  if (mlirLogicalResultIsFailure(
          mlirParsePassPipeline(mlirPassManagerGetAsOpPassManager(manager),
                                STRING(pipeline), printError, NULL)) ||
      mlirLogicalResultIsFailure(mlirPassManagerRunOnOp(manager, root)))
    return 1;
  mlirOperationWalk(root, printPattern, NULL, MlirWalkPreOrder);

  mlirPassManagerDestroy(manager);
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
  mlirDialectRegistryDestroy(registry);
  return 0;
}
