//===- MaskSchedule.h - Dense-sparse-dense phases ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_TRAINING_MASKSCHEDULE_H
#define SPARSE_OPT_LIB_DRIVER_TRAINING_MASKSCHEDULE_H

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace sparse_opt {

/// What a phase keeps of a tensor. At most one of the numbers is not zero.
struct MaskRule {
  /// In per cent.
  double sparsity = 0;
  double threshold = 0;

  void computeMask(std::span<const float> values,
                   std::span<uint8_t> mask) const;
  std::string describe() const;
};

/// The file that `--schedule` names.
class MaskSchedule {
public:
  struct Phase {
    /// Epochs count from 1.
    int64_t lastEpoch = 0;
    /// A bias is any parameter with fewer than two dimensions.
    MaskRule weights, biases;
  };

  /// Throws `Error` if the file is missing or malformed.
  explicit MaskSchedule(const std::filesystem::path &path);

  std::span<const Phase> getPhases() const { return phases; }
  /// The phase whose first epoch is `epoch`, or null. The last one never ends.
  const Phase *findStartingAt(int64_t epoch) const;

private:
  std::vector<Phase> phases;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_DRIVER_TRAINING_MASKSCHEDULE_H
