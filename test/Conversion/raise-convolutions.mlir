// RUN: sparse-opt %s --asp-raise-matmuls --mlir-print-local-scope | FileCheck %s
// RUN: sparse-opt %s --asp-raise-matmuls --convert-asp-to-linalg \
// RUN:   --mlir-print-local-scope | FileCheck %s --check-prefix=REFERENCE

// CHECK-LABEL: func @channels_first
//       CHECK:   asp.masked_matmul
//  CHECK-SAME:     group_dim = 4
//  CHECK-SAME:     -> (d0, d4, d2 * 2 + d5, d3 * 2 + d6)>
// REFERENCE-LABEL: func @channels_first
//       REFERENCE:   linalg.generic {{.*}} -> (d0, d4, d2 * 2 + d5, d3 * 2 + d6)>
func.func @channels_first(%x: tensor<?x4x7x7xf32>, %w: tensor<2x4x3x3xf32>,
                          %init: tensor<?x2x3x3xf32>) -> tensor<?x2x3x3xf32> {
  %0 = linalg.conv_2d_nchw_fchw {strides = dense<2> : tensor<2xi64>}
      ins(%x, %w : tensor<?x4x7x7xf32>, tensor<2x4x3x3xf32>)
      outs(%init : tensor<?x2x3x3xf32>) -> tensor<?x2x3x3xf32>
  return %0 : tensor<?x2x3x3xf32>
}

// CHECK-LABEL: func @channels_last
//       CHECK:   asp.masked_matmul
//  CHECK-SAME:     group_dim = 4
//  CHECK-SAME:     -> (d0, d1 + d3 * 2, d4)>
func.func @channels_last(%x: tensor<1x9x4xf16>, %w: tensor<3x4x2xf16>,
                         %init: tensor<1x5x2xf32>) -> tensor<1x5x2xf32> {
  %0 = linalg.conv_1d_nwc_wcf {dilations = dense<2> : tensor<1xi64>}
      ins(%x, %w : tensor<1x9x4xf16>, tensor<3x4x2xf16>)
      outs(%init : tensor<1x5x2xf32>) -> tensor<1x5x2xf32>
  return %0 : tensor<1x5x2xf32>
}

// A weight that is only ever split into groups is stored that way.
// CHECK: asp.param @w : tensor<2x3x4x1x1xf32>
asp.param @w : tensor<6x4x1x1xf32> = dense<1.0> : tensor<6x4x1x1xf32>

// CHECK-LABEL: func @grouped
//       CHECK:   %[[W:.*]] = asp.read @w
//       CHECK:   asp.masked_matmul ins(%{{.*}}, %[[W]] :
func.func @grouped(%x: tensor<1x2x4x5x5xf32>, %init: tensor<1x2x3x5x5xf32>)
    -> tensor<1x2x3x5x5xf32> {
  %w = asp.read @w : tensor<6x4x1x1xf32>
  %split = tensor.expand_shape %w [[0, 1], [2], [3], [4]]
      output_shape [2, 3, 4, 1, 1]
      : tensor<6x4x1x1xf32> into tensor<2x3x4x1x1xf32>
  %0 = linalg.conv_2d_ngchw_gfchw
      ins(%x, %split : tensor<1x2x4x5x5xf32>, tensor<2x3x4x1x1xf32>)
      outs(%init : tensor<1x2x3x5x5xf32>) -> tensor<1x2x3x5x5xf32>
  return %0 : tensor<1x2x3x5x5xf32>
}

// CHECK-LABEL: func @pooling
//       CHECK:   linalg.pooling_nwc_sum
func.func @pooling(%x: tensor<1x6x4xf32>, %window: tensor<2xf32>,
                   %init: tensor<1x5x4xf32>) -> tensor<1x5x4xf32> {
  %0 = linalg.pooling_nwc_sum ins(%x, %window : tensor<1x6x4xf32>, tensor<2xf32>)
      outs(%init : tensor<1x5x4xf32>) -> tensor<1x5x4xf32>
  return %0 : tensor<1x5x4xf32>
}
