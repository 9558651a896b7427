// RUN: sparse-opt %s --asp-append-backward \
// RUN:   --asp-append-optimizer="optimizer=adamw weight-decay=0.5 no-decay=*.bias" \
// RUN:   | FileCheck %s --implicit-check-not=@gradients
// RUN: sparse-opt %s --asp-append-backward=freeze=fc.b* \
// RUN:   --asp-append-optimizer="optimizer=momentum split clip-norm=2" \
// RUN:   | FileCheck %s --check-prefix=SPLIT
// RUN: not sparse-opt %s --asp-append-backward=freeze=fc 2>&1 | FileCheck %s --check-prefix=GLOB
// RUN: not sparse-opt %s --asp-append-backward=freeze=fc.* 2>&1 | FileCheck %s --check-prefix=FROZEN
// RUN: not sparse-opt %s --asp-append-backward=loss=hinge 2>&1 | FileCheck %s --check-prefix=LOSS
// RUN: not sparse-opt %s --asp-append-backward=output=z 2>&1 | FileCheck %s --check-prefix=OUTPUT
// RUN: not sparse-opt %s --asp-append-optimizer 2>&1 | FileCheck %s --check-prefix=ORDER
// RUN: not sparse-opt %s --asp-append-backward --asp-append-optimizer=optimizer=lion 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OPTIMIZER

// GLOB: error: the freeze pattern 'fc' matches no parameter
// FROZEN: error: nothing to train
// LOSS: error: unknown loss 'hinge'
// OUTPUT: error: 'main' has no output 'z'
// ORDER: error: there is no function 'gradients'; run --asp-append-backward first
// OPTIMIZER: error: unknown optimizer 'lion'

// CHECK: asp.param mutable @asp.step : tensor<i64> = dense<0>
// CHECK: asp.param mutable @fc.weight : tensor<4xf16>
// CHECK: asp.param mutable @fc.weight.master : tensor<4xf32>
// CHECK: asp.param mutable @fc.weight.mean : tensor<4xf32> = dense<0.0
// CHECK: asp.param mutable @fc.weight.mean_square : tensor<4xf32> = dense<0.0
// CHECK: asp.param mutable @fc.bias : tensor<4xf32>
// CHECK-NOT: master
// CHECK-LABEL: func.func @main(
// CHECK-NOT: asp.assign
// CHECK-LABEL: func.func @train_step(
// CHECK-SAME: %{{.*}}: tensor<i64> {asp.name = "labels"}, %[[RATE:.*]]: tensor<f32> {asp.name = "learning_rate"})
// CHECK-SAME: -> (tensor<f32> {asp.name = "loss"})
// CHECK: asp.assign @asp.step = %[[STEP:.*]] :
// CHECK: asp.adamw {{.*}} step(%[[STEP]]) rate(%[[RATE]]) : tensor<4xf32>
// CHECK-NEXT: asp.assign @fc.bias =
// CHECK: %[[MASTER:.*]] = asp.read @fc.weight.master
// CHECK: %[[NEXT:[a-z_0-9]+]], {{.*}} = asp.adamw %[[MASTER]], {{.*}} {weight_decay = 5.0
// CHECK: asp.assign @fc.weight.master = %[[NEXT]]
// CHECK: %[[NARROW:.*]] = arith.truncf %[[NEXT]]
// CHECK: asp.assign @fc.weight = %[[NARROW]]

// SPLIT: asp.param @fc.bias
// SPLIT-LABEL: func.func @gradients(
// SPLIT-NOT: asp.assign
// SPLIT-LABEL: func.func @update(
// SPLIT-SAME: %[[G:.*]]: tensor<4xf16> {asp.name = "fc.weight.grad"}, %[[RATE:.*]]: tensor<f32> {asp.name = "learning_rate"})
// SPLIT-SAME: -> (tensor<i64> {asp.name = "step"})
// SPLIT: %[[WIDE:.*]] = arith.extf %[[G]]
// SPLIT: %[[SCALE:.*]] = asp.clip_scale %[[WIDE]] {max_norm = 2.0
// SPLIT: asp.momentum %{{.*}}, %[[WIDE]] state(%{{.*}}) rate(%[[RATE]]) scale(%[[SCALE]])
asp.param @fc.weight : tensor<4xf16> = dense<1.0> : tensor<4xf16>
asp.param @fc.bias : tensor<4xf32> = dense<1.0> : tensor<4xf32>
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32> {asp.name = "y"}) {
  %w = asp.read @fc.weight : tensor<4xf16>
  %b = asp.read @fc.bias : tensor<4xf32>
  %wide = arith.extf %w : tensor<4xf16> to tensor<4xf32>
  %product = arith.mulf %x, %wide : tensor<4xf32>
  %y = arith.addf %product, %b : tensor<4xf32>
  return %y : tensor<4xf32>
}
