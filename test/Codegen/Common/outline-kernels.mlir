// RUN: sparse-opt %s --asp-outline-kernels --split-input-file --verify-diagnostics | FileCheck %s

// Equal layers share a kernel, and a layer that differs gets its own.

// CHECK:       func private @norm_0({{.*}} attributes {asp.kernel}
// CHECK:       func private @norm_1({{.*}} attributes {asp.kernel}
// CHECK-LABEL: func @shared(
// CHECK:         call @norm_0
// CHECK-NEXT:    call @norm_0
// CHECK-NEXT:    call @norm_1
func.func @shared(%x: tensor<8xf32>) -> tensor<8xf32> {
  %init = tensor.empty() : tensor<8xf32>
  %0 = asp.norm ins(%x : tensor<8xf32>) outs(%init : tensor<8xf32>) {epsilon = 0.5 : f32}
  %1 = asp.norm ins(%0 : tensor<8xf32>) outs(%init : tensor<8xf32>) {epsilon = 0.5 : f32}
  %2 = asp.norm ins(%1 : tensor<8xf32>) outs(%init : tensor<8xf32>) {epsilon = 0.25 : f32}
  return %2 : tensor<8xf32>
}

// -----

// Each output needs memory of its own.

// CHECK-LABEL: func @copied_outputs(
// CHECK-SAME:      %[[X:.*]]: tensor
// CHECK:         %[[Y:.*]] = call @norm_0
// CHECK:         %[[X_COPY:.*]] = call @generic_1(%[[X]],
// CHECK:         %[[Y_COPY:.*]] = call @generic_1(%[[Y]],
// CHECK:         return %[[X_COPY]], %[[Y]], %[[Y_COPY]]
func.func @copied_outputs(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) {
  %y = asp.norm ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) {epsilon = 0.5 : f32}
  return %x, %y, %y : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
}

// -----

func.func @unsupported(%x: tensor<8xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{cannot compile 'tensor.extract_slice'}}
  %y = tensor.extract_slice %x[0] [4] [1] : tensor<8xf32> to tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @+1 {{input 'input0' must be a ranked tensor}}
func.func @scalar_input(%x: f32) {
  return
}

// -----

// expected-error @+1 {{'asp.dims' of input 'input0' must name its 2 dynamic dimensions}}
func.func @missing_name(%x: tensor<?x?xf32> {asp.dims = ["batch"]}) {
  return
}
