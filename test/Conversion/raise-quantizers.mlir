// RUN: sparse-opt %s --asp-raise-matmuls | FileCheck %s
// RUN: sparse-opt %s --asp-raise-matmuls --convert-asp-to-linalg --asp-raise-matmuls \
// RUN:   | FileCheck %s
// RUN: sparse-opt %s --asp-raise-matmuls=quantizers=false \
// RUN:   | not grep quantize

!T = tensor<2x4xf32>
!Q = tensor<2x4xi8>
!Y = tensor<2x2xf32>
#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#mk = affine_map<(m, n, k) -> (m, k)>
#nk = affine_map<(m, n, k) -> (n, k)>
#n = affine_map<(m, n, k) -> (n)>
#mn = affine_map<(m, n, k) -> (m, n)>
#rows = {indexing_maps = [#id, #row, #row, #id], iterator_types = ["parallel", "parallel"]}

// CHECK-LABEL: func @per_channel_and_unsigned
// CHECK-DAG: %[[W:.*]] = asp.dequantize %{{.*}} as i8 scale(%{{.*}} : tensor<2xf32>) zero_point(%{{.*}} : tensor<2xi8>) {map =
// CHECK-DAG: %[[Q:.*]] = asp.quantize %arg0 as ui8 scale(%{{.*}} : tensor<f32>) zero_point(
// CHECK-DAG: %[[X:.*]] = asp.dequantize %[[Q]] as ui8
// CHECK: asp.masked_matmul ins(%[[X]], %[[W]] :
func.func @per_channel_and_unsigned(%x: !T) -> !Y {
  %codes = arith.constant dense<[[1, 2, 3, 4], [5, 6, 7, 8]]> : !Q
  %scales = arith.constant dense<[0.5, 0.25]> : tensor<2xf64>
  %offsets = arith.constant dense<[-3, 2]> : tensor<2xi64>
  %scale = arith.constant 0.1 : f32
  %offset = arith.constant 130.0 : f32
  %low = arith.constant 0.0 : f32
  %high = arith.constant 255.0 : f32
  %reals = tensor.empty() : !T
  %bytes = tensor.empty() : !Q
  %w = linalg.generic #rows ins(%codes, %scales, %offsets : !Q, tensor<2xf64>, tensor<2xi64>)
      outs(%reals : !T) {
  ^bb0(%q: i8, %s: f64, %z: i64, %out: f32):
    %0 = arith.extsi %q : i8 to i64
    %1 = arith.subi %0, %z : i64
    %2 = arith.sitofp %1 : i64 to f32
    %3 = arith.truncf %s : f64 to f32
    %4 = arith.mulf %3, %2 : f32
    linalg.yield %4 : f32
  } -> !T
  %q = linalg.map ins(%x : !T) outs(%bytes : !Q) (%real: f32, %out: i8) {
    %0 = arith.divf %real, %scale : f32
    %1 = math.roundeven %0 : f32
    %2 = arith.addf %offset, %1 : f32
    %3 = arith.minimumf %2, %high : f32
    %4 = arith.maximumf %low, %3 : f32
    %5 = arith.fptoui %4 : f32 to i8
    linalg.yield %5 : i8
  }
  %centred = linalg.map ins(%q : !Q) outs(%reals : !T) (%code: i8, %out: f32) {
    %0 = arith.uitofp %code : i8 to f32
    %1 = arith.subf %0, %offset : f32
    linalg.yield %1 : f32
  }
  %dq = linalg.map ins(%centred : !T) outs(%reals : !T) (%number: f32, %out: f32) {
    %0 = arith.mulf %number, %scale : f32
    linalg.yield %0 : f32
  }
  %zero = arith.constant dense<0.0> : !Y
  %y = linalg.contract indexing_maps = [#mk, #nk, #mn] ins(%dq, %w : !T, !T) outs(%zero : !Y) -> !Y
  return %y : !Y
}

// CHECK-LABEL: func @nibbles_inside_the_product
// CHECK: %[[CODES:.*]] = asp.read @{{.*}} : tensor<2x4xi8>
// CHECK: %[[W:.*]] = asp.dequantize %[[CODES]] as ui{{4|8}} scale(%arg1 :
// CHECK: asp.masked_matmul ins(%arg0, %[[W]] :
func.func @nibbles_inside_the_product(%x: !T, %scales: tensor<2xf32>) -> !Y {
  %codes = arith.constant dense<[[1, 2, 3, 4], [5, 6, 7, 15]]> : tensor<2x4xi4>
  %zero = arith.constant dense<0.0> : !Y
  %y = linalg.generic {indexing_maps = [#nk, #n, #mk, #mn],
                       iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%codes, %scales, %x : tensor<2x4xi4>, tensor<2xf32>, !T) outs(%zero : !Y) {
  ^bb0(%q: i4, %s: f32, %a: f32, %sum: f32):
    %0 = arith.extui %q : i4 to i32
    %1 = arith.uitofp %0 : i32 to f32
    %2 = arith.mulf %1, %s : f32
    %3 = math.fma %2, %a, %sum : f32
    linalg.yield %3 : f32
  } -> !Y
  return %y : !Y
}

// CHECK-LABEL: func @other_arithmetic
// CHECK-NOT: asp.dequantize
func.func @other_arithmetic(%x: !T, %pixels: !Q) -> (!Y, !Y, !Y) {
  %codes = arith.constant dense<[[1, 2, 3, 4], [5, 6, 7, -128]]> : !Q
  %half = arith.constant 0.5 : f32
  %one = arith.constant 1 : i8
  %reals = tensor.empty() : !T
  %zero = arith.constant dense<0.0> : !Y
  %wraps = linalg.map ins(%codes : !Q) outs(%reals : !T) (%q: i8, %out: f32) {
    %0 = arith.subi %q, %one : i8
    %1 = arith.sitofp %0 : i8 to f32
    %2 = arith.mulf %1, %half : f32
    linalg.yield %2 : f32
  }
  %between_codes = linalg.map ins(%codes : !Q) outs(%reals : !T) (%q: i8, %out: f32) {
    %0 = arith.sitofp %q : i8 to f32
    %1 = arith.subf %0, %half : f32
    %2 = arith.mulf %1, %half : f32
    linalg.yield %2 : f32
  }
  %no_weight = linalg.map ins(%pixels : !Q) outs(%reals : !T) (%q: i8, %out: f32) {
    %0 = arith.uitofp %q : i8 to f32
    %1 = arith.mulf %0, %half : f32
    linalg.yield %1 : f32
  }
  %a = linalg.contract indexing_maps = [#mk, #nk, #mn] ins(%x, %wraps : !T, !T) outs(%zero : !Y) -> !Y
  %b = linalg.contract indexing_maps = [#mk, #nk, #mn] ins(%x, %between_codes : !T, !T) outs(%zero : !Y) -> !Y
  %c = linalg.contract indexing_maps = [#mk, #nk, #mn] ins(%no_weight, %x : !T, !T) outs(%zero : !Y) -> !Y
  return %a, %b, %c : !Y, !Y, !Y
}
