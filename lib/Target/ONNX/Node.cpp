//===- Node.cpp - An ONNX node under import -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Node.h"
#include "Limits.h"
#include "ModelFile.h"

using namespace mlir;
using namespace mlir::asp;
using onnx::AttributeProto;

Node::Node(onnx::NodeProto &proto, int64_t opset, std::vector<Tensor> inputs,
           GraphBuilder &builder, TensorImporter importTensor,
           SubgraphImporter importSubgraph)
    : proto(proto), opset(opset), inputs(std::move(inputs)),
      outputs(proto.output_size()), builder(builder),
      importTensor(importTensor), importSubgraph(importSubgraph) {}

StringRef Node::getOpType() const { return proto.op_type(); }

Node Node::withInputs(std::vector<Tensor> others) const {
  Node node = *this;
  node.inputs = std::move(others);
  return node;
}

//===----------------------------------------------------------------------===//
// Importing
//===----------------------------------------------------------------------===//

static bool isInClass(Type type, TypeClass types) {
  switch (types) {
  case TypeClass::Any:
    return true;
  case TypeClass::Number:
    return !type.isInteger(1);
  case TypeClass::Float:
    return type.isFloat();
  case TypeClass::Boolean:
    return type.isInteger(1);
  }
  llvm_unreachable("unknown type class");
}

static LogicalResult verifyOperands(const Node &node, const OpImporter &op,
                                    GraphBuilder &builder) {
  ArrayRef<Tensor> inputs = node.getInputs();
  if (inputs.size() > op.maxInputs)
    return builder.emitError() << "has " << inputs.size()
                               << " inputs, but takes at most " << op.maxInputs;
  size_t required = op.maxInputs == OpImporter::kVariadic && op.minInputs > 0
                        ? std::max<size_t>(op.minInputs, inputs.size())
                        : op.minInputs;
  for (size_t index : llvm::seq(required))
    if (!node.hasInput(index))
      return builder.emitError() << "input " << index << " is missing";
  if (node.getNumOutputs() == 0 || node.getNumOutputs() > op.maxOutputs)
    return builder.emitError()
           << "cannot have " << node.getNumOutputs() << " outputs";

  for (const Tensor &input : inputs)
    if (input.elementType && isNarrowCode(input.elementType) &&
        !op.takesNarrowCodes)
      return builder.emitError()
             << "does not take elements of type " << input.elementType;
  if (!node.hasInput(0))
    return success();
  Type type = inputs.front().elementType;
  if (!isInClass(type, op.types))
    return builder.emitError() << "does not take elements of type " << type;
  for (const Tensor &input : inputs)
    if (op.isHomogeneous && input.elementType && input.elementType != type)
      return builder.emitError() << "inputs must have one type, but have "
                                 << type << " and " << input.elementType;
  return success();
}

LogicalResult asp::importOp(const OpImporter &op, Node &node,
                            GraphBuilder &builder) {
  if (failed(verifyOperands(node, op, builder)) ||
      failed(op.import(node, builder)))
    return failure();
  for (const Tensor &output : node.getOutputs())
    if (failed(builder.verifyShape(output.shape)))
      return failure();
  return builder.verifyNewTensors();
}

FailureOr<Tensor>
Node::apply(StringRef name, ArrayRef<FailureOr<Tensor>> operands,
            ArrayRef<std::pair<StringRef, IntegerAttribute>> attributes) const {
  if (llvm::any_of(operands, failed))
    return failure();
  onnx::NodeProto inner;
  inner.set_op_type(name.str());
  inner.add_output("result");
  for (const auto &[key, value] : attributes) {
    AttributeProto &attribute = *inner.add_attribute();
    attribute.set_name(key.str());
    const auto *list = std::get_if<SmallVector<int64_t>>(&value);
    attribute.set_type(list ? AttributeProto::INTS : AttributeProto::INT);
    if (list)
      attribute.mutable_ints()->Add(list->begin(), list->end());
    else
      attribute.set_i(std::get<int64_t>(value));
  }
  std::vector<Tensor> tensors;
  for (const FailureOr<Tensor> &operand : operands)
    tensors.push_back(*operand);
  Node node(inner, kMaxOpset, std::move(tensors), builder, importTensor,
            importSubgraph);
  if (failed(importOp(getOpTable().at(name), node, builder)))
    return failure();
  return node.getOutputs().front();
}

//===----------------------------------------------------------------------===//
// Inputs and outputs
//===----------------------------------------------------------------------===//

FailureOr<Shape> Node::getBounds(size_t index, StringRef name) {
  const Tensor &input = inputs[index];
  if (!input.elementType.isSignlessInteger() ||
      input.elementType.isInteger(1) || input.getRank() > 1)
    return builder.emitError()
           << "'" << name << "' must be a list of integers, but is "
           << input.getType();
  if (!input.elements)
    return builder.emitError()
           << "'" << name
           << "' must follow from constants and the shapes of the model's "
              "inputs, but depends on data";
  return Shape(ArrayRef(*input.elements));
}

FailureOr<Shape> Node::limitSizes(FailureOr<Shape> sizes, StringRef name) {
  if (failed(sizes))
    return failure();
  for (const Size &size : *sizes)
    if (!llvm::isUInt<kMaxElementsLog2>(size.getMagnitude()))
      return builder.emitError()
             << "'" << name << "' holds " << builder.sizes.describe(size)
             << ", which is too large; the limit is 2^" << kMaxElementsLog2;
  return sizes;
}

FailureOr<Shape> Node::getSizes(size_t index, StringRef name) {
  return limitSizes(getBounds(index, name), name);
}

FailureOr<SmallVector<int64_t>> Node::getConstants(size_t index,
                                                   StringRef name) {
  FailureOr<Shape> sizes = getBounds(index, name);
  if (failed(sizes))
    return failure();
  if (!llvm::all_of(*sizes, std::mem_fn(&Size::isConstant)))
    return builder.emitError() << "'" << name << "' must be constant, but is "
                               << builder.sizes.describeShape(*sizes);
  return getStaticShape(*sizes);
}

FailureOr<Shape> Node::getMovedList(StringRef name, int64_t inputSince) {
  if (opset >= inputSince)
    return hasInput(1) ? getSizes(1, name) : Shape();
  if (hasInput(1))
    return builder.emitError()
           << "'" << name << "' is an attribute before opset " << inputSince
           << ", not an input";
  return limitSizes(llvm::to_vector_of<Size, 4>(
                        getInts(name).value_or(SmallVector<int64_t>())),
                    name);
}

bool Node::hasOutput(size_t index) const {
  return index < outputs.size() && !proto.output(index).empty();
}

LogicalResult Node::setOutput(FailureOr<Tensor> tensor, size_t index) {
  if (succeeded(tensor) && index < outputs.size())
    outputs[index] = std::move(*tensor);
  return tensor;
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

AttributeProto *Node::readAttribute(StringRef name, int type) {
  for (AttributeProto &attribute : *proto.mutable_attribute()) {
    if (attribute.name() == name && attribute.type() == type) {
      readAttributes->insert(name);
      return &attribute;
    }
  }
  return nullptr;
}

std::optional<int64_t> Node::getInt(StringRef name) {
  if (AttributeProto *attribute = readAttribute(name, AttributeProto::INT))
    return attribute->i();
  return std::nullopt;
}

std::optional<float> Node::getFloat(StringRef name) {
  if (AttributeProto *attribute = readAttribute(name, AttributeProto::FLOAT))
    return attribute->f();
  return std::nullopt;
}

std::optional<StringRef> Node::getString(StringRef name) {
  if (AttributeProto *attribute = readAttribute(name, AttributeProto::STRING))
    return attribute->s();
  return std::nullopt;
}

std::optional<SmallVector<int64_t>> Node::getInts(StringRef name) {
  if (AttributeProto *attribute = readAttribute(name, AttributeProto::INTS))
    return llvm::to_vector_of<int64_t>(attribute->ints());
  return std::nullopt;
}

FailureOr<Tensor> Node::getValueAttribute(const Tensor &fallback) {
  if (AttributeProto *attribute =
          readAttribute("value", AttributeProto::TENSOR))
    return importTensor(*attribute->mutable_t());
  return fallback;
}

FailureOr<Tensor> Node::getConstantValue() {
  onnx::TensorProto *tensor = normalizeConstant(proto);
  if (!tensor)
    return builder.emitError()
           << "needs exactly one attribute, with a dense value of numbers";
  readAttributes->insert("value");
  return importTensor(*tensor);
}

FailureOr<std::vector<Tensor>> Node::importGraph(StringRef name,
                                                 ArrayRef<Tensor> arguments,
                                                 size_t numResults) {
  AttributeProto *attribute = readAttribute(name, AttributeProto::GRAPH);
  if (!attribute ||
      std::cmp_not_equal(attribute->g().input_size(), arguments.size()) ||
      std::cmp_not_equal(attribute->g().output_size(), numResults))
    return builder.emitError()
           << "needs a graph '" << name << "' with " << arguments.size()
           << " inputs and " << numResults << " outputs";
  return importSubgraph(*attribute->mutable_g(), arguments);
}

void Node::skipGraph(StringRef name) {
  readAttribute(name, AttributeProto::GRAPH);
}

FailureOr<Type> Node::getElementType(int64_t dataType) {
  return importElementType(dataType, builder.getContext(),
                           [&] { return builder.emitError(); });
}

FailureOr<Narrowing> Node::getNarrowing() {
  constexpr StringLiteral kModes[] = {"up", "down", "nearest"};
  StringRef mode = getString("round_mode").value_or(kModes[0]);
  const StringLiteral *found = llvm::find(kModes, mode);
  if (found == std::end(kModes))
    return builder.emitError() << "unknown 'round_mode' '" << mode << "'";
  return Narrowing{getInt("saturate").value_or(1) != 0,
                   static_cast<Narrowing::Direction>(found - kModes)};
}

LogicalResult Node::verifyAttributes() {
  for (const AttributeProto &attribute : proto.attribute())
    if (!readAttributes->erase(attribute.name()))
      return builder.emitError()
             << "unsupported attribute '" << attribute.name() << "' of type "
             << AttributeProto::AttributeType_Name(attribute.type())
             << " in opset " << opset;
  return success();
}

//===----------------------------------------------------------------------===//
// Axes
//===----------------------------------------------------------------------===//

FailureOr<int64_t> Node::normalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    return builder.emitError()
           << "axis " << axis << " is out of range for rank " << rank;
  return axis < 0 ? axis + rank : axis;
}

FailureOr<SmallVector<int64_t>> Node::normalizeAxes(ArrayRef<Size> axes,
                                                    int64_t rank) {
  if (failed(builder.verifyRank(rank)))
    return failure();
  SmallVector<int64_t> result;
  for (const Size &size : axes) {
    if (!size.isConstant())
      return builder.emitError() << "axes must be constant, but are "
                                 << builder.sizes.describeShape(axes);
    FailureOr<int64_t> axis = normalizeAxis(*size.getConstant(), rank);
    if (failed(axis))
      return failure();
    if (llvm::is_contained(result, *axis))
      return builder.emitError() << "axis " << *axis << " is given twice";
    result.push_back(*axis);
  }
  return result;
}
