//===- TensorMap.cpp - Descriptors for tensor copies ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The rules are those that cuda.h gives for cuTensorMapEncodeTiled.
//
//===----------------------------------------------------------------------===//

#include "TensorMap.h"
#include "Context.h"

#include <cstring>

namespace sparse_opt::emulator {
namespace {

struct DataType {
  unsigned bytes;
  /// Four bytes of NaNs, or 0 for integers.
  uint32_t nan = 0;
  bool roundsToTF32 = false;
};

} // namespace

/// In the order of `CUtensorMapDataType`, without the types under 8 bits.
static constexpr DataType kDataTypes[] = {{1},
                                          {2},
                                          {4},
                                          {4},
                                          {8},
                                          {8},
                                          {2, 0x7fff7fff},
                                          {4, 0x7fffffff},
                                          {8, 0x7fffffff},
                                          {2, 0x7fff7fff},
                                          {4, 0x7fffffff},
                                          {4, 0x7fffffff, true},
                                          {4, 0x7fffffff, true}};

template <typename... Parts>
static void require(bool holds, Parts... rule) {
  if (!holds)
    fail(Status::InvalidValue, "cuTensorMapEncodeTiled: ", rule...);
}

Status cuTensorMapEncodeTiled(void *result, unsigned dataType, unsigned rank,
                              DevicePointer address, const uint64_t *sizes,
                              const uint64_t *strides, const uint32_t *boxSizes,
                              const uint32_t *steps, unsigned interleave,
                              unsigned swizzle, unsigned l2Promotion,
                              unsigned fill) {
  return inContext([&] {
    require(reinterpret_cast<uintptr_t>(nonNull(result)) %
                    TensorMap::kAlignment ==
                0,
            "the map must be aligned to 64 bytes");
    require(dataType < std::size(kDataTypes), "data type ", dataType,
            " is not on sm_90");
    require(rank >= 1 && rank <= kMaxTensorRank, "the rank must be 1 to 5");
    require(address && address % 16 == 0,
            "the tensor must be aligned to 16 bytes");
    require(interleave == 0, "interleaved layouts are not emulated");
    require(swizzle <= 3, "swizzle ", swizzle, " is not on sm_90");
    require(l2Promotion <= 3, "there is no L2 promotion ", l2Promotion);
    DataType type = kDataTypes[dataType];
    require(fill <= (type.nan != 0), "only floats can be filled with NaN");

    TensorMap map = {.address = address,
                     .magic = TensorMap::kMagic,
                     .filler = fill ? type.nan : 0,
                     .rank = uint8_t(rank),
                     .swizzleWidth = uint8_t(16 << swizzle),
                     .roundsToTF32 = type.roundsToTF32};
    uint64_t boxBytes = type.bytes;
    for (unsigned axis = 0; axis < rank; ++axis) {
      uint64_t size = nonNull(sizes)[axis];
      uint32_t boxSize = nonNull(boxSizes)[axis], step = nonNull(steps)[axis];
      require(size >= 1 && size <= uint64_t(1) << 32, "size ", size,
              " is not between 1 and 2^32");
      require(boxSize >= 1 && boxSize <= 256, "box size ", boxSize,
              " is not between 1 and 256");
      require(step >= 1 && step <= 8, "element stride ", step,
              " is not between 1 and 8");
      uint64_t stride = axis ? nonNull(strides)[axis - 1] : type.bytes;
      require(!axis || (stride % 16 == 0 && stride < uint64_t(1) << 40),
              "stride ", stride, " is not a multiple of 16 below 2^40");
      map.sizes[axis] = size;
      map.strides[axis] = stride;
      map.steps[axis] = axis ? step : 1;
      map.counts[axis] = (boxSize - 1) / map.steps[axis] + 1;
      boxBytes *= map.counts[axis];
    }
    unsigned rowBytes = map.counts[0] * type.bytes;
    require(rowBytes % 16 == 0,
            "a row of the box must be a multiple of 16 bytes");
    require(!swizzle || rowBytes <= map.swizzleWidth,
            "a row of the box is wider than its swizzle");
    require(boxBytes <= kSharedBytesPerMultiprocessor,
            "the box does not fit in shared memory");
    std::memset(result, 0, TensorMap::kSize);
    std::memcpy(result, &map, sizeof(map));
  });
}

} // namespace sparse_opt::emulator
