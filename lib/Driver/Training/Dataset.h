//===- Dataset.h - Samples and batches --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_TRAINING_DATASET_H
#define SPARSE_OPT_LIB_DRIVER_TRAINING_DATASET_H

#include "sparse-opt/Runtime/Manifest.h"
#include "sparse-opt/Runtime/Safetensors.h"

namespace sparse_opt {

inline constexpr char kLabels[] = "labels";

/// A safetensors file in which the first axis of each tensor is the sample.
class Dataset {
public:
  /// Throws `Error` unless the file has equally many samples of each of the
  /// `inputs`. Other tensors are ignored.
  Dataset(const std::filesystem::path &path,
          std::span<const Manifest::Input> inputs);

  int64_t getNumSamples() const { return numSamples; }

  /// Copies the given samples of each input. The views last until the next
  /// call.
  TensorMap gather(std::span<const int64_t> samples);

private:
  struct Column {
    TensorView all;
    /// Holds `all` if the file has it in another type.
    std::vector<int64_t> widened;
    std::vector<char> batch;
  };

  SafetensorsFile file;
  std::map<std::string, Column> columns;
  int64_t numSamples = 0;
};

/// Permutes `samples` in a way that depends on nothing but `seed` and `epoch`.
void shuffle(std::span<int64_t> samples, uint32_t seed, uint32_t epoch);

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_DRIVER_TRAINING_DATASET_H
