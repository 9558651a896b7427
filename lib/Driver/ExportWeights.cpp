//===- ExportWeights.cpp - Weights for their framework --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ExportWeights.h"

#include "Files.h"
#include "WeightFiles.h"
#include "sparse-opt/Runtime/Error.h"

#include <deque>

using namespace mlir;
using namespace mlir::asp;

WeightExporter::WeightExporter(ModuleOp module) : module(module) {
  for (ParamOp param : this->module.getOps<ParamOp>())
    sourceTypes[param.getSymName()] = param.getTensorType();
}

void WeightExporter::write(const std::filesystem::path &path) const {
  sparse_opt::TensorMap tensors;
  std::deque<SmallVector<char, 0>> buffers;
  SymbolTable symbols(module);
  for (ParamOp param : ModuleOp(module).getOps<ParamOp>()) {
    Type element = param.getTensorType().getElementType();
    if (!isa<FloatType>(element) || !getDType(element))
      continue;
    if (!llvm::json::isUTF8(param.getSymName()))
      throw sparse_opt::Error("--export-weights: the name '",
                              param.getSymName().str(), "' is not UTF-8");
    RankedTensorType source = sourceTypes.lookup(param.getSymName());
    for (ParamOp part : {param, symbols.lookup<ParamOp>(param.getMaskName())}) {
      if (!part)
        continue;
      sparse_opt::TensorView &view = tensors[part.getSymName().str()] =
          getAuthorsView(part, param.getLayout(), buffers.emplace_back());
      if (source && !param.getLayout())
        view.shape = source.getShape();
    }
  }
  sparse_opt::writeSafetensors(path, tensors);
}
