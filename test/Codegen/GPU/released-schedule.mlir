// RUN: sparse-opt %s --asp-generate-gpu-kernels | FileCheck %s

// Version 0.1 kept the depth of scales beside the schedule, and always stored
// offsets. Such a weight is still decoded, with four registers for those.

// CHECK: gpu.module
// CHECK: nvvm.ldmatrix {{.*}} layout = #nvvm.mma_layout<col>, num = 4
// CHECK: lop3.b32
#schedule = #asp.gpu_schedule<sparse = false, minBlocks = 96, tiles = [
    <features = 32, tokens = 16, warpFeatures = 16, warpTokens = 16, stages = 6>]>
!packed = tensor<32x64xf16, #asp.packed<bytes = 1280>>
func.func private @kernel(%x: tensor<8x64xf16>, %w: !packed, %init: tensor<8x32xf32>)
    -> tensor<8x32xf32> attributes {asp.kernel} {
  %y = asp.masked_matmul ins(%x, %w : tensor<8x64xf16>, !packed) outs(%init : tensor<8x32xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                        affine_map<(m, n, k) -> (m, n)>],
       schedule = #schedule, asp.scale_depth = 32}
  return %y : tensor<8x32xf32>
}
