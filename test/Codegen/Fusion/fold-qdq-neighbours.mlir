// RUN: sparse-opt %s --asp-fold-qdq | FileCheck %s

!reals = tensor<2x2xf32>
!codes = tensor<2x2xi8>
!scale = tensor<f32>
!zero = tensor<i8>
#each = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

// CHECK-DAG: #[[$COLUMN:.*]] = affine_map<(d0, d1) -> (d1)>
// CHECK-DAG: asp.param @w : tensor<2x2xi8>
// CHECK-DAG: asp.param @w.original : tensor<2x2xf32>
asp.param @w : !reals = dense<[[0.25, 0.75], [-100.0, 100.0]]> : !reals

// CHECK-LABEL: func @constants
// CHECK-DAG: %[[CODES:.*]] = asp.read @w :
// CHECK-DAG: %[[OLD:.*]] = asp.read @w.original
// CHECK-DAG: %[[LATE:.*]] = asp.quantize %[[OLD]] as i8 scale(%arg0
// CHECK:     return %[[CODES]], %[[LATE]]
func.func @constants(%unknown: !scale) -> (!codes, !codes) {
  %s = arith.constant dense<0.5> : !scale
  %w = asp.read @w : !reals
  %0 = asp.quantize %w as i8 scale(%s : !scale) : !reals -> !codes
  %1 = asp.quantize %w as i8 scale(%unknown : !scale) : !reals -> !codes
  return %0, %1 : !codes, !codes
}

// CHECK-LABEL: func @cancel
// CHECK:      asp.dequantize {{.*}}reason = "it is quantised again on another grid"
// CHECK-NEXT: %[[SCALE:.*]] = asp.quantize
// CHECK-NEXT: %[[ZERO:.*]] = asp.quantize
// CHECK-NEXT: %[[SIGN:.*]] = asp.quantize
// CHECK-NEXT: return %arg0, %[[SCALE]], %[[ZERO]], %[[SIGN]]
func.func @cancel(%q: !codes) -> (!codes, !codes, !codes, !codes) {
  %s = arith.constant dense<0.5> : !scale
  %t = arith.constant dense<0.25> : !scale
  %z = arith.constant dense<3> : !zero
  %x = asp.dequantize %q as i8 scale(%s : !scale) : !codes -> !reals
  %0 = asp.quantize %x as i8 scale(%s : !scale) : !reals -> !codes
  %1 = asp.quantize %x as i8 scale(%t : !scale) : !reals -> !codes
  %2 = asp.quantize %x as i8 scale(%s : !scale) zero_point(%z : !zero) : !reals -> !codes
  %3 = asp.quantize %x as ui8 scale(%s : !scale) : !reals -> !codes
  return %0, %1, %2, %3 : !codes, !codes, !codes, !codes
}

// CHECK-LABEL: func @merge
// CHECK:      %[[FINE:.*]] = asp.quantize %arg0 as i4
// CHECK-NEXT: asp.quantize %arg1 as i8
// CHECK-NEXT: asp.dequantize
// CHECK-NEXT: %[[COARSE:.*]] = asp.quantize
// CHECK-NEXT: asp.quantize %arg2 as i8
// CHECK-NEXT: asp.dequantize
// CHECK-NEXT: %[[NARROW:.*]] = asp.quantize
// CHECK-NEXT: return %[[FINE]], %[[COARSE]], %[[NARROW]]
func.func @merge(%a: !reals, %b: !reals, %c: !reals) -> (!codes, !codes, !codes) {
  %s = arith.constant dense<0.25> : !scale
  %t = arith.constant dense<0.5> : !scale
  %0 = asp.quantize %a as i8 scale(%s : !scale) : !reals -> !codes
  %1 = asp.dequantize %0 as i8 scale(%s : !scale) : !codes -> !reals
  %2 = asp.quantize %1 as i4 scale(%t : !scale) : !reals -> !codes
  %3 = asp.quantize %b as i8 scale(%t : !scale) : !reals -> !codes
  %4 = asp.dequantize %3 as i8 scale(%t : !scale) : !codes -> !reals
  %5 = asp.quantize %4 as i4 scale(%s : !scale) : !reals -> !codes
  %6 = asp.quantize %c as i8 scale(%s : !scale) : !reals -> !codes
  %7 = asp.dequantize %6 as i8 scale(%s : !scale) : !codes -> !reals
  %8 = asp.quantize %7 as i8 scale(%t : !scale) : !reals -> !codes
  return %2, %5, %8 : !codes, !codes, !codes
}

// CHECK-LABEL: func @relu
// CHECK:      %[[RELU:.*]] = linalg.generic
// CHECK:      asp.quantize %arg0 as i8 {{.*}} zero_point
// CHECK-NEXT: asp.quantize %[[RELU]] as i8
// CHECK-NEXT: asp.quantize %[[RELU]] as i8 {{.*}} zero_point
func.func @relu(%x: !reals) -> (!codes, !codes, !codes) {
  %s = arith.constant dense<0.1> : !scale
  %negative = arith.constant dense<-0.1> : !scale
  %z = arith.constant dense<-128> : !zero
  %zero = arith.constant 0.0 : f32
  %relu = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]}
      ins(%x : !reals) outs(%x : !reals) {
  ^bb0(%a: f32, %out: f32):
    %max = arith.maximumf %zero, %a : f32
    linalg.yield %max : f32
  } -> !reals
  %0 = asp.quantize %relu as i8 scale(%s : !scale) zero_point(%z : !zero) : !reals -> !codes
  %1 = asp.quantize %relu as i8 scale(%s : !scale) : !reals -> !codes
  %2 = asp.quantize %relu as i8 scale(%negative : !scale) zero_point(%z : !zero) : !reals -> !codes
  return %0, %1, %2 : !codes, !codes, !codes
}

// CHECK-LABEL: func @axis_follows_the_data
// CHECK:      asp.dequantize %arg0 {{.*}}reason = "'tensor.collapse_shape' computes with it
// CHECK:      %[[MOVED:.*]] = linalg.generic {{.*}} ins(%arg0 : tensor<2x2xi8>)
// CHECK:      asp.dequantize %[[MOVED]] {{.*}} {map = #[[$COLUMN]]
// CHECK-NEXT: tensor.collapse_shape {{.*}} tensor<2x2xf32>
func.func @axis_follows_the_data(%q: !codes, %s: tensor<2xf32>) -> (!reals, tensor<4xf32>) {
  %x = asp.dequantize %q as i8 scale(%s : tensor<2xf32>) {map = #row} : !codes -> !reals
  %init = tensor.empty() : !reals
  %0 = linalg.transpose ins(%x : !reals) outs(%init : !reals) permutation = [1, 0]
  %1 = tensor.collapse_shape %x [[0, 1]] : !reals into tensor<4xf32>
  return %0, %1 : !reals, tensor<4xf32>
}

// CHECK-LABEL: func @padding
// CHECK:     %[[ZERO_POINT:.*]] = arith.constant -56 : i8
// CHECK:     tensor.yield %[[ZERO_POINT]]
// CHECK:     tensor.yield %{{.*}} : f32
func.func @padding(%q: !codes) -> (tensor<3x2xf32>, tensor<3x2xf32>) {
  %s = arith.constant dense<0.1> : !scale
  %z = arith.constant dense<200> : !zero
  %zero = arith.constant 0.0 : f32
  %other = arith.constant 0.25 : f32
  %x = asp.dequantize %q as ui8 scale(%s : !scale) zero_point(%z : !zero) : !codes -> !reals
  %0 = tensor.pad %x low[1, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : !reals to tensor<3x2xf32>
  %1 = tensor.pad %x low[1, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %other : f32
  } : !reals to tensor<3x2xf32>
  return %0, %1 : tensor<3x2xf32>, tensor<3x2xf32>
}

// CHECK-LABEL: func @pooling
// CHECK:      linalg.generic {{.*}} ins(%arg0, %{{.*}} : tensor<1x1x4xi8>
// CHECK:        arith.maxui
// CHECK:      linalg.pooling_ncw_max
// CHECK-NEXT: asp.quantize
func.func @pooling(%q: tensor<1x1x4xi8>, %x: tensor<1x1x4xf32>) -> (tensor<1x1x3xi8>, tensor<1x1x3xi8>) {
  %s = arith.constant dense<0.1> : !scale
  %negative = arith.constant dense<-0.1> : !scale
  %lowest = arith.constant 0xFF800000 : f32
  %window = tensor.empty() : tensor<2xf32>
  %empty = tensor.empty() : tensor<1x1x3xf32>
  %init = linalg.fill ins(%lowest : f32) outs(%empty : tensor<1x1x3xf32>) -> tensor<1x1x3xf32>
  %0 = asp.dequantize %q as ui8 scale(%s : !scale) : tensor<1x1x4xi8> -> tensor<1x1x4xf32>
  %1 = linalg.pooling_ncw_max ins(%0, %window : tensor<1x1x4xf32>, tensor<2xf32>)
      outs(%init : tensor<1x1x3xf32>) -> tensor<1x1x3xf32>
  %2 = asp.quantize %1 as ui8 scale(%s : !scale) : tensor<1x1x3xf32> -> tensor<1x1x3xi8>
  %3 = linalg.pooling_ncw_max ins(%x, %window : tensor<1x1x4xf32>, tensor<2xf32>)
      outs(%init : tensor<1x1x3xf32>) -> tensor<1x1x3xf32>
  %4 = asp.quantize %3 as ui8 scale(%negative : !scale) : tensor<1x1x3xf32> -> tensor<1x1x3xi8>
  return %2, %4 : tensor<1x1x3xi8>, tensor<1x1x3xi8>
}

// CHECK-LABEL: func @concatenation
// CHECK:      %[[SECOND:.*]] = asp.quantize %arg1
// CHECK-NEXT: tensor.concat dim(0) %arg0, %[[SECOND]]
// CHECK-NEXT: %[[SHARED:.*]] = tensor.concat dim(0) %arg1, %arg1
// CHECK-NEXT: asp.quantize %[[SHARED]]
func.func @concatenation(%q: !codes, %x: !reals) -> (tensor<4x2xi8>, tensor<4x2xi8>, tensor<4x2xf32>) {
  %s = arith.constant dense<0.1> : !scale
  %0 = asp.dequantize %q as i8 scale(%s : !scale) : !codes -> !reals
  %1 = tensor.concat dim(0) %0, %x : (!reals, !reals) -> tensor<4x2xf32>
  %2 = asp.quantize %1 as i8 scale(%s : !scale) : tensor<4x2xf32> -> tensor<4x2xi8>
  %3 = tensor.concat dim(0) %x, %x : (!reals, !reals) -> tensor<4x2xf32>
  %4 = asp.quantize %3 as i8 scale(%s : !scale) : tensor<4x2xf32> -> tensor<4x2xi8>
  return %2, %4, %3 : tensor<4x2xi8>, tensor<4x2xi8>, tensor<4x2xf32>
}

// CHECK: w: "0x{{.*}}0002807F"
