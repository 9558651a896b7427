// RUN: sparse-opt %s --asp-raise-matmuls --split-input-file --mlir-print-local-scope \
// RUN:     --allow-unregistered-dialect | FileCheck %s

!T = tensor<4x4xf32>
asp.param @w : !T = dense<1.0> : !T

// CHECK-LABEL: func @transposed_weight_on_the_left
// CHECK-NEXT: %[[W:.*]] = asp.read @w
// CHECK-NEXT: %[[EMPTY:.*]] = tensor.empty
// CHECK-NEXT: %[[Y:.*]] = asp.masked_matmul ins(%arg0, %[[W]] : {{.*}} outs(%[[EMPTY]]
// CHECK-SAME: -> (d2, d1)>, {{.*}} -> (d2, d0)>, {{.*}} -> (d0, d1)>]
// CHECK-NEXT: "other.op"(%[[Y]])
func.func @transposed_weight_on_the_left(%x: !T) {
  %w = asp.read @w : !T
  %empty = tensor.empty() : !T
  %t = linalg.transpose ins(%w : !T) outs(%empty : !T) permutation = [1, 0]
  %zero = arith.constant 0.0 : f32
  %init = linalg.fill ins(%zero : f32) outs(%empty : !T) -> !T
  %0 = linalg.matmul ins(%t, %x : !T, !T) outs(%init : !T) -> !T
  "other.op"(%0) : (!T) -> ()
  return
}

!B = tensor<?x4x4xf32>

// CHECK-LABEL: func @broadcast_weight_and_initial_value
// CHECK-NOT: linalg.broadcast
// CHECK: %[[SUM:.*]] = asp.masked_matmul {{.*}} : tensor<?x4x4xf32>, tensor<4x4xf32>)
// CHECK: linalg.generic {{.*}} ins(%[[SUM]], %arg1 :
// CHECK: arith.addf
func.func @broadcast_weight_and_initial_value(%x: !B, %init: !B) -> !B {
  %w = asp.read @w : !T
  %b = linalg.broadcast ins(%w : !T) outs(%init : !B) dimensions = [0]
  %0 = linalg.batch_matmul ins(%x, %b : !B, !B) outs(%init : !B) -> !B
  return %0 : !B
}

!U = tensor<1x4x4xf32>

// CHECK-LABEL: func @unsqueezed_weight
// CHECK: %[[W:.*]] = asp.read @w
// CHECK: asp.masked_matmul ins(%arg0, %[[W]] :
func.func @unsqueezed_weight(%x: !U) -> !U {
  %w = asp.read @w : !T
  %u = tensor.expand_shape %w [[0, 1], [2]] output_shape [1, 4, 4] : !T into !U
  %init = arith.constant dense<0.0> : !U
  %0 = linalg.batch_matmul ins(%x, %u : !U, !U) outs(%init : !U) -> !U
  return %0 : !U
}

#mk = affine_map<(m, n, k) -> (m, k)>
#nk = affine_map<(m, n, k) -> (n, k)>
#mn = affine_map<(m, n, k) -> (m, n)>
#product = {indexing_maps = [#mk, #nk, #mn],
            iterator_types = ["parallel", "parallel", "reduction"]}
!H = tensor<4x4xf16>

// CHECK-LABEL: func @activations
// CHECK-NOT: linalg
// CHECK: %[[FIRST:.*]] = asp.masked_matmul ins(%arg0, %arg1 : tensor<4x4xf16>, tensor<4x4xf16>) outs(%{{.*}} : tensor<4x4xf32>)
// CHECK: asp.masked_matmul ins(%[[FIRST]], %arg2 :
func.func @activations(%a: !H, %b: !H, %c: !T) -> !T {
  %init = arith.constant dense<0.0> : !T
  %0 = linalg.contract indexing_maps = [#mk, #nk, #mn]
      ins(%a, %b : !H, !H) outs(%init : !T) -> !T
  %1 = linalg.generic #product ins(%0, %c : !T, !T) outs(%init : !T) {
  ^bb0(%x: f32, %y: f32, %sum: f32):
    %2 = math.fma %x, %y, %sum : f32
    linalg.yield %2 : f32
  } -> !T
  return %1 : !T
}

!I = tensor<4x4xi32>

// CHECK-LABEL: func @not_contractions
// CHECK-NOT: asp.masked_matmul
// CHECK: return
func.func @not_contractions(%a: !T, %i: !I, %m: memref<4x4xf32>, %v: tensor<4xf32>,
                            %s: tensor<f32>) -> (!I, !T, !T, tensor<f32>) {
  %integers = linalg.matmul ins(%i, %i : !I, !I) outs(%i : !I) -> !I
  linalg.matmul ins(%m, %m : memref<4x4xf32>, memref<4x4xf32>) outs(%m : memref<4x4xf32>)
  %maximum = linalg.generic #product ins(%a, %a : !T, !T) outs(%a : !T) {
  ^bb0(%x: f32, %y: f32, %best: f32):
    %0 = arith.mulf %x, %y : f32
    %1 = arith.maximumf %best, %0 : f32
    linalg.yield %1 : f32
  } -> !T
  %recurrence = linalg.generic #product ins(%a, %a : !T, !T) outs(%a : !T) {
  ^bb0(%x: f32, %y: f32, %sum: f32):
    %0 = arith.addf %x, %sum : f32
    %1 = math.fma %0, %y, %sum : f32
    linalg.yield %1 : f32
  } -> !T
  %squares = linalg.dot ins(%v, %v : tensor<4xf32>, tensor<4xf32>)
      outs(%s : tensor<f32>) -> tensor<f32>
  return %integers, %maximum, %recurrence, %squares : !I, !T, !T, tensor<f32>
}

// -----

!T = tensor<1x1xf32>

// CHECK: asp.param @tied : tensor<1x1xf32> = dense_resource<tied>
// CHECK-NEXT: asp.param @weight1 : tensor<1x1xf32> = dense<2.000000e+00>
// CHECK-NEXT: func @constants
// CHECK: asp.read @tied
// CHECK: asp.read @weight1
// CHECK: arith.constant dense_resource<elided>
func.func @constants(%x: !T) -> !T {
  %a = arith.constant dense_resource<tied> : !T
  %0 = linalg.matmul ins(%x, %a : !T, !T) outs(%x : !T) -> !T
  %b = arith.constant dense<2.0> : !T
  %1 = linalg.matmul ins(%b, %0 : !T, !T) outs(%x : !T) -> !T
  %c = arith.constant dense_resource<elided> : !T
  %2 = linalg.matmul ins(%1, %c : !T, !T) outs(%x : !T) -> !T
  return %2 : !T
}

// CHECK-LABEL: func @other_use
// CHECK-NEXT: asp.read @tied
func.func @other_use() -> !T {
  %a = arith.constant dense_resource<tied> : !T
  return %a : !T
}

{-# dialect_resources: {builtin: {tied: "0x040000000000803F"}} #-}

// -----

!T = tensor<4x4xf32>
#each = affine_map<(i, j) -> (i, j)>
#traits = {indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]}

// A factor is no weight if its payload also reads an activation, whether from
// around it or from its destination.
// CHECK-LABEL: func @activations_in_payloads
// CHECK: %[[GATHERED:.*]] = linalg.generic
// CHECK: asp.masked_matmul ins(%[[GATHERED]],
// CHECK: %[[SHIFTED:.*]] = linalg.generic
// CHECK: asp.masked_matmul ins(%[[SHIFTED]],
asp.param @w : !T = dense<2.0> : !T
asp.param @rows : tensor<4x4xi64> = dense<1> : tensor<4x4xi64>
func.func @activations_in_payloads(%x: !T) -> (!T, !T) {
  %zero = arith.constant dense<0.0> : !T
  %w = asp.read @w : !T
  %rows = asp.read @rows : tensor<4x4xi64>
  %gathered = linalg.generic #traits ins(%rows : tensor<4x4xi64>) outs(%zero : !T) {
  ^bb0(%row: i64, %out: f32):
    %i = arith.index_cast %row : i64 to index
    %j = linalg.index 1 : index
    %element = tensor.extract %x[%i, %j] : !T
    linalg.yield %element : f32
  } -> !T
  %y = linalg.matmul ins(%w, %gathered : !T, !T) outs(%zero : !T) -> !T
  %shifted = linalg.generic #traits ins(%w : !T) outs(%x : !T) {
  ^bb0(%bias: f32, %out: f32):
    %sum = arith.addf %bias, %out : f32
    linalg.yield %sum : f32
  } -> !T
  %z = linalg.matmul ins(%w, %shifted : !T, !T) outs(%zero : !T) -> !T
  return %y, %z : !T, !T
}
