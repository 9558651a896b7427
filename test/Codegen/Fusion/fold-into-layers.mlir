// RUN: sparse-opt %s --asp-form-kernels=precision=f16 --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=linalg.generic

#input = affine_map<(m, n, k) -> (m, k)>
#weight = affine_map<(m, n, k) -> (k, n)>
#result = affine_map<(m, n, k) -> (m, n)>
#query = affine_map<(h, q, k, d, e) -> (h, q, d)>
#key = affine_map<(h, q, k, d, e) -> (h, k, d)>
#value = affine_map<(h, q, k, d, e) -> (h, k, e)>
#score = affine_map<(h, q, k, d, e) -> (h, q, k)>
#attended = affine_map<(h, q, k, d, e) -> (h, q, e)>
!tokens = tensor<3x16xf32>
!heads = tensor<2x3x8xf32>

asp.param @w : tensor<16x16xf32> = dense<1.0> : tensor<16x16xf32>

func.func private @product(%x: !tokens) -> !tokens {
  %w = asp.read @w : tensor<16x16xf32>
  %init = tensor.empty() : !tokens
  %0 = asp.masked_matmul ins(%x, %w : !tokens, tensor<16x16xf32>) outs(%init : !tokens)
      {indexing_maps = [#input, #weight, #result]}
  return %0 : !tokens
}

// CHECK-LABEL: func @no_kernel_only_copies_or_casts
// CHECK: asp.norm {{.*}} outs(%{{.*}} : tensor<3x16xf16>)
// CHECK: asp.masked_matmul {{.*}} outs(%{{.*}} : tensor<3x16xf16>)
// CHECK: asp.attention {{.*}} bias(%{{.*}} : tensor<3xf32>) outs(%{{.*}} : tensor<3x2x8xf16>)
// CHECK-SAME: -> (d1, d0, d3)>, {{.*}} -> (d2, d0, d3)>, {{.*}} -> (d2, d0, d4)>, {{.*}} -> (d2)>, {{.*}} -> (d1, d0, d4)>]
// CHECK: asp.masked_matmul {{.*}} outs(%{{.*}} : tensor<3x16xf32>)
func.func @no_kernel_only_copies_or_casts(%x: !tokens, %padding: tensor<3xf32>) -> !tokens {
  %heads = tensor.empty() : !heads
  %split = tensor.empty() : tensor<3x2x8xf32>
  %scores = tensor.empty() : tensor<2x3x3xf32>
  %bias = linalg.broadcast ins(%padding : tensor<3xf32>) outs(%scores : tensor<2x3x3xf32>) dimensions = [0, 1]
  %0 = asp.norm ins(%x : !tokens) outs(%x : !tokens) {epsilon = 0.0 : f32}
  %1 = call @product(%0) : (!tokens) -> !tokens
  %2 = tensor.expand_shape %1 [[0], [1, 2]] output_shape [3, 2, 8] : !tokens into tensor<3x2x8xf32>
  %3 = linalg.transpose ins(%2 : tensor<3x2x8xf32>) outs(%heads : !heads) permutation = [1, 0, 2]
  %4 = asp.attention ins(%3, %3, %3 : !heads, !heads, !heads) bias(%bias : tensor<2x3x3xf32>) outs(%heads : !heads)
      {indexing_maps = [#query, #key, #value, #score, #attended], scale = 1.0 : f32}
  %5 = linalg.transpose ins(%4 : !heads) outs(%split : tensor<3x2x8xf32>) permutation = [1, 0, 2]
  %6 = tensor.collapse_shape %5 [[0], [1, 2]] : tensor<3x2x8xf32> into !tokens
  %7 = call @product(%6) : (!tokens) -> !tokens
  return %7 : !tokens
}

// CHECK-LABEL: func @norm_with_a_wide_user
// CHECK: %[[NORM:.*]] = asp.norm {{.*}} outs(%{{.*}} : tensor<3x16xf32>)
// CHECK: linalg.generic
// CHECK: asp.masked_matmul {{.*}} extras(%[[NORM]] :
func.func @norm_with_a_wide_user(%x: !tokens) -> !tokens {
  %0 = asp.norm ins(%x : !tokens) outs(%x : !tokens) {epsilon = 0.0 : f32}
  %1 = call @product(%0) : (!tokens) -> !tokens
  %2 = arith.addf %0, %1 : !tokens
  return %2 : !tokens
}

// CHECK-LABEL: func @transposes_of_the_depth_stay
// CHECK: linalg.generic
// CHECK: asp.attention
// CHECK: linalg.generic
func.func @transposes_of_the_depth_stay(%x: tensor<2x8x3xf16>) -> tensor<2x8x3xf16> {
  %heads = tensor.empty() : tensor<2x3x8xf16>
  %0 = linalg.transpose ins(%x : tensor<2x8x3xf16>) outs(%heads : tensor<2x3x8xf16>) permutation = [0, 2, 1]
  %1 = asp.attention ins(%0, %0, %0 : tensor<2x3x8xf16>, tensor<2x3x8xf16>, tensor<2x3x8xf16>) outs(%heads : tensor<2x3x8xf16>)
      {indexing_maps = [#query, #key, #value, #attended], scale = 1.0 : f32}
  %2 = linalg.transpose ins(%1 : tensor<2x3x8xf16>) outs(%x : tensor<2x8x3xf16>) permutation = [0, 2, 1]
  return %2 : tensor<2x8x3xf16>
}

// A key may be shared by the heads, but needs a dimension for its positions.
// CHECK-LABEL: func @broadcast_operands
// CHECK: %[[VALUE:.*]] = linalg.generic
// CHECK: asp.attention ins(%{{.*}}, %{{.*}}, %[[VALUE]] : tensor<2x3x8xf16>, tensor<3x8xf16>, tensor<2x3x8xf16>)
func.func @broadcast_operands(%query: tensor<2x3x8xf16>, %shared: tensor<3x8xf16>, %row: tensor<2x8xf16>) -> tensor<2x3x8xf16> {
  %init = tensor.empty() : tensor<2x3x8xf16>
  %key = linalg.broadcast ins(%shared : tensor<3x8xf16>) outs(%init : tensor<2x3x8xf16>) dimensions = [0]
  %value = linalg.broadcast ins(%row : tensor<2x8xf16>) outs(%init : tensor<2x3x8xf16>) dimensions = [1]
  %0 = asp.attention ins(%query, %key, %value : tensor<2x3x8xf16>, tensor<2x3x8xf16>, tensor<2x3x8xf16>) outs(%init : tensor<2x3x8xf16>)
      {indexing_maps = [#query, #key, #value, #attended], scale = 1.0 : f32}
  return %0 : tensor<2x3x8xf16>
}

// Three query heads share each head of the keys and values, with no copy.

// CHECK-LABEL: func @shared_heads
// CHECK: asp.attention
// CHECK-SAME: tensor<2x3x?x8xf16>, tensor<2x?x8xf16>, tensor<2x?x8xf16>
// CHECK-NEXT: tensor.collapse_shape
// CHECK-NEXT: return
func.func @shared_heads(%q: tensor<6x?x8xf16>, %cache: tensor<2x1x?x8xf16>,
                        %init: tensor<2x3x?x8xf16>) -> tensor<6x?x8xf16> {
  %repeated = linalg.generic {
      indexing_maps = [affine_map<(g, r, k, d) -> (g, 0, k, d)>,
                       affine_map<(g, r, k, d) -> (g, r, k, d)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%cache : tensor<2x1x?x8xf16>) outs(%init : tensor<2x3x?x8xf16>) {
  ^bb0(%in: f16, %out: f16):
    linalg.yield %in : f16
  } -> tensor<2x3x?x8xf16>
  %kv = tensor.collapse_shape %repeated [[0, 1], [2], [3]]
      : tensor<2x3x?x8xf16> into tensor<6x?x8xf16>
  %y = asp.attention
      ins(%q, %kv, %kv : tensor<6x?x8xf16>, tensor<6x?x8xf16>, tensor<6x?x8xf16>)
      outs(%q : tensor<6x?x8xf16>)
      {indexing_maps = [affine_map<(h, q, k, d, e) -> (h, q, d)>,
                        affine_map<(h, q, k, d, e) -> (h, k, d)>,
                        affine_map<(h, q, k, d, e) -> (h, k, e)>,
                        affine_map<(h, q, k, d, e) -> (h, q, e)>],
       scale = 0.5 : f32}
  return %y : tensor<6x?x8xf16>
}
