//===- TensorMap.h - Descriptors for tensor copies --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_EMULATOR_TENSORMAP_H
#define SPARSE_OPT_LIB_EMULATOR_TENSORMAP_H

#include <cstdint>

namespace sparse_opt::emulator {

inline constexpr unsigned kMaxTensorRank = 5;

/// The emulator's contents of the opaque `CUtensorMap`. Axis 0 is contiguous.
struct TensorMap {
  static constexpr unsigned kSize = 128, kAlignment = 64;
  static constexpr uint32_t kMagic = 0x70616d74;

  uint64_t address;
  uint64_t sizes[kMaxTensorRank];
  /// In bytes.
  uint64_t strides[kMaxTensorRank];
  uint32_t magic;
  /// What stands for each four bytes outside the tensor.
  uint32_t filler;
  /// How many elements a copy moves along each axis, and how far apart.
  uint16_t counts[kMaxTensorRank];
  uint8_t steps[kMaxTensorRank];
  uint8_t rank, swizzleWidth;
  bool roundsToTF32;
};
static_assert(sizeof(TensorMap) <= TensorMap::kSize);

} // namespace sparse_opt::emulator

#endif // SPARSE_OPT_LIB_EMULATOR_TENSORMAP_H
