//===- ExportQuantizers.cpp - Writes Q/DQ nodes ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The result follows TensorRT's rules: every zero point is 0, a bias stays in
// floating point, and nothing but a DequantizeLinear hides a weight's zeros.
//
//===----------------------------------------------------------------------===//

#include "GraphEditor.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h"
#include "sparse-opt/Dialect/ASP/Transforms/Quantization/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::asp;
using onnx::NodeProto;

namespace {
/// What a pass has done to one product.
struct Layer {
  /// Nothing unless a pass has quantised `op`.
  static std::optional<Layer> match(MaskedMatmulOp op,
                                    SymbolTableCollection &symbols);

  int64_t getOpset();

  MaskedMatmulOp product;
  ParamOp weight;
  /// These may be null. ONNX has no node for scales that are found at run time,
  /// so such an input stays in floating point.
  DequantizeOp weightDequantizer;
  QuantizeOp inputQuantizer;
  ParamOp smoothing;
};

class QuantizerExporter {
public:
  QuantizerExporter(onnx::GraphProto &graph, SymbolTableCollection &symbols,
                    ErrorEmitter emitError);

  LogicalResult run(const llvm::MapVector<StringRef, Layer> &layers);

  DenseSet<Operation *> written;

private:
  std::string addParam(ParamOp param, ArrayRef<int64_t> shape);
  /// Adds the scale and the zero point of `grid`, and returns their names.
  std::pair<std::string, std::string> addGrid(const Grid &grid,
                                              ArrayRef<int64_t> shape);
  LogicalResult addWeight(Layer layer);
  LogicalResult rewriteInput(Layer layer, NodeProto &node);

  onnx::GraphProto &graph;
  SymbolTableCollection &symbols;
  ErrorEmitter emitError;
  GraphEditor editor;
  /// For each tensor, the one at the start of its chain of first inputs.
  llvm::StringMap<std::string> origins;
  std::map<std::tuple<std::string, Operation *, Operation *>, std::string>
      inputs;
};
} // namespace

static StringRef getSourceName(ParamOp param) {
  return param.getSourceName().value_or(param.getSymName());
}

std::optional<Layer> Layer::match(MaskedMatmulOp op,
                                  SymbolTableCollection &symbols) {
  Layer layer = {op};
  layer.weightDequantizer = op.getWeight().getDefiningOp<DequantizeOp>();
  layer.weight = getFrozenParam(layer.weightDequantizer
                                    ? Value(layer.weightDequantizer.getInput())
                                    : op.getWeight(),
                                symbols);
  if (!layer.weight ||
      layer.weight.getQuantization().value_or("none").starts_with("none"))
    return std::nullopt;

  Value input = op.getInput();
  auto dequantizer = input.getDefiningOp<DequantizeOp>();
  if (auto quantizer = dequantizer
                           ? dequantizer.getInput().getDefiningOp<QuantizeOp>()
                           : nullptr) {
    input = quantizer.getInput();
    ParamOp scale = getFrozenParam(quantizer.getScale(), symbols);
    if (scale && scale.getSymName().contains(kInputScaleSuffix))
      layer.inputQuantizer = quantizer;
  }
  if (auto scaling = input.getDefiningOp<linalg::GenericOp>())
    for (Value operand : scaling.getInputs())
      if (ParamOp param = getFrozenParam(operand, symbols);
          param && param.getSymName().contains(kSmoothingSuffix))
        layer.smoothing = param;
  return layer;
}

int64_t Layer::getOpset() {
  constexpr int64_t kPerAxis = 13, kOtherFloats = 19, kBlocksAndInt4 = 21;
  Type real = product.getWeight().getType().getElementType();
  Type code = weightDequantizer ? weightDequantizer.getCodeType() : Type();
  if (code &&
      (code.isInteger(4) || weightDequantizer.getGrid().map.getNumResults() ==
                                weightDequantizer.getType().getRank()))
    return kBlocksAndInt4;
  if (!real.isF32() || isa_and_present<FloatType>(code) ||
      (inputQuantizer && inputQuantizer.getCodeType().isFloat()))
    return kOtherFloats;
  return kPerAxis;
}

/// Codes of other widths are written as bytes.
static int getDataType(Type type) {
  if (type.isInteger() && !type.isInteger(4))
    return onnx::TensorProto::INT8;
  return exportElementType(type);
}

QuantizerExporter::QuantizerExporter(onnx::GraphProto &graph,
                                     SymbolTableCollection &symbols,
                                     ErrorEmitter emitError)
    : graph(graph), symbols(symbols), emitError(emitError), editor(graph) {
  for (const NodeProto &node : graph.node())
    if (node.input_size() > 0 &&
        !llvm::is_contained({"Gemm", "MatMul"}, StringRef(node.op_type())))
      origins[node.output(0)] = origins.contains(node.input(0))
                                    ? origins.lookup(node.input(0))
                                    : node.input(0);
}

std::string QuantizerExporter::addParam(ParamOp param,
                                        ArrayRef<int64_t> shape) {
  written.insert(param);
  SmallVector<char> storage;
  return editor.addTensor(param.getSymName(),
                          getDataType(param.getTensorType().getElementType()),
                          shape, getBytes(param.getValue(), storage));
}

std::pair<std::string, std::string>
QuantizerExporter::addGrid(const Grid &grid, ArrayRef<int64_t> shape) {
  ParamOp param = getFrozenParam(grid.scale, symbols);
  std::string scale = addParam(param, shape);
  return {scale,
          editor.addTensor(
              scale + "_zero_point", getDataType(grid.codeType), shape,
              std::vector<char>(param.getTensorType().getNumElements()))};
}

/// Takes the tensor `name` out of `graph`, and returns its shape.
static SmallVector<int64_t> removeInitializer(onnx::GraphProto &graph,
                                              StringRef name) {
  SmallVector<int64_t> shape;
  for (const onnx::TensorProto &tensor : graph.initializer())
    if (tensor.name() == name)
      shape.assign(tensor.dims().begin(), tensor.dims().end());
  // Older files list their initialisers among the inputs.
  auto remove = [&](auto &list) {
    list.erase(
        llvm::remove_if(list, [&](auto &each) { return each.name() == name; }),
        list.end());
  };
  remove(*graph.mutable_initializer());
  remove(*graph.mutable_input());
  return shape;
}

LogicalResult QuantizerExporter::addWeight(Layer layer) {
  StringRef name = getSourceName(layer.weight);
  SmallVector<int64_t> shape = removeInitializer(graph, name);
  RankedTensorType type = layer.weight.getTensorType();
  Grid grid = layer.weightDequantizer.getGrid();
  auto scaleType = cast<ShapedType>(grid.scale.getType());
  auto refuse = [&] { return emitError() << "weight '" << name << "': "; };
  if (shape.empty() || !getFrozenParam(grid.scale, symbols))
    return refuse() << "only an initialiser with fixed scales can be quantised";

  // Raising may have split the first dimension, that of a convolution's groups.
  SmallVector<int64_t> scaleShape;
  int64_t axis = 0, blockSize = 0, splits = type.getRank() - std::ssize(shape);
  if (scaleType.getRank() == type.getRank()) {
    scaleShape.assign(scaleType.getShape());
    blockSize = 1;
    for (auto [dim, size] :
         llvm::map_range(grid.map.getResults(), Grid::getBlocks))
      if (size > 1)
        std::tie(axis, blockSize) = std::pair(dim, size);
  } else if (scaleType.getNumElements() > 1) {
    scaleShape = {scaleType.getNumElements()};
    axis = std::max<int64_t>(
        grid.map.getDimPosition(grid.map.getNumResults() - 1) - splits, 0);
    if (shape[axis] != scaleShape.front())
      return refuse() << "ONNX has no form for scales along several axes";
  }

  written.insert(layer.weight);
  Value mask = layer.product.getMask();
  std::string bytes = getMaskedBytes(
      layer.weight, mask ? getFrozenParam(mask, symbols) : ParamOp());
  std::string codes =
      editor.addTensor(name + "_quantized", getDataType(grid.codeType), shape,
                       {bytes.data(), bytes.size()});
  auto [scale, zeroPoint] = addGrid(grid, scaleShape);
  NodeProto &node = editor.addNode(
      "DequantizeLinear", {codes, scale, zeroPoint}, name + "_dequantize");
  node.set_output(0, name.str());
  if (!scaleShape.empty())
    setIntAttribute(node, "axis", axis);
  if (blockSize != 0)
    setIntAttribute(node, "block_size", blockSize);
  return success();
}

LogicalResult QuantizerExporter::rewriteInput(Layer layer, NodeProto &node) {
  StringRef weight = getSourceName(layer.weight);
  bool isSecond =
      node.input(0) == weight || origins.lookup(node.input(0)) == weight;
  std::string input = node.input(isSecond);
  std::string &result = inputs[{input, layer.smoothing, layer.inputQuantizer}];
  if (!result.empty()) {
    node.set_input(isSecond, result);
    return success();
  }

  result = input;
  if (layer.smoothing) {
    onnx::AttributeProto *transposed =
        findAttribute(node, isSecond ? "transB" : "transA");
    SmallVector<int64_t> shape(layer.smoothing.getTensorType().getShape());
    if (isSecond != (transposed && transposed->i()) &&
        layer.product.getInput().getType().getRank() > 1)
      shape.push_back(1);
    result = editor
                 .addNode("Mul", {result, addParam(layer.smoothing, shape)},
                          input + "_smoothed")
                 .name();
  }
  if (layer.inputQuantizer) {
    Grid grid = layer.inputQuantizer.getGrid();
    if (grid.codeType.getIntOrFloatBitWidth() != CHAR_BIT)
      return emitError() << "activations of type " << grid.codeType
                         << " cannot be written";
    auto [scale, zeroPoint] = addGrid(grid, {});
    result = editor
                 .addNode("QuantizeLinear", {result, scale, zeroPoint},
                          input + "_quantized")
                 .name();
    result = editor
                 .addNode("DequantizeLinear", {result, scale, zeroPoint},
                          input + "_dequantized")
                 .name();
  }
  node.set_input(isSecond, result);
  return success();
}

LogicalResult
QuantizerExporter::run(const llvm::MapVector<StringRef, Layer> &layers) {
  bool isFirst = true;
  size_t numFound = 0;
  auto edit = [&](NodeProto &node, StringRef name) -> LogicalResult {
    if (std::exchange(isFirst, false))
      for (Layer layer : llvm::make_second_range(layers))
        if (layer.weightDequantizer && !written.contains(layer.weight) &&
            failed(addWeight(layer)))
          return failure();
    const auto *layer = layers.find(name);
    if (layer == layers.end())
      return success();
    ++numFound;
    if (!llvm::is_contained({"Conv", "ConvTranspose", "Gemm", "MatMul"},
                            StringRef(node.op_type())))
      return emitError() << "cannot quantise the " << node.op_type()
                         << " node '" << name << "'";
    return rewriteInput(layer->second, node);
  };
  if (failed(editor.forEachNode(edit)))
    return failure();
  if (numFound != layers.size())
    return emitError()
           << "the quantised products do not match the source model's nodes";
  return success();
}

FailureOr<DenseSet<Operation *>> asp::exportQuantizers(ModuleOp module,
                                                       onnx::ModelProto &model,
                                                       StringRef path,
                                                       ErrorEmitter emitError) {
  SymbolTableCollection symbols;
  llvm::MapVector<StringRef, Layer> layers;
  int64_t opset = 0;
  WalkResult result = module.walk([&](MaskedMatmulOp op) -> WalkResult {
    std::optional<Layer> layer = Layer::match(op, symbols);
    auto node = op.getLoc()->findInstanceOf<NameLoc>();
    if (!layer)
      return success();
    if (!node || !layers.try_emplace(node.getName(), *layer).second)
      return emitError() << "the nodes that use '" << layer->weight.getSymName()
                         << "' need names of their own";
    opset = std::max(opset, layer->getOpset());
    return success();
  });
  int numGraphs = model.functions_size();
  walkGraphs(*model.mutable_graph(), [&](onnx::GraphProto &) { ++numGraphs; });
  if (!layers.empty() && numGraphs > 1)
    return emitError() << "quantisers cannot be added to a model with "
                          "functions or control flow";
  if (result.wasInterrupted() ||
      failed(upgradeOpset(model, opset, path, module.getContext(), emitError)))
    return failure();

  QuantizerExporter exporter(*model.mutable_graph(), symbols, emitError);
  if (!layers.empty() && failed(exporter.run(layers)))
    return failure();
  return std::move(exporter.written);
}
