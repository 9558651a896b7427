// RUN: sparse-opt %s --asp-schedule-gpu --asp-lower-to-gpu --split-input-file --verify-diagnostics

#maps = [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (k)>, affine_map<(m, k) -> (m)>]
func.func @wide_operands(%x: tensor<4x8xf32>, %w: tensor<8xf32>) -> tensor<4xf32> {
  %init = tensor.empty() : tensor<4xf32>
  // expected-error @below {{cannot multiply 'f32': choose the precision f16, bf16 or tf32}}
  %y = asp.masked_matmul ins(%x, %w : tensor<4x8xf32>, tensor<8xf32>)
      outs(%init : tensor<4xf32>) {indexing_maps = #maps}
  return %y : tensor<4xf32>
}

// -----

#maps = [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (k)>, affine_map<(m, k) -> (m)>]
#schedule = #asp.gpu_schedule<sparse = true, minBlocks = 1, tiles = [
    <features = 16, tokens = 16, warpFeatures = 16, warpTokens = 16, stages = 2>]>
func.func @sparse_activation(%x: tensor<4x8xf16>, %w: tensor<8xf16>) -> tensor<4xf32> {
  %init = tensor.empty() : tensor<4xf32>
  // expected-error @below {{needs a frozen 2:4 weight for a sparse schedule}}
  %y = asp.masked_matmul ins(%x, %w : tensor<4x8xf16>, tensor<8xf16>)
      outs(%init : tensor<4xf32>) {indexing_maps = #maps, schedule = #schedule}
  return %y : tensor<4xf32>
}

// -----

#maps = [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (k)>, affine_map<(m, k) -> (m)>]
#schedule = #asp.gpu_schedule<sparse = false, minBlocks = 1, tiles = [
    <features = 128, tokens = 128, warpFeatures = 64, warpTokens = 64, stages = 8>]>
func.func @too_many_stages(%x: tensor<4x8xf16>, %w: tensor<8xf16>) -> tensor<4xf32> {
  %init = tensor.empty() : tensor<4xf32>
  // expected-error @below {{needs 262144 bytes of shared memory}}
  %y = asp.masked_matmul ins(%x, %w : tensor<4x8xf16>, tensor<8xf16>)
      outs(%init : tensor<4xf32>) {indexing_maps = #maps, schedule = #schedule}
  return %y : tensor<4xf32>
}

// -----

func.func @deep_attention(%x: tensor<4x264xf16>) -> tensor<4x264xf16> {
  %init = tensor.empty() : tensor<4x264xf16>
  // expected-error @below {{has a depth of at most 256, but got 264}}
  %y = asp.attention ins(%x, %x, %x : tensor<4x264xf16>, tensor<4x264xf16>, tensor<4x264xf16>)
      outs(%init : tensor<4x264xf16>)
      {indexing_maps = [affine_map<(q, k, d, e) -> (q, d)>, affine_map<(q, k, d, e) -> (k, d)>,
                        affine_map<(q, k, d, e) -> (k, e)>, affine_map<(q, k, d, e) -> (q, e)>],
       scale = 1.0 : f32}
  return %y : tensor<4x264xf16>
}

// -----

// expected-error @below {{sizes are powers of two from 16 to 256, but got 48}}
#tile = #asp.gpu_tile<features = 48, tokens = 16, warpFeatures = 16, warpTokens = 16, stages = 2>

// -----

// expected-error @below {{divided among 1 to 32 warps}}
#tile = #asp.gpu_tile<features = 16, tokens = 16, warpFeatures = 32, warpTokens = 16, stages = 2>

// -----

// expected-error @below {{2 to 16 stages, but got 1}}
#tile = #asp.gpu_tile<features = 16, tokens = 16, warpFeatures = 16, warpTokens = 16, stages = 1>

// -----

// expected-error @below {{a wgmma tile has 4 or 8 warps}}
#tile = #asp.gpu_tile<features = 32, tokens = 16, warpFeatures = 16, warpTokens = 16, stages = 2, family = wgmma>

// -----

// expected-error @below {{a cluster is two wgmma tiles}}
#tile = #asp.gpu_tile<features = 16, tokens = 16, warpFeatures = 16, warpTokens = 16, stages = 2, cluster = 2>

// -----

#maps = [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (k)>, affine_map<(m, k) -> (m)>]
#schedule = #asp.gpu_schedule<sparse = false, tiles = [
    <features = 64, tokens = 8, warpFeatures = 16, warpTokens = 8, stages = 2, family = wgmma>]>
func.func @warpgroups_on_ampere(%x: tensor<4x8xf16>, %w: tensor<8xf16>) -> tensor<4xf32> {
  %init = tensor.empty() : tensor<4xf32>
  // expected-error @below {{needs sm_90a for a wgmma tile}}
  %y = asp.masked_matmul ins(%x, %w : tensor<4x8xf16>, tensor<8xf16>)
      outs(%init : tensor<4xf32>) {indexing_maps = #maps, schedule = #schedule}
  return %y : tensor<4xf32>
}
