// RUN: sparse-opt %s --asp-legalize-for-kernels | FileCheck %s --implicit-check-not=linalg.fill \
// RUN:   --implicit-check-not=linalg.map --implicit-check-not=linalg.softmax --implicit-check-not=_slice \
// RUN:   --implicit-check-not=tensor.pad --implicit-check-not=tensor.concat --implicit-check-not=tensor.reshape \
// RUN:   --implicit-check-not=tensor.from_elements --implicit-check-not=tensor.generate --implicit-check-not=tensor.splat

// CHECK-DAG: asp.param @[[TABLE:.*]] : tensor<2xf32> = dense<[1.0{{.*}}, 2.0{{.*}}]>
// CHECK-DAG: asp.param @[[SCALE:.*]] : tensor<2xf32> = dense<4.0

// CHECK-LABEL: func @constants
// CHECK-DAG: asp.read @[[TABLE]] :
// CHECK-DAG: asp.read @[[SCALE]] :
// CHECK-DAG: arith.constant 3.0{{.*}} : f32
func.func @constants(%x: tensor<2xf32>) -> tensor<2xf32> {
  %table = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %splat = arith.constant dense<3.0> : tensor<2xf32>
  %scale = arith.constant dense<4.0> : tensor<2xf32>
  %0 = arith.addf %x, %table : tensor<2xf32>
  %1 = arith.mulf %0, %splat : tensor<2xf32>
  %2 = asp.norm ins(%1 : tensor<2xf32>) scale(%scale : tensor<2xf32>) outs(%x : tensor<2xf32>) {epsilon = 0.0 : f32}
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: func @named_ops
// CHECK-SAME: %[[VALUE:[^:]*]]: f32
// CHECK: linalg.generic {{.*}}} outs(
// CHECK: linalg.yield %[[VALUE]]
// CHECK: linalg.generic
// CHECK: math.absf
func.func @named_ops(%value: f32, %init: tensor<?xf32>) -> tensor<?xf32> {
  %0 = linalg.fill ins(%value : f32) outs(%init : tensor<?xf32>) -> tensor<?xf32>
  %1 = linalg.map { math.absf } ins(%0 : tensor<?xf32>) outs(%init : tensor<?xf32>)
  return %1 : tensor<?xf32>
}

// CHECK-LABEL: func @softmax_sums_in_f32
// CHECK: arith.extf
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.truncf
func.func @softmax_sums_in_f32(%x: tensor<?x?xf16>) -> tensor<?x?xf16> {
  %0 = linalg.softmax dimension(1) ins(%x : tensor<?x?xf16>) outs(%x : tensor<?x?xf16>) -> tensor<?x?xf16>
  return %0 : tensor<?x?xf16>
}

// CHECK-LABEL: func @strided_row
// CHECK-SAME: %[[X:[^:]*]]: tensor<4x?xf32>, %[[ROW:[^:]*]]: index
// CHECK: %[[I:.*]] = linalg.index 0
// CHECK: %[[SCALED:.*]] = arith.muli %[[I]], %c2
// CHECK: %[[COLUMN:.*]] = arith.addi %[[SCALED]], %c1
// CHECK: tensor.extract %[[X]][%[[ROW]], %[[COLUMN]]]
func.func @strided_row(%x: tensor<4x?xf32>, %row: index, %size: index) -> tensor<?xf32> {
  %0 = tensor.extract_slice %x[%row, 1] [1, %size] [1, 2] : tensor<4x?xf32> to tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: func @assembly
// CHECK-COUNT-7: linalg.generic
// CHECK: tensor.collapse_shape
// CHECK: tensor.expand_shape
func.func @assembly(%x: tensor<?x2xf32>, %value: f32, %size: index) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %0 = tensor.from_elements %value, %value : tensor<2xf32>
  %1 = tensor.insert_slice %0 into %x[0, 0] [1, 2] [1, 1] : tensor<2xf32> into tensor<?x2xf32>
  %2 = tensor.splat %value[%size] : tensor<?x2xf32>
  %3 = tensor.generate %size {
  ^bb0(%i: index, %j: index):
    tensor.yield %value : f32
  } : tensor<?x2xf32>
  %4 = tensor.concat dim(0) %1, %2, %3 : (tensor<?x2xf32>, tensor<?x2xf32>, tensor<?x2xf32>) -> tensor<?x2xf32>
  %5 = tensor.pad %4 low[0, 1] high[%size, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %value : f32
  } : tensor<?x2xf32> to tensor<?x3xf32>
  %6 = tensor.insert %value into %5[%c0, %c0] : tensor<?x3xf32>
  %shape = tensor.from_elements %size, %size : tensor<2xindex>
  %7 = tensor.reshape %6(%shape) : (tensor<?x3xf32>, tensor<2xindex>) -> tensor<?x?xf32>
  return %7 : tensor<?x?xf32>
}

// CHECK-LABEL: func @elements_are_read_in_kernels
// CHECK-NOT: tensor.extract
// CHECK: linalg.generic
// CHECK: tensor.extract
// CHECK: arith.negf
func.func @elements_are_read_in_kernels(%x: tensor<f32>) -> tensor<4xf32> {
  %0 = tensor.extract %x[] : tensor<f32>
  %1 = arith.negf %0 : f32
  %2 = tensor.splat %1 : tensor<4xf32>
  return %2 : tensor<4xf32>
}
