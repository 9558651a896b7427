//===- Report.cpp - What happened to each layer ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Report.h"

#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Support/InterleavedRange.h"
#include "llvm/Support/JSON.h"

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
    layer.quantization = param.getQuantization().value_or("");
    layer.sparseKernel = param.getSparseKernel();
    if (!layer.sparseKernel)
      layer.reason = param.getReason().value_or("no sparse kernel reads it");
  }
  return report;
}

std::vector<Report::Unfolded> Report::collectUnfolded(ModuleOp module) {
  std::vector<Unfolded> unfolded;
  module.walk([&](DequantizeOp op) {
    auto node = op.getLoc()->findInstanceOf<NameLoc>();
    unfolded.push_back({node ? node.getName().str()
                             : "dequantize" + std::to_string(unfolded.size()),
                        op.getReason().value_or("").str()});
  });
  return unfolded;
}

static void printUnfolded(ArrayRef<Report::Unfolded> unfolded,
                          llvm::raw_ostream &os) {
  llvm::MapVector<StringRef, SmallVector<StringRef>> byReason;
  for (const Report::Unfolded &each : unfolded)
    byReason[each.reason].push_back(each.name);
  for (auto &[reason, names] : byReason) {
    os << "Not folded: " << names.front();
    if (names.size() > 1)
      os << " and " << names.size() - 1 << " more";
    os << ", because " << reason << ".\n";
  }
}

void Report::printTable(llvm::raw_ostream &os) const {
  if (layers.empty()) {
    os << "The model has no product with a weight.\n";
    return printUnfolded(unfolded, os);
  }

  using Row = SmallVector<std::string, 0>;
  SmallVector<Row, 0> rows = {
      {"layer", "shape", "pattern", "method", "kernel", "sparse", "reason"}};
  for (const Layer &layer : layers)
    rows.push_back({layer.name, llvm::interleaved(layer.shape, "x").str(),
                    layer.pattern, layer.method, layer.kernel,
                    layer.sparseKernel ? "yes" : "no", layer.reason});

  if (llvm::any_of(layers, [](const Layer &layer) {
        return !layer.quantization.empty();
      }))
    for (auto [index, row] : llvm::enumerate(rows))
      row.insert(row.end() - 1,
                 index == 0 ? "quantisation" : layers[index - 1].quantization);

  SmallVector<size_t> widths(rows.front().size());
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
  printUnfolded(unfolded, os);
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
          if (!layer.quantization.empty())
            json.attribute("quantization", toUTF8(layer.quantization));
        });
    });
    if (!unfolded.empty())
      json.attributeArray("unfolded", [&] {
        for (const Unfolded &each : unfolded)
          json.value(llvm::json::Object{{"name", toUTF8(each.name)},
                                        {"reason", toUTF8(each.reason)}});
      });
  });
  os << '\n';
}
