// Each instruction set gets its own shuffles and dot products. This shows that
// they assemble; only those of the machine at hand are also run.

// DEFINE: %{set} =
// DEFINE: %{llc} =
// DEFINE: %{check} = sparse-opt %s --asp-lower-to-cpu=instructions=%{set} \
// DEFINE:   | sed '/^  asp.param /d' \
// DEFINE:   | mlir-translate --allow-unregistered-dialect --mlir-to-llvmir \
// DEFINE:   | llc -O1 %{llc} | FileCheck %s --check-prefix=%{set}

// REDEFINE: %{set} = avx2
// REDEFINE: %{llc} = -mtriple=x86_64 -mattr=+avx2,+fma
// RUN: %{check}
// avx2-DAG: vpshufb {{.*}}ymm
// avx2-DAG: vpmaddubsw {{.*}}ymm
// avx2-DAG: vpermilps {{.*}}ymm

// REDEFINE: %{set} = avx_vnni
// REDEFINE: %{llc} = -mtriple=x86_64 -mattr=+avxvnni,+fma
// RUN: %{check}
// avx_vnni: {vex} vpdpbusd {{.*}}ymm

// REDEFINE: %{set} = avx512
// REDEFINE: %{llc} = -mtriple=x86_64 -mattr=+avx512bw
// RUN: %{check}
// avx512-DAG: vpshufb {{.*}}zmm
// avx512-DAG: vpmaddubsw {{.*}}zmm
// avx512-DAG: vpermilps {{.*}}zmm

// REDEFINE: %{set} = avx512_vnni
// REDEFINE: %{llc} = -mtriple=x86_64 -mattr=+avx512bw,+avx512vnni
// RUN: %{check}
// avx512_vnni: vpdpbusd {{.*}}zmm

// REDEFINE: %{set} = neon
// REDEFINE: %{llc} = -mtriple=aarch64
// RUN: %{check}
// neon: tbl v

// REDEFINE: %{set} = neon_dot
// REDEFINE: %{llc} = -mtriple=aarch64 -mattr=+dotprod
// RUN: %{check}
// neon_dot-DAG: tbl v
// neon_dot-DAG: sdot v

asp.param @bytes : tensor<16x64xi8> = dense<0> : tensor<16x64xi8>
asp.param @floats : tensor<16x64xf32> = dense<0.0> : tensor<16x64xf32>
asp.param @nibbles : tensor<16x64xf32> = #asp.group_quantized<
    bits = 4, dim = 1, groupSize = 64, codes = dense<0> : tensor<16x64xi8>,
    scales = dense<1.0> : tensor<16x1xf32>> : tensor<16x64xf32>

#maps = [affine_map<(n, k) -> (k)>, affine_map<(n, k) -> (n, k)>,
         affine_map<(n, k) -> (n)>]

func.func @main(%codes: tensor<64xi8>, %x: tensor<64xf32>)
    -> (tensor<16xi32>, tensor<16xf32>, tensor<16xf32>) {
  %sums = tensor.empty() : tensor<16xi32>
  %init = tensor.empty() : tensor<16xf32>
  %bytes = asp.read @bytes : tensor<16x64xi8>
  %0 = asp.masked_matmul ins(%codes, %bytes : tensor<64xi8>, tensor<16x64xi8>)
      outs(%sums : tensor<16xi32>)
      {indexing_maps = #maps, pattern = #asp.pattern<2:4>, group_dim = 1}
  %floats = asp.read @floats : tensor<16x64xf32>
  %1 = asp.masked_matmul ins(%x, %floats : tensor<64xf32>, tensor<16x64xf32>)
      outs(%init : tensor<16xf32>)
      {indexing_maps = #maps, pattern = #asp.pattern<2:4>, group_dim = 1}
  %nibbles = asp.read @nibbles : tensor<16x64xf32>
  %2 = asp.masked_matmul ins(%x, %nibbles : tensor<64xf32>, tensor<16x64xf32>)
      outs(%init : tensor<16xf32>)
      {indexing_maps = #maps, pattern = #asp.pattern<2:4>, group_dim = 1}
  return %0, %1, %2 : tensor<16xi32>, tensor<16xf32>, tensor<16xf32>
}
