// Each op of version 0.1.0. That version wrote ops.mlirbc from this file.

asp.param @fc.weight : tensor<4x1xf32> = dense_resource<fc> : tensor<4x1xf32>
    {source_name = "onnx::MatMul_1", layout = array<i64: 1, 0>, kernel = "k",
     pattern = #asp.pattern<2:4>, method = "mask_1d", sparse_kernel}

asp.param mutable @step : tensor<i64> = dense<0> : tensor<i64>

func.func private @attributes(tensor<8xf32, #asp.packed<bytes = 16>>) attributes {
  patterns = [#asp.pattern<dense>, #asp.pattern<unstructured>, #asp.pattern<4:8 transposable>],
  schedule = #asp.cpu_schedule<lanes = 8, vectors = 3, depth = 64, sparse = true>}

func.func @state(%x: tensor<?xf16>, %mask: tensor<?xi1>) {
  %step = asp.read @step : tensor<i64>
  asp.assign @step = %step : tensor<i64>
  %0 = asp.elementwise_mul %x, %mask : tensor<?xf16>
  return
}

#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>

func.func @products(%x: tensor<?x8xf16>, %w: tensor<8x4xf16>, %mask: tensor<8x4xi1>,
                    %bias: tensor<1x4xf32>, %init: tensor<?x4xf16>) {
  %0 = asp.masked_matmul ins(%x, %w : tensor<?x8xf16>, tensor<8x4xf16>)
      outs(%init : tensor<?x4xf16>) {indexing_maps = [#mk, #kn, #mn]}
  %1 = asp.masked_matmul ins(%x, %w : tensor<?x8xf16>, tensor<8x4xf16>)
      mask(%mask : tensor<8x4xi1>) extras(%bias : tensor<1x4xf32>)
      outs(%init : tensor<?x4xf16>)
      {indexing_maps = [#mk, #kn, #kn, affine_map<(m, n, k) -> (0, n)>, #mn],
       pattern = #asp.pattern<2:4>, group_dim = 2}
      epilogue {
      ^bb0(%sum: f32, %b: f32):
        %2 = arith.addf %sum, %b : f32
        %3 = arith.truncf %2 : f32 to f16
        asp.yield %3 : f16
      }
  return
}

#qd = affine_map<(q, k, d, e) -> (q, d)>
#kd = affine_map<(q, k, d, e) -> (k, d)>
#ke = affine_map<(q, k, d, e) -> (k, e)>
#qe = affine_map<(q, k, d, e) -> (q, e)>

func.func @layers(%x: tensor<?x8xf32>, %g: tensor<8xf32>, %padding: tensor<?xf32>,
                  %init: tensor<?x8xf16>) {
  %0 = asp.norm ins(%x : tensor<?x8xf32>) scale(%g : tensor<8xf32>)
      bias(%g : tensor<8xf32>) outs(%x : tensor<?x8xf32>) {epsilon = 0.0 : f32}
  %1 = asp.norm rms ins(%x : tensor<?x8xf32>) outs(%init : tensor<?x8xf16>)
      {epsilon = 0.5 : f32}
  %2 = asp.attention ins(%x, %x, %x : tensor<?x8xf32>, tensor<?x8xf32>, tensor<?x8xf32>)
      bias(%padding : tensor<?xf32>) outs(%init : tensor<?x8xf16>)
      {indexing_maps = [#qd, #kd, #ke, affine_map<(q, k, d, e) -> (k)>, #qe], scale = 1.0 : f32}
  %3 = asp.attention ins(%x, %x, %x : tensor<?x8xf32>, tensor<?x8xf32>, tensor<?x8xf32>)
      outs(%init : tensor<?x8xf16>) {indexing_maps = [#qd, #kd, #ke, #qe], scale = 0.25 : f32}
  return
}

!W = tensor<8x4xf32>
!S = tensor<f32>

func.func @training(%w: !W, %lr: !S, %t: tensor<i64>, %x: tensor<?x8xf32>,
                    %dy: tensor<?x4xf32>, %ids: tensor<?xi64>) {
  %0 = asp.sgd %w, %w rate(%lr) {weight_decay = 1.0e-4} : !W
  %1:2 = asp.momentum %w, %w state(%w) rate(%lr) {momentum = 0.5} : !W
  %2:3 = asp.adam %w, %w state(%w, %w) step(%t) rate(%lr) {beta1 = 0.75} : !W
  %3:3 = asp.adamw %w, %w state(%w, %w) step(%t) rate(%lr) {clip_value = 2.0} : !W
  %4 = asp.clip_scale %w {max_norm = 1.0} : !W
  %m = asp.update_mask %w {pattern = #asp.pattern<2:4>, axis = 0} : !W
  %5 = asp.sampled_matmul ins(%x, %dy : tensor<?x8xf32>, tensor<?x4xf32>)
      mask(%m : tensor<8x4xi1>) outs(%w : !W) {indexing_maps = [#mk, #mn, #kn, #kn]}
  %6 = asp.scatter_add ins(%dy, %ids : tensor<?x4xf32>, tensor<?xi64>) outs(%w : !W)
  return
}

func.func @quantization(%w: !W, %s: !S, %z: tensor<i8>, %scales: tensor<4xf32>) {
  %0 = asp.quantize %w as ui8 scale(%s : !S) zero_point(%z : tensor<i8>) {narrow}
      : !W -> tensor<8x4xi8>
  %1 = asp.dequantize %0 as i4 scale(%scales : tensor<4xf32>)
      {map = affine_map<(k, n) -> (n)>, reason = "why"} : tensor<8x4xi8> -> !W
  %2 = asp.fake_quant %w as i8 scale(%s : !S) {stored_scale = @step} : !W -> !W
  %3 = asp.observe %w {axis = 1, statistics = {limit = 1.0 : f32}} : !W
  return
}

asp.param @grouped : tensor<1x4xf32> = #asp.group_quantized<
    bits = 4, dim = 1, groupSize = 4, codes = dense<[[1, 2, 3, 4]]> : tensor<1x4xi8>,
    scales = dense<0.5> : tensor<1x1xf32>> : tensor<1x4xf32>

{-# dialect_resources: {builtin: {fc: "0x040000000000803F000000000000000000000040"}} #-}
