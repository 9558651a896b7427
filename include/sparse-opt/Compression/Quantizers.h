//===- Quantizers.h - Rounding arrays to codes ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The arithmetic is that of ONNX: a scale is the step between codes, ties go to
// even, and results saturate. Codes are held in floats, which are exact for
// them.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_COMPRESSION_QUANTIZERS_H
#define SPARSE_OPT_COMPRESSION_QUANTIZERS_H

#include <cstdint>
#include <span>
#include <vector>

namespace sparse_opt {

/// Which scale each element of a row-major tensor has.
struct ScaleLayout {
  struct Dim {
    int64_t size;
    /// How far the scale's index moves from one block to the next. Zero if the
    /// whole dimension shares its scales.
    int64_t stride = 0;
    int64_t blockSize = 1;
  };
  std::vector<Dim> dims;

  static ScaleLayout perTensor(int64_t size) { return {{{size}}}; }
  static ScaleLayout perAxis(std::span<const int64_t> shape, size_t axis);

  int64_t getNumElements() const;
  int64_t getNumScales() const;

  /// Calls `visit(element, scale)` with both indices, for each element in turn.
  template <typename Visitor>
  void forEach(Visitor visit) const {
    int64_t element = 0;
    forEach(visit, /*dim=*/0, element, /*scale=*/0);
  }

private:
  template <typename Visitor>
  void forEach(Visitor &visit, size_t dim, int64_t &element,
               int64_t scale) const {
    if (dim == dims.size())
      return visit(element++, scale);
    auto [size, stride, blockSize] = dims[dim];
    for (int64_t i = 0, left = blockSize; i < size; ++i) {
      if (dim + 1 == dims.size())
        visit(element++, scale);
      else
        forEach(visit, dim + 1, element, scale);
      if (--left == 0) {
        left = blockSize;
        scale += stride;
      }
    }
  }
};

/// The values that a code can have.
struct CodeRange {
  float lowest, highest;
  /// Whether they are those of the E4M3 format rather than integers.
  bool isFloat8 = false;
};

/// The scale that gives the magnitude `bound` the highest code. It is finite
/// and positive for any finite bound; for zero it is one.
float getScale(float bound, CodeRange range);

/// These work in place. `zeroPoints` is laid out like `scales`.
void quantize(std::span<float> values, const ScaleLayout &layout,
              std::span<const float> scales, std::span<const float> zeroPoints,
              CodeRange range);
void dequantize(std::span<float> codes, const ScaleLayout &layout,
                std::span<const float> scales,
                std::span<const float> zeroPoints);

/// Repeats each of `scales` for all the elements that have it.
std::vector<float> broadcast(std::span<const float> scales,
                             const ScaleLayout &layout);

/// Factors by which to divide the channels of an activation and multiply those
/// of a weight, given the largest magnitude in each, so that they share the
/// difficulty of quantising (SmoothQuant, arXiv 2211.10438). `strength`, from 0
/// to 1, is the share that the weight takes over.
std::vector<float> getSmoothingFactors(std::span<const float> activationBounds,
                                       std::span<const float> weightBounds,
                                       float strength);

} // namespace sparse_opt

#endif // SPARSE_OPT_COMPRESSION_QUANTIZERS_H
