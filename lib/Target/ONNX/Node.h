//===- Node.h - An ONNX node under import -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_TARGET_ONNX_NODE_H
#define SPARSE_OPT_LIB_TARGET_ONNX_NODE_H

#include "GraphBuilder.h"

#include "llvm/ADT/StringSet.h"

#include <variant>

namespace onnx {
class AttributeProto;
class GraphProto;
class NodeProto;
class TensorProto;
} // namespace onnx

namespace mlir::asp {

/// The opsets against whose specification the importers were written.
constexpr int64_t kMinOpset = 11, kMaxOpset = 29;

/// The inputs and attributes of a node, as an op's importer sees them.
class Node {
public:
  /// Imports a tensor that an attribute holds.
  using TensorImporter = function_ref<FailureOr<Tensor>(onnx::TensorProto &)>;
  /// Imports a graph that an attribute holds, and gives its outputs.
  using SubgraphImporter = function_ref<FailureOr<std::vector<Tensor>>(
      onnx::GraphProto &, ArrayRef<Tensor> inputs)>;

  using IntegerAttribute = std::variant<int64_t, SmallVector<int64_t>>;

  Node(onnx::NodeProto &proto, int64_t opset, std::vector<Tensor> inputs,
       GraphBuilder &builder, TensorImporter importTensor,
       SubgraphImporter importSubgraph);

  StringRef getOpType() const;
  int64_t getOpset() const { return opset; }
  void setOpset(int64_t version) { opset = version; }

  /// The same node on other inputs. Attributes that it reads count as read.
  Node withInputs(std::vector<Tensor> others) const;

  /// Imports the operator `name`, as the latest opset has it, on `operands`,
  /// and gives its result. An attribute is a number or a list of them.
  FailureOr<Tensor>
  apply(StringRef name, ArrayRef<FailureOr<Tensor>> operands,
        ArrayRef<std::pair<StringRef, IntegerAttribute>> attributes = {}) const;

  /// An input that is left out has no element type.
  ArrayRef<Tensor> getInputs() const { return inputs; }
  const Tensor &operator[](size_t index) const { return inputs[index]; }
  bool hasInput(size_t index) const {
    return index < inputs.size() && inputs[index].elementType;
  }
  /// The elements of an input that sets bounds, which may be any integers.
  FailureOr<Shape> getBounds(size_t index, StringRef name);
  /// Likewise for sizes or axes. They are small enough to add up safely.
  FailureOr<Shape> getSizes(size_t index, StringRef name);
  /// The elements of an input that must be constant.
  FailureOr<SmallVector<int64_t>> getConstants(size_t index, StringRef name);
  /// A list that was the attribute `name` until it became the second input in
  /// opset `inputSince`. It is empty if it is left out.
  FailureOr<Shape> getMovedList(StringRef name, int64_t inputSince);

  /// An attribute of the wrong type reads as absent, and `verifyAttributes`
  /// reports it.
  std::optional<int64_t> getInt(StringRef name);
  std::optional<float> getFloat(StringRef name);
  std::optional<StringRef> getString(StringRef name);
  std::optional<SmallVector<int64_t>> getInts(StringRef name);
  /// The `value` attribute, or `fallback` if there is none.
  FailureOr<Tensor> getValueAttribute(const Tensor &fallback);
  /// The value of a Constant node, in whichever attribute it is.
  FailureOr<Tensor> getConstantValue();
  /// Imports the graph in the attribute `name` on `arguments`. It must have
  /// `numResults` outputs, and may be imported any number of times.
  FailureOr<std::vector<Tensor>>
  importGraph(StringRef name, ArrayRef<Tensor> arguments, size_t numResults);
  /// Accepts the graph in the attribute `name` without importing it.
  void skipGraph(StringRef name);
  /// The element type that a data type code stands for.
  FailureOr<Type> getElementType(int64_t dataType);
  /// The attributes `saturate` and `round_mode`.
  FailureOr<Narrowing> getNarrowing();
  /// Fails if there is an attribute that the importer has not read.
  LogicalResult verifyAttributes();

  /// Checks an axis of a tensor of rank `rank`, and counts it from the front.
  FailureOr<int64_t> normalizeAxis(int64_t axis, int64_t rank);
  /// Likewise for a list of distinct constants.
  FailureOr<SmallVector<int64_t>> normalizeAxes(ArrayRef<Size> axes,
                                                int64_t rank);

  size_t getNumOutputs() const { return outputs.size(); }
  bool hasOutput(size_t index) const;
  ArrayRef<Tensor> getOutputs() const { return outputs; }
  /// Passes a failure on. Ignores an output beyond the node's last.
  LogicalResult setOutput(FailureOr<Tensor> tensor, size_t index = 0);

private:
  FailureOr<Shape> limitSizes(FailureOr<Shape> sizes, StringRef name);
  onnx::AttributeProto *readAttribute(StringRef name, int type);

  onnx::NodeProto &proto;
  int64_t opset;
  std::vector<Tensor> inputs, outputs;
  GraphBuilder &builder;
  TensorImporter importTensor;
  SubgraphImporter importSubgraph;
  std::shared_ptr<llvm::StringSet<>> readAttributes =
      std::make_shared<llvm::StringSet<>>();
};

/// Which element types an op takes.
enum class TypeClass { Any, Number, Float, Boolean };

/// How to import an op, and what is checked before that.
struct OpImporter {
  static constexpr unsigned kVariadic = UINT_MAX;

  LogicalResult (*import)(Node &, GraphBuilder &);
  unsigned minInputs;
  unsigned maxInputs;
  /// The class of the first input's element type.
  TypeClass types = TypeClass::Any;
  /// Whether all inputs have that same type.
  bool isHomogeneous = false;
  unsigned maxOutputs = 1;
  bool takesNarrowCodes = false;
  /// Its row in the documentation.
  StringRef family;
};

/// Keyed by an op's name, after its domain and a dot if that is not the
/// standard.
using OpTable = llvm::StringMap<OpImporter>;

const OpTable &getOpTable();

/// Checks the operands of `node`, and imports it as `op`.
LogicalResult importOp(const OpImporter &op, Node &node, GraphBuilder &builder);

void addAttentionOps(OpTable &table);
void addConstantOps(OpTable &table);
void addControlFlowOps(OpTable &table);
void addElementwiseOps(OpTable &table);
void addIndexingOps(OpTable &table);
void addMatMulOps(OpTable &table);
void addNormalizationOps(OpTable &table);
void addPaddingOps(OpTable &table);
void addQuantizationOps(OpTable &table);
void addReductionOps(OpTable &table);
void addShapeOps(OpTable &table);
void addWindowOps(OpTable &table);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_TARGET_ONNX_NODE_H
