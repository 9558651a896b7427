// RUN: sparse-opt %s --asp-fold-qdq | FileCheck %s

!x = tensor<2x4xf32>
!w = tensor<1x4xf32>
!y = tensor<2x1xf32>
!scale = tensor<f32>
#product = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
            affine_map<(m, n, k) -> (m, n)>]
#each = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>

// CHECK-DAG: asp.param @masked : tensor<1x4xi8> = dense_resource<masked>
// CHECK-DAG: asp.param @skewed {{.*}}pattern = #asp.pattern<dense>{{.*}}reason = "its codes less their zero points do not fit a byte"
// CHECK-DAG: asp.param @grouped : tensor<1x4xf32> = #asp.group_quantized<bits = 4, dim = 1, groupSize = 2
asp.param @masked : tensor<1x4xi8> = dense<[[1, 2, 3, 4]]> : tensor<1x4xi8>
asp.param @mask : tensor<1x4xi1> = dense<[[true, false, false, true]]> : tensor<1x4xi1>
asp.param @skewed : tensor<1x4xi8> = dense<[[-128, 9, 9, 127]]> : tensor<1x4xi8>
asp.param @grouped : tensor<1x4xi8> = dense<[[-7, 0, 0, 5]]> : tensor<1x4xi8>
asp.param @long : tensor<1x40000xi8> = dense<1> : tensor<1x40000xi8>

// CHECK-LABEL: func @whole_layer
// CHECK:     %[[Y:.*]] = asp.masked_matmul ins(%arg0, %{{.*}} : tensor<2x4xi8>, tensor<1x4xi8>) extras
// CHECK-SAME:    outs(%{{.*}} : tensor<2x1xi8>) {{.*}}pattern = #asp.pattern<2:4>
// CHECK:       arith.sitofp
// CHECK:       arith.addf
// CHECK:       math.tanh
// CHECK:       math.roundeven
// CHECK:     return %[[Y]]
func.func @whole_layer(%q: tensor<2x4xi8>, %s: !scale, %bias: tensor<1xf32>) -> tensor<2x1xi8> {
  %t = arith.constant dense<0.5> : !scale
  %codes = asp.read @masked : tensor<1x4xi8>
  %mask = asp.read @mask : tensor<1x4xi1>
  %x = asp.dequantize %q as i8 scale(%s : !scale) : tensor<2x4xi8> -> !x
  %w = asp.dequantize %codes as i8 scale(%t : !scale) : tensor<1x4xi8> -> !w
  %init = tensor.empty() : !y
  %0 = asp.masked_matmul ins(%x, %w : !x, !w) mask(%mask : tensor<1x4xi1>) outs(%init : !y)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                        affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
       pattern = #asp.pattern<2:4>, group_dim = 2}
  %1 = linalg.generic {indexing_maps = [#each, #column, #each], iterator_types = ["parallel", "parallel"]}
      ins(%0, %bias : !y, tensor<1xf32>) outs(%init : !y) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %sum = arith.addf %a, %b : f32
    %tanh = math.tanh %sum : f32
    linalg.yield %tanh : f32
  } -> !y
  %2 = asp.quantize %1 as i8 scale(%t : !scale) : !y -> tensor<2x1xi8>
  return %2 : tensor<2x1xi8>
}

// CHECK-LABEL: func @zero_points
// CHECK:     arith.xori
// CHECK:     iterator_types = ["parallel", "reduction"]
// CHECK:     asp.masked_matmul ins({{.*}} : tensor<2x4xi8>, tensor<1x4xi8>)
// CHECK-NOT: pattern
// CHECK-COUNT-2: arith.subi
func.func @zero_points(%q: tensor<2x4xi8>) -> !y {
  %s = arith.constant dense<0.5> : !scale
  %z = arith.constant dense<9> : tensor<i8>
  %codes = asp.read @skewed : tensor<1x4xi8>
  %x = asp.dequantize %q as ui8 scale(%s : !scale) : tensor<2x4xi8> -> !x
  %w = asp.dequantize %codes as i8 scale(%s : !scale) zero_point(%z : tensor<i8>) : tensor<1x4xi8> -> !w
  %init = tensor.empty() : !y
  %0 = asp.masked_matmul ins(%x, %w : !x, !w) outs(%init : !y)
      {indexing_maps = #product, pattern = #asp.pattern<2:4>, group_dim = 2}
  return %0 : !y
}

// CHECK-LABEL: func @blocked_weight
// CHECK: %[[X:.*]] = asp.dequantize {{.*}}reason = "the scales of the weight change along the sum"
// CHECK: %[[W:.*]] = asp.read @grouped
// CHECK: asp.masked_matmul ins(%[[X]], %[[W]]
func.func @blocked_weight(%q: tensor<2x4xi8>, %s: !scale) -> !y {
  %t = arith.constant dense<[[0.5, 2.0]]> : tensor<1x2xf32>
  %codes = asp.read @grouped : tensor<1x4xi8>
  %x = asp.dequantize %q as i8 scale(%s : !scale) : tensor<2x4xi8> -> !x
  %w = asp.dequantize %codes as i4 scale(%t : tensor<1x2xf32>)
      {map = affine_map<(n, k) -> (n, k floordiv 2)>} : tensor<1x4xi8> -> !w
  %init = tensor.empty() : !y
  %0 = asp.masked_matmul ins(%x, %w : !x, !w) outs(%init : !y) {indexing_maps = #product}
  return %0 : !y
}

// CHECK-LABEL: func @two_activations
// CHECK-COUNT-2: reason = "its product has no constant weight of at most 8 bits"
func.func @two_activations(%q: tensor<2x4xi8>, %r: tensor<1x4xi8>, %s: !scale) -> !y {
  %x = asp.dequantize %q as i8 scale(%s : !scale) : tensor<2x4xi8> -> !x
  %w = asp.dequantize %r as i8 scale(%s : !scale) : tensor<1x4xi8> -> !w
  %init = tensor.empty() : !y
  %0 = asp.masked_matmul ins(%x, %w : !x, !w) outs(%init : !y) {indexing_maps = #product}
  return %0 : !y
}

// CHECK-LABEL: func @long_sum
// CHECK: reason = "the sum is so long that it could overflow 32 bits"
func.func @long_sum(%q: tensor<2x40000xi8>) -> !y {
  %s = arith.constant dense<0.5> : !scale
  %codes = asp.read @long : tensor<1x40000xi8>
  %x = asp.dequantize %q as ui8 scale(%s : !scale) : tensor<2x40000xi8> -> tensor<2x40000xf32>
  %w = asp.dequantize %codes as ui8 scale(%s : !scale) : tensor<1x40000xi8> -> tensor<1x40000xf32>
  %init = tensor.empty() : !y
  %0 = asp.masked_matmul ins(%x, %w : tensor<2x40000xf32>, tensor<1x40000xf32>)
      outs(%init : !y) {indexing_maps = #product}
  return %0 : !y
}

// CHECK: masked: "0x{{.*}}01000004"
