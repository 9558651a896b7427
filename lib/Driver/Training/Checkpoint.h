//===- Checkpoint.h - Saving and resuming a training run --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A checkpoint is a safetensors file. It has the state, which training changes;
// the constants, such as fixed masks and frozen weights; and a text `asp.NAME`
// for each setting that the meaning of the state depends on.
//
//===----------------------------------------------------------------------===//
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_TRAINING_CHECKPOINT_H
#define SPARSE_OPT_LIB_DRIVER_TRAINING_CHECKPOINT_H

#include "sparse-opt/Runtime/Model.h"
#include "sparse-opt/Runtime/Safetensors.h"

namespace sparse_opt {

inline constexpr std::string_view kMaskSuffix = ".asp_mask";

class Checkpoint {
public:
  using Settings = std::map<std::string, std::string>;

  Checkpoint(std::filesystem::path path, const Model &model,
             ExecutionContext &context, SafetensorsFile constants,
             Settings settings);

  const std::filesystem::path &getPath() const { return path; }

  /// Replaces the file, whole or not at all. Throws `Error` instead of saving a
  /// state that is not finite.
  void save() const;
  /// Sets the state from the file. Throws `Error` if that is damaged, or comes
  /// from a run with another model, other masks or other settings.
  void restore() const;

private:
  TensorMap collect() const;
  void verify(const TensorMap &found) const;

  std::filesystem::path path;
  const std::vector<std::string> &stateNames;
  ExecutionContext &context;
  SafetensorsFile constants;
  Settings settings;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_DRIVER_TRAINING_CHECKPOINT_H
