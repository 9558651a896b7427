//===- Trials.h - Checking and timing GPU schedules -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A trial runs one schedule of a product on random data. The kernels take their
// packed weight as an input, so a host without LLVM can make it from the
// layout.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_TUNING_TRIALS_H
#define SPARSE_OPT_TUNING_TRIALS_H

#include "sparse-opt/Compression/Fragments.h"
#include "sparse-opt/Compression/SpQR.h"
#include "sparse-opt/Runtime/Model.h"

#include <array>
#include <optional>

namespace sparse_opt {

/// The names of the inputs and the output of a trial's entry point.
inline constexpr char kTrialInput[] = "x", kTrialWeight[] = "w",
                      kTrialOutput[] = "y";

struct Trial {
  /// The text of an `#asp.gpu_schedule`.
  std::string schedule;
  std::string entryPoint;
  FragmentLayout layout;
  int64_t tokens = 0;
};

/// The trials of a product with a `features` by `depth` weight.
struct TrialSet {
  /// These use a file beside the compiled model in `folder`, and throw `Error`.
  static TrialSet read(const std::filesystem::path &folder);
  void write(const std::filesystem::path &folder) const;

  /// fp8 travels as bytes.
  DType getInputType() const;
  DType getOutputType() const;
  int64_t getWeightBytes(const FragmentLayout &layout) const {
    // Many times the room that evenly spread outliers need outside panels.
    int64_t spare = spqr ? 1024 + features * depth / 1024 : 0;
    return layout.getNumSlices(depth) * layout.getSliceBytes(features) + spare;
  }

  OperandFormat operands = OperandFormat::F16;
  bool sparse = false;
  /// For a weight of 4-bit codes, the columns that share a scale.
  int64_t group = 0;
  bool symmetric = false;
  int64_t features = 0, depth = 0;
  /// Whether the weight is SpQR, with 1% of outliers.
  bool spqr = false;
  std::vector<Trial> trials;
};

struct Measurement {
  /// max|a-b| / max|b| over a sample that covers every token and every feature.
  double error = 0;
  bool isCorrect = false;
  /// Empty under emulation.
  std::optional<double> microseconds;
};

class TrialRunner {
public:
  /// Loads the model in `folder`, and draws a weight and an input.
  explicit TrialRunner(const std::filesystem::path &folder,
                       ModelOptions options = {});

  const TrialSet &getSet() const { return set; }
  /// Throws `Error` if the GPU reports one, after which it may be unusable.
  Measurement run(const Trial &trial);

private:
  struct Sample {
    int64_t index;
    double value;
  };

  void drawWeight();
  void drawSpQR();
  void drawInput(int64_t tokens);
  const std::vector<char> &getPackedWeight(const FragmentLayout &layout);
  const std::vector<Sample> &getReference(int64_t tokens);

  TrialSet set;
  ExecutionContext context;
  Results results;
  std::vector<float> weight, scales, input;
  std::vector<int8_t> codes, zeroPoints;
  spqr::EncodedMatrix encoded;
  std::vector<char> encodedInput;
  std::map<std::array<int64_t, 3>, std::vector<char>> packedWeights;
  std::map<int64_t, std::vector<Sample>> references;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_TUNING_TRIALS_H
