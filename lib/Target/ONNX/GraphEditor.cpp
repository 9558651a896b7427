//===- GraphEditor.cpp - Adds nodes to an ONNX graph ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphEditor.h"

#include "sparse-opt/Target/ONNX/ONNX.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;
using onnx::NodeProto;

std::string asp::getNodeName(const NodeProto &node, size_t position) {
  return node.name().empty() ? node.op_type() + "_" + std::to_string(position)
                             : node.name();
}

GraphEditor::GraphEditor(onnx::GraphProto &graph) : graph(graph) {
  for (const onnx::TensorProto &tensor : graph.initializer())
    names.insert(tensor.name());
  for (const onnx::ValueInfoProto &input : graph.input())
    names.insert(input.name());
  for (const NodeProto &node : graph.node()) {
    names.insert(node.name());
    names.insert_range(node.output());
  }
}

LogicalResult GraphEditor::forEachNode(
    function_ref<LogicalResult(NodeProto &, StringRef)> edit) {
  google::protobuf::RepeatedPtrField<NodeProto> nodes;
  nodes.Swap(graph.mutable_node());
  for (auto [position, node] : llvm::enumerate(nodes)) {
    // Positions are about to change, so the name must not depend on them.
    node.set_name(getNodeName(node, position));
    if (failed(edit(node, node.name())))
      return failure();
    *graph.add_node() = std::move(node);
  }
  return success();
}

std::string GraphEditor::makeName(const Twine &hint) {
  std::string name = hint.str();
  for (int count = 1; !names.insert(name).second; ++count)
    name = (hint + "_" + Twine(count)).str();
  return name;
}

NodeProto &GraphEditor::addNode(StringRef opType, ArrayRef<std::string> inputs,
                                const Twine &hint) {
  NodeProto &node = *graph.add_node();
  node.set_op_type(opType.str());
  node.set_name(makeName(hint));
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.add_output(node.name());
  return node;
}

std::string GraphEditor::addTensor(const Twine &hint, int dataType,
                                   ArrayRef<int64_t> shape,
                                   ArrayRef<char> bytes) {
  onnx::TensorProto &tensor = *graph.add_initializer();
  tensor.set_name(makeName(hint));
  tensor.set_data_type(dataType);
  tensor.mutable_dims()->Add(shape.begin(), shape.end());
  setTensorElements(tensor, {bytes.begin(), bytes.end()});
  return tensor.name();
}

onnx::AttributeProto *asp::findAttribute(NodeProto &node, StringRef name) {
  for (onnx::AttributeProto &attribute : *node.mutable_attribute())
    if (attribute.name() == name)
      return &attribute;
  return nullptr;
}

void asp::setIntAttribute(NodeProto &node, StringRef name, int64_t value) {
  onnx::AttributeProto *attribute = findAttribute(node, name);
  if (!attribute)
    attribute = node.add_attribute();
  attribute->set_name(name.str());
  attribute->set_type(onnx::AttributeProto::INT);
  attribute->set_i(value);
}

//===----------------------------------------------------------------------===//
// Opsets
//===----------------------------------------------------------------------===//

static void eraseAttribute(NodeProto &node, StringRef name) {
  auto &attributes = *node.mutable_attribute();
  attributes.erase(
      llvm::remove_if(attributes,
                      [&](auto &each) { return each.name() == name; }),
      attributes.end());
}

/// Makes the list of integers `name`, if there is one, the next input.
static void moveToInput(GraphEditor &editor, NodeProto &node, StringRef name) {
  onnx::AttributeProto *list = findAttribute(node, name);
  if (!list)
    return;
  ArrayRef<char> bytes(reinterpret_cast<const char *>(list->ints().data()),
                       list->ints_size() * sizeof(int64_t));
  node.add_input(editor.addTensor(node.name() + "_" + name,
                                  onnx::TensorProto::INT64, list->ints_size(),
                                  bytes));
  eraseAttribute(node, name);
}

/// Before opset 13, a softmax ran over its axis and all later ones.
static void flattenSoftmax(GraphEditor &editor, NodeProto &node) {
  onnx::AttributeProto *axis = findAttribute(node, "axis");
  std::string shape =
      editor.addNode("Shape", node.input(0), node.name() + "_shape").name();
  NodeProto &rows =
      editor.addNode("Flatten", node.input(0), node.name() + "_rows");
  setIntAttribute(rows, "axis", axis ? axis->i() : 1);
  node.set_input(
      0, editor.addNode(node.op_type(), rows.name(), node.name() + "_flat")
             .name());
  node.add_input(shape);
  node.set_op_type("Reshape");
  node.clear_attribute();
}

/// The nodes whose import merges dimensions. Only the importer knows ranks.
static FailureOr<llvm::StringSet<>> findFlatteningNodes(StringRef path,
                                                        MLIRContext *context) {
  OwningOpRef<ModuleOp> module = importONNX(path, context);
  if (!module)
    return failure();
  llvm::StringSet<> names;
  module->walk([&](tensor::CollapseShapeOp op) {
    if (auto name = dyn_cast<NameLoc>(op.getLoc()))
      names.insert(name.getName());
  });
  return names;
}

LogicalResult asp::upgradeOpset(onnx::ModelProto &model, int64_t opset,
                                StringRef path, MLIRContext *context,
                                ErrorEmitter emitError) {
  auto &declared =
      *llvm::find_if(*model.mutable_opset_import(), [](auto &entry) {
        return isStandardDomain(entry.domain());
      });
  int64_t original = declared.version();
  if (original >= opset)
    return success();
  declared.set_version(opset);
  auto crosses = [&](int64_t version) {
    return original < version && version <= opset;
  };
  int64_t irVersion = opset >= 21 ? 10 : opset >= 19 ? 9 : 7;
  model.set_ir_version(std::max(model.ir_version(), irVersion));

  FailureOr<llvm::StringSet<>> flattening = failure();
  GraphEditor editor(*model.mutable_graph());
  return editor.forEachNode(
      [&](NodeProto &node, StringRef name) -> LogicalResult {
        StringRef op = node.op_type();
        if (!isStandardDomain(node.domain()))
          return success();
        if (op == "GroupNormalization" && crosses(21))
          return emitError()
                 << "node '" << name << "' means something else in opset "
                 << opset << ", which its quantisers need";
        if (op == "Dropout" && crosses(12))
          eraseAttribute(node, "ratio");
        if (op == "Squeeze" || op == "Unsqueeze" || op == "ReduceSum"
                ? crosses(13)
                : op.starts_with("Reduce") && crosses(18))
          moveToInput(editor, node, "axes");
        if (op == "Split" && crosses(13))
          moveToInput(editor, node, "split");
        if (op == "Split" && crosses(18) &&
            (node.input_size() < 2 || node.input(1).empty()))
          setIntAttribute(node, "num_outputs", node.output_size());

        if ((op == "Softmax" || op == "LogSoftmax") && crosses(13)) {
          if (failed(flattening) &&
              failed(flattening = findFlatteningNodes(path, context)))
            return failure();
          if (flattening->contains(name))
            flattenSoftmax(editor, node);
          else
            setIntAttribute(node, "axis", -1);
        }
        return success();
      });
}
