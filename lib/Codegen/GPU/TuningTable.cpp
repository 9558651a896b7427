//===- TuningTable.cpp - Times of GPU schedules ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CostModel.h"
#include "Tiles.h"
#include "sparse-opt/Limits.h"

#include "mlir/AsmParser/AsmParser.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::OperandFormat;
namespace json = llvm::json;

static constexpr int64_t kVersion = 1;
/// In the order of `OperandFormat`.
static constexpr StringLiteral kFormatNames[] = {"f16", "bf16", "tf32", "int8",
                                                 "fp8"};

static StringRef getWeightsName(const GPUProduct &product) {
  if (!product.frozen)
    return "computed";
  if (product.spqr)
    return "spqr";
  return product.group ? "int4" : kFormatNames[int(product.operands)];
}

static StringRef getPatternName(const GPUProduct &product) {
  if (!product.sparse)
    return "dense";
  return product.operands == OperandFormat::TF32 ? "1:2" : "2:4";
}

namespace {
/// An entry as the file spells it.
struct Record {
  GPUProduct product;
  std::string schedule;
  std::optional<double> microseconds;
};

bool fromJSON(const json::Value &value, Record &record, json::Path path) {
  GPUProduct &product = record.product;
  std::string operands, weights, pattern;
  json::ObjectMapper object(value, path);
  if (!object || !object.map("chip", product.chip) ||
      !object.map("operands", operands) || !object.map("weights", weights) ||
      !object.mapOptional("group", product.group) ||
      !object.mapOptional("symmetric", product.symmetric) ||
      !object.map("pattern", pattern) ||
      !object.mapOptional("batches", product.batches) ||
      !object.map("features", product.features) ||
      !object.map("depth", product.depth) ||
      !object.map("tokens", product.tokens) ||
      !object.map("schedule", record.schedule) ||
      !object.map("microseconds", record.microseconds))
    return false;

  auto expect = [&](bool holds, StringRef field, StringLiteral message) {
    if (!holds)
      path.field(field).report(message);
    return holds;
  };
  const StringLiteral *format = llvm::find(kFormatNames, operands);
  if (!expect(format != std::end(kFormatNames), "operands",
              "expected f16, bf16, tf32, int8 or fp8"))
    return false;
  product.operands = OperandFormat(format - kFormatNames);
  product.frozen = weights != "computed";
  product.sparse = pattern != "dense";
  bool isHalf = operands == "f16" || operands == "bf16";
  product.spqr = weights == "spqr" && isHalf && !product.sparse;
  return expect(weights == "int4" && isHalf
                    ? llvm::is_contained({16, 32, 64, 128}, product.group)
                    : !product.group && !product.symmetric,
                "group",
                "expected 16, 32, 64 or 128 for int4 weights with 16-bit "
                "operands, and none otherwise") &&
         expect(weights == getWeightsName(product), "weights",
                "expected the type of the operands, int4, spqr or computed") &&
         expect(pattern == getPatternName(product), "pattern",
                "expected dense, 2:4, or 1:2 for tf32") &&
         expect(product.batches >= 0, "batches", "expected a size") &&
         expect(product.features >= 0, "features", "expected a size") &&
         expect(product.depth >= 0, "depth", "expected a size") &&
         expect(product.tokens >= 0, "tokens", "expected a size");
}

struct File {
  std::vector<Record> records;
};

bool fromJSON(const json::Value &value, File &file, json::Path path) {
  int64_t version = 0;
  json::ObjectMapper object(value, path);
  if (!object || !object.map("version", version))
    return false;
  if (version == kVersion)
    return object.map("entries", file.records);
  path.field("version").report("expected 1");
  return false;
}
} // namespace

static GPUScheduleAttr
readSchedule(const Record &record, MLIRContext *context,
             function_ref<InFlightDiagnostic()> emitError) {
  const GPUProduct &product = record.product;
  if (!Chip::find(product.chip, emitError))
    return {};
  auto schedule = dyn_cast_if_present<GPUScheduleAttr>(
      parseAttribute(record.schedule, context));
  std::string obstacle;
  if (!schedule || schedule.getTiles().size() != 1) {
    obstacle = "is not an #asp.gpu_schedule with one tile";
  } else if (schedule.getSparse() && !product.sparse) {
    obstacle = "is sparse, but the pattern is dense";
  } else {
    schedule = completeSchedule(product, schedule);
    obstacle =
        findObstacle(product, getFragmentLayout(product.operands, schedule),
                     schedule.getTiles().front());
  }
  if (obstacle.empty())
    return schedule;
  emitError() << "the schedule " << obstacle;
  return {};
}

FailureOr<TuningTable> TuningTable::read(StringRef path, MLIRContext *context) {
  auto emitError = [&] {
    return mlir::emitError(UnknownLoc::get(context))
           << "cannot read the tuning table '" << path << "': ";
  };
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    return emitError() << buffer.getError().message();
  if (auto fault = sparse_opt::checkJSONLimits((*buffer)->getBuffer()))
    return emitError() << *fault;
  llvm::Expected<File> file =
      json::parse<File>((*buffer)->getBuffer(), "table");
  if (!file)
    return emitError() << llvm::toString(file.takeError());

  TuningTable table;
  for (auto [index, record] : llvm::enumerate(file->records)) {
    GPUScheduleAttr schedule = readSchedule(record, context, [&] {
      return emitError() << "in entry " << index << ", ";
    });
    if (!schedule)
      return failure();
    Entry &entry = table.entries.emplace_back(Entry{record.product, schedule});
    entry.microseconds = record.microseconds.value_or(entry.microseconds);
  }
  return table;
}

static void printEntry(const TuningTable::Entry &entry, json::OStream &out) {
  const GPUProduct &product = entry.product;
  out.attribute("chip", product.chip);
  out.attribute("operands", kFormatNames[int(product.operands)]);
  out.attribute("weights", getWeightsName(product));
  if (product.group) {
    out.attribute("group", product.group);
    out.attribute("symmetric", product.symmetric);
  }
  out.attribute("pattern", getPatternName(product));
  if (product.batches != 1)
    out.attribute("batches", product.batches);
  out.attribute("features", product.features);
  out.attribute("depth", product.depth);
  out.attribute("tokens", product.tokens);
  std::string schedule;
  llvm::raw_string_ostream(schedule) << entry.schedule;
  out.attribute("schedule", schedule);
  if (std::isfinite(entry.microseconds))
    out.attribute("microseconds", entry.microseconds);
}

void TuningTable::print(raw_ostream &os) const {
  os << "{\"version\": " << kVersion << ", \"entries\": [\n";
  llvm::interleave(
      entries, os,
      [&](const Entry &entry) {
        json::OStream out(os);
        out.object([&] { printEntry(entry, out); });
      },
      ",\n");
  os << "\n]}\n";
}

GPUScheduleAttr TuningTable::lookUp(const GPUProduct &product,
                                    std::optional<bool> sparse) const {
  auto rank = [&](const Entry &entry) {
    return std::pair(std::abs(entry.product.tokens - product.tokens),
                     entry.microseconds);
  };
  const Entry *best = nullptr;
  GPUProduct wanted = product;
  for (const Entry &entry : entries) {
    wanted.tokens = entry.product.tokens;
    if (entry.product == wanted &&
        getTokenClass(wanted.tokens) == getTokenClass(product.tokens) &&
        (!sparse || *sparse == entry.schedule.getSparse()) &&
        (!best || rank(entry) < rank(*best)))
      best = &entry;
  }
  return best ? best->schedule : GPUScheduleAttr();
}
