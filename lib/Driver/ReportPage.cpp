//===- ReportPage.cpp - The report as a web page --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The page has no script and loads nothing. Whatever comes from the model goes
// through `Text`.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Driver/Report.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/InterleavedRange.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::asp;

static constexpr char kHead[] = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>sparse-opt report</title>
<style>
:root { color-scheme: light dark; }
body { font: 14px/1.4 system-ui, sans-serif; margin: 2em auto; max-width: 120em; padding: 0 1em; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { border-bottom: 1px solid #8884; padding: .3em .45em; text-align: left; white-space: nowrap; }
.name { font: 12px ui-monospace, monospace; }
.notes { min-width: 7em; white-space: normal; }
.figure { display: inline-block; margin-right: .5em; text-align: right; width: 5em; }
.track { display: inline-block; vertical-align: middle; width: 4.5em; }
.track span { display: block; height: .9em; min-width: 1px; }
.key { border-radius: 50%; display: inline-block; height: .8em; margin-right: .4em; width: .8em; }
.sparse { background: #2a7fc1; }
.dense { background: #9a9a9a; }
.error { background: #d9772b; }
</style>
<h1>sparse-opt report</h1>
)";

namespace {
struct Text {
  StringRef text;

  friend raw_ostream &operator<<(raw_ostream &os, Text self) {
    llvm::printHTMLEscaped(llvm::json::isUTF8(self.text)
                               ? self.text.str()
                               : llvm::json::fixUTF8(self.text),
                           os);
    return os;
  }
};
} // namespace

static std::string formatBytes(int64_t bytes) {
  bool isLarge = bytes >= 1 << 20;
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format(
      isLarge ? "%.1f MiB" : "%.1f KiB",
      static_cast<double>(bytes) / (isLarge ? 1 << 20 : 1 << 10));
  return text;
}

template <typename Label>
static void printBar(raw_ostream &os, const Label &label, double value,
                     double largest, StringRef style) {
  double share = value < largest ? value / largest : value > 0;
  os << "<td><span class=figure>" << label << "</span><span class=track>"
     << "<span class=" << style
     << llvm::format(" style=\"width:%.1f%%\"></span></span>", 100 * share);
}

static std::optional<Report::Error> getError(const Report::Layer &layer) {
  return layer.calibration ? layer.calibration->error : std::nullopt;
}

static void printOutputs(const Report &report, raw_ostream &os) {
  if (report.outputs.empty()) {
    os << "<p>No error was measured. That takes <code>--held-out</code>, or "
          "pruning with at least 8 calibration samples.\n";
    return;
  }
  os << "<h2>Outputs</h2>\n<p>Against the original model, on "
     << report.numHeldOut
     << " samples that calibration did not see. The error is max|a-b| / max|b|,"
        " and the RMS error is the ratio of the root mean squares.\n"
        "<div class=scroll><table>\n<tr><th>Output<th>Error<th>RMS error\n";
  for (const Report::Output &output : report.outputs)
    os << "<tr><td class=name>" << Text{output.name}
       << llvm::format("<td>%.3g<td>%.3g\n", output.error.max,
                       output.error.rms);
  os << "</table></div>\n";
}

static void printLayers(const Report &report, raw_ostream &os) {
  double worst = 0;
  int64_t largest = 0;
  for (const Report::Layer &layer : report.layers) {
    worst = std::max(worst, getError(layer).value_or(Report::Error()).rms);
    largest = std::max(largest, layer.bytes);
  }
  bool hasErrors = llvm::any_of(report.layers, getError);
  os << "<h2>Layers</h2>\n<p><span class=\"key sparse\"></span>sparse kernel "
        "&nbsp; <span class=\"key dense\"></span>dense kernel"
     << (hasErrors ? " &nbsp; A layer's error is what it adds itself." : "")
     << "\n<div class=scroll><table>\n<tr><th>Layer<th>Shape<th>Pattern"
        "<th>Method"
     << (hasErrors ? "<th>RMS error<th>Error" : "")
     << "<th>Size<th>Kernel<th>Notes\n";
  for (const Report::Layer &layer : report.layers) {
    os << "<tr><td class=name>" << Text{layer.name} << "<td>"
       << llvm::interleaved(layer.shape, "&times;") << "<td>"
       << Text{layer.pattern} << "<td>" << Text{layer.method};
    if (std::optional<Report::Error> error = getError(layer)) {
      printBar(os, llvm::format("%.3f", error->rms), error->rms, worst,
               "error");
      os << llvm::format("<td>%.3f", error->max);
    } else if (hasErrors) {
      os << "<td><td>";
    }
    StringRef style = layer.sparseKernel ? "sparse" : "dense";
    printBar(os, formatBytes(layer.bytes), static_cast<double>(layer.bytes),
             static_cast<double>(largest), style);
    SmallVector<std::string> notes = {layer.quantization, layer.getNotes(),
                                      layer.isPermuted ? "permuted" : ""};
    llvm::erase(notes, "");
    os << "<td><span class=\"key " << style << "\"></span>"
       << Text{layer.kernel} << "<td class=notes>"
       << Text{llvm::join(notes, "; ")} << '\n';
  }
  os << "</table></div>\n";
}

void Report::printHTML(raw_ostream &os) const {
  int64_t bytes = 0, numWeights = 0;
  for (const Layer &layer : layers) {
    bytes += layer.bytes;
    numWeights += llvm::product_of(layer.shape);
  }
  os << kHead << "<p>"
     << llvm::count_if(layers, std::mem_fn(&Layer::sparseKernel)) << " of "
     << layers.size()
     << " layers run on sparse kernels. The weights of all take "
     << formatBytes(bytes) << ", against "
     << formatBytes(numWeights * int64_t{sizeof(float)}) << " as dense f32.\n";
  printOutputs(*this, os);
  printLayers(*this, os);
  os << "</html>\n";
}
