// RUN: sparse-opt %s --asp-sink-transposes --canonicalize --mlir-print-local-scope | FileCheck %s

#same = affine_map<(a, b, c) -> (a, b, c)>
#swap = affine_map<(a, b, c) -> (a, c, b)>
#product = [affine_map<(b, t, n, k) -> (b, t, k)>,
            affine_map<(b, t, n, k) -> (k, n)>,
            affine_map<(b, t, n, k) -> (b, t, n)>]

// Pooling reads the product's own layout and keeps it. An operand that has the
// other layout stops the transpose.

// CHECK-LABEL: func @pool
// CHECK: %[[Y:.*]] = asp.masked_matmul
// CHECK: %[[INIT:.*]] = linalg.generic {{.*}} ins(%{{.*}} : tensor<2x8x5xf32>) outs(%{{.*}} : tensor<2x5x8xf32>)
// CHECK: %[[POOLED:.*]] = linalg.generic
// CHECK-SAME: (d0, d2 + d3, d1)
// CHECK-SAME: ins(%[[Y]], %{{.*}} : tensor<2x6x8xf32>, tensor<2xf32>) outs(%[[INIT]] :
// CHECK: %[[BACK:.*]] = linalg.generic {{.*}} ins(%[[POOLED]] : tensor<2x5x8xf32>)
// CHECK: linalg.generic {{.*}} ins(%[[BACK]], %{{.*}} : tensor<2x8x5xf32>, tensor<2x8x5xf32>)
func.func @pool(%x: tensor<2x6x4xf32>, %w: tensor<4x8xf32>,
                %other: tensor<2x8x5xf32>) -> tensor<2x8x5xf32> {
  %0 = tensor.empty() : tensor<2x6x8xf32>
  %y = asp.masked_matmul ins(%x, %w : tensor<2x6x4xf32>, tensor<4x8xf32>)
      outs(%0 : tensor<2x6x8xf32>) {indexing_maps = #product}
  %1 = tensor.empty() : tensor<2x8x6xf32>
  %t = linalg.generic {indexing_maps = [#swap, #same],
                       iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%y : tensor<2x6x8xf32>) outs(%1 : tensor<2x8x6xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<2x8x6xf32>
  %window = tensor.empty() : tensor<2xf32>
  %pooled = linalg.generic {
      indexing_maps = [affine_map<(a, b, c, i) -> (a, b, c + i)>,
                       affine_map<(a, b, c, i) -> (i)>,
                       affine_map<(a, b, c, i) -> (a, b, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%t, %window : tensor<2x8x6xf32>, tensor<2xf32>)
      outs(%other : tensor<2x8x5xf32>) {
  ^bb0(%in: f32, %unused: f32, %out: f32):
    %max = arith.maximumf %in, %out : f32
    linalg.yield %max : f32
  } -> tensor<2x8x5xf32>
  %sum = linalg.generic {indexing_maps = [#same, #same, #same],
                         iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%pooled, %other : tensor<2x8x5xf32>, tensor<2x8x5xf32>)
      outs(%other : tensor<2x8x5xf32>) {
  ^bb0(%lhs: f32, %rhs: f32, %out: f32):
    %add = arith.addf %lhs, %rhs : f32
    linalg.yield %add : f32
  } -> tensor<2x8x5xf32>
  return %sum : tensor<2x8x5xf32>
}
