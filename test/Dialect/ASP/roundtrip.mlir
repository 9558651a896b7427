// RUN: sparse-opt %s | sparse-opt | FileCheck %s
// RUN: sparse-opt %s --mlir-print-op-generic | sparse-opt | FileCheck %s
// RUN: sparse-opt %s --emit-bytecode | sparse-opt | FileCheck %s

// CHECK: asp.param @fc.weight : tensor<4x1xf32> = dense_resource<fc> : tensor<4x1xf32>
// CHECK-SAME: {kernel = "k", layout = array<i64: 1, 0>, method = "mask_1d",
// CHECK-SAME: pattern = #asp.pattern<2:4>, source_name = "onnx::MatMul_1", sparse_kernel}
asp.param @fc.weight : tensor<4x1xf32> = dense_resource<fc> : tensor<4x1xf32>
    {source_name = "onnx::MatMul_1", layout = array<i64: 1, 0>, kernel = "k",
     pattern = #asp.pattern<2:4>, method = "mask_1d", sparse_kernel}

// CHECK: asp.param mutable @step : tensor<i64> = dense<0> : tensor<i64>
asp.param mutable @step : tensor<i64> = dense<0> : tensor<i64>

// CHECK: func private @attributes(tensor<8xf32, #asp.packed<bytes = 16>>)
// CHECK-SAME: [#asp.pattern<dense>, #asp.pattern<unstructured>, #asp.pattern<4:8 transposable>]
// CHECK-SAME: #asp.cpu_schedule<lanes = 8, vectors = 3, depth = 64, sparse = true>
func.func private @attributes(tensor<8xf32, #asp.packed<bytes = 16>>) attributes {
  patterns = [#asp.pattern<dense>, #asp.pattern<unstructured>, #asp.pattern<4:8 transposable>],
  schedule = #asp.cpu_schedule<lanes = 8, vectors = 3, depth = 64, sparse = true>}

// CHECK-LABEL: func @state
// CHECK: %[[STEP:.*]] = asp.read @step : tensor<i64>
// CHECK: asp.assign @step = %[[STEP]] : tensor<i64>
// CHECK: asp.elementwise_mul %arg0, %arg1 : tensor<?xf16>
func.func @state(%x: tensor<?xf16>, %mask: tensor<?xi1>) {
  %step = asp.read @step : tensor<i64>
  asp.assign @step = %step : tensor<i64>
  %0 = asp.elementwise_mul %x, %mask : tensor<?xf16>
  return
}

#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>

// CHECK-LABEL: func @products
// CHECK: asp.masked_matmul ins(%arg0, %arg1 : tensor<?x8xf16>, tensor<8x4xf16>) outs(%arg4 : tensor<?x4xf16>)
// CHECK: asp.masked_matmul {{.*}} mask(%arg2 : tensor<8x4xi1>) extras(%arg3 : tensor<1x4xf32>)
// CHECK-SAME: group_dim = 2
// CHECK-SAME: pattern = #asp.pattern<2:4>} epilogue {
// CHECK: asp.yield %{{.*}} : f16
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

// CHECK-LABEL: func @layers
// CHECK: asp.norm ins(%arg0 : tensor<?x8xf32>) scale(%arg1 : tensor<8xf32>) bias(%arg1 : tensor<8xf32>)
// CHECK: asp.norm rms ins(%arg0 : tensor<?x8xf32>) outs(%arg3 : tensor<?x8xf16>) {epsilon = 5.000000e-01 : f32}
// CHECK: asp.attention ins({{.*}}) bias(%arg2 : tensor<?xf32>) outs(%arg3 : tensor<?x8xf16>)
// CHECK: asp.attention ins({{[^)]*}}) outs({{.*}} scale = 2.500000e-01 : f32}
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

// CHECK: fc: "0x040000000000803F000000000000000000000040"
{-# dialect_resources: {builtin: {fc: "0x040000000000803F000000000000000000000040"}} #-}
