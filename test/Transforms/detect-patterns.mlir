// RUN: sparse-opt %s --asp-raise-matmuls --asp-detect-patterns | FileCheck %s

!W = tensor<8xf32>
!Y = tensor<f32>

// CHECK: @two_four {{.*}} {method = "detected", pattern = #asp.pattern<2:4>}
asp.param @two_four : !W = dense<[-0.0, -0.0, 1.0, 2.0, 0.0, 3.0, 0.0, 0.0]> : !W
    {pattern = #asp.pattern<dense>, reason = "it is excluded"}
// CHECK: @four_eight {{.*}} {method = "detected", pattern = #asp.pattern<4:8>}
asp.param @four_eight : !W = dense<[1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0]> : !W
// CHECK: @zero {{.*}} {method = "detected", pattern = #asp.pattern<1:4>}
asp.param @zero : !W = dense<0.0> : !W
// CHECK: @full {{.*}}<dense>, reason = "it was not pruned and has no N:M pattern"}
asp.param @full : !W = dense<1.0> : !W
// CHECK: @decided {{.*}}<dense>, reason = "it is excluded"}
asp.param @decided : !W = dense<1.0> : !W {pattern = #asp.pattern<dense>, reason = "it is excluded"}
// CHECK: @trained {{.*}}<dense>, reason = "it is mutable and was not pruned"}
asp.param mutable @trained : !W = dense<0.0> : !W
// CHECK: @tiny {{.*}}<dense>, reason = "its reduction of 2 is shorter than a group of 4"}
asp.param @tiny : tensor<2xf32> = dense<1.0> : tensor<2xf32>
// CHECK: @promised {{.*}} {method = "declared", pattern = #asp.pattern<2:4>}
asp.param @promised : !W = dense<1.0> : !W
// The groups of a square weight run along the reduction, not along its rows.
// CHECK: @wrong_axis {{.*}}<dense>
asp.param @wrong_axis : tensor<4x4xf32> = dense<[
    [1.0, 1.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0]]>
    : tensor<4x4xf32>
// CHECK: @bias : tensor<8xf32> = dense<0.000000e+00> : tensor<8xf32>{{$}}
asp.param @bias : !W = dense<0.0> : !W

#k = affine_map<(k) -> (k)>

// CHECK-LABEL: func @vectors
// CHECK: asp.masked_matmul ins({{[^)]*}}) outs({{.*}} {group_dim = 0 {{.*}}<2:4>}
func.func @vectors(%x: !W, %pair: tensor<2xf32>, %y: !Y) -> !Y {
  %two_four = asp.read @two_four : !W
  %0 = linalg.dot ins(%x, %two_four : !W, !W) outs(%y : !Y) -> !Y
  %four_eight = asp.read @four_eight : !W
  %1 = linalg.dot ins(%x, %four_eight : !W, !W) outs(%0 : !Y) -> !Y
  %zero = asp.read @zero : !W
  %2 = linalg.dot ins(%x, %zero : !W, !W) outs(%1 : !Y) -> !Y
  %full = asp.read @full : !W
  %3 = linalg.dot ins(%x, %full : !W, !W) outs(%2 : !Y) -> !Y
  %decided = asp.read @decided : !W
  %4 = linalg.dot ins(%x, %decided : !W, !W) outs(%3 : !Y) -> !Y
  %trained = asp.read @trained : !W
  %5 = linalg.dot ins(%x, %trained : !W, !W) outs(%4 : !Y) -> !Y
  %tiny = asp.read @tiny : tensor<2xf32>
  %6 = linalg.dot ins(%pair, %tiny : tensor<2xf32>, tensor<2xf32>) outs(%5 : !Y) -> !Y
  return %6 : !Y
}

func.func @masked(%x: !W, %mask: tensor<8xi1>, %y: !Y) -> !Y {
  %w = asp.read @promised : !W
  %0 = asp.masked_matmul ins(%x, %w : !W, !W) mask(%mask : tensor<8xi1>) outs(%y : !Y)
      {indexing_maps = [#k, #k, #k, affine_map<(k) -> ()>],
       pattern = #asp.pattern<2:4>, group_dim = 0}
  return %0 : !Y
}

!M = tensor<4x4xf32>
func.func @matrix(%x: !M) -> !M {
  %w = asp.read @wrong_axis : !M
  %0 = linalg.matmul ins(%x, %w : !M, !M) outs(%x : !M) -> !M
  return %0 : !M
}
