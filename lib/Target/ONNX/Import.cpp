//===- Import.cpp - From ONNX to linalg -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Functions.h"
#include "GraphEditor.h"
#include "Node.h"
#include "WeightNames.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Target/ONNX/ONNX.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace mlir::asp;

/// The opsets against whose specification the importers were written.
constexpr int64_t kMinOpset = 11, kMaxOpset = 29;

const OpTable &asp::getOpTable() {
  static const OpTable table = [] {
    OpTable table;
    addConstantOps(table);
    addControlFlowOps(table);
    addElementwiseOps(table);
    addIndexingOps(table);
    addMatMulOps(table);
    addNormalizationOps(table);
    addPaddingOps(table);
    addQuantizationOps(table);
    addReductionOps(table);
    addShapeOps(table);
    addWindowOps(table);
    return table;
  }();
  return table;
}

static std::string getOpKey(const onnx::NodeProto &node) {
  return isStandardDomain(node.domain()) ? node.op_type()
                                         : node.domain() + "." + node.op_type();
}

SmallVector<StringRef> asp::getSupportedONNXOps() {
  SmallVector<StringRef> names(getOpTable().keys());
  llvm::sort(names);
  return names;
}

//===----------------------------------------------------------------------===//
// Checks of the whole model
//===----------------------------------------------------------------------===//

static LogicalResult verifyOpsAreSupported(onnx::GraphProto &root,
                                           ErrorEmitter emitError) {
  std::map<std::pair<StringRef, StringRef>, int> missing;
  walkGraphs(root, [&](const onnx::GraphProto &graph) {
    for (const onnx::NodeProto &node : graph.node()) {
      StringRef domain = node.domain();
      if (!getOpTable().contains(getOpKey(node)))
        ++missing[{isStandardDomain(domain) ? "ai.onnx" : domain,
                   node.op_type()}];
    }
  });
  if (missing.empty())
    return success();
  InFlightDiagnostic error = emitError() << "unsupported operators: ";
  llvm::interleaveComma(missing, error, [&](const auto &entry) {
    auto [op, count] = entry;
    error << op.second << " (" << op.first << ", " << count
          << (count == 1 ? " node)" : " nodes)");
  });
  return error;
}

static FailureOr<int64_t> getOpset(const onnx::ModelProto &model,
                                   ErrorEmitter emitError) {
  for (const onnx::OperatorSetIdProto &opset : model.opset_import()) {
    if (!isStandardDomain(opset.domain()))
      continue;
    if (opset.version() < kMinOpset || opset.version() > kMaxOpset)
      return emitError() << "opset " << opset.version()
                         << " is not supported; convert the model to one from "
                         << kMinOpset << " to " << kMaxOpset;
    return opset.version();
  }
  return emitError() << "the model declares no opset; it may be cut short";
}

//===----------------------------------------------------------------------===//
// The graph
//===----------------------------------------------------------------------===//

namespace {
class GraphImporter {
public:
  GraphImporter(onnx::GraphProto &graph, StringRef path, int64_t opset,
                func::FuncOp function)
      : graph(graph), path(path), opset(opset), function(function),
        builder(function->getParentOfType<ModuleOp>(), &function.front(),
                &function.back()),
        weightNames(recoverWeightNames(graph)) {}

  LogicalResult run();

private:
  /// The values that one graph defines.
  struct Scope {
    /// Each is loaded when it is first used.
    llvm::StringMap<onnx::TensorProto *> initializers;
    llvm::StringMap<Tensor> tensors;
  };

  LogicalResult enterScope(onnx::GraphProto &inner);
  LogicalResult importNodes(onnx::GraphProto &inner);
  FailureOr<std::vector<Tensor>> importSubgraph(onnx::GraphProto &inner,
                                                ArrayRef<Tensor> inputs);
  LogicalResult importInput(const onnx::ValueInfoProto &input);
  LogicalResult importNode(onnx::NodeProto &proto, size_t position);
  LogicalResult importOutputs();
  /// A tensor with equal elements stays a parameter only if it `isWeight`.
  FailureOr<Tensor> importTensor(onnx::TensorProto &proto, StringRef name,
                                 bool isWeight, ErrorEmitter emitError);

  LogicalResult define(StringRef name, Tensor tensor);
  FailureOr<Tensor> lookup(StringRef name);
  /// The attributes of an argument or a result.
  NamedAttrList getPortAttrs(StringRef name, Type elementType);

  onnx::GraphProto &graph;
  StringRef path;
  int64_t opset;
  func::FuncOp function;

  GraphBuilder builder;
  llvm::StringMap<std::string> weightNames;
  /// From the main graph to the one being imported.
  std::vector<Scope> scopes;
  /// Loading empties a tensor, which a loop's body comes back to.
  DenseMap<onnx::TensorProto *, Tensor> loaded;
  int numSubgraphs = 0;
  llvm::StringSet<> dimensionNames;
  SmallVector<DictionaryAttr> argumentAttrs;
};
} // namespace

LogicalResult GraphImporter::define(StringRef name, Tensor tensor) {
  if (!isAddressable(getStaticShape(tensor.shape)))
    return builder.emitError()
           << "shape " << builder.sizes.describeShape(tensor.shape)
           << " is too large";
  auto &[initializers, tensors] = scopes.back();
  if (initializers.contains(name) ||
      !tensors.try_emplace(name, std::move(tensor)).second)
    return builder.emitError() << "'" << name << "' is defined twice";
  return success();
}

FailureOr<Tensor> GraphImporter::lookup(StringRef name) {
  Scope *scope = &scopes.back();
  while (scope != &scopes.front() && !scope->tensors.contains(name) &&
         !scope->initializers.contains(name))
    --scope;
  auto &[initializers, tensors] = *scope;
  if (!tensors.contains(name)) {
    onnx::TensorProto *proto = initializers.lookup(name);
    if (!proto)
      return builder.emitError() << "'" << name
                                 << "' is not an input, an initialiser or the "
                                    "output of an earlier node";
    // Some exporters store their scalar constants as initialisers too.
    bool isWeight =
        name.ends_with(".weight") || name.ends_with(".bias") ||
        llvm::any_of(proto->dims(), [](int64_t size) { return size > 1; });
    FailureOr<Tensor> tensor = importTensor(*proto, name, isWeight, [&] {
      return builder.emitError() << "initialiser '" << name << "': ";
    });
    if (failed(tensor))
      return failure();
    tensors[name] = *tensor;
  }

  Tensor tensor = tensors[name];
  for (Size &size : tensor.shape)
    size = builder.sizes.simplify(size);
  if (tensor.elements)
    for (Size &element : *tensor.elements)
      element = builder.sizes.simplify(element);
  return tensor;
}

/// The element at `index` of `bytes`, which hold elements of type `type`.
static APInt loadBits(ArrayRef<char> bytes, Type type, int64_t index) {
  int64_t stride = getElementBytes(type);
  APInt bits(type.getIntOrFloatBitWidth(), 0);
  llvm::LoadIntFromMemory(
      bits, reinterpret_cast<const uint8_t *>(&bytes[index * stride]), stride);
  return bits;
}

FailureOr<Tensor> GraphImporter::importTensor(onnx::TensorProto &proto,
                                              StringRef name, bool isWeight,
                                              ErrorEmitter emitError) {
  if (auto entry = loaded.find(&proto); entry != loaded.end())
    return entry->second;
  FailureOr<TensorData> data =
      takeTensorData(proto, path, builder.getContext(), emitError);
  if (failed(data))
    return failure();
  Type elementType = data->type.getElementType();
  Type signless = getSignless(elementType);
  Shape shape(data->type.getShape());
  ArrayRef<char> bytes = data->blob.getData();
  if (bytes.empty())
    return loaded[&proto] = builder.makeSplat(shape, elementType,
                                              builder.getZeroAttr(signless));

  auto recovered = weightNames.find(name);
  StringRef symbol = recovered == weightNames.end() ? name : recovered->second;
  Tensor tensor = builder.makeParam(
      symbol,
      DenseResourceElementsAttr::get(data->type.clone(signless), symbol,
                                     std::move(data->blob)),
      elementType);
  if (tensor.param.getSymName() != name)
    tensor.param.setSourceName(name);
  if (recovered != weightNames.end())
    tensor.param.setLayout(ArrayRef<int64_t>{1, 0});

  int64_t stride = getElementBytes(signless);
  if (!isWeight && bytes.drop_front(stride) == bytes.drop_back(stride)) {
    APInt bits = loadBits(bytes, signless, 0);
    if (auto type = dyn_cast<FloatType>(signless))
      tensor.splat =
          FloatAttr::get(type, APFloat(type.getFloatSemantics(), bits));
    else
      tensor.splat = IntegerAttr::get(signless, bits);
  }
  if (canTrackElements(shape, elementType)) {
    tensor.elements.emplace();
    for (int64_t index : llvm::seq(data->type.getNumElements()))
      tensor.elements->push_back(
          getElementValue(loadBits(bytes, signless, index)));
  }
  return loaded[&proto] = tensor;
}

NamedAttrList GraphImporter::getPortAttrs(StringRef name, Type elementType) {
  NamedAttrList attrs;
  attrs.set("asp.name", builder.getStringAttr(name));
  if (elementType.isUnsignedInteger())
    attrs.set("asp.unsigned", builder.getUnitAttr());
  return attrs;
}

LogicalResult GraphImporter::importInput(const onnx::ValueInfoProto &input) {
  builder.setSubject(input.name(), "input '" + input.name() + "'");
  const onnx::TypeProto::Tensor &type = input.type().tensor_type();
  if (input.name().empty() || !type.has_shape())
    return builder.emitError() << "must be a named tensor of known rank";
  FailureOr<Type> elementType =
      importElementType(type.elem_type(), builder.getContext(),
                        [&] { return builder.emitError(); });
  if (failed(elementType))
    return failure();

  auto staticShape = llvm::map_to_vector(type.shape().dim(), [](auto &dim) {
    return dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value()
                                                       : ShapedType::kDynamic;
  });
  Tensor tensor{*elementType, Shape(ArrayRef(staticShape))};
  tensor.value =
      function.front().addArgument(tensor.getType(), builder.getLoc());

  SmallVector<Attribute> names;
  for (auto [axis, dim] : llvm::enumerate(type.shape().dim())) {
    if (ShapedType::isStatic(staticShape[axis]))
      continue;
    std::string name = dim.dim_param();
    if (name.empty() || name == "?") {
      name = input.name() + "_dim" + std::to_string(axis);
      while (!dimensionNames.insert(name).second)
        name += "_";
    }
    tensor.shape[axis] = builder.sizes.getDimension(name, tensor.value, axis);
    names.push_back(builder.getStringAttr(name));
  }
  NamedAttrList attrs = getPortAttrs(input.name(), *elementType);
  if (!names.empty())
    attrs.set("asp.dims", builder.getArrayAttr(names));
  argumentAttrs.push_back(attrs.getDictionary(builder.getContext()));
  return define(input.name(), std::move(tensor));
}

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
  return success(succeeded(verifyOperands(node, op, builder)) &&
                 succeeded(op.import(node, builder)));
}

LogicalResult GraphImporter::importNode(onnx::NodeProto &proto,
                                        size_t position) {
  std::string name = getNodeName(proto, position);
  auto takeSubject = [&] {
    builder.setSubject(name, proto.op_type() + " node '" + name + "'");
  };
  takeSubject();
  std::vector<Tensor> inputs;
  for (StringRef input : proto.input()) {
    FailureOr<Tensor> tensor = input.empty() ? Tensor() : lookup(input);
    if (failed(tensor))
      return failure();
    inputs.push_back(std::move(*tensor));
  }

  auto importAttribute = [&](onnx::TensorProto &tensor) {
    return importTensor(tensor, proto.output(0), /*isWeight=*/false,
                        [&] { return builder.emitError(); });
  };
  auto importBody = [&](onnx::GraphProto &body, ArrayRef<Tensor> arguments) {
    FailureOr<std::vector<Tensor>> results = importSubgraph(body, arguments);
    takeSubject();
    return results;
  };
  Node node(proto, opset, std::move(inputs), builder, importAttribute,
            importBody);
  const OpImporter &op = getOpTable().at(getOpKey(proto));
  if (failed(importOp(op, node, builder)) || failed(node.verifyAttributes()))
    return failure();
  for (auto [output, tensor] :
       llvm::zip_equal(proto.output(), node.getOutputs()))
    if (!output.empty() && failed(define(output, tensor)))
      return failure();
  return success();
}

LogicalResult GraphImporter::importOutputs() {
  SmallVector<Value> results;
  SmallVector<DictionaryAttr> resultAttrs;
  llvm::StringSet<> names;
  for (const onnx::ValueInfoProto &output : graph.output()) {
    builder.setSubject(output.name(), "output '" + output.name() + "'");
    if (!names.insert(output.name()).second)
      return builder.emitError() << "is listed twice";
    FailureOr<Tensor> tensor = lookup(output.name());
    if (failed(tensor))
      return failure();
    if (int dataType = output.type().tensor_type().elem_type()) {
      FailureOr<Type> declared = importElementType(
          dataType, builder.getContext(), [&] { return builder.emitError(); });
      if (failed(declared))
        return failure();
      if (*declared != tensor->elementType)
        return builder.emitError()
               << "is declared as " << *declared << ", but computed as "
               << tensor->elementType;
    }
    results.push_back(builder.getValue(*tensor));
    resultAttrs.push_back(getPortAttrs(output.name(), tensor->elementType)
                              .getDictionary(builder.getContext()));
  }
  func::ReturnOp::create(builder, results);

  Block &entry = function.front();
  entry.getOperations().splice(entry.end(), function.back().getOperations());
  function.back().erase();
  function.setType(builder.getFunctionType(entry.getArgumentTypes(),
                                           ValueRange(results).getTypes()));
  function.setAllArgAttrs(argumentAttrs);
  function.setAllResultAttrs(resultAttrs);
  return success();
}

LogicalResult GraphImporter::enterScope(onnx::GraphProto &inner) {
  Scope &scope = scopes.emplace_back();
  for (onnx::TensorProto &tensor : *inner.mutable_initializer()) {
    builder.setSubject(tensor.name(), "initialiser '" + tensor.name() + "'");
    if (!scope.initializers.try_emplace(tensor.name(), &tensor).second)
      return builder.emitError() << "is defined twice";
  }
  return success();
}

LogicalResult GraphImporter::importNodes(onnx::GraphProto &inner) {
  for (auto [position, node] : llvm::enumerate(*inner.mutable_node()))
    if (failed(importNode(node, position)))
      return failure();
  return success();
}

FailureOr<std::vector<Tensor>>
GraphImporter::importSubgraph(onnx::GraphProto &inner,
                              ArrayRef<Tensor> inputs) {
  // Loops that nest multiply.
  constexpr int kMaxSubgraphs = 1 << 14;
  if (++numSubgraphs > kMaxSubgraphs)
    return builder.emitError() << "cannot unroll more than " << kMaxSubgraphs
                               << " iterations in all";
  if (failed(enterScope(inner)))
    return failure();
  for (auto [input, tensor] : llvm::zip_equal(inner.input(), inputs))
    if (failed(define(input.name(), tensor)))
      return failure();
  if (failed(importNodes(inner)))
    return failure();
  std::vector<Tensor> results;
  for (const onnx::ValueInfoProto &output : inner.output()) {
    FailureOr<Tensor> tensor = lookup(output.name());
    if (failed(tensor))
      return failure();
    results.push_back(std::move(*tensor));
  }
  scopes.pop_back();
  return results;
}

LogicalResult GraphImporter::run() {
  if (failed(enterScope(graph)))
    return failure();
  for (const onnx::ValueInfoProto &input : graph.input())
    for (const auto &dim : input.type().tensor_type().shape().dim())
      dimensionNames.insert(dim.dim_param());

  // Older files list their initialisers among the inputs.
  for (const onnx::ValueInfoProto &input : graph.input())
    if (!scopes.back().initializers.contains(input.name()) &&
        failed(importInput(input)))
      return failure();
  return failed(importNodes(graph)) ? failure() : importOutputs();
}

/// Erases what was made for values that turned out to be known or unused.
static void eraseDeadCode(ModuleOp module, func::FuncOp function) {
  DenseSet<StringRef> readParams;
  function.getBody().walk<WalkOrder::PostOrder, ReverseIterator>(
      [&](Operation *op) {
        if (isOpTriviallyDead(op))
          op->erase();
        else if (auto read = dyn_cast<ReadOp>(op))
          readParams.insert(read.getParam());
      });
  for (ParamOp param : llvm::make_early_inc_range(module.getOps<ParamOp>()))
    if (!readParams.contains(param.getSymName()))
      param.erase();
}

OwningOpRef<ModuleOp> asp::importONNX(StringRef path, MLIRContext *context) {
  context->loadDialect<ASPDialect, cf::ControlFlowDialect, func::FuncDialect,
                       linalg::LinalgDialect, math::MathDialect>();
  OpBuilder builder(context);
  auto emitError = [&] {
    return mlir::emitError(builder.getUnknownLoc())
           << "cannot import '" << path << "': ";
  };

  onnx::ModelProto model;
  if (failed(readModel(path, model, context)))
    return {};
  onnx::GraphProto &graph = *model.mutable_graph();
  if (failed(inlineFunctions(model, emitError)) ||
      failed(verifyOpsAreSupported(graph, emitError)))
    return {};
  FailureOr<int64_t> opset = getOpset(model, emitError);
  if (failed(opset))
    return {};
  if (graph.output().empty() || !graph.sparse_initializer().empty()) {
    emitError() << (graph.output().empty()
                        ? "the graph has no outputs"
                        : "sparse initialisers are not supported");
    return {};
  }

  Location loc = NameLoc::get(builder.getStringAttr(graph.name()));
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  builder.setInsertionPointToEnd(module->getBody());
  auto function = func::FuncOp::create(builder, loc, "main",
                                       builder.getFunctionType({}, {}));
  // Sizes and tensors are built in a block each, and joined at the end.
  function.addEntryBlock();
  function.addBlock();
  if (failed(GraphImporter(graph, path, *opset, function).run()))
    return {};
  eraseDeadCode(*module, function);
  if (failed(verify(*module)))
    return {};
  return module;
}
