// RUN: sparse-opt %s --asp-raise-matmuls --asp-raise-layers --mlir-print-local-scope \
// RUN:   | FileCheck %s

!X = tensor<?x8xf32>
!R = tensor<?xf32>
!V = tensor<8xf32>

// Named ops, and a batch size that is taken from an intermediate result.
// CHECK-LABEL: func @rms_norm
// CHECK-NOT: linalg
// CHECK: %[[Y:.*]] = asp.norm rms ins(%arg0 : tensor<?x8xf32>) scale(%arg1 : tensor<8xf32>)
// CHECK-SAME: epsilon = 0.000000e+00
// CHECK-NEXT: return %[[Y]]
func.func @rms_norm(%x: !X, %g: !V) -> !X {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %eight = arith.constant 8.0 : f32
  %squares = linalg.square ins(%x : !X) outs(%x : !X) -> !X
  %n = tensor.dim %squares, %c0 : !X
  %rows = tensor.empty(%n) : !R
  %all = tensor.empty(%n) : !X
  %zeros = linalg.fill ins(%zero : f32) outs(%rows : !R) -> !R
  %sum = linalg.reduce { arith.addf } ins(%squares : !X) outs(%zeros : !R) dimensions = [1]
  %length = linalg.fill ins(%eight : f32) outs(%rows : !R) -> !R
  %mean = linalg.div ins(%sum, %length : !R, !R) outs(%rows : !R) -> !R
  %inverse = linalg.rsqrt ins(%mean : !R) outs(%rows : !R) -> !R
  %factor = linalg.broadcast ins(%inverse : !R) outs(%all : !X) dimensions = [1]
  %unit = linalg.mul ins(%x, %factor : !X, !X) outs(%all : !X) -> !X
  %scale = linalg.broadcast ins(%g : !V) outs(%all : !X) dimensions = [0]
  %y = linalg.mul ins(%unit, %scale : !X, !X) outs(%all : !X) -> !X
  return %y : !X
}

!T = tensor<8x8xf32>

// CHECK-LABEL: func @attention
// CHECK-NOT: linalg
// CHECK: %[[Y:.*]] = asp.attention ins(%arg0, %arg1, %arg2 : {{.*}} bias(%arg3 : tensor<8xf32>)
// CHECK-SAME: -> (d0, d2)>, {{.*}} -> (d1, d2)>, {{.*}} -> (d1, d3)>, {{.*}} -> (d1)>, {{.*}} -> (d3, d0)>]
// CHECK-SAME: scale = 2.500000e-01
// CHECK-NEXT: return %[[Y]]
func.func @attention(%q: !T, %k: !T, %v: !T, %padding: !V) -> !T {
  %zero = arith.constant dense<0.0> : !T
  %four = arith.constant dense<4.0> : !T
  %empty = tensor.empty() : !T
  %kt = linalg.transpose ins(%k : !T) outs(%empty : !T) permutation = [1, 0]
  %0 = linalg.matmul ins(%q, %kt : !T, !T) outs(%zero : !T) -> !T
  %1 = linalg.div ins(%0, %four : !T, !T) outs(%empty : !T) -> !T
  %bias = linalg.broadcast ins(%padding : !V) outs(%empty : !T) dimensions = [0]
  %2 = linalg.add ins(%bias, %1 : !T, !T) outs(%empty : !T) -> !T
  %3 = linalg.softmax dimension(1) ins(%2 : !T) outs(%empty : !T) -> !T
  %4 = linalg.matmul ins(%3, %v : !T, !T) outs(%zero : !T) -> !T
  %5 = linalg.transpose ins(%4 : !T) outs(%empty : !T) permutation = [1, 0]
  return %5 : !T
}

// CHECK-LABEL: func @attention_weights_are_returned
// CHECK-NOT: asp.attention
func.func @attention_weights_are_returned(%q: !T, %k: !T, %v: !T) -> (!T, !T) {
  %zero = arith.constant dense<0.0> : !T
  %0 = linalg.matmul ins(%q, %k : !T, !T) outs(%zero : !T) -> !T
  %1 = linalg.softmax dimension(1) ins(%0 : !T) outs(%zero : !T) -> !T
  %2 = linalg.matmul ins(%1, %v : !T, !T) outs(%zero : !T) -> !T
  return %2, %1 : !T, !T
}

asp.param @w : !T = dense<1.0> : !T

// CHECK-LABEL: func @softmax_between_layers
// CHECK-NOT: asp.attention
func.func @softmax_between_layers(%x: !T) -> !T {
  %zero = arith.constant dense<0.0> : !T
  %w = asp.read @w : !T
  %0 = linalg.matmul ins(%x, %w : !T, !T) outs(%zero : !T) -> !T
  %1 = linalg.softmax dimension(1) ins(%0 : !T) outs(%zero : !T) -> !T
  %2 = linalg.matmul ins(%1, %w : !T, !T) outs(%zero : !T) -> !T
  return %2 : !T
}

!D = tensor<8x8xf64>

// CHECK-LABEL: func @double_precision
// CHECK-NOT: asp.attention
func.func @double_precision(%q: !D, %k: !D, %v: !D) -> !D {
  %zero = arith.constant dense<0.0> : !D
  %0 = linalg.matmul ins(%q, %k : !D, !D) outs(%zero : !D) -> !D
  %1 = linalg.softmax dimension(1) ins(%0 : !D) outs(%zero : !D) -> !D
  %2 = linalg.matmul ins(%1, %v : !D, !D) outs(%zero : !D) -> !D
  return %2 : !D
}

// CHECK-LABEL: func @cleared_nans
// CHECK: %[[RESULT:.*]] = asp.attention
// CHECK: linalg.generic {{.*}} ins(%[[RESULT]] :
// CHECK: arith.cmpf uno
// CHECK: arith.select
func.func @cleared_nans(%q: !T, %k: !T, %v: !T) -> !T {
  %zero = arith.constant dense<0.0> : !T
  %scalar = arith.constant 0.0 : f32
  %0 = linalg.matmul ins(%q, %k : !T, !T) outs(%zero : !T) -> !T
  %1 = linalg.softmax dimension(1) ins(%0 : !T) outs(%zero : !T) -> !T
  %2 = linalg.map ins(%1 : !T) outs(%zero : !T) (%x: f32, %out: f32) {
    %nan = arith.cmpf uno, %x, %x : f32
    %cleared = arith.select %nan, %scalar, %x : f32
    linalg.yield %cleared : f32
  }
  %3 = linalg.matmul ins(%2, %v : !T, !T) outs(%zero : !T) -> !T
  return %3 : !T
}
