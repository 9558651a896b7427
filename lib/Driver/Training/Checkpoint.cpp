//===- Checkpoint.cpp - Saving and resuming a training run ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checkpoint.h"

#include "../Floats.h"
#include "sparse-opt/Runtime/AtomicOutput.h"
#include "sparse-opt/Runtime/Error.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace sparse_opt;

static const std::string kSettingPrefix = "asp.";
static const std::string kVersionSetting = "format_version", kVersion = "1";

static std::string_view asText(const TensorView &tensor) {
  return {static_cast<const char *>(tensor.data), size_t(tensor.getByteSize())};
}

Checkpoint::Checkpoint(std::filesystem::path path, const Model &model,
                       ExecutionContext &context, SafetensorsFile constants,
                       Settings settings)
    : path(std::move(path)), stateNames(model.getManifest().state),
      context(context), constants(std::move(constants)),
      settings(std::move(settings)) {
  this->settings[kVersionSetting] = kVersion;
}

TensorMap Checkpoint::collect() const {
  TensorMap tensors = constants.getTensors();
  for (const std::string &name : stateNames)
    tensors[name] = context.getState(name);
  for (const auto &[name, text] : settings)
    tensors[kSettingPrefix + name] = {
        DType::U8, {std::ssize(text)}, text.data()};
  return tensors;
}

void Checkpoint::save() const {
  TensorMap tensors = collect();
  std::vector<float> storage;
  for (const std::string &name : stateNames) {
    const TensorView &tensor = tensors.at(name);
    if (isFloat(tensor.dtype) &&
        !llvm::all_of(asFloats(tensor, storage),
                      [](float value) { return std::isfinite(value); }))
      throw Error(
          "'", name,
          "' has become NaN or infinite, so it is not saved; try a lower --lr");
  }
  std::filesystem::create_directories(path.parent_path());
  AtomicOutput output(path, AtomicOutput::Kind::File);
  writeSafetensors(output.getPath(), tensors);
  output.commit();
}

static void verifyMasked(const std::string &name, const TensorView &weight,
                         const TensorView &mask) {
  std::vector<float> storage;
  for (auto [value, isKept] :
       llvm::zip(asFloats(weight, storage), asBytes(mask)))
    if (!isKept && value != 0)
      throw Error("'", name, "' is not zero where its mask prunes");
}

void Checkpoint::verify(const TensorMap &found) const {
  auto get = [&](const std::string &name) -> const TensorView & {
    if (!found.contains(name))
      throw Error("it lacks the ",
                  name.ends_with(kMaskSuffix) ? "mask" : "tensor", " '", name,
                  "'");
    return found.at(name);
  };
  if (std::string_view saved = asText(get(kSettingPrefix + kVersionSetting));
      saved != kVersion)
    throw Error("it has format version ", saved,
                ", but this sparse-train reads version ", kVersion,
                "; update it");
  for (const auto &[name, text] : settings)
    if (std::string_view saved = asText(get(kSettingPrefix + name));
        saved != text)
      throw Error("its ", name, " is ", saved, ", but this run's is ", text);

  TensorMap expected = collect();
  for (const auto &[name, tensor] : expected)
    if (get(name).dtype != tensor.dtype || get(name).shape != tensor.shape)
      throw Error("its '", name, "' is ", getName(get(name).dtype), " ",
                  formatShape(get(name).shape), " instead of ",
                  getName(tensor.dtype), " ", formatShape(tensor.shape));
  for (const std::string &name : llvm::make_first_range(found))
    if (!expected.contains(name))
      throw Error("it has '", name,
                  "', which this run lacks; use the same model and flags");
  for (const auto &[name, tensor] : constants.getTensors())
    if (asText(get(name)) != asText(tensor))
      throw Error("its '", name,
                  "' differs from this run's; use the same model and flags");
}

void Checkpoint::restore() const {
  SafetensorsFile file(path);
  const TensorMap &found = file.getTensors();
  try {
    verify(found);
    for (const std::string &name : stateNames) {
      context.setState(name, found.at(name));
      file.evict(found.at(name));
      if (auto mask = found.find(name + std::string(kMaskSuffix));
          mask != found.end())
        verifyMasked(name, context.getState(name), mask->second);
    }
  } catch (const Error &error) {
    throw Error("cannot resume from ", path, ": ", error.what());
  }
}
