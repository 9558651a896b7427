// RUN: sparse-opt %s --asp-append-backward=loss=mse --asp-append-optimizer | FileCheck %s

asp.param @slow : tensor<4xf32> = dense<1.0> : tensor<4xf32> {asp.rate_factor = 0.25 : f32}
asp.param @usual : tensor<4xf32> = dense<1.0> : tensor<4xf32>

// CHECK-LABEL: func.func @train_step(
// CHECK-SAME: %[[RATE:[a-z0-9]+]]: tensor<f32> {asp.name = "learning_rate"}
// CHECK-DAG: %[[FACTOR:.*]] = arith.constant dense<2.500000e-01> : tensor<f32>
// CHECK-DAG: %[[LESS:.*]] = arith.mulf %[[RATE]], %[[FACTOR]]
// CHECK-DAG: %[[SLOW:.*]] = asp.sgd {{.*}} rate(%[[LESS]])
// CHECK-DAG: asp.assign @slow = %[[SLOW]]
// CHECK-DAG: %[[USUAL:.*]] = asp.sgd {{.*}} rate(%[[RATE]])
// CHECK-DAG: asp.assign @usual = %[[USUAL]]
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %slow = asp.read @slow : tensor<4xf32>
  %usual = asp.read @usual : tensor<4xf32>
  %product = arith.mulf %x, %slow : tensor<4xf32>
  %sum = arith.addf %product, %usual : tensor<4xf32>
  return %sum : tensor<4xf32>
}
