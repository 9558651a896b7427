//===- Ranks.h - The processes of a data-parallel run -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_DRIVER_TRAINING_RANKS_H
#define SPARSE_OPT_LIB_DRIVER_TRAINING_RANKS_H

#include <cstdint>
#include <span>

namespace sparse_opt {

/// The processes that `mpirun` started together, or else this one alone.
class Ranks {
public:
  /// Throws `Error` under `mpirun` if the project was built without MPI.
  /// Without `mayJoin`, the process is alone even there.
  explicit Ranks(bool mayJoin);

  int getCount() const { return count; }
  /// The first rank writes all output.
  bool isFirst() const { return index == 0; }

  /// This rank's part of `samples`, which may be empty.
  std::span<const int64_t> getShare(std::span<const int64_t> samples) const;
  /// Replaces each value by its sum over all ranks.
  void sum(std::span<float> values) const;
  /// Whether all ranks give the same `value`.
  bool agree(int64_t value) const;

  /// Waits for the others. A rank that has failed must exit without this, so
  /// that `mpirun` stops them.
  void leave() const;

private:
  int index = 0, count = 1;
};

} // namespace sparse_opt

#endif // SPARSE_OPT_LIB_DRIVER_TRAINING_RANKS_H
