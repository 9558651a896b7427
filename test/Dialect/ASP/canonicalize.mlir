// RUN: sparse-opt %s --canonicalize --cse | FileCheck %s

!T = tensor<2x2xf32>
!M = tensor<2x2xi1>
#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>

// CHECK-LABEL: func @trivial_masks
// CHECK: %[[ZERO:.*]] = arith.constant dense<0.000000e+00>
// CHECK: return %arg0, %[[ZERO]], %[[ZERO]], %[[ZERO]]
func.func @trivial_masks(%x: !T, %m: !M) -> (!T, !T, !T, !T) {
  %all = arith.constant dense<true> : !M
  %none = arith.constant dense<false> : !M
  %zero = arith.constant dense<0.0> : !T
  %0 = asp.elementwise_mul %x, %all : !T
  %1 = asp.elementwise_mul %x, %none : !T
  %2 = asp.elementwise_mul %zero, %m : !T
  return %0, %1, %2, %zero : !T, !T, !T, !T
}

// CHECK-LABEL: func @unfoldable_masks
// CHECK-COUNT-2: asp.elementwise_mul
func.func @unfoldable_masks(%x: tensor<2xf32>, %m: !M) -> (!T, tensor<2xf32>) {
  %negative_zero = arith.constant dense<-0.0> : !T
  %0 = asp.elementwise_mul %negative_zero, %m : !T
  %some = arith.constant dense<[true, false]> : tensor<2xi1>
  %1 = asp.elementwise_mul %x, %some : tensor<2xf32>
  return %0, %1 : !T, tensor<2xf32>
}

// CHECK-LABEL: func @constants
// CHECK-NEXT: dense<{{\[\[}}0.000000e+00, 0.000000e+00], [-2.000000e+00, 0.000000e+00]]>
func.func @constants() -> !T {
  %x = arith.constant dense<[[0x7FC00000, -1.0], [-2.0, 0x7F800000]]> : !T
  %m = arith.constant dense<[[false, false], [true, false]]> : !M
  %0 = asp.elementwise_mul %x, %m : !T
  return %0 : !T
}

// CHECK-LABEL: func @repeated_mask
// CHECK-NEXT: %[[ONCE:.*]] = asp.elementwise_mul %arg0, %arg1
// CHECK-NEXT: asp.elementwise_mul %[[ONCE]], %arg2
func.func @repeated_mask(%x: !T, %m: !M, %other: !M) -> !T {
  %0 = asp.elementwise_mul %x, %m : !T
  %1 = asp.elementwise_mul %0, %m : !T
  %2 = asp.elementwise_mul %1, %other : !T
  return %2 : !T
}

// CHECK-LABEL: func @product_masks
// CHECK: %[[MASKED:.*]] = asp.elementwise_mul
// CHECK: asp.masked_matmul ins(%arg0, %arg1 : {{[^)]*}}) outs
// CHECK: asp.masked_matmul ins(%arg0, %arg1 : {{[^)]*}}) mask(%arg2
// CHECK: asp.masked_matmul ins(%arg0, %[[MASKED]] : {{[^)]*}}) mask(%arg3
func.func @product_masks(%x: !T, %w: !T, %m: !M, %other: !M) -> (!T, !T, !T) {
  %all = arith.constant dense<true> : !M
  %masked = asp.elementwise_mul %w, %m : !T
  %0 = asp.masked_matmul ins(%x, %w : !T, !T) mask(%all : !M) outs(%x : !T)
      {indexing_maps = [#mk, #kn, #kn, #mn]}
  %1 = asp.masked_matmul ins(%x, %masked : !T, !T) outs(%x : !T)
      {indexing_maps = [#mk, #kn, #mn]}
  %2 = asp.masked_matmul ins(%x, %masked : !T, !T) mask(%other : !M) outs(%x : !T)
      {indexing_maps = [#mk, #kn, #kn, #mn]}
  return %0, %1, %2 : !T, !T, !T
}

asp.param mutable @state : !T = dense<1.0> : !T

// CHECK-LABEL: func @reads_merge_up_to_an_assignment
// CHECK-NEXT: %[[BEFORE:.*]] = asp.read
// CHECK-NEXT: asp.assign
// CHECK-NEXT: %[[AFTER:.*]] = asp.read
// CHECK-NEXT: return %[[BEFORE]], %[[BEFORE]], %[[AFTER]]
func.func @reads_merge_up_to_an_assignment(%x: !T) -> (!T, !T, !T) {
  %0 = asp.read @state : !T
  %1 = asp.read @state : !T
  asp.assign @state = %x : !T
  %2 = asp.read @state : !T
  %unused = asp.masked_matmul ins(%x, %2 : !T, !T) outs(%x : !T)
      {indexing_maps = [#mk, #kn, #mn]}
  return %0, %1, %2 : !T, !T, !T
}
