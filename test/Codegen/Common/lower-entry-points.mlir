// RUN: sparse-opt %s --asp-outline-kernels --asp-generate-cpu-kernels \
// RUN:   --asp-lower-entry-points --canonicalize | FileCheck %s

// CHECK: asp.checks = ["too few rows"]
// CHECK-SAME: asp.parameters = [@used]
asp.param @unused : tensor<64xf32> = dense<1.0> : tensor<64xf32>
asp.param @used : tensor<64xf32> = dense<2.0> : tensor<64xf32>

!t = tensor<3x64xf32>

// Three intermediates of 768 bytes take turns in two slots.

// CHECK-LABEL: llvm.func @sparse_opt_plan_chain(
// CHECK-SAME:      %{{.*}}: !llvm.ptr, %[[SIZES:.*]]: !llvm.ptr)
// CHECK:         %[[BYTES:.*]] = arith.constant 1536 : i64
// CHECK:         llvm.store %[[BYTES]], %[[SIZES]]
// CHECK-LABEL: llvm.func @sparse_opt_run_chain(
// CHECK-NOT:     scf.if
// CHECK-COUNT-4: llvm.call @norm_0_launch
func.func @chain(%x: !t) -> !t {
  %scale = asp.read @used : tensor<64xf32>
  %init = tensor.empty() : !t
  %0 = asp.norm ins(%x : !t) scale(%scale : tensor<64xf32>) outs(%init : !t) {epsilon = 0.5 : f32}
  %1 = asp.norm ins(%0 : !t) scale(%scale : tensor<64xf32>) outs(%init : !t) {epsilon = 0.5 : f32}
  %2 = asp.norm ins(%1 : !t) scale(%scale : tensor<64xf32>) outs(%init : !t) {epsilon = 0.5 : f32}
  %3 = asp.norm ins(%2 : !t) scale(%scale : tensor<64xf32>) outs(%init : !t) {epsilon = 0.5 : f32}
  return %3 : !t
}

// CHECK-LABEL: llvm.func @sparse_opt_plan_checked(
// CHECK:         arith.cmpi
// CHECK-LABEL: llvm.func @sparse_opt_run_checked(
// CHECK-NOT:     cf.assert
func.func @checked(%x: tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?xf32>
  %enough = arith.cmpi sgt, %rows, %c0 : index
  cf.assert %enough, "too few rows"
  return
}
