// RUN: sparse-opt %s --split-input-file --asp-append-backward=loss=mse | FileCheck %s
// RUN: sparse-opt %s --split-input-file --asp-append-backward="loss=mse sample-gradients=false" \
// RUN:   | FileCheck %s --check-prefix=DENSE --implicit-check-not=asp.sampled_matmul

// The input gradient keeps the mask and a transposable pattern, grouped along
// the features.

// CHECK-LABEL: func.func @main
// CHECK: asp.masked_matmul
// CHECK-LABEL: func.func @gradients(
// CHECK-SAME: asp.name = "labels"
// CHECK-SAME: asp.name = "loss"
// CHECK-SAME: {asp.gradient_of = @x, asp.name = "x.grad"}
// CHECK-SAME: {asp.gradient_of = @w, asp.name = "w.grad"}
// CHECK: %[[X:.*]] = asp.read @x
// CHECK: %[[W:.*]] = asp.read @w
// CHECK: %[[MASK:.*]] = asp.read @w.asp_mask
// CHECK: asp.masked_matmul ins(%[[X]], %[[W]] :
// CHECK: %[[DX:.*]] = asp.masked_matmul ins(%[[DY:[0-9]+]], %[[W]] : {{.*}} mask(%[[MASK]]
// CHECK-SAME: group_dim = 1 {{.*}} #asp.pattern<2:4 transposable>
// CHECK: %[[DW:.*]] = asp.sampled_matmul ins(%[[X]], %[[DY]] : {{.*}} mask(%[[MASK]]
// CHECK-SAME: group_dim = 2 {{.*}} #asp.pattern<2:4 transposable>
// CHECK: return %{{.*}}, %[[DX]], %[[DW]]

// DENSE-LABEL: func.func @gradients(
// DENSE: asp.masked_matmul ins(%{{.*}} : tensor<2x8xf32>, tensor<2x4xf32>) outs(
asp.param @x : tensor<2x8xf32> = dense<1.0> : tensor<2x8xf32>
asp.param @w : tensor<8x4xf32> = dense<0.0> : tensor<8x4xf32>
asp.param @w.asp_mask : tensor<8x4xi1> = dense<false> : tensor<8x4xi1>
func.func @main() -> tensor<2x4xf32> {
  %x = asp.read @x : tensor<2x8xf32>
  %w = asp.read @w : tensor<8x4xf32>
  %mask = asp.read @w.asp_mask : tensor<8x4xi1>
  %init = tensor.empty() : tensor<2x4xf32>
  %y = asp.masked_matmul ins(%x, %w : tensor<2x8xf32>, tensor<8x4xf32>)
      mask(%mask : tensor<8x4xi1>) outs(%init : tensor<2x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
       pattern = #asp.pattern<2:4 transposable>, group_dim = 2}
  return %y : tensor<2x4xf32>
}

// -----

// A gather of rows gives a scatter of rows.

// CHECK-LABEL: func.func @gradients(
// CHECK-SAME: {asp.dims = ["labels_dim0"], asp.name = "labels"}
// CHECK: cf.assert %{{.*}}, "dimension 0 of 'labels' must equal
// CHECK: asp.scatter_add ins(%{{.*}} : tensor<?x8xf32>, tensor<?xi64>) outs(%{{.*}} : tensor<100x8xf32>)
asp.param @table : tensor<100x8xf32> = dense<1.0> : tensor<100x8xf32>
func.func @main(%ids: tensor<?xi32>, %init: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %table = asp.read @table : tensor<100x8xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, c) -> (i)>, affine_map<(i, c) -> (i, c)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<?xi32>) outs(%init : tensor<?x8xf32>) {
  ^bb0(%id: i32, %out: f32):
    %row = arith.index_cast %id : i32 to index
    %column = linalg.index 1 : index
    %element = tensor.extract %table[%row, %column] : tensor<100x8xf32>
    linalg.yield %element : f32
  } -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

// Attention's gradient is five products. An op without a rule may take part as
// long as no gradient flows through it, and assigned state is not trained.

// CHECK-LABEL: func.func @gradients(
// CHECK-NOT: state.grad
// CHECK: math.cbrt
// CHECK: asp.attention
// CHECK-COUNT-5: asp.masked_matmul
// CHECK-NOT: asp.masked_matmul
asp.param @qkv : tensor<3x4xf32> = dense<1.0> : tensor<3x4xf32>
asp.param mutable @state : tensor<3xf32> = dense<1.0> : tensor<3xf32>
func.func @main() -> tensor<3x4xf32> {
  %x = asp.read @qkv : tensor<3x4xf32>
  %state = asp.read @state : tensor<3xf32>
  %bias = math.cbrt %state : tensor<3xf32>
  asp.assign @state = %bias : tensor<3xf32>
  %init = tensor.empty() : tensor<3x4xf32>
  %y = asp.attention ins(%x, %x, %x : tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>)
      bias(%bias : tensor<3xf32>) outs(%init : tensor<3x4xf32>)
      {indexing_maps = [affine_map<(q, k, d, e) -> (q, d)>, affine_map<(q, k, d, e) -> (k, d)>,
                        affine_map<(q, k, d, e) -> (k, e)>, affine_map<(q, k, d, e) -> (k)>,
                        affine_map<(q, k, d, e) -> (q, e)>],
       scale = 0.5 : f32}
  return %y : tensor<3x4xf32>
}
