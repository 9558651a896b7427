//===- Report.cpp - What happened to each layer ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Report.h"

#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "llvm/Support/InterleavedRange.h"
#include "llvm/Support/JSON.h"

#include <array>

using namespace mlir;
using namespace mlir::asp;

Report Report::collect(ModuleOp module) {
  Report report;
  for (ParamOp param : module.getOps<ParamOp>()) {
    if (!param.getPattern() && !param.getKernel())
      continue;
    Layer &layer = report.layers.emplace_back();
    layer.name = param.getSymName();
    layer.shape = param.getTensorType().getShape();
    if (std::optional<ArrayRef<int64_t>> layout = param.getLayout())
      for (auto [size, dim] :
           llvm::zip_equal(param.getTensorType().getShape(), *layout))
        layer.shape[dim] = size;
    layer.pattern = param.getPattern() ? param.getPattern()->str() : "dense";
    layer.method = param.getMethod().value_or("none");
    layer.kernel = param.getKernel().value_or("none");
    layer.sparseKernel = param.getSparseKernel();
    if (!layer.sparseKernel)
      layer.reason = param.getReason().value_or("no sparse kernel reads it");
  }
  return report;
}

void Report::printTable(llvm::raw_ostream &os) const {
  if (layers.empty()) {
    os << "The model has no product with a weight.\n";
    return;
  }

  using Row = std::array<std::string, 7>;
  SmallVector<Row, 0> rows = {
      {"layer", "shape", "pattern", "method", "kernel", "sparse", "reason"}};
  for (const Layer &layer : layers)
    rows.push_back({layer.name, llvm::interleaved(layer.shape, "x").str(),
                    layer.pattern, layer.method, layer.kernel,
                    layer.sparseKernel ? "yes" : "no", layer.reason});

  std::array<size_t, std::tuple_size_v<Row>> widths = {};
  for (const Row &row : rows)
    for (auto [width, cell] : llvm::zip_equal(widths, row))
      width = std::max(width, cell.size());
  for (const Row &row : rows) {
    std::string line;
    for (auto [width, cell] : llvm::zip_equal(widths, row))
      line.append(cell).append(width - cell.size() + 2, ' ');
    os << StringRef(line).rtrim() << '\n';
  }
  os << llvm::count_if(layers, std::mem_fn(&Layer::sparseKernel)) << " of "
     << layers.size() << " layers run on sparse kernels.\n";
}

/// A model's names may be any bytes, but JSON is UTF-8.
static std::string toUTF8(const std::string &text) {
  return llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text);
}

void Report::printJSON(llvm::raw_ostream &os) const {
  llvm::json::OStream json(os, /*IndentSize=*/2);
  json.object([&] {
    json.attributeArray("layers", [&] {
      for (const Layer &layer : layers)
        json.object([&] {
          json.attribute("name", toUTF8(layer.name));
          json.attribute("shape", llvm::json::Array(layer.shape));
          json.attribute("pattern", layer.pattern);
          json.attribute("method", toUTF8(layer.method));
          json.attribute("kernel", toUTF8(layer.kernel));
          json.attribute("sparse_kernel", layer.sparseKernel);
          if (!layer.sparseKernel)
            json.attribute("reason", toUTF8(layer.reason));
        });
    });
  });
  os << '\n';
}
