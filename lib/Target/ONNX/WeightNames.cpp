//===- WeightNames.cpp - Module names of exported weights -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WeightNames.h"

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <onnx/onnx_pb.h>

#include <set>

using namespace mlir;

namespace {
/// The modules that the graph suggests a weight belongs to.
struct Evidence {
  std::set<std::string> fromNodes, fromBiases;
};
} // namespace

/// The module path in a node name such as `/encoder/layer.0/fc/MatMul`.
static std::string getModulePath(StringRef nodeName) {
  if (!nodeName.consume_front("/") || !nodeName.contains('/'))
    return "";
  SmallVector<StringRef> scopes;
  for (StringRef scope : llvm::split(nodeName.rsplit('/').first, '/')) {
    // The child of a Sequential repeats its parent: `/head/head.0/MatMul`.
    if (!scopes.empty() && scope.rsplit('.').first == scopes.back() &&
        scope != scopes.back())
      scopes.pop_back();
    scopes.push_back(scope);
  }
  return llvm::join(scopes, ".");
}

/// Whether two paths differ at most by outer modules that one leaves out.
static bool isSameModule(StringRef lhs, StringRef rhs) {
  if (lhs.size() < rhs.size())
    std::swap(lhs, rhs);
  return lhs.consume_back(rhs) && (lhs.empty() || lhs.ends_with("."));
}

static llvm::StringMap<Evidence>
collectEvidence(const onnx::GraphProto &graph) {
  // Maps each name of a weight, through Identity nodes, to its initialiser.
  llvm::StringMap<StringRef> weights;
  llvm::Regex generated("^(onnx::[A-Za-z]+_|val_)?[0-9]+$");
  for (const onnx::TensorProto &tensor : graph.initializer())
    if (tensor.dims_size() == 2 && generated.match(tensor.name()))
      weights[tensor.name()] = tensor.name();

  llvm::StringMap<Evidence> evidence;
  llvm::StringMap<Evidence *> products;
  for (const onnx::NodeProto &node : graph.node()) {
    if (node.output_size() != 1)
      continue;
    if (node.op_type() == "Identity" && node.input_size() == 1) {
      if (StringRef weight = weights.lookup(node.input(0)); !weight.empty())
        weights[node.output(0)] = weight;
    }
    if (node.input_size() != 2)
      continue;
    if (node.op_type() == "MatMul" && weights.contains(node.input(1))) {
      Evidence &entry = evidence[weights[node.input(1)]];
      products[node.output(0)] = &entry;
      if (std::string path = getModulePath(node.name()); !path.empty())
        entry.fromNodes.insert(path);
    } else if (node.op_type() == "Add") {
      for (int side : {0, 1}) {
        StringRef bias = node.input(1 - side);
        Evidence *entry = products.lookup(node.input(side));
        if (entry && bias.consume_back(".bias"))
          entry->fromBiases.insert(bias.str());
      }
    }
  }
  return evidence;
}

llvm::StringMap<std::string>
asp::recoverWeightNames(const onnx::GraphProto &graph) {
  llvm::StringMap<Evidence> evidence = collectEvidence(graph);
  // Exporters merge equal biases, and a shared one says nothing of its owner.
  llvm::StringMap<int> biasUsers;
  for (const auto &entry : evidence)
    for (const std::string &module : entry.second.fromBiases)
      ++biasUsers[module];

  llvm::StringMap<std::string> names;
  llvm::StringMap<int> claims;
  for (auto &entry : evidence) {
    auto &[fromNodes, fromBiases] = entry.second;
    std::erase_if(fromBiases,
                  [&](StringRef module) { return biasUsers[module] > 1; });
    // A bias has the full path, which a node may lack.
    const std::set<std::string> &modules =
        fromBiases.empty() ? fromNodes : fromBiases;
    if (modules.size() != 1)
      continue;
    const std::string &module = *modules.begin();
    if (fromNodes.empty() ||
        llvm::any_of(fromNodes, std::bind_front(isSameModule, module)))
      ++claims[names[entry.first()] = module + ".weight"];
  }

  for (const onnx::TensorProto &tensor : graph.initializer())
    ++claims[tensor.name()];
  for (StringRef source : evidence.keys())
    if (claims.lookup(names.lookup(source)) != 1)
      names.erase(source);
  return names;
}
