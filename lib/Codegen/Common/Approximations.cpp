//===- Approximations.cpp - Fast f32 functions ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The coefficients are minimax fits of the relative error.
//
//===----------------------------------------------------------------------===//

#include "sparse-opt/Codegen/Common/Approximations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numbers>

using namespace mlir;
using namespace mlir::asp;

/// Evaluates a polynomial whose coefficients start with the constant term.
static Value emitPolynomial(CodeBuilder &b, Value x,
                            ArrayRef<double> coefficients) {
  Value result = b.floatConstant(x.getType(), coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    result = LLVM::FMulAddOp::create(b, result, x,
                                     b.floatConstant(x.getType(), coefficient));
  return result;
}

/// Gives `bound` where `x` is beyond it. Unlike `arith.minimumf`, which also
/// orders zeros, this is a single instruction everywhere.
static Value emitLimit(CodeBuilder &b, Value x, arith::CmpFPredicate beyond,
                       double bound) {
  Value limit = b.floatConstant(x.getType(), bound);
  return arith::SelectOp::create(b, arith::CmpFOp::create(b, beyond, x, limit),
                                 limit, x);
}

static Value emitClamp(CodeBuilder &b, Value x, double bound) {
  return emitLimit(b, emitLimit(b, x, arith::CmpFPredicate::OGT, bound),
                   arith::CmpFPredicate::OLT, -bound);
}

Value asp::emitErf(CodeBuilder &b, Value x) {
  // From here on erf rounds to one, and the quotient below is no less.
  x = emitClamp(b, x, 3.92);
  Value square = arith::MulFOp::create(b, x, x);
  Value numerator = emitPolynomial(
      b, square,
      {1.12837911, 0.189720154, 0.0514987223, 0.0035811814, 0.000230382517});
  Value denominator =
      emitPolynomial(b, square,
                     {1.0, 0.501467526, 0.112800166, 0.0144267222,
                      0.00105382607, 2.31595714e-05, -1.12209939e-07});
  Value quotient = arith::DivFOp::create(
      b, arith::MulFOp::create(b, x, numerator), denominator);
  return emitClamp(b, quotient, 1.0);
}

Value asp::emitExpOfNonPositive(CodeBuilder &b, Value x) {
  constexpr int kMantissaBits = 23, kExponentBias = 127;
  Type type = x.getType();
  Value exponent = emitLimit(
      b,
      arith::MulFOp::create(b, x, b.floatConstant(type, std::numbers::log2e)),
      arith::CmpFPredicate::OLT, -kExponentBias);

  // This sum rounds the exponent, and leaves it, biased, in the lowest bits.
  Value shifter = b.floatConstant(type, (1 << kMantissaBits) + kExponentBias);
  Value shifted = arith::AddFOp::create(b, exponent, shifter);
  Value fraction = arith::SubFOp::create(
      b, exponent, arith::SubFOp::create(b, shifted, shifter));

  Value distance = arith::ConstantIntOp::create(b, kMantissaBits, 32);
  if (auto vector = dyn_cast<VectorType>(type))
    distance = b.splat(distance, vector.getNumElements());
  Value bits = arith::BitcastOp::create(b, distance.getType(), shifted);
  Value power = arith::BitcastOp::create(
      b, type, arith::ShLIOp::create(b, bits, distance));
  return arith::MulFOp::create(
      b, power,
      emitPolynomial(b, fraction,
                     {1.0, 0.693146978, 0.240222421, 0.0555073375,
                      0.00967151325, 0.00132647277}));
}
