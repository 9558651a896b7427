//===- FoldWindows.cpp - Gradients of sliding windows ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Swapping the maps of a windowed op would make several iterations write one
// element. Instead, each element sums over the windows that cover it.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/AffineExprVisitor.h"

using namespace mlir;
using namespace mlir::asp;

/// The factor of each loop in `index` and, last, its constant, if it is linear.
static std::optional<SmallVector<int64_t>> getFactors(AffineExpr index,
                                                      unsigned numLoops) {
  SimpleAffineExprFlattener flattener(numLoops, /*numSymbols=*/0);
  if (failed(flattener.walkPostOrder(index)) || flattener.numLocals != 0)
    return std::nullopt;
  return llvm::to_vector_of<int64_t>(flattener.operandExprStack.back());
}

bool asp::isWindowed(AffineMap map) {
  llvm::SmallDenseSet<unsigned> used;
  return llvm::all_of(map.getResults(), [&](AffineExpr index) {
    return getFactors(index, map.getNumDims()) &&
           llvm::all_of(llvm::seq(map.getNumDims()), [&](unsigned loop) {
             return !index.isFunctionOfDim(loop) || used.insert(loop).second;
           });
  });
}

namespace {
/// One index of a window: `stride * position + Σ factor * tap + offset`.
struct WindowIndex {
  /// Its longest loop, which is solved for rather than searched.
  std::optional<unsigned> position;
  SmallVector<unsigned> taps;
  SmallVector<int64_t> factors;
  /// Whether windows do not overlap, so that the tap can be solved for too.
  bool isTiled = false;
};

class WindowFolder {
public:
  WindowFolder(ImplicitLocOpBuilder &builder, Access window, Access terms);
  Value build();

private:
  /// A dynamic size counts as the longest.
  uint64_t getLength(unsigned loop) const {
    return terms.getType().getDimSize(
        *terms.map.getResultPosition(builder.getAffineDimExpr(loop)));
  }
  Value getConstant(int64_t value) const {
    return arith::ConstantIndexOp::create(builder, value);
  }
  void require(arith::CmpIPredicate predicate, Value lhs, Value rhs);
  void solve(const WindowIndex &index, Value element);
  Value buildPayload(Value sum);

  ImplicitLocOpBuilder &builder;
  Access window, terms;
  SmallVector<WindowIndex> indices;
  /// The loops that are summed over.
  SmallVector<unsigned> searched;
  DenseMap<unsigned, OpFoldResult> sizes;

  // In the payload: the iteration that may have read the current element.
  DenseMap<unsigned, Value> iteration;
  Value isValid;
};
} // namespace

WindowFolder::WindowFolder(ImplicitLocOpBuilder &builder, Access window,
                           Access terms)
    : builder(builder), window(window), terms(terms) {
  for (AffineExpr loop : terms.map.getResults()) {
    searched.push_back(cast<AffineDimExpr>(loop).getPosition());
    sizes[searched.back()] = getLoopSize(builder, terms, loop);
  }
  for (AffineExpr expr : window.map.getResults()) {
    WindowIndex &index = indices.emplace_back();
    index.factors = *getFactors(expr, window.map.getNumDims());
    index.taps = llvm::filter_to_vector(
        searched, [&](unsigned loop) { return index.factors[loop] != 0; });
    if (index.taps.empty())
      continue;
    auto getReach = [&](unsigned loop) {
      return llvm::SaturatingMultiply<uint64_t>(getLength(loop),
                                                std::abs(index.factors[loop]));
    };
    index.position = *std::ranges::max_element(index.taps, {}, getReach);
    llvm::erase(index.taps, *index.position);
    llvm::erase(searched, *index.position);
    int64_t stride = index.factors[*index.position];
    index.isTiled = index.taps.size() == 1 && stride > 0 &&
                    index.factors[index.taps[0]] == 1 &&
                    getLength(index.taps[0]) <= static_cast<uint64_t>(stride);
    if (index.isTiled)
      llvm::erase(searched, index.taps[0]);
  }
}

void WindowFolder::require(arith::CmpIPredicate predicate, Value lhs,
                           Value rhs) {
  isValid = builder.createOrFold<arith::AndIOp>(
      builder.createOrFold<arith::CmpIOp>(predicate, lhs, rhs), isValid);
}

void WindowFolder::solve(const WindowIndex &index, Value element) {
  Value rest = builder.createOrFold<arith::SubIOp>(
      element, getConstant(index.factors.back()));
  if (!index.isTiled)
    for (unsigned tap : index.taps)
      rest = builder.createOrFold<arith::SubIOp>(
          rest, builder.createOrFold<arith::MulIOp>(
                    iteration[tap], getConstant(index.factors[tap])));
  if (!index.position)
    return require(arith::CmpIPredicate::eq, rest, getConstant(0));

  auto setLoop = [&](unsigned loop, Value value) {
    // A whole dimension needs no check, and so is read without a gather.
    if (value == element && index.taps.empty()) {
      iteration[loop] = value;
      return;
    }
    // As an unsigned number, a negative value is too large.
    require(arith::CmpIPredicate::ult, value,
            getValueOrCreateConstantIndexOp(builder, builder.getLoc(),
                                            sizes[loop]));
    iteration[loop] =
        arith::SelectOp::create(builder, isValid, value, getConstant(0));
  };
  Value stride = getConstant(index.factors[*index.position]);
  Value remainder = builder.createOrFold<arith::RemSIOp>(rest, stride);
  if (index.isTiled)
    setLoop(index.taps[0], remainder);
  else
    require(arith::CmpIPredicate::eq, remainder, getConstant(0));
  setLoop(*index.position, builder.createOrFold<arith::DivSIOp>(rest, stride));
}

Value WindowFolder::buildPayload(Value sum) {
  for (auto [number, loop] : llvm::enumerate(searched))
    iteration[loop] = linalg::IndexOp::create(builder, indices.size() + number);
  isValid = arith::ConstantOp::create(builder, builder.getBoolAttr(true));
  for (auto [dimension, index] : llvm::enumerate(indices))
    solve(index, linalg::IndexOp::create(builder, dimension));

  auto position =
      llvm::map_to_vector(terms.map.getResults(), [&](AffineExpr loop) {
        return iteration[cast<AffineDimExpr>(loop).getPosition()];
      });
  Scalar term(builder,
              tensor::ExtractOp::create(builder, terms.tensor, position));
  term = term.where(isValid).to(sum.getType());
  return searched.empty() ? term : Scalar(builder, sum) + term;
}

Value WindowFolder::build() {
  AffineMap loops =
      builder.getMultiDimIdentityMap(indices.size() + searched.size());
  Type type = window.getType().getElementType();
  Access output = {createEmptyLike(builder, window.tensor, getWideType(type)),
                   loops.getSliceMap(0, indices.size())};
  SmallVector<Access> inputs;
  if (!searched.empty()) {
    // This operand only gives the searched loops their sizes.
    auto shape = llvm::map_to_vector(
        searched, [&](unsigned loop) { return sizes[loop]; });
    inputs.push_back(Access::getBroadcast(
        tensor::EmptyOp::create(builder, shape, type), loops));
    output = createFilled(builder, output, 0);
  }
  output = createGeneric(builder, inputs, output, [&](ValueRange elements) {
    return buildPayload(elements.back());
  });
  return convertElements(builder, output, type).tensor;
}

Value asp::foldWindows(ImplicitLocOpBuilder &builder, Access window,
                       Access terms) {
  return WindowFolder(builder, window, terms).build();
}
