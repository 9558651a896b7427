// RUN: sparse-opt %s --asp-form-kernels=training --asp-schedule-cpu-kernels=lanes=8 | FileCheck %s
// RUN: sed 's/dense<false>/dense<true>/' %s | not sparse-opt --asp-lower-to-cpu 2>&1 | FileCheck %s --check-prefix=BROKEN

// BROKEN: mask 'w.asp_mask' is marked 2:4, but keeps more than that

asp.param mutable @w : tensor<8x4xf32> = dense<0.0> : tensor<8x4xf32>
asp.param @w.asp_mask : tensor<8x4xi1> = dense<false> : tensor<8x4xi1>

#x = affine_map<(m, n, k) -> (m, k)>
#w = affine_map<(m, n, k) -> (k, n)>
#y = affine_map<(m, n, k) -> (m, n)>
!x = tensor<5x8xf32>
!w = tensor<8x4xf32>
!y = tensor<5x4xf32>

// CHECK-LABEL: func @forward
// CHECK:         %[[W:.*]] = asp.read @w :
// CHECK:         %[[PACKED:.*]] = asp.pack %[[W]] indices(%{{.*}} : tensor<2x14xi16>) outs(%{{.*}} : tensor<8x4xf32, #asp.packed<bytes = 88>>)
// CHECK:         asp.masked_matmul ins(%{{.*}}, %[[PACKED]] {{.*}} sparse = true
func.func @forward(%x: !x, %init: !y) -> !y {
  %w = asp.read @w : !w
  %mask = asp.read @w.asp_mask : tensor<8x4xi1>
  %0 = asp.masked_matmul ins(%x, %w : !x, !w) mask(%mask : tensor<8x4xi1>)
      outs(%init : !y)
      {indexing_maps = [#x, #w, #w, #y], pattern = #asp.pattern<2:4>, group_dim = 2}
  return %0 : !y
}

// The kernel wants the tokens last.
// CHECK-LABEL: func @weight_gradient
// CHECK:         asp.sampled_matmul ins(%{{.*}} : tensor<8x5xf32>, tensor<4x5xf32>)
func.func @weight_gradient(%x: !x, %dy: !y, %mask: tensor<8x4xi1>, %init: !w) -> !w {
  %0 = asp.sampled_matmul ins(%x, %dy : !x, !y) mask(%mask : tensor<8x4xi1>)
      outs(%init : !w)
      {indexing_maps = [#x, #y, #w, #w], pattern = #asp.pattern<2:4>, group_dim = 2}
  return %0 : !w
}
