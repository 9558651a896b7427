// RUN: sparse-opt %s --asp-form-kernels=convolutions --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefixes=CHECK,DIRECT
// RUN: sparse-opt %s --asp-form-kernels --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefixes=CHECK,UNFOLDED

//   DIRECT: asp.param @w : tensor<2x4x3xf32>
// UNFOLDED: asp.param @w : tensor<2x12xf32>
asp.param @w : tensor<2x4x3xf32> = dense<0.0> : tensor<2x4x3xf32>

// Either way, the channel is summed over last, so that groups stay whole.
//    CHECK-LABEL: func @convolution
//     DIRECT-NOT:   linalg.generic
//         DIRECT:   asp.masked_matmul
//    DIRECT-SAME:     group_dim = 4
//    DIRECT-SAME:     -> (d0, d4, d2 + d3)>
//       UNFOLDED:   linalg.generic {{.*}} -> (d0, d3, d1 + d2)>
//       UNFOLDED:   asp.masked_matmul ins({{.*}} : tensor<1x5x12xf32>, tensor<2x12xf32>)
//     CHECK-SAME:     pattern = #asp.pattern<2:4>
func.func @convolution(%x: tensor<1x4x7xf32>) -> tensor<1x2x5xf32> {
  %w = asp.read @w : tensor<2x4x3xf32>
  %init = tensor.empty() : tensor<1x2x5xf32>
  %y = asp.masked_matmul ins(%x, %w : tensor<1x4x7xf32>, tensor<2x4x3xf32>)
      outs(%init : tensor<1x2x5xf32>)
      {indexing_maps = [affine_map<(n, f, o, c, k) -> (n, c, o + k)>,
                        affine_map<(n, f, o, c, k) -> (f, c, k)>,
                        affine_map<(n, f, o, c, k) -> (n, f, o)>],
       pattern = #asp.pattern<2:4>, group_dim = 3}
  return %y : tensor<1x2x5xf32>
}
