//===- Functions.cpp - Inlines the local functions of a model -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Functions.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <google/protobuf/unknown_field_set.h>

#include <map>

using namespace mlir;
using namespace mlir::asp;
using google::protobuf::RepeatedPtrField;
using onnx::AttributeProto;
using onnx::FunctionProto;
using onnx::NodeProto;

/// The numbers of fields that are newer than the schema that we are built with.
enum NewField {
  kNodeOverload = 8,
  kFunctionDefaults = 11,
  kFunctionOverload = 13
};

/// Calls that nest can multiply, and a cycle would nest forever.
constexpr int kMaxDepth = 64;
constexpr int64_t kMaxNodes = 1 << 20;

/// The strings or messages in a repeated field, whether the schema has it or
/// not.
static std::vector<std::string>
getField(const google::protobuf::MessageLite &message, int number) {
  google::protobuf::UnknownFieldSet fields;
  fields.ParseFromString(message.SerializeAsString());
  std::vector<std::string> values;
  for (int index : llvm::seq(fields.field_count())) {
    const google::protobuf::UnknownField &field = fields.field(index);
    if (field.number() == number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
      values.emplace_back(field.length_delimited());
  }
  return values;
}

namespace {
/// Turns copies of a function's nodes into those of one call.
class CallBinder {
public:
  CallBinder(const FunctionProto &function, const NodeProto &call,
             int64_t number)
      : call(call), prefix((kLocalPrefix + Twine(number) + ".").str()) {
    for (auto [index, name] : llvm::enumerate(function.input()))
      inputs[name] =
          std::cmp_less(index, call.input_size()) ? call.input(index) : "";
    for (const std::string &bytes : getField(function, kFunctionDefaults))
      if (AttributeProto attribute; attribute.ParseFromString(bytes))
        attributes[attribute.name()] = attribute;
    for (const AttributeProto &attribute : call.attribute())
      attributes[attribute.name()] = attribute;
  }

  void rename(std::string &name) const {
    if (auto input = inputs.find(name); input != inputs.end())
      name = input->second;
    else if (!name.empty())
      name.insert(0, prefix);
  }

  void bind(NodeProto &node) const {
    if (!node.name().empty())
      node.set_name(call.name() + "/" + node.name());
    for (std::string &name : llvm::concat<std::string>(*node.mutable_input(),
                                                       *node.mutable_output()))
      rename(name);

    RepeatedPtrField<AttributeProto> written;
    written.Swap(node.mutable_attribute());
    for (AttributeProto &attribute : written) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g())
          bind(*attribute.mutable_g());
        node.add_attribute()->Swap(&attribute);
      } else if (auto given = attributes.find(attribute.ref_attr_name());
                 given != attributes.end()) {
        AttributeProto &bound = *node.add_attribute() = given->second;
        bound.set_name(attribute.name());
      }
    }
  }

private:
  void bind(onnx::GraphProto &graph) const {
    for (onnx::ValueInfoProto &port : llvm::concat<onnx::ValueInfoProto>(
             *graph.mutable_input(), *graph.mutable_output()))
      rename(*port.mutable_name());
    for (onnx::TensorProto &tensor : *graph.mutable_initializer())
      rename(*tensor.mutable_name());
    for (NodeProto &node : *graph.mutable_node())
      bind(node);
  }

  const NodeProto &call;
  std::string prefix;
  llvm::StringMap<std::string> inputs;
  llvm::StringMap<AttributeProto> attributes;
};

class Inliner {
public:
  Inliner(const onnx::ModelProto &model, ErrorEmitter emitError)
      : emitError(emitError) {
    for (const FunctionProto &function : model.functions())
      functions[{function.domain(), function.name()}]
               [llvm::join(getField(function, kFunctionOverload), "")] =
                   &function;
  }

  LogicalResult run(onnx::GraphProto &graph, int depth) {
    RepeatedPtrField<NodeProto> nodes;
    nodes.Swap(graph.mutable_node());
    return success(llvm::all_of(nodes, [&](NodeProto &node) {
      return succeeded(append(node, graph, depth));
    }));
  }

private:
  const FunctionProto *findCallee(const NodeProto &node) {
    auto overloads = functions.find({node.domain(), node.op_type()});
    return overloads == functions.end()
               ? nullptr
               : overloads
                     ->second[llvm::join(getField(node, kNodeOverload), "")];
  }

  /// Moves `node`, or else the nodes that it calls, to the end of `graph`.
  LogicalResult append(NodeProto &node, onnx::GraphProto &graph, int depth) {
    const FunctionProto *function = findCallee(node);
    if (!function) {
      for (AttributeProto &attribute : *node.mutable_attribute())
        if (attribute.has_g() && failed(run(*attribute.mutable_g(), depth)))
          return failure();
      graph.add_node()->Swap(&node);
      return success();
    }

    numNodes += 1 + function->node_size();
    if (depth == kMaxDepth || numNodes > kMaxNodes)
      return emitError() << "the function '" << function->name()
                         << "' calls itself, or makes the model too large";
    if (node.input_size() > function->input_size() ||
        node.output_size() > function->output_size())
      return emitError() << "a call of the function '" << function->name()
                         << "' has too many inputs or outputs";
    CallBinder binder(*function, node, numCalls++);
    for (NodeProto inner : function->node()) {
      binder.bind(inner);
      if (failed(append(inner, graph, depth + 1)))
        return failure();
    }
    for (auto [inner, outer] : llvm::zip(function->output(), node.output())) {
      NodeProto &copy = *graph.add_node();
      copy.set_op_type("Identity");
      copy.add_input(inner);
      binder.rename(*copy.mutable_input(0));
      copy.add_output(outer);
    }
    return success();
  }

  /// By domain and name, and then by overload.
  std::map<std::pair<StringRef, StringRef>,
           std::map<std::string, const FunctionProto *>>
      functions;
  ErrorEmitter emitError;
  int64_t numCalls = 0, numNodes = 0;
};
} // namespace

LogicalResult asp::inlineFunctions(onnx::ModelProto &model,
                                   ErrorEmitter emitError) {
  // A graph that only calls functions need not declare the opsets that they
  // use.
  for (const FunctionProto &function : model.functions())
    model.mutable_opset_import()->MergeFrom(function.opset_import());
  return Inliner(model, emitError).run(*model.mutable_graph(), /*depth=*/0);
}
