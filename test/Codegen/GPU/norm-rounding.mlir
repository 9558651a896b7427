// RUN: sparse-opt %s --asp-fuse-norm-rounding | sparse-opt | FileCheck %s
// RUN: sparse-opt %s --asp-fuse-norm-rounding | not sparse-opt --asp-lower-to-cpu 2>&1 | FileCheck %s --check-prefix=CPU
// RUN: sparse-opt %s --asp-fuse-norm-rounding --convert-asp-to-linalg | FileCheck %s --check-prefix=REFERENCE --implicit-check-not=asp.

// REFERENCE: math.sqrt
// REFERENCE: arith.truncf %{{.*}} : f32 to f16

// CPU: 'asp.norm_and_round' op has no kernel for the CPU

#same = affine_map<(i, j) -> (i, j)>
#crossed = affine_map<(i, j) -> (j, i)>

// Only the copy that keeps the layout joins the norm.

// CHECK-LABEL: func @both
// CHECK: %[[WIDE:.*]], %[[NARROW:.*]] = asp.norm_and_round rms ins(%{{.*}} : tensor<8x8xf32>)
// CHECK-SAME: tensor<8x8xf32>, tensor<8x8xf16>) {epsilon = 1.250000e-01 : f32}
// CHECK: %[[CROSSED:.*]] = linalg.generic {{.*}} ins(%[[WIDE]] :
// CHECK: return %[[WIDE]], %[[NARROW]], %[[CROSSED]]
func.func @both(%x: tensor<8x8xf32>) -> (tensor<8x8xf32>, tensor<8x8xf16>, tensor<8x8xf16>) {
  %wide = tensor.empty() : tensor<8x8xf32>
  %narrow = tensor.empty() : tensor<8x8xf16>
  %y = asp.norm rms ins(%x : tensor<8x8xf32>) outs(%wide : tensor<8x8xf32>) {epsilon = 0.125 : f32}
  %a = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%y : tensor<8x8xf32>) outs(%narrow : tensor<8x8xf16>) {
  ^bb0(%in: f32, %out: f16):
    %0 = arith.truncf %in : f32 to f16
    linalg.yield %0 : f16
  } -> tensor<8x8xf16>
  %b = linalg.generic {indexing_maps = [#crossed, #same], iterator_types = ["parallel", "parallel"]}
      ins(%y : tensor<8x8xf32>) outs(%narrow : tensor<8x8xf16>) {
  ^bb0(%in: f32, %out: f16):
    %0 = arith.truncf %in : f32 to f16
    linalg.yield %0 : f16
  } -> tensor<8x8xf16>
  return %y, %a, %b : tensor<8x8xf32>, tensor<8x8xf16>, tensor<8x8xf16>
}
