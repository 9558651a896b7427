// RUN: sparse-opt %s --asp-form-kernels --mlir-print-local-scope | FileCheck %s

#input = affine_map<(m, n, k) -> (m, k)>
#weight = affine_map<(m, n, k) -> (k, n)>
#result = affine_map<(m, n, k) -> (m, n)>
!matrix = tensor<?x4xf32>

func.func private @product(%x: !matrix, %w: tensor<4x4xf32>) -> !matrix {
  %0 = asp.masked_matmul ins(%x, %w : !matrix, tensor<4x4xf32>) outs(%x : !matrix)
      {indexing_maps = [#input, #weight, #result]}
  return %0 : !matrix
}

// CHECK-NOT: func private

// CHECK-LABEL: func @bias_gelu_residual
// CHECK-NOT: linalg.generic
// CHECK: asp.masked_matmul {{.*}} extras(
// CHECK-SAME: -> (d1)>
// CHECK: math.erf
// CHECK-NOT: linalg.generic
func.func @bias_gelu_residual(%x: !matrix, %w: tensor<4x4xf32>, %bias: tensor<4xf32>) -> !matrix {
  %half = arith.constant 0.5 : f32
  %halves = linalg.fill ins(%half : f32) outs(%x : !matrix) -> !matrix
  %biases = linalg.broadcast ins(%bias : tensor<4xf32>) outs(%x : !matrix) dimensions = [0]
  %0 = call @product(%x, %w) : (!matrix, tensor<4x4xf32>) -> !matrix
  %1 = arith.addf %biases, %0 : !matrix
  %2 = math.erf %1 : !matrix
  %3 = arith.mulf %1, %2 : !matrix
  %4 = arith.mulf %3, %halves : !matrix
  %5 = arith.addf %4, %x : !matrix
  return %5 : !matrix
}

// CHECK-LABEL: func @two_users
// CHECK: asp.masked_matmul
// CHECK-NOT: epilogue
// CHECK: linalg.generic
func.func @two_users(%x: !matrix, %w: tensor<4x4xf32>) -> (!matrix, !matrix) {
  %0 = call @product(%x, %w) : (!matrix, tensor<4x4xf32>) -> !matrix
  %1 = math.exp %0 : !matrix
  return %0, %1 : !matrix, !matrix
}

// CHECK-LABEL: func @gated
// CHECK: %[[FIRST:.*]] = asp.masked_matmul
// CHECK: asp.masked_matmul {{.*}} extras(%[[FIRST]] :
// CHECK-NOT: linalg.generic
func.func @gated(%x: !matrix, %gate: tensor<4x4xf32>, %up: tensor<4x4xf32>) -> !matrix {
  %0 = call @product(%x, %gate) : (!matrix, tensor<4x4xf32>) -> !matrix
  %1 = call @product(%x, %up) : (!matrix, tensor<4x4xf32>) -> !matrix
  %2 = math.tanh %0 : !matrix
  %3 = arith.mulf %2, %1 : !matrix
  return %3 : !matrix
}

// The slice reads by index, so it stays outside rather than spoil the epilogue.
// CHECK-LABEL: func @sliced_residual
// CHECK: %[[SLICE:.*]] = linalg.generic
// CHECK: asp.masked_matmul {{.*}} extras(%[[SLICE]] :
// CHECK-NOT: linalg.generic
func.func @sliced_residual(%x: !matrix, %w: tensor<4x4xf32>, %wide: tensor<?x8xf32>, %rows: index) -> !matrix {
  %0 = call @product(%x, %w) : (!matrix, tensor<4x4xf32>) -> !matrix
  %1 = tensor.extract_slice %wide[0, 4] [%rows, 4] [1, 1] : tensor<?x8xf32> to !matrix
  %2 = arith.addf %0, %1 : !matrix
  return %2 : !matrix
}

// CHECK-LABEL: func @across_a_reshape
// CHECK-NOT: linalg.generic
// CHECK: %[[Y:.*]] = asp.masked_matmul {{.*}} extras(
// CHECK-NOT: linalg.generic
// CHECK: tensor.expand_shape %[[Y]]
// CHECK-NOT: linalg.generic
func.func @across_a_reshape(%x: tensor<?x?x4xf32>, %w: tensor<4x4xf32>) -> tensor<?x?x4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %batch = tensor.dim %x, %c0 : tensor<?x?x4xf32>
  %length = tensor.dim %x, %c1 : tensor<?x?x4xf32>
  %0 = tensor.collapse_shape %x [[0, 1], [2]] : tensor<?x?x4xf32> into !matrix
  %1 = call @product(%0, %w) : (!matrix, tensor<4x4xf32>) -> !matrix
  %2 = tensor.expand_shape %1 [[0, 1], [2]] output_shape [%batch, %length, 4] : !matrix into tensor<?x?x4xf32>
  %3 = arith.addf %2, %x : tensor<?x?x4xf32>
  return %3 : tensor<?x?x4xf32>
}

// CHECK-LABEL: func @transposed_user
// CHECK: asp.masked_matmul
// CHECK-NOT: epilogue
// CHECK: linalg.generic
func.func @transposed_user(%x: !matrix, %w: tensor<4x4xf32>, %init: tensor<4x?xf32>) -> tensor<4x?xf32> {
  %0 = call @product(%x, %w) : (!matrix, tensor<4x4xf32>) -> !matrix
  %1 = linalg.transpose ins(%0 : !matrix) outs(%init : tensor<4x?xf32>) permutation = [1, 0]
  return %1 : tensor<4x?xf32>
}

// CHECK-LABEL: func @user_of_a_run_time_scalar
// CHECK: asp.masked_matmul
// CHECK-NOT: epilogue
// CHECK: linalg.generic
func.func @user_of_a_run_time_scalar(%x: !matrix, %w: tensor<4x4xf32>, %scale: f32) -> !matrix {
  %0 = call @product(%x, %w) : (!matrix, tensor<4x4xf32>) -> !matrix
  %1 = linalg.map ins(%0 : !matrix) outs(%x : !matrix) (%element: f32, %unused: f32) {
    %scaled = arith.mulf %element, %scale : f32
    linalg.yield %scaled : f32
  }
  return %1 : !matrix
}

// CHECK-LABEL: func @rounding_is_kept
// CHECK: ^bb0(%[[SUM:.*]]: f32):
// CHECK: %[[ROUNDED:.*]] = arith.truncf %[[SUM]] : f32 to f16
// CHECK: math.exp %[[ROUNDED]]
func.func @rounding_is_kept(%x: tensor<4x4xf16>) -> tensor<4x4xf16> {
  %0 = asp.masked_matmul ins(%x, %x : tensor<4x4xf16>, tensor<4x4xf16>) outs(%x : tensor<4x4xf16>)
      {indexing_maps = [#input, #weight, #result]}
  %1 = math.exp %0 : tensor<4x4xf16>
  return %1 : tensor<4x4xf16>
}

// CHECK-LABEL: func @user_that_may_trap
// CHECK: asp.masked_matmul
// CHECK-NOT: epilogue
// CHECK: linalg.generic
func.func @user_that_may_trap(%x: !matrix, %w: tensor<4x4xf32>, %divisor: tensor<?x4xi32>) -> !matrix {
  %0 = call @product(%x, %w) : (!matrix, tensor<4x4xf32>) -> !matrix
  %1 = linalg.map ins(%0, %divisor : !matrix, tensor<?x4xi32>) outs(%x : !matrix) (%element: f32, %by: i32, %unused: f32) {
    %whole = arith.fptosi %element : f32 to i32
    %quotient = arith.divsi %whole, %by : i32
    %result = arith.sitofp %quotient : i32 to f32
    linalg.yield %result : f32
  }
  return %1 : !matrix
}
