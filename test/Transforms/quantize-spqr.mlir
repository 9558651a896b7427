// RUN: sparse-opt %s --asp-raise-matmuls --asp-quantize-spqr="exclude=head.* outliers=0" | FileCheck %s
// RUN: sparse-opt %s --asp-raise-matmuls --asp-quantize-spqr="rules=head=none" | FileCheck %s --check-prefix=RULE
// RUN: not sparse-opt %s --asp-raise-matmuls --asp-quantize-spqr="exclude=*" 2>&1 | FileCheck %s --check-prefix=NONE
// RUN: not sparse-opt %s --asp-raise-matmuls --asp-quantize-spqr="rules=fc=kl/abs_max" 2>&1 | FileCheck %s --check-prefix=OBSERVER
// RUN: not sparse-opt %s --asp-quantize-spqr="outliers=2" 2>&1 | FileCheck %s --check-prefix=SHARE

// CHECK: @fc.weight : tensor<3x20xf32> = #asp.spqr<dim = 0, words = dense_resource<{{.*}}> : tensor<32xi64>
// CHECK-SAME: quantization = "spqr weights with 0.00% outliers, not calibrated"
// CHECK: @tied.weight {{.*}} "none: it is tied to another use, by 'func.return'"
// CHECK: @head.weight {{.*}} "none: it is excluded by 'head.*'"
// RULE: @head.weight {{.*}} "none: a rule leaves it out"
// NONE: error: no weight can be quantised
// OBSERVER: error: SpQR has no observers, so a rule can only be 'none'
// SHARE: error: the share of outliers must be from 0 to 1
asp.param @fc.weight : tensor<3x20xf32> = dense<1.0> : tensor<3x20xf32>
asp.param @tied.weight : tensor<3x20xf32> = dense<2.0> : tensor<3x20xf32>
asp.param @head.weight : tensor<3x20xf32> = dense<3.0> : tensor<3x20xf32>

func.func @main(%x: tensor<2x3xf32>)
    -> (tensor<2x20xf32>, tensor<2x20xf32>, tensor<2x20xf32>, tensor<3x20xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<2x20xf32>
  %fc = asp.read @fc.weight : tensor<3x20xf32>
  %tied = asp.read @tied.weight : tensor<3x20xf32>
  %head = asp.read @head.weight : tensor<3x20xf32>
  %0 = linalg.matmul ins(%x, %fc : tensor<2x3xf32>, tensor<3x20xf32>)
      outs(%zeros : tensor<2x20xf32>) -> tensor<2x20xf32>
  %1 = linalg.matmul ins(%x, %tied : tensor<2x3xf32>, tensor<3x20xf32>)
      outs(%zeros : tensor<2x20xf32>) -> tensor<2x20xf32>
  %2 = linalg.matmul ins(%x, %head : tensor<2x3xf32>, tensor<3x20xf32>)
      outs(%zeros : tensor<2x20xf32>) -> tensor<2x20xf32>
  return %0, %1, %2, %tied
      : tensor<2x20xf32>, tensor<2x20xf32>, tensor<2x20xf32>, tensor<3x20xf32>
}
