// RUN: sparse-opt %s --asp-form-kernels | FileCheck %s --implicit-check-not=linalg.generic

// CHECK-LABEL: func @checked_gather
// CHECK: linalg.generic
// CHECK: cf.assert
// CHECK: tensor.extract
// CHECK: arith.addf
func.func @checked_gather(%table: tensor<8xf32>, %ids: tensor<?xindex>, %x: tensor<?xf32>) -> tensor<?xf32> {
  %c8 = arith.constant 8 : index
  %0 = linalg.map ins(%ids : tensor<?xindex>) outs(%x : tensor<?xf32>) (%id: index, %unused: f32) {
    %valid = arith.cmpi ult, %id, %c8 : index
    cf.assert %valid, "out of range"
    %element = tensor.extract %table[%id] : tensor<8xf32>
    linalg.yield %element : f32
  }
  %1 = arith.addf %0, %x : tensor<?xf32>
  return %1 : tensor<?xf32>
}

// CHECK-LABEL: func @cheap_work_is_broadcast
// CHECK: linalg.generic
func.func @cheap_work_is_broadcast(%row: tensor<4xf32>, %x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = arith.negf %row : tensor<4xf32>
  %1 = linalg.broadcast ins(%0 : tensor<4xf32>) outs(%x : tensor<?x4xf32>) dimensions = [0]
  %2 = arith.mulf %1, %x : tensor<?x4xf32>
  return %2 : tensor<?x4xf32>
}

// CHECK-LABEL: func @expensive_work_is_not
// CHECK: linalg.generic
// CHECK: math.exp
// CHECK: linalg.generic
// CHECK: arith.mulf
func.func @expensive_work_is_not(%row: tensor<4xf32>, %x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = math.exp %row : tensor<4xf32>
  %1 = linalg.broadcast ins(%0 : tensor<4xf32>) outs(%x : tensor<?x4xf32>) dimensions = [0]
  %2 = arith.mulf %1, %x : tensor<?x4xf32>
  return %2 : tensor<?x4xf32>
}

// CHECK-LABEL: func @shared_work_is_done_once
// CHECK-COUNT-3: linalg.generic
func.func @shared_work_is_done_once(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %0 = math.exp %x : tensor<?xf32>
  %1 = arith.negf %0 : tensor<?xf32>
  %2 = arith.addf %0, %x : tensor<?xf32>
  return %1, %2 : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: func @into_a_reduction
// CHECK: linalg.generic {{.*}} ["parallel", "reduction"]
// CHECK: math.exp
func.func @into_a_reduction(%x: tensor<?x?xf32>, %sums: tensor<?xf32>) -> tensor<?xf32> {
  %0 = math.exp %x : tensor<?x?xf32>
  %1 = linalg.reduce { arith.addf } ins(%0 : tensor<?x?xf32>) outs(%sums : tensor<?xf32>) dimensions = [1]
  return %1 : tensor<?xf32>
}

// CHECK-LABEL: func @across_reshapes
// CHECK: linalg.generic
func.func @across_reshapes(%x: tensor<2x6xf32>) -> tensor<3x4xf32> {
  %0 = math.exp %x : tensor<2x6xf32>
  %1 = tensor.collapse_shape %0 [[0, 1]] : tensor<2x6xf32> into tensor<12xf32>
  %2 = arith.negf %1 : tensor<12xf32>
  %3 = tensor.expand_shape %2 [[0, 1]] output_shape [3, 4] : tensor<12xf32> into tensor<3x4xf32>
  %4 = math.tanh %3 : tensor<3x4xf32>
  return %4 : tensor<3x4xf32>
}

// CHECK-LABEL: func @splat_becomes_a_scalar
// CHECK: %[[TWO:.*]] = arith.constant 2.0{{.*}} : f32
// CHECK: linalg.generic
// CHECK: arith.mulf %{{.*}}, %[[TWO]]
func.func @splat_becomes_a_scalar(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = arith.constant dense<2.0> : tensor<4xf32>
  %0 = arith.mulf %x, %two : tensor<4xf32>
  return %0 : tensor<4xf32>
}
