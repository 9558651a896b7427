//===- Report.cpp - What happened to each layer ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Report.h"

#include "sparse-opt/Codegen/Common/Program.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h"
#include "sparse-opt/Dialect/ASP/Transforms/PruningRegistry.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/InterleavedRange.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::asp;

/// What is stored for a weight has its name, perhaps with suffixes.
static void countBytes(ModuleOp module, MutableArrayRef<Report::Layer> layers) {
  llvm::StringMap<Report::Layer *> byName;
  for (Report::Layer &layer : layers)
    byName[layer.name] = &layer;
  for (ParamOp param : getParameterTable(module)) {
    StringRef name = param.getSymName();
    while (!byName.contains(name) && name.contains('.'))
      name = name.rsplit('.').first;
    if (Report::Layer *layer = byName.lookup(name))
      layer->bytes += getStorageBytes(param.getTensorType());
  }
}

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
    layer.isPermuted = param->hasAttr(kPermutedAttr);
  }
  countBytes(module, report.layers);
  return report;
}

std::string Report::Layer::getNotes() const {
  SmallVector<std::string> notes = {reason};
  if (calibration) {
    notes.push_back(calibration->note);
    bool isSolved = calibration->note.empty();
    if (isSolved && calibration->numDeadInputs != 0)
      notes.push_back("dead inputs: " +
                      std::to_string(calibration->numDeadInputs));
    if (calibration->damping != 0 &&
        calibration->numTokens < calibration->numInputs)
      notes.push_back(
          "singular statistics: " + std::to_string(calibration->numTokens) +
          " tokens for " + std::to_string(calibration->numInputs) + " inputs");
  }
  llvm::erase(notes, "");
  return llvm::join(notes, "; ");
}

static std::string formatError(const Report::Layer &layer) {
  std::string text;
  if (layer.calibration && layer.calibration->error)
    llvm::raw_string_ostream(text)
        << llvm::format("%.3f", layer.calibration->error->max);
  return text;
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
                    layer.sparseKernel ? "yes" : "no", layer.getNotes()});

  // These columns appear only if some layer has something to put there.
  auto addColumn = [&](StringRef title, auto describe) {
    auto cells = llvm::map_to_vector(layers, describe);
    if (llvm::all_of(cells, std::mem_fn(&std::string::empty)))
      return;
    for (auto [index, row] : llvm::enumerate(rows))
      row.insert(row.end() - 1, index == 0 ? title.str() : cells[index - 1]);
  };
  addColumn("error", formatError);
  addColumn("quantisation",
            [](const Layer &layer) { return layer.quantization; });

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
  for (const Output &output : outputs)
    os << "The error of '" << output.name
       << llvm::format("' is %.3g (RMS %.3g) on ", output.error.max,
                       output.error.rms)
       << numHeldOut << " held-out samples.\n";
  printUnfolded(unfolded, os);
}

/// A model's names may be any bytes, but JSON is UTF-8.
static std::string toUTF8(const std::string &text) {
  return llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text);
}

/// JSON has no infinity.
static llvm::json::Value toJSON(double number) {
  return std::isfinite(number) ? llvm::json::Value(number) : nullptr;
}

static void printError(llvm::json::OStream &json, Report::Error error) {
  json.attribute("error", toJSON(error.max));
  json.attribute("rms_error", toJSON(error.rms));
}

static void printCalibration(llvm::json::OStream &json,
                             const Report::Calibration &found) {
  if (found.error)
    printError(json, *found.error);
  json.attributeObject("calibration", [&] {
    json.attribute("tokens", found.numTokens);
    json.attribute("inputs", found.numInputs);
    json.attribute("dead_inputs", found.numDeadInputs);
    json.attribute("damping", found.damping);
    if (found.sensitivity)
      json.attribute("sensitivity", toJSON(*found.sensitivity));
    if (!found.note.empty())
      json.attribute("note", found.note);
  });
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
          json.attribute("bytes", layer.bytes);
          if (layer.isPermuted)
            json.attribute("permuted", true);
          if (layer.calibration)
            printCalibration(json, *layer.calibration);
        });
    });
    if (!outputs.empty()) {
      json.attribute("held_out_samples", numHeldOut);
      json.attributeArray("outputs", [&] {
        for (const Output &output : outputs)
          json.object([&] {
            json.attribute("name", toUTF8(output.name));
            printError(json, output.error);
          });
      });
    }
    if (!unfolded.empty())
      json.attributeArray("unfolded", [&] {
        for (const Unfolded &each : unfolded)
          json.value(llvm::json::Object{{"name", toUTF8(each.name)},
                                        {"reason", toUTF8(each.reason)}});
      });
  });
  os << '\n';
}
