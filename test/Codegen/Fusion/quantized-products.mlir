// RUN: sparse-opt %s --asp-form-kernels='int8 fp8 precision=f16' | FileCheck %s --check-prefixes=CHECK,KERNEL
// RUN: sparse-opt %s --asp-form-kernels | FileCheck %s --check-prefixes=CHECK,GENERIC
// RUN: sparse-opt %s --asp-form-kernels=precision=tf32 | FileCheck %s --check-prefix=TF32
// RUN: sparse-opt %s --convert-asp-to-linalg | FileCheck %s --check-prefix=REFERENCE
// RUN: sparse-opt %s --asp-lower-to-cpu -o /dev/null

#x = affine_map<(m, n, k) -> (m, k)>
#w = affine_map<(m, n, k) -> (n, k)>
#y = affine_map<(m, n, k) -> (m, n)>

// GENERIC: asp.param @codes {{.*}}kernel = "generic", reason = "the target has no kernel for its quantised product"
asp.param @codes : tensor<1x4xi8> = dense<[[-128, 0, 0, 127]]> : tensor<1x4xi8>
asp.param @floats : tensor<1x4xf8E4M3FN> = dense<2.0> : tensor<1x4xf8E4M3FN>
// KERNEL: asp.param @grouped : tensor<1x4xf16> = #asp.group_quantized<bits = 4
asp.param @grouped : tensor<1x4xf32> = #asp.group_quantized<
    bits = 4, dim = 1, groupSize = 3,
    codes = dense<[[-8, 1, 1, 7]]> : tensor<1x4xi8>,
    scales = dense<[[0.5, 2.0]]> : tensor<1x2xf32>,
    zeroPoints = dense<[[1, -2]]> : tensor<1x2xi8>> : tensor<1x4xf32>

// CHECK-LABEL: func @requantised
// KERNEL:      asp.masked_matmul ins({{.*}} : tensor<2x4xi8>, tensor<1x4xi8>) outs({{.*}} : tensor<2x1xi8>)
// KERNEL-NEXT: ^bb0(%{{.*}}: i32):
// KERNEL-NEXT:   arith.trunci
// GENERIC:     arith.extsi {{.*}} : i8 to i32
// GENERIC:     arith.muli
func.func @requantised(%x: tensor<2x4xi8>) -> tensor<2x1xi8> {
  %w = asp.read @codes : tensor<1x4xi8>
  %0 = tensor.empty() : tensor<2x1xi32>
  %sums = asp.masked_matmul ins(%x, %w : tensor<2x4xi8>, tensor<1x4xi8>)
      outs(%0 : tensor<2x1xi32>) {indexing_maps = [#x, #w, #y]}
  %y = arith.trunci %sums : tensor<2x1xi32> to tensor<2x1xi8>
  return %y : tensor<2x1xi8>
}

// CHECK-LABEL: func @fp8
// KERNEL:  asp.masked_matmul ins({{.*}} : tensor<2x4xf8E4M3FN>, tensor<1x4xf8E4M3FN>)
// GENERIC: arith.extf {{.*}} : f8E4M3FN to f32
func.func @fp8(%x: tensor<2x4xf32>) -> tensor<2x1xf32> {
  %w = asp.read @floats : tensor<1x4xf8E4M3FN>
  %codes = arith.truncf %x : tensor<2x4xf32> to tensor<2x4xf8E4M3FN>
  %0 = tensor.empty() : tensor<2x1xf32>
  %y = asp.masked_matmul ins(%codes, %w : tensor<2x4xf8E4M3FN>, tensor<1x4xf8E4M3FN>)
      outs(%0 : tensor<2x1xf32>) {indexing_maps = [#x, #w, #y]}
  return %y : tensor<2x1xf32>
}

// TF32-LABEL: func @encoded
// TF32: asp.masked_matmul {{.*}} tf32}
// The bits of -4.5, 0, 0 and 18.
// REFERENCE: grouped: "0x{{.*}}000090C0000000000000000000009041"
func.func @encoded(%x: tensor<2x4xf32>) -> tensor<2x1xf32> {
  %w = asp.read @grouped : tensor<1x4xf32>
  %0 = tensor.empty() : tensor<2x1xf32>
  %y = asp.masked_matmul ins(%x, %w : tensor<2x4xf32>, tensor<1x4xf32>)
      outs(%0 : tensor<2x1xf32>) {indexing_maps = [#x, #w, #y]}
  return %y : tensor<2x1xf32>
}
