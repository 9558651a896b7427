// RUN: %preload mlir-opt %s --load-dialect-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(asp-raise-matmuls,asp-prune)' | FileCheck %s
// RUN: %preload mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(asp-raise-matmuls,asp-prune,asp-lower-to-cpu)' \
// RUN:   | FileCheck %s --check-prefix=LOWERED
// RUN: llvm-readelf --needed-libs %plugin | FileCheck %s --check-prefix=NEEDED \
// RUN:   --implicit-check-not=onnx --implicit-check-not=protobuf --implicit-check-not=mpi

// CHECK: asp.param @w {{.*}}pattern = #asp.pattern<2:4>
// CHECK: asp.masked_matmul
// LOWERED: llvm.func @sparse_opt_run_main
// NEEDED: libMLIR

asp.param @w : tensor<4x2xf32>
    = dense<[[4.0, 1.0], [-1.0, 2.0], [2.0, -3.0], [-3.0, 0.5]]> : tensor<4x2xf32>

func.func @main(%x: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %w = asp.read @w : tensor<4x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<3x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<3x4xf32>, tensor<4x2xf32>)
      outs(%zeros : tensor<3x2xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}
