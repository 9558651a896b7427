// RUN: sparse-opt %s --asp-raise-matmuls --asp-prune --split-input-file --verify-diagnostics

// expected-error @below {{no 'asp.masked_matmul' takes its weight from a parameter}}
module {}

// -----

!T = tensor<4xf16>
// expected-error @below {{cannot prune 'w': it holds a NaN or an infinity}}
asp.param @w : !T = dense<[1.0, 2.0, 0xFC00, 3.0]> : !T

func.func @f(%x: !T, %y: tensor<f16>) -> tensor<f16> {
  %w = asp.read @w : !T
  %0 = linalg.dot ins(%x, %w : !T, !T) outs(%y : tensor<f16>) -> tensor<f16>
  return %0 : tensor<f16>
}

// -----

!T = tensor<4x4xf32>
// expected-error @below {{cannot prune 'w': 'w.asp_mask' exists, but is not its products' mask}}
asp.param @w : !T = dense<1.0> : !T
asp.param @w.asp_mask : !T = dense<1.0> : !T

func.func @f(%x: !T) -> !T {
  %w = asp.read @w : !T
  %0 = linalg.matmul ins(%x, %w : !T, !T) outs(%x : !T) -> !T
  return %0 : !T
}
