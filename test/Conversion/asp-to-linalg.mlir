// RUN: sparse-opt %s --convert-asp-to-linalg --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=asp.

asp.param @w : tensor<2xf32> = dense_resource<weights> : tensor<2xf32>
asp.param @mask : tensor<2xi1> = dense_resource<bits> : tensor<2xi1>
// CHECK: ml_program.global private mutable @state(dense<0.000000e+00> : tensor<2xf32>)
asp.param mutable @state : tensor<2xf32> = dense<0.0> : tensor<2xf32>

// CHECK-LABEL: func @params
// CHECK: arith.constant dense_resource<weights>
// CHECK: arith.constant dense<[false, true]>
// CHECK: %[[LOADED:.*]] = ml_program.global_load @state
// CHECK: %[[SNAPSHOT:.*]] = bufferization.alloc_tensor() copy(%[[LOADED]])
// CHECK: arith.select
// CHECK: ml_program.global_store @state
// CHECK: return %[[SNAPSHOT]]
func.func @params() -> tensor<2xf32> {
  %w = asp.read @w : tensor<2xf32>
  %mask = asp.read @mask : tensor<2xi1>
  %old = asp.read @state : tensor<2xf32>
  %new = asp.elementwise_mul %w, %mask : tensor<2xf32>
  asp.assign @state = %new : tensor<2xf32>
  return %old : tensor<2xf32>
}

{-# dialect_resources: {builtin: {
  weights: "0x040000000000803F00000040", bits: "0x010000000001"}} #-}

// -----

!P = tensor<2xf32, #asp.packed<bytes = 1>>
// expected-error @below {{is packed for a kernel, so it has no reference lowering}}
asp.param @w : !P = dense_resource<packed> : !P
{-# dialect_resources: {builtin: {packed: "0x0100000000"}} #-}

// -----

!P = tensor<2xf32, #asp.packed<bytes = 1>>
#k = affine_map<(k) -> (k)>
func.func @packed_argument(%x: tensor<2xf32>, %w: !P, %y: tensor<f32>) {
  // expected-error @below {{has no reference lowering}}
  %0 = asp.masked_matmul ins(%x, %w : tensor<2xf32>, !P) outs(%y : tensor<f32>)
      {indexing_maps = [#k, #k, affine_map<(k) -> ()>]}
  return
}
