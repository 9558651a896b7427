//===- MaskSchedule.cpp - Dense-sparse-dense phases -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MaskSchedule.h"

#include "sparse-opt/Compression/UnstructuredMasks.h"
#include "sparse-opt/Limits.h"
#include "sparse-opt/Runtime/Error.h"

#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace sparse_opt;
namespace json = llvm::json;

void MaskRule::computeMask(std::span<const float> values,
                           std::span<uint8_t> mask) const {
  if (sparsity != 0)
    keepLargest(values, countKept(values.size(), sparsity), mask);
  else
    keepAtLeast(values, float(threshold), mask);
}

std::string MaskRule::describe() const {
  std::ostringstream text;
  if (sparsity != 0)
    text << sparsity << "% sparse";
  else if (threshold != 0)
    text << "at least " << threshold;
  else
    text << "dense";
  return text.str();
}

/// Removes the number `key` from `phase`, so that what remains is unknown.
static double takeNumber(json::Object &phase, const std::string &key) {
  if (!phase.get(key))
    return 0;
  std::optional<double> number = phase.getNumber(key);
  if (!number || *number < 0)
    throw Error("'", key, "' must be a number that is not negative");
  phase.erase(key);
  return *number;
}

static MaskRule takeRule(json::Object &phase, const std::string &kind) {
  MaskRule rule = {takeNumber(phase, kind + "_sparsity"),
                   takeNumber(phase, kind + "_threshold")};
  if (rule.sparsity > 100)
    throw Error("'", kind, "_sparsity' is a percentage, but is ",
                rule.sparsity);
  if (rule.sparsity != 0 && rule.threshold != 0)
    throw Error("it has both '", kind, "_sparsity' and '", kind, "_threshold'");
  return rule;
}

static MaskSchedule::Phase parsePhase(json::Value &value, int64_t earliestEnd) {
  json::Object *object = value.getAsObject();
  std::optional<int64_t> lastEpoch =
      object ? object->getInteger("last_epoch") : std::nullopt;
  if (!lastEpoch || *lastEpoch > INT32_MAX)
    throw Error("it needs a whole number 'last_epoch'");
  if (*lastEpoch < earliestEnd)
    throw Error("'last_epoch' must increase, so be at least ", earliestEnd,
                ", but is ", *lastEpoch);
  object->erase("last_epoch");
  MaskSchedule::Phase phase = {*lastEpoch, takeRule(*object, "weight"),
                               takeRule(*object, "bias")};
  if (!object->empty())
    throw Error("unknown key '", object->begin()->first.str(),
                "'; the keys are last_epoch, weight_sparsity, bias_sparsity, "
                "weight_threshold and bias_threshold");
  return phase;
}

MaskSchedule::MaskSchedule(const std::filesystem::path &path) {
  auto buffer = llvm::MemoryBuffer::getFile(path.native());
  if (!buffer)
    throw Error("cannot read ", path, ": ", buffer.getError().message());
  if (auto fault = sparse_opt::checkJSONLimits((*buffer)->getBuffer()))
    throw Error("cannot read ", path, ": ", *fault);
  llvm::Expected<json::Value> root = json::parse((*buffer)->getBuffer());
  if (!root)
    throw Error(path, " is not JSON: ", llvm::toString(root.takeError()));
  json::Object *object = root->getAsObject();
  json::Array *list = object ? object->getArray("phases") : nullptr;
  if (!list || list->empty() || object->size() != 1)
    throw Error(
        path,
        R"( must have the form {"phases": [{"last_epoch": 4, "weight_sparsity": 50}, ...]})");

  for (json::Value &value : *list) {
    try {
      phases.push_back(
          parsePhase(value, phases.empty() ? 0 : phases.back().lastEpoch + 1));
    } catch (const Error &error) {
      throw Error(path, ", phase ", phases.size() + 1, ": ", error.what());
    }
  }
  if (phases.back().lastEpoch == 0)
    throw Error(path, " has no phase with an epoch in it");
}

const MaskSchedule::Phase *MaskSchedule::findStartingAt(int64_t epoch) const {
  int64_t first = 1;
  for (const Phase &phase : phases) {
    if (first == epoch && epoch <= phase.lastEpoch)
      return &phase;
    first = phase.lastEpoch + 1;
  }
  return nullptr;
}
