// RUN: sparse-opt %s --split-input-file --asp-set-precision=precision=f16 --verify-diagnostics | FileCheck %s

#input = affine_map<(m, n, k) -> (m, k)>
#weight = affine_map<(m, n, k) -> (k, n)>
#result = affine_map<(m, n, k) -> (m, n)>

// The weight keeps its name and decisions. 1 + 2^-11 is a tie, and goes to even.
// CHECK: asp.param @w : tensor<4x1xf16> = dense_resource<w>
// CHECK-SAME: method = "mask_1d", pattern = #asp.pattern<2:4>
// CHECK-NOT: @w.original
asp.param @w : tensor<4x1xf32> = dense<[[1.00048828125], [0.0], [-2.0], [0.0]]> : tensor<4x1xf32>
    {method = "mask_1d", pattern = #asp.pattern<2:4>}

// CHECK-LABEL: func @shared_cast
// CHECK: %[[X:.*]] = linalg.generic
// CHECK: arith.truncf %{{.*}} : f32 to f16
// CHECK-NOT: linalg.generic
// CHECK-COUNT-2: asp.masked_matmul ins(%[[X]], %{{.*}} : tensor<?x4xf16>, tensor<4x1xf16>) outs(%{{.*}} : tensor<?x1xf32>)
// CHECK: w: "0x{{........}}003C000000C00000"
func.func @shared_cast(%x: tensor<?x4xf32>, %init: tensor<?x1xf32>) -> (tensor<?x1xf32>, tensor<?x1xf32>) {
  %w = asp.read @w : tensor<4x1xf32>
  %0 = asp.masked_matmul ins(%x, %w : tensor<?x4xf32>, tensor<4x1xf32>) outs(%init : tensor<?x1xf32>)
      {indexing_maps = [#input, #weight, #result]}
  %1 = asp.masked_matmul ins(%x, %w : tensor<?x4xf32>, tensor<4x1xf32>) outs(%init : tensor<?x1xf32>)
      {indexing_maps = [#input, #weight, #result]}
  return %0, %1 : tensor<?x1xf32>, tensor<?x1xf32>
}

// -----

#input = affine_map<(m, n, k) -> (m, k)>
#weight = affine_map<(m, n, k) -> (k, n)>
#result = affine_map<(m, n, k) -> (m, n)>

// CHECK: asp.param @tied.original : tensor<4x1xf32> = dense<3.{{.*}}> : tensor<4x1xf32>{{$}}
// CHECK: asp.param @tied : tensor<4x1xf16> {{.*}} {reason = "tied"}
// CHECK: asp.param mutable @trained : tensor<4x1xf32>
asp.param @tied : tensor<4x1xf32> = dense<3.0> : tensor<4x1xf32> {reason = "tied"}
asp.param mutable @trained : tensor<4x1xf32> = dense<1.0> : tensor<4x1xf32>

// CHECK-LABEL: func @other_readers_keep_their_type
// CHECK: %[[ORIGINAL:.*]] = asp.read @tied.original
// CHECK: %[[W:.*]] = asp.read @tied :
// CHECK: asp.masked_matmul ins(%{{.*}}, %[[W]] :
// CHECK: return %{{.*}}, %[[ORIGINAL]]
func.func @other_readers_keep_their_type(%x: tensor<2x4xf32>, %init: tensor<2x1xf32>) -> (tensor<2x1xf32>, tensor<4x1xf32>) {
  %w = asp.read @tied : tensor<4x1xf32>
  %0 = asp.masked_matmul ins(%x, %w : tensor<2x4xf32>, tensor<4x1xf32>) outs(%init : tensor<2x1xf32>)
      {indexing_maps = [#input, #weight, #result]}
  return %0, %w : tensor<2x1xf32>, tensor<4x1xf32>
}

// CHECK-LABEL: func @mutable_weight_is_cast_at_run_time
// CHECK: %[[W:.*]] = asp.read @trained
// CHECK: linalg.generic {{.*}} ins(%[[W]] : tensor<4x1xf32>) outs(%{{.*}} : tensor<4x1xf16>)
func.func @mutable_weight_is_cast_at_run_time(%x: tensor<2x4xf32>, %init: tensor<2x1xf32>) -> tensor<2x1xf32> {
  %w = asp.read @trained : tensor<4x1xf32>
  %0 = asp.masked_matmul ins(%x, %w : tensor<2x4xf32>, tensor<4x1xf32>) outs(%init : tensor<2x1xf32>)
      {indexing_maps = [#input, #weight, #result]}
  return %0 : tensor<2x1xf32>
}

// CHECK-LABEL: func @same_width
// CHECK: arith.extf %{{.*}} : bf16 to f32
// CHECK: arith.truncf %{{.*}} : f32 to f16
func.func @same_width(%x: tensor<2x2xbf16>) -> tensor<2x2xbf16> {
  %0 = asp.masked_matmul ins(%x, %x : tensor<2x2xbf16>, tensor<2x2xbf16>) outs(%x : tensor<2x2xbf16>)
      {indexing_maps = [#input, #weight, #result]}
  return %0 : tensor<2x2xbf16>
}

// CHECK-LABEL: func @epilogue_of_f64
// CHECK: ^bb0(%[[SUM:.*]]: f32):
// CHECK: arith.extf %[[SUM]] : f32 to f64
func.func @epilogue_of_f64(%x: tensor<2x2xf64>) -> tensor<2x2xf64> {
  %0 = asp.masked_matmul ins(%x, %x : tensor<2x2xf64>, tensor<2x2xf64>) outs(%x : tensor<2x2xf64>)
      {indexing_maps = [#input, #weight, #result]} epilogue {
  ^bb0(%sum: f64):
    asp.yield %sum : f64
  }
  return %0 : tensor<2x2xf64>
}

// CHECK-LABEL: func @attention
// CHECK: asp.attention ins({{.*}} : tensor<3x8xf16>, tensor<3x8xf16>, tensor<3x8xf16>)
// CHECK-SAME: bias(%{{.*}} : tensor<3xf32>) outs(%{{.*}} : tensor<3x8xf32>)
func.func @attention(%x: tensor<3x8xf32>, %bias: tensor<3xf32>) -> tensor<3x8xf32> {
  %0 = asp.attention ins(%x, %x, %x : tensor<3x8xf32>, tensor<3x8xf32>, tensor<3x8xf32>)
      bias(%bias : tensor<3xf32>) outs(%x : tensor<3x8xf32>)
      {indexing_maps = [affine_map<(q, k, d, e) -> (q, d)>, affine_map<(q, k, d, e) -> (k, d)>,
                        affine_map<(q, k, d, e) -> (k, e)>, affine_map<(q, k, d, e) -> (k)>,
                        affine_map<(q, k, d, e) -> (q, e)>], scale = 1.0 : f32}
  return %0 : tensor<3x8xf32>
}

// -----

// expected-error @below {{the weight 'w' holds a value that is too large for 'f16'}}
asp.param @w : tensor<2xf32> = dense<[1.0, 65520.0]> : tensor<2xf32>

func.func @overflow(%x: tensor<2xf32>, %init: tensor<f32>) -> tensor<f32> {
  %w = asp.read @w : tensor<2xf32>
  %0 = asp.masked_matmul ins(%x, %w : tensor<2xf32>, tensor<2xf32>) outs(%init : tensor<f32>)
      {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>]}
  return %0 : tensor<f32>
}
