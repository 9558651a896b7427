//===- GraphEditor.h - Adds nodes to an ONNX graph --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_LIB_TARGET_ONNX_GRAPHEDITOR_H
#define SPARSE_OPT_LIB_TARGET_ONNX_GRAPHEDITOR_H

#include "ModelFile.h"
#include "sparse-opt/Dialect/ASP/IR/ASP.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::asp {

/// The name by which the importer's locations know the node at `position`.
std::string getNodeName(const onnx::NodeProto &node, size_t position);

/// Rebuilds the list of a graph's nodes, with new ones among them.
class GraphEditor {
public:
  explicit GraphEditor(onnx::GraphProto &graph);

  /// Calls `edit` on each node in turn, with its name. What that adds goes
  /// before the node.
  LogicalResult
  forEachNode(function_ref<LogicalResult(onnx::NodeProto &, StringRef)> edit);

  /// A name that nothing in the graph has.
  std::string makeName(const Twine &hint);

  /// Adds a node with one output, both named after `hint`.
  onnx::NodeProto &addNode(StringRef opType, ArrayRef<std::string> inputs,
                           const Twine &hint);

  /// Adds an initialiser, and returns its name.
  std::string addTensor(const Twine &hint, int dataType,
                        ArrayRef<int64_t> shape, ArrayRef<char> bytes);

private:
  onnx::GraphProto &graph;
  llvm::StringSet<> names;
};

onnx::AttributeProto *findAttribute(onnx::NodeProto &node, StringRef name);
void setIntAttribute(onnx::NodeProto &node, StringRef name, int64_t value);

/// Raises the opset of `model`, which was read from `path` and can be imported,
/// to at least `opset`, and keeps what it computes.
LogicalResult upgradeOpset(onnx::ModelProto &model, int64_t opset,
                           StringRef path, MLIRContext *context,
                           ErrorEmitter emitError);

/// The value of `param`, with +0.0 wherever `mask`, if there is one, is clear.
std::string getMaskedBytes(ParamOp param, ParamOp mask);

/// Adds the quantisers that passes have put into `module` to `model`, its
/// source, and gives the parameters that it has written.
FailureOr<DenseSet<Operation *>> exportQuantizers(ModuleOp module,
                                                  onnx::ModelProto &model,
                                                  StringRef path,
                                                  ErrorEmitter emitError);

} // namespace mlir::asp

#endif // SPARSE_OPT_LIB_TARGET_ONNX_GRAPHEDITOR_H
