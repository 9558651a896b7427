// RUN: sparse-opt %s --asp-lower-to-gpu --split-input-file | FileCheck %s
// RUN: not sparse-opt %s --asp-lower-to-gpu=chip=sm_75 --split-input-file 2>&1 | FileCheck %s --check-prefix=OLD

// OLD: cannot generate code for 'sm_75'

// With four stages, two slices may still be on their way when one is used. The
// two steps of a slice share a word of metadata.

// CHECK: gpu.module @kernels [#nvvm.target<O = 3, chip = "sm_80", features = "+ptx85">]
// CHECK: llvm.func @{{.*}}_16x16({{.*}} attributes {nvvm.kernel, nvvm.maxntid = array<i32: 32>
// CHECK: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg
// CHECK: nvvm.cp.async.wait.group 2
// CHECK-NEXT: nvvm.barrier0
// CHECK: nvvm.ldmatrix
// CHECK: nvvm.mma.sp.sync {{.*}} sparseMetadata[%[[METADATA:[0-9]+]]] selector[%[[FIRST:[0-9]+]]] {{.*}}orderedMetadata
// CHECK: nvvm.mma.sp.sync {{.*}} sparseMetadata[%[[METADATA]]] selector[%[[FIRST]]]
// CHECK: nvvm.cp.async.commit.group
// CHECK: nvvm.cp.async.wait.group 2
// CHECK-NEXT: nvvm.barrier0
// CHECK-COUNT-2: nvvm.mma.sp.sync {{.*}} sparseMetadata[%[[METADATA]]]
// CHECK-NOT: nvvm.mma
// CHECK: llvm.store {{.*}} : vector<4xf16>, !llvm.ptr<1>
#maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
         affine_map<(m, n, k) -> (m, n)>]
#schedule = #asp.gpu_schedule<sparse = true, minBlocks = 1, tiles = [
    <features = 16, tokens = 16, warpFeatures = 16, warpTokens = 16, stages = 4>]>
asp.param @w : tensor<16x512xf16> = dense<0.0> : tensor<16x512xf16>
func.func @sparse(%x: tensor<8x512xf16>) -> tensor<8x16xf16> {
  %w = asp.read @w : tensor<16x512xf16>
  %init = tensor.empty() : tensor<8x16xf16>
  %y = asp.masked_matmul ins(%x, %w : tensor<8x512xf16>, tensor<16x512xf16>)
      outs(%init : tensor<8x16xf16>)
      {indexing_maps = #maps, pattern = #asp.pattern<2:4>, group_dim = 2, schedule = #schedule}
  return %y : tensor<8x16xf16>
}

// -----

// Rows of 12 elements are only 8-byte aligned. A computed weight whose features
// are contiguous is transposed on its way out of shared memory.

// CHECK: gpu.module
// CHECK: nvvm.cp.async.shared.global {{.*}}, 8, cache = ca
// CHECK: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg
// CHECK: nvvm.ldmatrix {{.*}} layout = #nvvm.mma_layout<col>
// CHECK: nvvm.ldmatrix {{.*}} layout = #nvvm.mma_layout<row>
// CHECK: nvvm.mma.sync {{.*}}#nvvm.mma_type<bf16>{{.*}} shape = #nvvm.shape<m = 16, n = 8, k = 16>
#maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
         affine_map<(m, n, k) -> (m, n)>]
func.func @dense(%x: tensor<8x12xbf16>, %w: tensor<12x16xbf16>) -> tensor<8x16xf32> {
  %init = tensor.empty() : tensor<8x16xf32>
  %y = asp.masked_matmul ins(%x, %w : tensor<8x12xbf16>, tensor<12x16xbf16>)
      outs(%init : tensor<8x16xf32>) {indexing_maps = #maps}
  return %y : tensor<8x16xf32>
}

// -----

// Attention is one kernel, and stores nothing before its result.

// CHECK: gpu.module
// CHECK-NOT: llvm.store
// CHECK-COUNT-8: nvvm.mma.sync
// CHECK: nvvm.shfl.sync bfly
// CHECK: llvm.call_intrinsic "llvm.nvvm.ex2.approx.ftz"
// CHECK-NOT: llvm.store
// CHECK-COUNT-8: nvvm.mma.sync
// CHECK: llvm.store
// CHECK-NOT: nvvm.kernel
func.func @attention(%x: tensor<100x16xf16>) -> tensor<100x16xf16> {
  %init = tensor.empty() : tensor<100x16xf16>
  %y = asp.attention ins(%x, %x, %x : tensor<100x16xf16>, tensor<100x16xf16>, tensor<100x16xf16>)
      outs(%init : tensor<100x16xf16>)
      {indexing_maps = [affine_map<(q, k, d, e) -> (q, d)>, affine_map<(q, k, d, e) -> (k, d)>,
                        affine_map<(q, k, d, e) -> (k, e)>, affine_map<(q, k, d, e) -> (q, e)>],
       scale = 0.25 : f32}
  return %y : tensor<100x16xf16>
}
