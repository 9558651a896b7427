//===- ControlFlowOps.cpp - Imports If and Loop ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A compiled model is one straight line of kernels. So a loop is unrolled, and
// a condition that is open at import selects between results.
//
//===----------------------------------------------------------------------===//

#include "Limits.h"
#include "Node.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::asp;

static FailureOr<Tensor> getScalar(GraphBuilder &builder, const Tensor &tensor,
                                   unsigned width, StringRef name) {
  if (!tensor.elementType.isSignlessInteger(width) ||
      getProduct(tensor.shape) != 1)
    return builder.emitError() << name << " must be one element of type i"
                               << width << ", but is " << tensor.getType();
  return builder.reshape(tensor, {});
}

static std::optional<int64_t> getConstant(const Tensor &scalar) {
  return scalar.elements ? scalar.elements->front().getConstant()
                         : std::nullopt;
}

static bool haveOneType(const Tensor &lhs, const Tensor &rhs) {
  return lhs.elementType == rhs.elementType && lhs.shape == rhs.shape;
}

static FailureOr<Tensor> choose(GraphBuilder &builder, const Tensor &condition,
                                const Tensor &onTrue, const Tensor &onFalse) {
  if (std::optional<int64_t> known = getConstant(condition))
    return *known ? onTrue : onFalse;
  if (!haveOneType(onTrue, onFalse))
    return builder.emitError()
           << "the condition is not known before the model runs, so both "
              "outcomes must have one type and shape, but they are "
           << onTrue.elementType << " "
           << builder.sizes.describeShape(onTrue.shape) << " and "
           << onFalse.elementType << " "
           << builder.sizes.describeShape(onFalse.shape);
  return builder.mapTo(onTrue.shape, onTrue.elementType,
                       {condition, onTrue, onFalse},
                       [](ScalarBuilder &b, ValueRange x) {
                         return b.select(x[0], x[1], x[2]);
                       });
}

static LogicalResult importIf(Node &node, GraphBuilder &builder) {
  FailureOr<Tensor> condition = getScalar(builder, node[0], 1, "the condition");
  if (failed(condition))
    return failure();
  // A branch that is never taken need not even be valid for these shapes.
  std::vector<Tensor> outcomes[2];
  for (auto [outcome, name] :
       llvm::enumerate(ArrayRef<StringRef>{"else_branch", "then_branch"})) {
    if (getConstant(*condition) == !outcome) {
      node.skipGraph(name);
      outcomes[outcome].resize(node.getNumOutputs());
      continue;
    }
    auto results = node.importGraph(name, {}, node.getNumOutputs());
    if (failed(results))
      return failure();
    outcomes[outcome] = std::move(*results);
  }
  for (auto [index, onFalse, onTrue] :
       llvm::enumerate(outcomes[0], outcomes[1]))
    if (failed(node.setOutput(choose(builder, *condition, onTrue, onFalse),
                              index)))
      return failure();
  return success();
}

/// Joins `slices` along a new first dimension.
static FailureOr<Tensor> stack(GraphBuilder &builder, ArrayRef<Tensor> slices) {
  if (slices.empty())
    return builder.emitError() << "a scan output needs at least one iteration";
  Tensor result{slices.front().elementType, slices.front().shape};
  result.shape.insert(result.shape.begin(), 1);
  SmallVector<Value> parts;
  for (const Tensor &slice : slices) {
    if (!haveOneType(slice, slices.front()))
      return builder.emitError()
             << "a scan output must keep its type and shape";
    parts.push_back(builder.getValue(builder.reshape(slice, result.shape)));
  }
  result.shape.front() = std::ssize(slices);
  result.value = tensor::ConcatOp::create(builder, 0, parts);
  return result;
}

static FailureOr<std::optional<int64_t>> getTripCount(Node &node,
                                                      GraphBuilder &builder) {
  if (!node.hasInput(0))
    return std::optional<int64_t>();
  FailureOr<Tensor> count = getScalar(builder, node[0], 64, "the trip count");
  if (failed(count))
    return failure();
  if (!getConstant(*count))
    return builder.emitError()
           << "the trip count must be known before the model runs";
  return getConstant(*count);
}

static LogicalResult importLoop(Node &node, GraphBuilder &builder) {
  Type i1 = builder.getI1Type(), i64 = builder.getI64Type();
  Tensor always = builder.makeElements({}, i1, {1});
  FailureOr<std::optional<int64_t>> tripCount = getTripCount(node, builder);
  FailureOr<Tensor> running =
      node.hasInput(1) ? getScalar(builder, node[1], 1, "the condition")
                       : always;
  if (failed(tripCount) || failed(running))
    return failure();

  std::vector<Tensor> carried;
  for (size_t index = 2; index < node.getInputs().size(); ++index) {
    if (!node.hasInput(index))
      return builder.emitError() << "input " << index << " is missing";
    carried.push_back(node[index]);
  }
  if (node.getNumOutputs() < carried.size())
    return builder.emitError()
           << "needs an output for each value that it carries";
  std::vector<std::vector<Tensor>> scans(node.getNumOutputs() - carried.size());

  node.skipGraph("body");
  int64_t limit = tripCount->value_or(INT64_MAX);
  for (int64_t iteration = 0; iteration < limit && getConstant(*running) != 0;
       ++iteration) {
    if (!getConstant(*running) && (limit > kMaxIterations || !scans.empty()))
      return builder.emitError()
             << "the condition is not known before the model runs, so the loop "
                "needs a trip count of at most "
             << kMaxIterations << " and no scan outputs";
    if (iteration == kMaxIterations)
      return builder.emitError()
             << "cannot unroll more than " << kMaxIterations << " iterations";

    std::vector<Tensor> arguments = {builder.makeElements({}, i64, {iteration}),
                                     always};
    llvm::append_range(arguments, carried);
    auto results =
        node.importGraph("body", arguments, 1 + node.getNumOutputs());
    if (failed(results))
      return failure();
    for (auto [index, value] : llvm::enumerate(carried)) {
      FailureOr<Tensor> next =
          choose(builder, *running, (*results)[1 + index], value);
      if (failed(next))
        return failure();
      value = *next;
    }
    for (auto [index, slices] : llvm::enumerate(scans))
      slices.push_back((*results)[1 + carried.size() + index]);

    // Without a first condition, the body's is ignored.
    if (!node.hasInput(1))
      continue;
    FailureOr<Tensor> goesOn =
        getScalar(builder, results->front(), 1, "the body's condition");
    if (failed(goesOn))
      return failure();
    running = choose(builder, *running, *goesOn, *running);
  }

  for (size_t index : llvm::seq(node.getNumOutputs()))
    if (failed(
            node.setOutput(index < carried.size()
                               ? carried[index]
                               : stack(builder, scans[index - carried.size()]),
                           index)))
      return failure();
  return success();
}

void asp::addControlFlowOps(OpTable &table) {
  constexpr unsigned kMany = OpImporter::kVariadic;
  table["If"] = {
      .import = importIf, .minInputs = 1, .maxInputs = 1, .maxOutputs = kMany};
  table["Loop"] = {.import = importLoop,
                   .minInputs = 0,
                   .maxInputs = kMany,
                   .maxOutputs = kMany};
}
