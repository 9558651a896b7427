//===- Layerwise.cpp - Compresses layers one after another ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layerwise.h"

#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/Transforms/Access.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::Matrix;
using sparse_opt::Transpose;

//===----------------------------------------------------------------------===//
// Planning
//===----------------------------------------------------------------------===//

/// For each tensor, the most of `products` that lie on one path to it.
static DenseMap<Value, int> findDepths(func::FuncOp function,
                                       const DenseSet<Operation *> &products) {
  DenseMap<Value, int> depths;
  for (Operation &op : function.front()) {
    int depth = 0;
    op.walk([&](Operation *nested) {
      for (Value operand : nested->getOperands())
        depth = std::max(depth, depths.lookup(operand));
    });
    for (Value result : op.getResults())
      if (isa<TensorType>(result.getType()))
        depths[result] = depth + products.contains(&op);
  }
  return depths;
}

/// The other operand, if `op` adds one to `tensor` without moving its elements.
static OpOperand *getAddend(Operation *op, Value tensor) {
  auto sum = dyn_cast<linalg::LinalgOp>(op);
  if (!sum || sum.getNumDpsInputs() != 2 || sum->getNumResults() != 1 ||
      !sum.isAllParallelLoops())
    return nullptr;
  Block &body = *sum.getBlock();
  auto add = body.getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>();
  OpOperand *own = sum.getDpsInputOperand(0),
            *other = sum.getDpsInputOperand(1);
  if (own->get() != tensor)
    std::swap(own, other);
  bool isSum = add &&
               llvm::is_contained(add->getOperands(), body.getArgument(0)) &&
               llvm::is_contained(add->getOperands(), body.getArgument(1));
  return isSum && own->get() == tensor &&
                 sum.getMatchingIndexingMap(own) ==
                     sum.getIndexingMapsArray().back()
             ? other
             : nullptr;
}

/// Follows the result of `product` through reshapes and biases to a sum with a
/// tensor that earlier layers made, and gives that.
static Value findResidual(MaskedMatmulOp product,
                          const DenseMap<Value, int> &depths) {
  Value tensor = product.getResult();
  while (Operation *user = product.getEpilogue().empty()
                               ? getOnlyDataUser(tensor)
                               : nullptr) {
    if (!isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>(
            user)) {
      OpOperand *addend = getAddend(user, tensor);
      if (!addend || user->getBlock() != product->getBlock())
        break;
      auto sum = cast<linalg::LinalgOp>(user);
      if (int depth = depths.lookup(addend->get()))
        return depth < depths.at(product.getResult()) &&
                       sum.getMatchingIndexingMap(addend) ==
                           sum.getIndexingMapsArray().back()
                   ? addend->get()
                   : Value();
    }
    tensor = user->getResult(0);
  }
  return {};
}

void Layerwise::plan(ArrayRef<Weight> weights, int64_t alignment) {
  SmallVector<Layer, 0> layers;
  DenseSet<Operation *> products;
  for (Weight weight : weights) {
    auto *product = llvm::find_if(weight.products, [&](Operation *op) {
      return op->getBlock() == &function.front();
    });
    std::optional<StringRef> obstacle =
        product == weight.products.end()
            ? "it is inside control flow, or another entry point"
            : LayerView::findObstacle(*product);
    if (obstacle) {
      findings[weight.param.getSymName()].note =
          ("no statistics, as " + *obstacle).str();
      continue;
    }
    products.insert(*product);
    layers.push_back({weight.param, LayerView(*product, alignment), Value(),
                      weight.products.size() > 1});
  }

  // By depth, a shortcut comes before the end of the branch beside it, which
  // can then make up for both.
  DenseMap<Value, int> depths = findDepths(function, products);
  llvm::sort(layers, [&](const Layer &lhs, const Layer &rhs) {
    MaskedMatmulOp first = lhs.view.getProduct(),
                   second = rhs.view.getProduct();
    int lead = depths.at(second.getResult()) - depths.at(first.getResult());
    return lead != 0 ? lead > 0 : first->isBeforeInBlock(second);
  });
  for (Layer &layer : layers) {
    layer.residual = findResidual(layer.view.getProduct(), depths);
    auto *stop = llvm::find_if(stops, [&](const Stop &other) {
      return other.front().view.getProduct().getInput() ==
                 layer.view.getProduct().getInput() &&
             other.front().view.sharesInput(layer.view);
    });
    (stop == stops.end() ? stops.emplace_back() : *stop).push_back(layer);
  }
}

FailureOr<Layerwise> Layerwise::create(func::FuncOp function,
                                       ArrayRef<Weight> weights,
                                       int64_t alignment) {
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc(),
                     "cannot calibrate a function with several blocks");
  Layerwise result;
  result.function = function;
  result.plan(weights, alignment);

  SmallVector<SmallVector<Value>, 0> wanted;
  for (const Stop &stop : result.stops) {
    wanted.push_back({stop.front().view.getProduct().getInput()});
    for (const Layer &layer : stop)
      if (layer.residual)
        wanted.back().push_back(layer.residual);
  }
  wanted.push_back(ReferenceOutputs::listTensors(function));
  auto program = BlockProgram::compile(function, wanted);
  if (failed(program))
    return failure();
  result.program = std::move(*program);
  return result;
}

//===----------------------------------------------------------------------===//
// Statistics
//===----------------------------------------------------------------------===//

static bool isFinite(ArrayRef<float> values) {
  return llvm::all_of(values, [](float value) { return std::isfinite(value); });
}

/// `lhs -= rhs`
static void subtract(sparse_opt::Block lhs, sparse_opt::Block rhs) {
  for (int64_t i = 0; i < lhs.rows * lhs.columns; ++i)
    lhs.data[i] -= rhs.data[i];
}

namespace mlir::asp {
/// Sums up the statistics of one stop.
class StatisticsCollector {
public:
  StatisticsCollector(const Layerwise::Stop &stop,
                      MutableArrayRef<LayerProblem> layers,
                      StatisticsLevel level)
      : stop(stop), layers(layers), level(level) {}

  /// Without a `dense` stream there is no drift.
  InputStatistics collect(const BlockStream &stream, const BlockStream *dense);

private:
  void addInputs(sparse_opt::Block inputs);
  void addDrift(ArrayRef<sparse_opt::Block> chunks);

  const Layerwise::Stop &stop;
  MutableArrayRef<LayerProblem> layers;
  StatisticsLevel level;
  InputStatistics statistics;
  /// The sum of (dense x - x) xᵀ, where that is the cheaper way to the drift.
  Matrix inputDrift;
};
} // namespace mlir::asp

void StatisticsCollector::addInputs(sparse_opt::Block inputs) {
  statistics.numTokens += inputs.columns;
  std::vector<float> energies(inputs.rows);
  for (int64_t token : llvm::seq(inputs.columns))
    for (int64_t j = 0; j < inputs.rows; ++j) {
      float x = inputs(j, token);
      energies[j] += x * x;
      statistics.maxima[j] = std::max(statistics.maxima[j], std::abs(x));
    }
  for (auto [total, part] : llvm::zip_equal(statistics.energies, energies))
    total += part;
  if (level >= StatisticsLevel::Hessian)
    addOuterProducts(inputs, statistics.hessian);
}

/// `chunks` are pairs of a tensor and its dense form: the input, and then each
/// residual.
void StatisticsCollector::addDrift(ArrayRef<sparse_opt::Block> chunks) {
  for (size_t i = 0; i < chunks.size(); i += 2)
    subtract(chunks[i + 1], chunks[i]);
  sparse_opt::Block inputs = chunks[0], change = chunks[1];
  if (inputDrift.rows != 0)
    return multiply(change, inputs, inputDrift.all(), /*factor=*/1, /*keep=*/1,
                    Transpose::Right);

  for (auto [layer, problem] : llvm::zip_equal(stop, layers)) {
    Matrix storage(layer.residual ? 0 : problem.target.rows, inputs.columns);
    if (layer.residual)
      chunks = chunks.drop_front(2);
    sparse_opt::Block gain = layer.residual ? chunks[1] : storage.all();
    multiply(problem.target.all(), change, gain, /*factor=*/1, /*keep=*/1);
    multiply(gain, inputs, problem.drift.all(), /*factor=*/1, /*keep=*/1,
             Transpose::Right);
  }
}

InputStatistics StatisticsCollector::collect(const BlockStream &stream,
                                             const BlockStream *dense) {
  const LayerView &view = stop.front().view;
  int64_t size = view.getNumColumns();
  statistics.energies.resize(size);
  statistics.maxima.resize(size);
  if (level >= StatisticsLevel::Hessian)
    statistics.hessian = Matrix(size, size);

  SmallVector<VectorSource> sources = {{&stream, &view}};
  if (dense) {
    sources.push_back({dense, &view});
    int64_t numRows = 0;
    for (auto [layer, problem] : llvm::zip_equal(stop, layers)) {
      problem.drift = Matrix(problem.target.rows, size);
      numRows += problem.target.rows;
      if (layer.residual)
        sources.append({{&stream, &layer.view, layer.residual},
                        {dense, &layer.view, layer.residual}});
    }
    if (sources.size() == 2 && 2 * numRows > size)
      inputDrift = Matrix(size, size);
  }
  forEachChunk(sources, [&](ArrayRef<sparse_opt::Block> chunks) {
    addInputs(chunks.front());
    if (dense)
      addDrift(chunks);
  });

  mirrorLower(statistics.hessian);
  if (inputDrift.rows != 0)
    for (LayerProblem &problem : layers)
      multiply(problem.target.all(), inputDrift.all(), problem.drift.all());
  return std::move(statistics);
}

//===----------------------------------------------------------------------===//
// Compressing
//===----------------------------------------------------------------------===//

/// The result of a step, as a matrix.
static Matrix getResult(const LayerProblem &layer) {
  return layer.view->toMatrix(getFloats(ParamOp(layer.param).getValue()));
}

void Layerwise::measure(const LayerProblem &layer, const BlockStream &heldOut) {
  Matrix result = getResult(layer);
  ErrorMeter meter;
  forEachChunk({{&heldOut, layer.view}}, [&](ArrayRef<sparse_opt::Block> x) {
    Matrix actual(result.rows, x[0].columns), expected = actual;
    multiply(result.all(), x[0], actual.all());
    multiply(layer.target.all(), x[0], expected.all());
    meter.add(actual.values, expected.values);
  });
  findings[ParamOp(layer.param).getSymName()].error = meter.getError();
}

/// Runs the rest of the dense model, with what the step missed of its target
/// added to the dense weight of this one layer.
void Layerwise::findSensitivity(const LayerProblem &layer, BlockStream dense,
                                ParamValues originals) {
  ParamOp param = layer.param;
  Matrix missed = getResult(layer);
  for (auto [value, target] :
       llvm::zip_equal(missed.values, layer.target.values))
    value -= target;
  std::vector<float> elements = getFloats(originals.at(param));
  for (auto [element, change] :
       llvm::zip_equal(elements, layer.view->toElements(missed)))
    element += change;
  originals[param] = createFloatBlob(param.getTensorType(), "probe", elements);

  dense.finish(originals);
  double sensitivity = 0;
  for (const Report::Output &output : reference->compare(dense))
    sensitivity = std::max(sensitivity, output.error.rms);
  findings[param.getSymName()].sensitivity = sensitivity;
}

/// On a terminal, each line replaces the one before.
static void showProgress(raw_ostream *os, const Twine &line) {
  if (!os || (line.isTriviallyEmpty() && !os->is_displayed()))
    return;
  *os << (os->is_displayed() ? "\r\033[K" + line : line + "\n");
  os->flush();
}

LogicalResult Layerwise::compress(const Samples &samples,
                                  const Options &options, LayerStep step) {
  ParamValues originals;
  for (Stop &stop : stops)
    for (Layer &layer : stop) {
      originals[layer.param] = layer.param.getValue();
      if (!isFinite(getFloats(layer.param.getValue())))
        return emitError(layer.param.getLoc())
               << "cannot compress '" << layer.param.getSymName()
               << "': it holds a NaN or an infinity";
    }

  BlockStream stream(*program, samples), dense = stream;
  std::optional<BlockStream> heldOut, denseHeldOut;
  if (options.heldOut) {
    denseHeldOut = heldOut.emplace(*program, *options.heldOut);
    BlockStream whole = *heldOut;
    whole.finish();
    reference.emplace(function, whole);
  }

  llvm::scope_exit clearProgress([&] { showProgress(options.progress, {}); });
  for (auto [index, stop] : llvm::enumerate(stops)) {
    showProgress(options.progress,
                 llvm::formatv("calibrating {0}/{1}: {2}", index + 1,
                               stops.size(), stop.front().param.getSymName()));
    stream.advance();
    bool follows = options.level == StatisticsLevel::Drift;
    if (follows && index == 0)
      dense = stream;
    else if (follows)
      dense.advance(originals);
    // A weight with several products must not adapt to just one of them.
    follows &= index != 0 && llvm::none_of(stop, std::mem_fn(&Layer::isShared));
    if (heldOut)
      heldOut->advance();
    if (heldOut && options.findsSensitivities)
      denseHeldOut->advance(originals);

    SmallVector<LayerProblem, 0> layers;
    for (Layer &layer : stop)
      layers.push_back(
          {layer.param, &layer.view,
           layer.view.toMatrix(getFloats(layer.param.getValue()))});
    InputStatistics input = StatisticsCollector(stop, layers, options.level)
                                .collect(stream, follows ? &dense : nullptr);
    bool isSilent = *llvm::max_element(input.energies) == 0;
    for (LayerProblem &layer : layers) {
      if (!isFinite(input.energies) || !isFinite(layer.drift.values))
        return emitError(layer.param.getLoc())
               << "cannot compress '" << layer.param.getSymName()
               << "': calibration gave it a NaN or an infinity as input";
      Report::Calibration &found = findings[layer.param.getSymName()];
      found.numInputs =
          layer.view->getNumColumns() - layer.view->getNumPaddingColumns();
      found.numTokens = input.numTokens;
      found.numDeadInputs =
          llvm::count(input.energies, 0) - layer.view->getNumPaddingColumns();
      found.note = isSilent
                       ? "no statistics, as its input was all padding or zeros"
                       : "";
    }
    if (isSilent)
      continue;

    if (failed(step(input, layers)))
      return failure();
    for (const LayerProblem &layer : layers) {
      if (heldOut)
        measure(layer, *heldOut);
      if (heldOut && options.findsSensitivities)
        findSensitivity(layer, *denseHeldOut, originals);
    }
  }
  return success();
}
