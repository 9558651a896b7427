//===- GraphBuilder.h - Tensors under import, and ops on them ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_TARGET_ONNX_GRAPHBUILDER_H
#define SPARSE_OPT_LIB_TARGET_ONNX_GRAPHBUILDER_H

#include "ScalarBuilder.h"
#include "Size.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

namespace mlir::asp {

/// What the importer knows about an ONNX value. At least one of `value`,
/// `param`, `splat` and `elements` is set. The last three cost no IR until an
/// op needs the tensor as an operand.
struct Tensor {
  int64_t getRank() const { return shape.size(); }
  bool hasElements() const { return elements.has_value(); }
  RankedTensorType getType() const {
    return RankedTensorType::get(getStaticShape(shape),
                                 getSignless(elementType));
  }

  /// Unlike in the IR, unsigned integers are marked as such.
  Type elementType;
  Shape shape;
  Value value;
  ParamOp param;
  /// The constant that every element equals.
  TypedAttr splat;
  /// The elements of a small tensor of signed integers or booleans, in
  /// row-major order. This is how shapes flow through the graph.
  std::optional<std::vector<Size>> elements;
};

/// A tensor that a `linalg.generic` reads, and its indexing map.
struct MappedTensor {
  Tensor tensor;
  AffineMap map;
};

/// Computes an element of a result from one element of each operand.
using Payload = function_ref<Value(ScalarBuilder &, ValueRange)>;

/// Does what a payload does on known integers, or gives up.
using SizeRule = function_ref<std::optional<Size>(ArrayRef<Size>)>;

/// Whether a tensor of this shape and type is one whose `elements` are tracked.
bool canTrackElements(ArrayRef<Size> shape, Type elementType);

/// An integer as it is among a tensor's `elements`: signed, but 1 for true.
int64_t getElementValue(const APInt &value);

/// Builds the body of the imported function. The methods that make a tensor
/// evaluate it at once where its operands are known.
class GraphBuilder : public ImplicitLocOpBuilder {
public:
  /// Sizes and their checks go to `prologue`, and all else to `body`.
  GraphBuilder(ModuleOp module, Block *prologue, Block *body);

  /// Names the part of the model that ops and errors belong to from here on.
  void setSubject(StringRef name, std::string description);
  /// Prefixes `text` with the subject, for a check at run time.
  std::string getMessage(const Twine &text) const;
  InFlightDiagnostic emitError() const;

  /// These emit an error if the fact is false, and check it at run time if it
  /// is open. `purpose` completes "... must be at most 512".
  LogicalResult requireAtMost(const Size &lhs, const Size &rhs,
                              const Twine &purpose);
  /// Returns the more static of the two.
  FailureOr<Size> requireEqual(const Size &lhs, const Size &rhs,
                               const Twine &purpose);

  /// Emits an error unless a tensor of this shape is within the limits. Only
  /// then is it safe to multiply its sizes. These are in Limits.cpp.
  LogicalResult verifyShape(ArrayRef<Size> shape) const;
  LogicalResult verifyRank(int64_t rank) const;
  /// Likewise for the number of elements alone.
  LogicalResult verifyVolume(ArrayRef<Size> shape) const;
  /// Verifies the volume of each tensor that was built since the last call.
  LogicalResult verifyNewTensors();

  /// The shape to which NumPy broadcasts both. Only a size that is statically
  /// one stretches.
  FailureOr<Shape> broadcastShapes(ArrayRef<Size> lhs, ArrayRef<Size> rhs);
  /// Checks that `from` broadcasts to `to` and leaves it as it is.
  LogicalResult requireBroadcastsTo(ArrayRef<Size> from, ArrayRef<Size> to);

  Tensor makeSplat(ArrayRef<Size> shape, Type elementType, TypedAttr value);
  Tensor makeElements(ArrayRef<Size> shape, Type elementType,
                      std::vector<Size> elements);
  /// Asks `getElement` for the element at each position.
  Tensor tabulate(ArrayRef<Size> shape, Type elementType,
                  function_ref<Size(ArrayRef<int64_t>)> getElement);
  /// Declares a parameter, which disappears again if nothing reads it.
  Tensor makeParam(StringRef name, ElementsAttr value, Type elementType);
  /// The element of `tensor`, whose elements are known, at `position`.
  static Size getElement(const Tensor &tensor, ArrayRef<int64_t> position);

  /// The tensor as an operand of type `tensor.getType()`.
  Value getValue(const Tensor &tensor);
  Value createEmpty(ArrayRef<Size> shape, Type elementType);
  Value createFilled(ArrayRef<Size> shape, TypedAttr value);

  /// A `linalg.generic` with a parallel loop for each dimension of the result.
  Tensor generate(ArrayRef<Size> shape, Type elementType,
                  ArrayRef<MappedTensor> inputs, Payload payload);
  /// Applies `payload` to operands that are known to broadcast to `shape`.
  Tensor mapTo(ArrayRef<Size> shape, Type elementType,
               ArrayRef<Tensor> operands, Payload payload, SizeRule rule = {});
  /// Applies `payload` to operands that are broadcast against each other.
  FailureOr<Tensor> map(Type elementType, ArrayRef<Tensor> operands,
                        Payload payload, SizeRule rule = {});
  Tensor convert(const Tensor &input, Type elementType,
                 Narrowing narrowing = {});

  /// Reduces along `axes`, which the result lacks, starting from `initial`.
  /// `combine` gets an element of `input` and the partial result.
  Tensor reduce(const Tensor &input, ArrayRef<int64_t> axes, Type elementType,
                TypedAttr initial, Payload combine);

  /// `shape` must be known to have as many elements as the input.
  Tensor reshape(const Tensor &input, ArrayRef<Size> shape);
  /// The slice must be known to lie inside the input. Steps may be negative.
  Tensor slice(const Tensor &input, ArrayRef<Size> starts, ArrayRef<Size> shape,
               ArrayRef<int64_t> steps);

  SizeSolver sizes;

private:
  Value castTo(Value value, ArrayRef<Size> shape);
  Value materializeElements(const Tensor &tensor);
  TypedAttr evaluate(Payload payload, ArrayRef<TypedAttr> operands);
  std::optional<Tensor> foldElements(ArrayRef<Size> shape, Type elementType,
                                     ArrayRef<Tensor> operands, Payload payload,
                                     SizeRule rule);

  SymbolTable symbols;
  /// Parameters are declared above this op.
  Operation *function;
  DenseMap<Operation *, Value> reads;
  Operation *lastVerified = nullptr;
  std::string subject;
};

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_TARGET_ONNX_GRAPHBUILDER_H
