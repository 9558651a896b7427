//===- ElementwiseOps.cpp - Elementwise ops -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Node.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <numbers>

using namespace mlir;
using namespace mlir::asp;

/// Imports a node whose result has the element type of its first input.
static LogicalResult mapInputs(Node &node, GraphBuilder &builder,
                               Payload payload, SizeRule rule = {}) {
  return node.setOutput(
      builder.map(node[0].elementType, node.getInputs(), payload, rule));
}

/// Imports a function of one float, and rounds only its result.
static LogicalResult
mapWidened(Node &node, GraphBuilder &builder,
           function_ref<Value(ScalarBuilder &, Value)> function) {
  Type type = node[0].elementType, wide = getAccumulatorType(type);
  return mapInputs(node, builder, [&](ScalarBuilder &b, ValueRange x) {
    return b.convert(function(b, b.convert(x[0], type, wide)), wide, type);
  });
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

template <Value (ScalarBuilder::*combine)(Value, Value), typename Rule>
static LogicalResult importArithmetic(Node &node, GraphBuilder &builder) {
  return mapInputs(
      node, builder,
      [](ScalarBuilder &b, ValueRange x) {
        return llvm::accumulate(
            x.drop_front(), x[0],
            [&](Value lhs, Value rhs) { return (b.*combine)(lhs, rhs); });
      },
      [](ArrayRef<Size> x) {
        return llvm::accumulate(x.drop_front(), x[0], Rule());
      });
}

template <Value (ScalarBuilder::*combine)(Value, Value, Type),
          Size (SizeSolver::*rule)(const Size &, const Size &)>
static LogicalResult importExtremum(Node &node, GraphBuilder &builder) {
  return mapInputs(
      node, builder,
      [&](ScalarBuilder &b, ValueRange x) {
        return llvm::accumulate(
            x.drop_front(), x[0], [&](Value lhs, Value rhs) {
              return (b.*combine)(lhs, rhs, node[0].elementType);
            });
      },
      [&](ArrayRef<Size> x) {
        return llvm::accumulate(x.drop_front(), x[0],
                                std::bind_front(rule, &builder.sizes));
      });
}

/// Divides integers toward zero without ever trapping.
static Value divideIntegers(ScalarBuilder &b, Value lhs, Value rhs, Type type,
                            const Twine &message) {
  Value zero = b.constant(rhs, 0), one = b.constant(rhs, 1);
  Value isValid =
      b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ne, rhs, zero);
  b.check(isValid, message);
  Value divisor = b.select(isValid, rhs, one);
  if (isUnsigned(type))
    return b.createOrFold<arith::DivUIOp>(lhs, divisor);
  // Dividing the lowest integer by -1 traps too.
  Value negates = b.compare(Comparison::Equal, rhs, b.constant(rhs, -1), type);
  divisor = b.select(negates, one, divisor);
  Value quotient = b.createOrFold<arith::DivSIOp>(lhs, divisor);
  return b.select(negates, b.sub(zero, lhs), quotient);
}

static LogicalResult importDiv(Node &node, GraphBuilder &builder) {
  Type type = node[0].elementType;
  std::string message = builder.getMessage("integer division by zero");
  return mapInputs(
      node, builder,
      [&](ScalarBuilder &b, ValueRange x) {
        return type.isFloat() ? b.div(x[0], x[1])
                              : divideIntegers(b, x[0], x[1], type, message);
      },
      [&](ArrayRef<Size> x) -> std::optional<Size> {
        if (!builder.sizes.isAtMost(0, x[1]) ||
            failed(builder.sizes.assumeAtMost(1, x[1], message)))
          return std::nullopt;
        return builder.sizes.getQuotient(x[0], x[1]);
      });
}

/// The exponent, if it is a constant for which multiplying is as accurate.
static std::optional<int> getSmallExponent(const Tensor &exponent) {
  if (!exponent.splat)
    return std::nullopt;
  double value = exponent.elementType.isFloat()
                     ? cast<FloatAttr>(exponent.splat).getValueAsDouble()
                     : cast<IntegerAttr>(exponent.splat)
                           .getValue()
                           .roundToDouble(!isUnsigned(exponent.elementType));
  if (value < 0 || value > 4 || value != std::floor(value))
    return std::nullopt;
  return static_cast<int>(value);
}

static LogicalResult importPow(Node &node, GraphBuilder &builder) {
  Type type = node[0].elementType, exponentType = node[1].elementType;
  if (std::optional<int> exponent = getSmallExponent(node[1]))
    return mapInputs(node, builder, [&](ScalarBuilder &b, ValueRange x) {
      Value power = *exponent == 0 ? b.constant(x[0], 1) : x[0];
      for (int i = 1; i < *exponent; ++i)
        power = b.mul(power, x[0]);
      return power;
    });

  Type wide = type.isFloat() ? getAccumulatorType(type) : builder.getF64Type();
  return mapInputs(node, builder, [&](ScalarBuilder &b, ValueRange x) {
    Value base = b.convert(x[0], type, wide);
    Value exponent = b.convert(x[1], exponentType, wide);
    return b.convert(b.createOrFold<math::PowFOp>(base, exponent), wide, type);
  });
}

static LogicalResult importNeg(Node &node, GraphBuilder &builder) {
  return mapInputs(
      node, builder,
      [](ScalarBuilder &b, ValueRange x) {
        return x[0].getType().isFloat() ? b.createOrFold<arith::NegFOp>(x[0])
                                        : b.sub(b.constant(x[0], 0), x[0]);
      },
      [](ArrayRef<Size> x) { return x[0] * -1; });
}

static LogicalResult importAbs(Node &node, GraphBuilder &builder) {
  Type type = node[0].elementType;
  if (isUnsigned(type))
    return node.setOutput(node[0]);
  return mapInputs(
      node, builder,
      [&](ScalarBuilder &b, ValueRange x) {
        if (type.isFloat())
          return b.createOrFold<math::AbsFOp>(x[0]);
        return b.max(x[0], b.sub(b.constant(x[0], 0), x[0]), type);
      },
      [&](ArrayRef<Size> x) { return builder.sizes.getMax(x[0], x[0] * -1); });
}

static LogicalResult importReciprocal(Node &node, GraphBuilder &builder) {
  return mapInputs(node, builder, [](ScalarBuilder &b, ValueRange x) {
    return b.div(b.constant(x[0], 1), x[0]);
  });
}

template <typename OpTy>
static LogicalResult importMath(Node &node, GraphBuilder &builder) {
  return mapWidened(node, builder, [](ScalarBuilder &b, Value x) {
    return b.createOrFold<OpTy>(x);
  });
}

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

static Value sigmoid(ScalarBuilder &b, Value x) {
  Value one = b.constant(x, 1);
  Value exp = b.createOrFold<math::ExpOp>(b.createOrFold<arith::NegFOp>(x));
  return b.div(one, b.add(exp, one));
}

static LogicalResult importSigmoid(Node &node, GraphBuilder &builder) {
  return mapWidened(node, builder, sigmoid);
}

static LogicalResult importSwish(Node &node, GraphBuilder &builder) {
  float alpha = node.getFloat("alpha").value_or(1);
  return mapWidened(node, builder, [&](ScalarBuilder &b, Value x) {
    return b.mul(x, sigmoid(b, b.mul(x, b.constant(x, alpha))));
  });
}

static Value hardSigmoid(ScalarBuilder &b, Value x, double alpha, double beta) {
  Value line = b.add(b.mul(x, b.constant(x, alpha)), b.constant(x, beta));
  return b.max(b.min(line, b.constant(x, 1), x.getType()), b.constant(x, 0),
               x.getType());
}

static LogicalResult importHardSigmoid(Node &node, GraphBuilder &builder) {
  float alpha = node.getFloat("alpha").value_or(0.2f);
  float beta = node.getFloat("beta").value_or(0.5f);
  return mapWidened(node, builder, [&](ScalarBuilder &b, Value x) {
    return hardSigmoid(b, x, alpha, beta);
  });
}

static LogicalResult importHardSwish(Node &node, GraphBuilder &builder) {
  return mapWidened(node, builder, [](ScalarBuilder &b, Value x) {
    return b.mul(x, hardSigmoid(b, x, 1.0 / 6, 0.5));
  });
}

static LogicalResult importRelu(Node &node, GraphBuilder &builder) {
  return mapInputs(node, builder, [&](ScalarBuilder &b, ValueRange x) {
    return b.max(x[0], b.constant(x[0], 0), node[0].elementType);
  });
}

static LogicalResult importLeakyRelu(Node &node, GraphBuilder &builder) {
  float alpha = node.getFloat("alpha").value_or(0.01f);
  return mapWidened(node, builder, [&](ScalarBuilder &b, Value x) {
    Value isNegative =
        b.compare(Comparison::Less, x, b.constant(x, 0), x.getType());
    return b.select(isNegative, b.mul(x, b.constant(x, alpha)), x);
  });
}

static LogicalResult importGelu(Node &node, GraphBuilder &builder) {
  StringRef approximate = node.getString("approximate").value_or("none");
  if (approximate != "none" && approximate != "tanh")
    return builder.emitError()
           << "unknown approximation '" << approximate << "'";
  return mapWidened(node, builder, [&](ScalarBuilder &b, Value x) {
    auto scale = [&](Value value, double factor) {
      return b.mul(value, b.constant(x, factor));
    };
    Value erf;
    if (approximate == "tanh") {
      Value cubic = b.add(x, scale(b.mul(b.mul(x, x), x), 0.044715));
      erf = b.createOrFold<math::TanhOp>(
          scale(cubic, std::sqrt(2 / std::numbers::pi)));
    } else {
      erf = b.createOrFold<math::ErfOp>(scale(x, 1 / std::numbers::sqrt2));
    }
    Value gate = b.add(erf, b.constant(x, 1));
    return b.mul(scale(x, 0.5), gate);
  });
}

static LogicalResult importClip(Node &node, GraphBuilder &builder) {
  SmallVector<Tensor, 3> operands = {node[0]};
  for (size_t index : {1, 2}) {
    if (!node.hasInput(index))
      continue;
    if (getProduct(node[index].shape) != 1)
      return builder.emitError()
             << "bounds must be scalars, but got " << node[index].getType();
    operands.push_back(builder.reshape(node[index], {}));
  }
  Type type = node[0].elementType;
  return node.setOutput(
      builder.map(type, operands, [&](ScalarBuilder &b, ValueRange x) {
        Value result = node.hasInput(1) ? b.max(x[0], x[1], type) : x[0];
        return node.hasInput(2) ? b.min(result, x.back(), type) : result;
      }));
}

//===----------------------------------------------------------------------===//
// Comparisons and logic
//===----------------------------------------------------------------------===//

/// The outcome of a comparison of sizes, if it is always the same.
static std::optional<bool> decide(const SizeSolver &sizes,
                                  Comparison comparison, const Size &lhs,
                                  const Size &rhs) {
  auto choose = [](bool isTrue, bool isFalse) {
    return isTrue || isFalse ? std::optional(isTrue) : std::nullopt;
  };
  switch (comparison) {
  case Comparison::Equal:
    return choose(lhs == rhs, sizes.isLess(lhs, rhs) || sizes.isLess(rhs, lhs));
  case Comparison::Less:
    return choose(sizes.isLess(lhs, rhs), sizes.isAtMost(rhs, lhs));
  case Comparison::LessOrEqual:
    return choose(sizes.isAtMost(lhs, rhs), sizes.isLess(rhs, lhs));
  case Comparison::Greater:
    return decide(sizes, Comparison::Less, rhs, lhs);
  case Comparison::GreaterOrEqual:
    return decide(sizes, Comparison::LessOrEqual, rhs, lhs);
  }
  llvm_unreachable("unknown comparison");
}

template <Comparison comparison>
static LogicalResult importComparison(Node &node, GraphBuilder &builder) {
  return node.setOutput(builder.map(
      builder.getI1Type(), node.getInputs(),
      [&](ScalarBuilder &b, ValueRange x) {
        return b.compare(comparison, x[0], x[1], node[0].elementType);
      },
      [&](ArrayRef<Size> x) -> std::optional<Size> {
        return decide(builder.sizes, comparison, x[0], x[1]);
      }));
}

static LogicalResult importIsNaN(Node &node, GraphBuilder &builder) {
  return node.setOutput(builder.map(
      builder.getI1Type(), node[0], [](ScalarBuilder &b, ValueRange x) {
        return b.createOrFold<arith::CmpFOp>(arith::CmpFPredicate::UNO, x[0],
                                             x[0]);
      }));
}

template <typename OpTy>
static LogicalResult importLogic(Node &node, GraphBuilder &builder) {
  return mapInputs(node, builder, [](ScalarBuilder &b, ValueRange x) {
    return b.createOrFold<OpTy>(x[0], x[1]);
  });
}

static LogicalResult importNot(Node &node, GraphBuilder &builder) {
  return mapInputs(node, builder, [](ScalarBuilder &b, ValueRange x) {
    return b.createOrFold<arith::XOrIOp>(x[0], b.constant(x[0], 1));
  });
}

static LogicalResult importWhere(Node &node, GraphBuilder &builder) {
  if (node[1].elementType != node[2].elementType)
    return builder.emitError()
           << "cannot choose between " << node[1].elementType << " and "
           << node[2].elementType;
  return node.setOutput(builder.map(
      node[1].elementType, node.getInputs(),
      [](ScalarBuilder &b, ValueRange x) { return b.select(x[0], x[1], x[2]); },
      // Known booleans are always constants.
      [](ArrayRef<Size> x) { return x[0] == 0 ? x[2] : x[1]; }));
}

//===----------------------------------------------------------------------===//
// Casts
//===----------------------------------------------------------------------===//

static LogicalResult convertTo(Node &node, GraphBuilder &builder, Type type) {
  FailureOr<Narrowing> narrowing = node.getNarrowing();
  if (failed(narrowing))
    return failure();
  return node.setOutput(builder.convert(node[0], type, *narrowing));
}

static LogicalResult importCast(Node &node, GraphBuilder &builder) {
  std::optional<int64_t> to = node.getInt("to");
  if (!to)
    return builder.emitError() << "needs the integer attribute 'to'";
  FailureOr<Type> type = node.getElementType(*to);
  return failed(type) ? failure() : convertTo(node, builder, *type);
}

static LogicalResult importCastLike(Node &node, GraphBuilder &builder) {
  return convertTo(node, builder, node[1].elementType);
}

void asp::addElementwiseOps(OpTable &table) {
  using enum TypeClass;
  using enum Comparison;
  using B = ScalarBuilder;
  constexpr unsigned kMany = OpImporter::kVariadic;
  auto add = [&](StringRef name, decltype(OpImporter::import) import,
                 unsigned minInputs, unsigned maxInputs, TypeClass types) {
    table[name] = {import, minInputs, maxInputs, types, /*isHomogeneous=*/true};
  };

  add("Add", importArithmetic<&B::add, std::plus<>>, 2, 2, Number);
  add("Sub", importArithmetic<&B::sub, std::minus<>>, 2, 2, Number);
  add("Mul", importArithmetic<&B::mul, std::multiplies<>>, 2, 2, Number);
  add("Sum", importArithmetic<&B::add, std::plus<>>, 1, kMany, Number);
  add("Min", importExtremum<&B::min, &SizeSolver::getMin>, 1, kMany, Number);
  add("Max", importExtremum<&B::max, &SizeSolver::getMax>, 1, kMany, Number);
  add("Div", importDiv, 2, 2, Number);
  add("Neg", importNeg, 1, 1, Number);
  add("Abs", importAbs, 1, 1, Number);
  add("Reciprocal", importReciprocal, 1, 1, Float);
  add("Sqrt", importMath<math::SqrtOp>, 1, 1, Float);
  add("Exp", importMath<math::ExpOp>, 1, 1, Float);
  add("Log", importMath<math::LogOp>, 1, 1, Float);
  add("Sin", importMath<math::SinOp>, 1, 1, Float);
  add("Cos", importMath<math::CosOp>, 1, 1, Float);
  add("Floor", importMath<math::FloorOp>, 1, 1, Float);
  add("Ceil", importMath<math::CeilOp>, 1, 1, Float);
  add("Erf", importMath<math::ErfOp>, 1, 1, Float);
  add("Tanh", importMath<math::TanhOp>, 1, 1, Float);
  table["Pow"] = {importPow, 2, 2, Number};

  add("Sigmoid", importSigmoid, 1, 1, Float);
  add("Swish", importSwish, 1, 1, Float);
  add("HardSigmoid", importHardSigmoid, 1, 1, Float);
  add("HardSwish", importHardSwish, 1, 1, Float);
  add("Relu", importRelu, 1, 1, Number);
  add("LeakyRelu", importLeakyRelu, 1, 1, Float);
  add("Gelu", importGelu, 1, 1, Float);
  add("Clip", importClip, 1, 3, Number);

  add("Equal", importComparison<Equal>, 2, 2, Any);
  add("Less", importComparison<Less>, 2, 2, Number);
  add("LessOrEqual", importComparison<LessOrEqual>, 2, 2, Number);
  add("Greater", importComparison<Greater>, 2, 2, Number);
  add("GreaterOrEqual", importComparison<GreaterOrEqual>, 2, 2, Number);
  add("IsNaN", importIsNaN, 1, 1, Float);
  add("And", importLogic<arith::AndIOp>, 2, 2, Boolean);
  add("Or", importLogic<arith::OrIOp>, 2, 2, Boolean);
  add("Xor", importLogic<arith::XOrIOp>, 2, 2, Boolean);
  add("Not", importNot, 1, 1, Boolean);
  table["Where"] = {importWhere, 3, 3, Boolean};

  table["Cast"] = {importCast, 1, 1};
  table["CastLike"] = {importCastLike, 2, 2};
  table["Cast"].takesNarrowCodes = table["CastLike"].takesNarrowCodes = true;
}
