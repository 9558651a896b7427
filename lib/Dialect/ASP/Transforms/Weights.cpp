//===- Weights.cpp - Weights and their users ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Dialect/ASP/Transforms/Weights.h"

#include "sparse-opt/Dialect/ASP/IR/Windows.h"

#include "sparse-opt/Compression/Masks.h"
#include "sparse-opt/Dialect/ASP/IR/Blobs.h"
#include "sparse-opt/Dialect/ASP/IR/QuantizationOps.h"
#include "sparse-opt/Dialect/ASP/IR/TrainingInterfaces.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Threading.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/GlobPattern.h"

using namespace mlir;
using namespace mlir::asp;
using sparse_opt::FloatFormat;

/// The only tensor whose elements `op` transforms, or null.
static Value getOnlySource(Operation *op) {
  if (auto masking = dyn_cast<ElementwiseMulOp>(op))
    return masking.getInput();
  if (isa<DequantizeOp, FakeQuantOp, QuantizeOp>(op))
    return op->getOperand(0);
  auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op);
  SmallVector<Value> sources = destinationStyle
                                   ? destinationStyle.getDpsInputs()
                                   : SmallVector<Value>(op->getOperands());
  // A payload can also read its destination, or gather from around it.
  if (auto structured = dyn_cast<linalg::LinalgOp>(op);
      structured && structured.getNumReductionLoops() == 0)
    for (OpOperand &init : structured.getDpsInitsMutable())
      if (structured.payloadUsesValueFromOperand(&init))
        sources.push_back(init.get());
  visitUsedValuesDefinedAbove(
      op->getRegions(), [&](OpOperand *use) { sources.push_back(use->get()); });
  llvm::erase_if(sources, [](Value source) {
    return !isa<RankedTensorType>(source.getType());
  });
  return sources.size() == 1 ? sources.front() : Value();
}

Value asp::getWeightOrigin(Value tensor) {
  // The bound keeps passes linear on a long chain of activations.
  constexpr int maxSteps = 16;
  for (int step = 0; step < maxSteps && tensor.getDefiningOp(); ++step) {
    Value source = getOnlySource(tensor.getDefiningOp());
    if (!source)
      break;
    tensor = source;
  }
  return tensor;
}

static std::optional<FloatFormat> getFormat(Type type) {
  if (type.isF16())
    return FloatFormat::F16;
  if (type.isBF16())
    return FloatFormat::BF16;
  if (type.isF32())
    return FloatFormat::F32;
  if (type.isF64())
    return FloatFormat::F64;
  return std::nullopt;
}

/// The longest dimension of the weight among `loops`; the last of equals.
static std::optional<size_t> findLongestAxis(MaskedMatmulOp op,
                                             ArrayRef<unsigned> loops) {
  ArrayRef<int64_t> shape = op.getWeight().getType().getShape();
  AffineMap map = op.getWeightMap();
  std::optional<size_t> longest;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (llvm::is_contained(loops, map.getDimPosition(axis)) &&
        (!longest || shape[axis] >= shape[*longest]))
      longest = axis;
  return longest;
}

std::optional<size_t> asp::getGroupAxis(MaskedMatmulOp op) {
  if (std::optional<uint64_t> loop = op.getGroupDim())
    return findLongestAxis(op, static_cast<unsigned>(*loop));
  return findLongestAxis(op, getChannelLoops(op));
}

std::optional<size_t> asp::getFeatureAxis(MaskedMatmulOp op) {
  return findLongestAxis(op, op.classifyLoops().features);
}

FailureOr<ParamMatches>
asp::matchParams(Operation *root, ArrayRef<std::string> globs, StringRef role) {
  SmallVector<ParamOp> params;
  root->walk([&](ParamOp param) { params.push_back(param); });

  ParamMatches found;
  for (StringRef text : globs) {
    llvm::Expected<llvm::GlobPattern> glob = llvm::GlobPattern::create(text);
    if (!glob)
      return emitError(root->getLoc())
             << role << " '" << text
             << "' is not a glob: " << toString(glob.takeError());
    // A name may itself hold brackets.
    auto matches = [&](std::optional<StringRef> name) {
      return name && (name == text || glob->match(*name));
    };
    bool isUsed = false;
    for (ParamOp param : params)
      if (matches(param.getSymName()) || matches(param.getSourceName())) {
        found.try_emplace(param, text);
        isUsed = true;
      }
    if (!isUsed)
      return emitError(root->getLoc())
             << role << " '" << text << "' matches no parameter";
  }
  return found;
}

PatternAttr asp::parseGroupedPattern(Location loc, StringRef text,
                                     bool isTransposable) {
  auto [keptText, sizeText] = text.split(':');
  unsigned kept = 0, groupSize = 0;
  if (keptText.getAsInteger(10, kept) || sizeText.getAsInteger(10, groupSize)) {
    emitError(loc) << "expected a pattern N:M such as 2:4, but got '" << text
                   << "'";
    return {};
  }
  return PatternAttr::getChecked(
      [&] { return emitError(loc); }, loc.getContext(),
      isTransposable ? PatternKind::Transposable : PatternKind::Grouped, kept,
      groupSize);
}

std::optional<std::string> Weight::findObstacle(unsigned groupSize) const {
  RankedTensorType type = ParamOp(param).getTensorType();
  if (products.empty() && !axes)
    return kTransformedWeight.str();
  if (type.getEncoding())
    return "it is already encoded";
  if (!getFormat(type.getElementType()) &&
      (products.empty() || !MaskedMatmulOp(products.front()).isQuantized()))
    return llvm::formatv("its element type is {0}", type.getElementType());
  if (type.getNumElements() == 0)
    return "it has no elements";
  if (!llvm::all_equal(llvm::map_to_vector(products, getGroupAxis)))
    return "its products sum over different dimensions";
  std::optional<size_t> axis =
      axes ? axes->group : getGroupAxis(products.front());
  int64_t length = axis ? type.getDimSize(*axis) : 1;
  if (length < groupSize && !axes && isDepthwise(products.front()))
    return "it is depthwise, so each filter has one input channel";
  if (length < groupSize && !axes && isConvolution(products.front()))
    return llvm::formatv(
        "it has fewer input channels ({0}) than a group of {1}", length,
        groupSize);
  if (length < groupSize)
    return llvm::formatv("its reduction of {0} is shorter than a group of {1}",
                         length, groupSize);
  return std::nullopt;
}

static WeightAxes getAxes(const Weight &weight) {
  if (weight.axes)
    return *weight.axes;
  MaskedMatmulOp product = weight.products.front();
  return {*getGroupAxis(product), getFeatureAxis(product)};
}

static sparse_opt::WeightView getViewAlong(ParamOp param, ArrayRef<char> bytes,
                                           WeightAxes axes) {
  RankedTensorType type = param.getTensorType();
  // Codes are widened first.
  return {std::as_bytes(std::span(bytes)),
          getFormat(type.getElementType()).value_or(FloatFormat::F32),
          type.getShape(),
          axes.group,
          axes.feature,
          [context = param.getContext()](size_t count, const auto &task) {
            parallelFor(context, 0, count, task);
          }};
}

sparse_opt::WeightView Weight::getView(ArrayRef<char> bytes) const {
  return getViewAlong(param, bytes, getAxes(*this));
}

bool Weight::hasPattern(ArrayRef<char> bytes, PatternAttr pattern) const {
  std::vector<float> codes;
  if (!getFormat(ParamOp(param).getTensorType().getElementType())) {
    codes = getFloats(ParamOp(param).getValue());
    bytes = {reinterpret_cast<const char *>(codes.data()),
             codes.size() * sizeof(float)};
  }
  auto holdsAlong = [&](WeightAxes along) {
    return sparse_opt::hasPattern(getViewAlong(param, bytes, along),
                                  {pattern.getKept(), pattern.getGroupSize()});
  };
  auto [group, feature] = getAxes(*this);
  return holdsAlong({group, feature}) &&
         (pattern.getKind() != PatternKind::Transposable || !feature ||
          holdsAlong({*feature, group}));
}

bool Weight::isSparse() const {
  PatternAttr pattern = ParamOp(param).getPatternAttr();
  return pattern && !pattern.isDense();
}

void Weight::recordPattern(PatternAttr pattern, StringRef method) {
  param.setPatternAttr(pattern);
  param.setMethod(method);
  param.removeReasonAttr();
  for (MaskedMatmulOp product : products) {
    product.setPatternAttr(pattern);
    if (pattern.isGrouped())
      product.setGroupDim(
          product.getWeightMap().getDimPosition(*getGroupAxis(product)));
  }
}

void Weight::recordDense(const Twine &reason) {
  param.setPatternAttr(PatternAttr::getDense(param.getContext()));
  param.removeMethodAttr();
  param.setReason(reason.str());
}

SmallVector<Weight> asp::collectWeights(Operation *root,
                                        SymbolTableCollection &symbols) {
  auto getParam = [&](ReadOp read) {
    return symbols.lookupNearestSymbolFrom<ParamOp>(read, read.getParamAttr());
  };
  llvm::MapVector<ParamOp, Weight> weights;
  root->walk([&](MaskedMatmulOp product) {
    auto read = getWeightOrigin(product.getWeight()).getDefiningOp<ReadOp>();
    if (!read)
      return;
    ParamOp param = getParam(read);
    Weight &weight = weights.try_emplace(param, Weight{param}).first->second;
    if (product.getWeight() == read.getResult())
      weight.products.push_back(product);
  });

  root->walk([&](ReadOp read) {
    auto *entry = weights.find(getParam(read));
    if (entry == weights.end())
      return;
    for (OpOperand &use : read->getUses()) {
      auto product = dyn_cast<MaskedMatmulOp>(use.getOwner());
      // Pruning allows for an optimizer, which must not hide a real tie.
      if (entry->second.otherUser && isa<OptimizerOpInterface>(use.getOwner()))
        continue;
      if (product ? &use != &product.getWeightMutable()
                  : !isa<tensor::DimOp>(use.getOwner()))
        entry->second.otherUser = use.getOwner();
    }
  });
  return llvm::to_vector(llvm::make_second_range(weights));
}

void ParamTables::rewrite(ParamOp param, ElementsAttr value,
                          ArrayRef<OpOperand *> uses) {
  Operation *table = param->getParentOp();
  if (listedTables.insert(table).second)
    table->walk([&](ReadOp read) {
      if (SymbolTable::getNearestSymbolTable(read) == table)
        reads[lookupSymbolIn<ParamOp>(table, read.getParamAttr())].push_back(
            read);
    });
  SmallVector<ReadOp> oldReads = std::exchange(reads[param], {});

  ElementsAttr oldValue = param.getValue();
  param.setType(cast<RankedTensorType>(value.getType()));
  param.setValueAttr(value);
  for (OpOperand *use : uses) {
    OpBuilder builder(use->getOwner());
    use->set(reads[param].emplace_back(
        ReadOp::create(builder, use->get().getLoc(), param)));
  }

  ParamOp original;
  for (ReadOp read : oldReads) {
    if (read->use_empty()) {
      read.erase();
      continue;
    }
    if (!original) {
      OpBuilder builder(param.getContext());
      original =
          ParamOp::create(builder, param.getLoc(),
                          (param.getSymName() + ".original").str(), oldValue);
      getSymbolTable(table).insert(original, param->getIterator());
    }
    read.setParam(original.getSymName());
    reads[original].push_back(read);
  }
}
