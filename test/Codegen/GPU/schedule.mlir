// RUN: sparse-opt %s --asp-schedule-gpu --split-input-file --mlir-print-local-scope --mlir-elide-resource-strings-if-larger=0 | FileCheck %s

// A 2:4 weight is packed for every tile that a launch may choose: 8 panels by 2
// slices, each of 1024 bytes of values and 128 of metadata.

// CHECK: asp.param @w {{.*}}kernel = "mma.sp.m16n8k32", sparse_kernel
// CHECK: asp.param @w.packed : tensor<100x72xf16, #asp.packed<bytes = 18432>>
// CHECK-LABEL: func @dynamic_tokens
// CHECK: %[[PACKED:.*]] = asp.read @w.packed
// CHECK: asp.masked_matmul ins(%{{.*}}, %[[PACKED]] :
// CHECK-SAME: #asp.gpu_schedule<sparse = true, tiles = [
// CHECK-SAME: <{{[^>]*}}, maxTokens = {{[0-9]+}}>,
// CHECK-SAME: <features = 128, {{[^>]*}}, stages = {{[0-9]+}}>]>
#maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
         affine_map<(m, n, k) -> (m, n)>]
asp.param @w : tensor<100x72xf16> = dense<0.0> : tensor<100x72xf16>
func.func @dynamic_tokens(%x: tensor<?x72xf16>, %init: tensor<?x100xf32>) -> tensor<?x100xf32> {
  %w = asp.read @w : tensor<100x72xf16>
  %y = asp.masked_matmul ins(%x, %w : tensor<?x72xf16>, tensor<100x72xf16>)
      outs(%init : tensor<?x100xf32>)
      {indexing_maps = #maps, pattern = #asp.pattern<2:4>, group_dim = 2}
  return %y : tensor<?x100xf32>
}

// -----

// Tensor cores know no other pattern than 2:4.

// CHECK: asp.param @w {{.*}}kernel = "mma.m16n8k16", reason = "no sparse kernel for 4:8"
// CHECK: asp.param @w.packed : tensor<16x64xbf16, #asp.packed<bytes = 4096>>
// CHECK-LABEL: func @few_features
// CHECK: #asp.gpu_schedule<sparse = false, tiles = [<features = 32,
#maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
         affine_map<(m, n, k) -> (m, n)>]
asp.param @w : tensor<16x64xbf16> = dense<0.0> : tensor<16x64xbf16>
func.func @few_features(%x: tensor<?x64xbf16>, %init: tensor<?x16xf32>) -> tensor<?x16xf32> {
  %w = asp.read @w : tensor<16x64xbf16>
  %y = asp.masked_matmul ins(%x, %w : tensor<?x64xbf16>, tensor<16x64xbf16>)
      outs(%init : tensor<?x16xf32>)
      {indexing_maps = #maps, pattern = #asp.pattern<4:8>, group_dim = 2}
  return %y : tensor<?x16xf32>
}

// -----

// A static shape gets the largest tile that still fills the GPU.

// CHECK-LABEL: func @static_shapes
// CHECK: tiles = [<features = 128, {{[^>]*}}>]>
// CHECK: tiles = [<features = 64, {{[^>]*}}>]>
// CHECK: tiles = [<features = 32, {{[^>]*}}>]>
#maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
         affine_map<(m, n, k) -> (m, n)>]
func.func @static_shapes(%w: tensor<1536x8xf16>,
    %x0: tensor<1024x8xf16>, %y0: tensor<1024x1536xf32>,
    %x1: tensor<256x8xf16>, %y1: tensor<256x1536xf32>,
    %x2: tensor<128x8xf16>, %y2: tensor<128x1536xf32>) {
  asp.masked_matmul ins(%x0, %w : tensor<1024x8xf16>, tensor<1536x8xf16>)
      outs(%y0 : tensor<1024x1536xf32>) {indexing_maps = #maps}
  asp.masked_matmul ins(%x1, %w : tensor<256x8xf16>, tensor<1536x8xf16>)
      outs(%y1 : tensor<256x1536xf32>) {indexing_maps = #maps}
  asp.masked_matmul ins(%x2, %w : tensor<128x8xf16>, tensor<1536x8xf16>)
      outs(%y2 : tensor<128x1536xf32>) {indexing_maps = #maps}
  return
}

// -----

// With dynamic features, a launch chooses by the number of blocks.

// CHECK-LABEL: func @dynamic_features
// CHECK: minBlocks = 96, tiles = [<features = 128, {{[^>]*}}>, <features = 64, {{[^>]*}}>, <features = 32,
func.func @dynamic_features(%x: tensor<?x8xf16>, %y: tensor<?x?xf32>) {
  asp.masked_matmul ins(%x, %x : tensor<?x8xf16>, tensor<?x8xf16>) outs(%y : tensor<?x?xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

// A 4-bit weight keeps its codes: 128 rows of 32 bytes, and two scales each.

// CHECK: asp.param @w {{.*}}kernel = "mma.m16n8k16.int4"
// CHECK: asp.param @w.packed : tensor<128x64xf16, #asp.packed<bytes = 4608>>
// CHECK-LABEL: func @four_bits
// CHECK: scaleDepth = 32, symmetric = true
asp.param @w : tensor<128x64xf16> = #asp.group_quantized<
    bits = 4, dim = 1, groupSize = 32, codes = dense<3> : tensor<128x64xi8>,
    scales = dense<0.5> : tensor<128x2xf32>> : tensor<128x64xf16>
func.func @four_bits(%x: tensor<16384x64xf16>) -> tensor<16384x128xf32> {
  %w = asp.read @w : tensor<128x64xf16>
  %init = tensor.empty() : tensor<16384x128xf32>
  %y = asp.masked_matmul ins(%x, %w : tensor<16384x64xf16>, tensor<128x64xf16>)
      outs(%init : tensor<16384x128xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return %y : tensor<16384x128xf32>
}
