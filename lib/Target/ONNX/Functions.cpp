//===- Functions.cpp - Inlines the local functions of a model -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Functions.h"
#include "Limits.h"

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
/// The bytes that inlining may still copy.
struct Budget {
  bool spend(size_t bytes) {
    return (left -= static_cast<int64_t>(bytes)) >= 0;
  }
  int64_t left;
};

/// Turns copies of a function's nodes into those of one call. It leaves them
/// incomplete once the budget is spent.
class CallBinder {
public:
  CallBinder(const FunctionProto &function, const NodeProto &call,
             int64_t number, Budget &budget)
      : call(call), budget(budget),
        prefix((kLocalPrefix + Twine(number) + ".").str()) {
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
    auto input = inputs.find(name);
    if (input == inputs.end())
      name.insert(0, name.empty() ? "" : prefix);
    else if (budget.spend(input->second.size()))
      name = input->second;
  }

  void bind(NodeProto &node) const {
    if (!node.name().empty() && budget.spend(call.name().size()))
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
                 given != attributes.end() &&
                 budget.spend(given->second.ByteSizeLong())) {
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
  Budget &budget;
  std::string prefix;
  llvm::StringMap<std::string> inputs;
  llvm::StringMap<AttributeProto> attributes;
};

class Inliner {
public:
  Inliner(const onnx::ModelProto &model, ErrorEmitter emitError)
      : emitError(emitError),
        budget{kMaxInlinedBytes + static_cast<int64_t>(model.ByteSizeLong())} {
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

  LogicalResult verifyLimits(const NodeProto &node, int depth) {
    if (++numNodes > kMaxNodes)
      return emitError()
             << "with its functions inlined, it has more than the limit of "
             << kMaxNodes << " nodes";
    if (budget.left < 0)
      return emitError()
             << "inlining its functions adds more than the limit of "
             << kMaxInlinedBytes << " bytes";
    if (depth > kMaxNesting)
      return emitError() << "calls and subgraphs nest deeper than the limit of "
                         << kMaxNesting;
    if (std::max(node.input_size(), node.output_size()) > kMaxOperands)
      return emitError() << "a " << node.op_type()
                         << " node has more than the limit of " << kMaxOperands
                         << " inputs or outputs";
    return success();
  }

  /// Moves `node`, or else the nodes that it calls, to the end of `graph`.
  LogicalResult append(NodeProto &node, onnx::GraphProto &graph, int depth) {
    if (failed(verifyLimits(node, depth)))
      return failure();
    const FunctionProto *function = findCallee(node);
    if (!function) {
      for (AttributeProto &attribute : *node.mutable_attribute())
        if (attribute.has_g() && failed(run(*attribute.mutable_g(), depth + 1)))
          return failure();
      graph.add_node()->Swap(&node);
      return success();
    }

    if (depth == kMaxNesting)
      return emitError()
             << "the function '" << function->name()
             << "' calls itself, or calls nest deeper than the limit of "
             << kMaxNesting;
    budget.spend(function->ByteSizeLong());
    if (node.input_size() > function->input_size() ||
        node.output_size() > function->output_size())
      return emitError() << "a call of the function '" << function->name()
                         << "' has too many inputs or outputs";
    CallBinder binder(*function, node, numCalls++, budget);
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
      if (failed(verifyLimits(copy, depth)))
        return failure();
    }
    return success();
  }

  /// By domain and name, and then by overload.
  std::map<std::pair<StringRef, StringRef>,
           std::map<std::string, const FunctionProto *>>
      functions;
  ErrorEmitter emitError;
  Budget budget;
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
