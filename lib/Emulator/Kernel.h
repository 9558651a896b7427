//===- Kernel.h - Decoded PTX -----------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_KERNEL_H
#define SPARSE_OPT_LIB_EMULATOR_KERNEL_H

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace sparse_opt::emulator {

inline constexpr unsigned kWarpSize = 32;

/// A set of the lanes of a warp.
using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask(0);

template <typename Fn>
void forEachBit(uint32_t set, Fn fn) {
  for (; set; set &= set - 1)
    fn(unsigned(std::countr_zero(set)));
}

/// One register of every lane. Bits above the register's width mean nothing.
using Lanes = std::array<uint64_t, kWarpSize>;

/// The contents of an undefined register: a NaN in every floating-point type.
/// Compilers copy such registers freely, so reading one is no error.
inline constexpr uint64_t kUndefined = ~uint64_t(0);

/// An index into a warp's register file. Immediates, addresses of variables and
/// special registers have slots too, so that all operands are read alike.
using Slot = uint32_t;

/// The slots that every kernel has. Those of x, y and z are consecutive.
enum FixedSlot : Slot {
  kThreadIndex = 0,
  kBlockSize = 3,
  kBlockIndex = 6,
  kGridSize = 9,
  kClusterIndex = 12,
  kNumClusters = 15,
  kIndexInCluster = 18,
  kClusterSize = 21,
  kRankInCluster = 24,
  kBlocksPerCluster,
  kLaneIndex,
  kWarpIndex,
  kDynamicSharedSize,
  kDynamicSharedBase,
  kSink,
  kNumFixedSlots
};

/// A predicate operand, `p` or `!p`.
struct Condition {
  Slot slot;
  bool negated;
};

class Warp;

/// What an instruction does to the given lanes of a warp.
using Action = std::function<void(Warp &, LaneMask)>;

struct Instruction {
  /// Empty for a jump.
  Action action;
  std::optional<Condition> guard;
  /// Where a jump goes. The end of the code is the exit.
  uint32_t target = 0;
  /// Holds the mask of the lanes that must execute this instruction together.
  std::optional<Slot> members;
  /// Below the rank of every instruction that post-dominates this one.
  uint32_t rank = 0;
  unsigned line = 0;
  /// The registers that it uses, for the checks that wgmma needs.
  std::vector<Slot> results, sources;
  enum Role { Ordinary, Move, Wgmma } role = Ordinary;
};

using Dim3 = std::array<unsigned, 3>;

inline uint64_t getVolume(Dim3 size) {
  return uint64_t(size[0]) * size[1] * size[2];
}

/// The position of item `index` in a box of `size`, with x varying fastest.
inline Dim3 delinearize(uint64_t index, Dim3 size) {
  return {unsigned(index % size[0]), unsigned(index / size[0] % size[1]),
          unsigned(index / size[0] / size[1])};
}

struct Kernel {
  struct Parameter {
    size_t offset, size;
  };

  std::string name;
  std::vector<Instruction> code;
  std::vector<Parameter> parameters;
  std::vector<std::pair<Slot, uint64_t>> constants;
  Slot numSlots = kNumFixedSlots;
  size_t parameterBytes = 0;
  size_t localBytes = 0;
  /// Includes the padding that aligns the dynamic part.
  size_t staticSharedBytes = 0;
  /// Set by `cuFuncSetAttribute`.
  std::optional<size_t> maxDynamicSharedBytes;
  std::optional<Dim3> maxBlockSize, requiredBlockSize, requiredClusterSize;
  std::optional<unsigned> maxRegisters, minBlocksPerMultiprocessor;
  /// As in sm_80.
  unsigned architecture = 80;
  bool needsCluster = false, allowsLargeClusters = false, hasWgmma = false;
};

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_KERNEL_H
