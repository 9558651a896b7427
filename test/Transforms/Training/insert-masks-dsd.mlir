// RUN: sparse-opt %s --asp-insert-masks="all-parameters mask-gradients" --asp-verify-masks -o %t
// RUN: FileCheck %s < %t
// RUN: sparse-opt %t --asp-insert-masks="all-parameters mask-gradients" | diff - %t
// RUN: sparse-opt %t --asp-form-kernels | FileCheck %s --check-prefix=FUSED

// CHECK: asp.param mutable @w.asp_mask : tensor<2xi1> = dense<true>
// CHECK: %[[G:.*]] = asp.elementwise_mul %arg0
// CHECK: asp.clip_scale %[[G]]
// CHECK: asp.momentum %{{.*}}, %[[G]]
// CHECK-COUNT-2: asp.elementwise_mul

// FUSED: %[[NEXT:.*]]:2 = linalg.generic
// FUSED: asp.assign @w = %[[NEXT]]#0
// FUSED: asp.assign @v = %[[NEXT]]#1
asp.param mutable @w : tensor<2xf32> = dense<1.0> : tensor<2xf32>
asp.param mutable @v : tensor<2xf32> = dense<0.0> : tensor<2xf32>
func.func @step(%g: tensor<2xf32>, %rate: tensor<f32>) {
  %scale = asp.clip_scale %g {max_norm = 1.0} : tensor<2xf32>
  %w = asp.read @w : tensor<2xf32>
  %v = asp.read @v : tensor<2xf32>
  %next:2 = asp.momentum %w, %g state(%v) rate(%rate) scale(%scale) {rate_in_velocity} : tensor<2xf32>
  asp.assign @w = %next#0 : tensor<2xf32>
  asp.assign @v = %next#1 : tensor<2xf32>
  return
}
