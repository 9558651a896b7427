// RUN: sparse-opt %s --asp-fold-channel-scales | FileCheck %s

#product = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
            affine_map<(m, n, k) -> (m, n)>]
#step = {indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (n)>,
                          affine_map<(m, n) -> (m, n)>],
         iterator_types = ["parallel", "parallel"]}

asp.param @w : tensor<2x1xf32> = dense<[[1.0], [8.0]]> : tensor<2x1xf32>
asp.param @other : tensor<2x1xf32> = dense<1.0> : tensor<2x1xf32>
asp.param @v : tensor<2xf32> = dense<[4.0, 16.0]> : tensor<2xf32>

// CHECK-LABEL: func @line
//       CHECK:   %[[SUM:.*]] = asp.masked_matmul
//       CHECK:   %[[BIAS:.*]] = asp.read @w.offset
//       CHECK:   linalg.generic {{.*}} ins(%[[SUM]], %[[BIAS]] :
//  CHECK-NEXT:   ^bb0
//  CHECK-NEXT:     arith.addf
//  CHECK-NEXT:     linalg.yield
func.func @line(%x: tensor<3x1xf32>, %init: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %w = asp.read @w : tensor<2x1xf32>
  %v = asp.read @v : tensor<2xf32>
  %sum = asp.masked_matmul ins(%x, %w : tensor<3x1xf32>, tensor<2x1xf32>)
      outs(%init : tensor<3x2xf32>) {indexing_maps = #product}
  %y = linalg.generic #step ins(%sum, %v : tensor<3x2xf32>, tensor<2xf32>)
      outs(%init : tensor<3x2xf32>) {
  ^bb0(%s: f32, %c: f32, %out: f32):
    %0 = arith.subf %s, %c : f32
    %1 = math.sqrt %c : f32
    %2 = arith.divf %0, %1 : f32
    linalg.yield %2 : f32
  } -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// CHECK-LABEL: func @curve
//       CHECK:   arith.divf
func.func @curve(%x: tensor<3x1xf32>, %init: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %w = asp.read @other : tensor<2x1xf32>
  %v = asp.read @v : tensor<2xf32>
  %sum = asp.masked_matmul ins(%x, %w : tensor<3x1xf32>, tensor<2x1xf32>)
      outs(%init : tensor<3x2xf32>) {indexing_maps = #product}
  %y = linalg.generic #step ins(%sum, %v : tensor<3x2xf32>, tensor<2xf32>)
      outs(%init : tensor<3x2xf32>) {
  ^bb0(%s: f32, %c: f32, %out: f32):
    %0 = arith.divf %c, %s : f32
    linalg.yield %0 : f32
  } -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// The weight is now [0.5, 2], and the offset [-2, -4].
// CHECK-DAG: w: "0x{{.*}}0000003F00000040"
// CHECK-DAG: w.offset: "0x{{.*}}000000C0000080C0"
