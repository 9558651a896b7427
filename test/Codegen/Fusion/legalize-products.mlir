// RUN: sparse-opt %s --split-input-file --asp-legalize-for-kernels --mlir-print-local-scope | FileCheck %s

asp.param @w : tensor<2x4xf32> = dense<1.0> : tensor<2x4xf32>
asp.param @w.asp_mask : tensor<2x4xi1> = dense<true> : tensor<2x4xi1>

// CHECK-LABEL: func @only_loops_are_renumbered
// CHECK-NOT: linalg.generic
// CHECK: asp.masked_matmul {{.*}} mask(
// CHECK-SAME: group_dim = 2
// CHECK-SAME: -> (d0, d2)>, {{.*}} -> (d1, d2)>, {{.*}} -> (d1, d2)>, {{.*}} -> (d0, d1)>]
// CHECK-NEXT: return
func.func @only_loops_are_renumbered(%x: tensor<?x4xf32>, %init: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %w = asp.read @w : tensor<2x4xf32>
  %mask = asp.read @w.asp_mask : tensor<2x4xi1>
  %0 = asp.masked_matmul ins(%x, %w : tensor<?x4xf32>, tensor<2x4xf32>) mask(%mask : tensor<2x4xi1>)
      outs(%init : tensor<?x2xf32>)
      {indexing_maps = [affine_map<(k, n, m) -> (m, k)>, affine_map<(k, n, m) -> (n, k)>,
                        affine_map<(k, n, m) -> (n, k)>, affine_map<(k, n, m) -> (m, n)>],
       pattern = #asp.pattern<2:4>, group_dim = 0}
  return %0 : tensor<?x2xf32>
}

// CHECK-LABEL: func @run_time_mask_is_applied_first
// CHECK: %[[MASKED:.*]] = linalg.generic
// CHECK: arith.select
// CHECK: asp.masked_matmul ins(%{{.*}}, %[[MASKED]] : tensor<?x4xf32>, tensor<2x4xf32>) outs
func.func @run_time_mask_is_applied_first(%x: tensor<?x4xf32>, %mask: tensor<2x4xi1>, %init: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %w = asp.read @w : tensor<2x4xf32>
  %0 = asp.masked_matmul ins(%x, %w : tensor<?x4xf32>, tensor<2x4xf32>) mask(%mask : tensor<2x4xi1>)
      outs(%init : tensor<?x2xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                        affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]}
  return %0 : tensor<?x2xf32>
}

// CHECK-LABEL: func @weight_on_the_left
// CHECK: %[[X:.*]] = linalg.generic {{.*}} ins(%{{.*}} : tensor<4x?xf32>) outs(%{{.*}} : tensor<?x4xf32>)
// CHECK: %[[Y:.*]] = asp.masked_matmul ins(%[[X]], {{.*}} outs(%{{.*}} : tensor<?x2xf32>)
// CHECK: linalg.generic {{.*}} ins(%[[Y]] : tensor<?x2xf32>) outs(%{{.*}} : tensor<2x?xf32>)
func.func @weight_on_the_left(%x: tensor<4x?xf32>, %init: tensor<2x?xf32>) -> tensor<2x?xf32> {
  %w = asp.read @w : tensor<2x4xf32>
  %0 = asp.masked_matmul ins(%x, %w : tensor<4x?xf32>, tensor<2x4xf32>) outs(%init : tensor<2x?xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (n, k)>,
                        affine_map<(m, n, k) -> (n, m)>]}
  return %0 : tensor<2x?xf32>
}

// -----

// CHECK: asp.param @whole : tensor<8x6xf32> = {{.*}} {method = "mask_1d"}
// CHECK: asp.param @ragged : tensor<12x3xf32> = {{.*}} {reason = "its groups are not neighbours along the whole reduction"}
asp.param @whole : tensor<2x4x3x2xf32> = dense<0.0> : tensor<2x4x3x2xf32> {method = "mask_1d"}
asp.param @ragged : tensor<2x6x3xf32> = dense<0.0> : tensor<2x6x3xf32>

// CHECK-LABEL: func @loops_are_merged
// CHECK-DAG: %[[W:.*]] = asp.read @whole : tensor<8x6xf32>
// CHECK-DAG: %[[X:.*]] = tensor.collapse_shape {{.*}} into tensor<?x8xf32>
// CHECK: %[[Y:.*]] = asp.masked_matmul ins(%[[X]], %[[W]] {{.*}}group_dim = 2 {{.*}} pattern = #asp.pattern<2:4>
// CHECK: tensor.expand_shape %[[Y]] {{.*}} into tensor<?x3x2xf32>
func.func @loops_are_merged(%x: tensor<?x2x4xf32>, %init: tensor<?x3x2xf32>) -> tensor<?x3x2xf32> {
  %w = asp.read @whole : tensor<2x4x3x2xf32>
  %0 = asp.masked_matmul ins(%x, %w : tensor<?x2x4xf32>, tensor<2x4x3x2xf32>) outs(%init : tensor<?x3x2xf32>)
      {indexing_maps = [affine_map<(m, n, o, h, k) -> (m, h, k)>, affine_map<(m, n, o, h, k) -> (h, k, n, o)>,
                        affine_map<(m, n, o, h, k) -> (m, n, o)>], pattern = #asp.pattern<2:4>, group_dim = 4}
  return %0 : tensor<?x3x2xf32>
}

// CHECK-LABEL: func @merging_shifts_groups
// CHECK: asp.masked_matmul
// CHECK-NOT: 2:4
// CHECK-NEXT: return
func.func @merging_shifts_groups(%x: tensor<?x2x6xf32>, %init: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %w = asp.read @ragged : tensor<2x6x3xf32>
  %0 = asp.masked_matmul ins(%x, %w : tensor<?x2x6xf32>, tensor<2x6x3xf32>) outs(%init : tensor<?x3xf32>)
      {indexing_maps = [affine_map<(m, n, h, k) -> (m, h, k)>, affine_map<(m, n, h, k) -> (h, k, n)>,
                        affine_map<(m, n, h, k) -> (m, n)>], pattern = #asp.pattern<2:4>, group_dim = 3}
  return %0 : tensor<?x3xf32>
}

// -----

// CHECK: asp.param @w {{.*}} {kernel = "generic"}
asp.param @w : tensor<2x2xf64> = dense<1.0> : tensor<2x2xf64>

// CHECK-LABEL: func @f64_has_no_kernel
// CHECK-NOT: asp.masked_matmul
// CHECK: "reduction"
func.func @f64_has_no_kernel(%x: tensor<2x2xf64>) -> tensor<2x2xf64> {
  %w = asp.read @w : tensor<2x2xf64>
  %0 = asp.masked_matmul ins(%x, %w : tensor<2x2xf64>, tensor<2x2xf64>) outs(%x : tensor<2x2xf64>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return %0 : tensor<2x2xf64>
}

// CHECK-LABEL: func @attention_depth_goes_last
// CHECK: %[[KEY:.*]] = linalg.generic {{.*}} ins(%{{.*}} : tensor<8x?xf32>) outs(%{{.*}} : tensor<?x8xf32>)
// CHECK: %[[Y:.*]] = asp.attention ins(%{{.*}}, %[[KEY]], %{{.*}} outs(%{{.*}} : tensor<?x8xf32>)
// CHECK: linalg.generic {{.*}} ins(%[[Y]] : tensor<?x8xf32>) outs(%{{.*}} : tensor<8x?xf32>)
func.func @attention_depth_goes_last(%x: tensor<?x8xf32>, %key: tensor<8x?xf32>) -> tensor<8x?xf32> {
  %0 = asp.attention ins(%x, %key, %x : tensor<?x8xf32>, tensor<8x?xf32>, tensor<?x8xf32>) outs(%key : tensor<8x?xf32>)
      {indexing_maps = [affine_map<(q, k, d, e) -> (q, d)>, affine_map<(q, k, d, e) -> (d, k)>,
                        affine_map<(q, k, d, e) -> (k, e)>, affine_map<(q, k, d, e) -> (e, q)>], scale = 1.0 : f32}
  return %0 : tensor<8x?xf32>
}

// CHECK-LABEL: func @attention_with_dynamic_depth
// CHECK-NOT: {{asp.attention|linalg.softmax|linalg.fill}}
// CHECK: math.exp
func.func @attention_with_dynamic_depth(%x: tensor<3x?xf32>) -> tensor<3x?xf32> {
  %0 = asp.attention ins(%x, %x, %x : tensor<3x?xf32>, tensor<3x?xf32>, tensor<3x?xf32>) outs(%x : tensor<3x?xf32>)
      {indexing_maps = [affine_map<(q, k, d, e) -> (q, d)>, affine_map<(q, k, d, e) -> (k, d)>,
                        affine_map<(q, k, d, e) -> (k, e)>, affine_map<(q, k, d, e) -> (q, e)>], scale = 1.0 : f32}
  return %0 : tensor<3x?xf32>
}
