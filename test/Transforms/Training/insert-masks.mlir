// RUN: sparse-opt %s --split-input-file --asp-insert-masks --asp-verify-masks -o %t.once
// RUN: FileCheck %s < %t.once
// RUN: sparse-opt %s --split-input-file --asp-insert-masks --asp-insert-masks | diff - %t.once

// A missing mask comes from the non-zero entries. The master copy and the state
// are masked, from their initial values on.

// CHECK: asp.param mutable @w :
// CHECK: asp.param @w.asp_mask : tensor<4xi1> = dense_resource<[[BITS:.*]]> :
// CHECK: asp.param mutable @master {{.*}} dense_resource<master> {{.*}} {asp.mask = @w.asp_mask}
// CHECK: asp.param mutable @v {{.*}} {asp.mask = @w.asp_mask}
// CHECK-LABEL: func.func @master_copy
// CHECK: %[[MASK:.*]] = asp.read @w.asp_mask
// CHECK: %[[W:.*]], %[[V:.*]] = asp.momentum
// CHECK: %[[MASKED_W:.*]] = asp.elementwise_mul %[[W]], %[[MASK]]
// CHECK: %[[MASKED_V:.*]] = asp.elementwise_mul %[[V]], %[[MASK]]
// CHECK: asp.assign @master = %[[MASKED_W]]
// CHECK: asp.assign @v = %[[MASKED_V]]
// CHECK-DAG: [[BITS]]: "0x{{........}}00010001"
// CHECK-DAG: master: "0x{{........}}000000000000803F000000000000803F"
asp.param mutable @w : tensor<4xf16> = dense<[-0.0, 1.0, 0.0, 1.0]> : tensor<4xf16>
    {pattern = #asp.pattern<2:4>}
asp.param mutable @master : tensor<4xf32> = dense<1.0> : tensor<4xf32>
asp.param mutable @v : tensor<4xf32> = dense<0.0> : tensor<4xf32>
func.func @master_copy(%g: tensor<4xf32>, %rate: tensor<f32>) {
  %master = asp.read @master : tensor<4xf32>
  %v = asp.read @v : tensor<4xf32>
  %next:2 = asp.momentum %master, %g state(%v) rate(%rate) : tensor<4xf32>
  asp.assign @master = %next#0 : tensor<4xf32>
  asp.assign @v = %next#1 : tensor<4xf32>
  return
}
func.func @refresh() {
  %master = asp.read @master : tensor<4xf32>
  %narrow = arith.truncf %master : tensor<4xf32> to tensor<4xf16>
  asp.assign @w = %narrow : tensor<4xf16>
  return
}

// -----

// CHECK-LABEL: func.func @loop_and_branch
// CHECK: scf.for
// CHECK: scf.if
// CHECK: %[[NEXT:.*]] = asp.sgd
// CHECK-NEXT: %[[MASKED:.*]] = asp.elementwise_mul %[[NEXT]]
// CHECK-NEXT: scf.yield %[[MASKED]]
// CHECK: %[[DENSE:.*]] = asp.sgd
// CHECK-NEXT: asp.assign @dense = %[[DENSE]]
asp.param mutable @w : tensor<2xf32> = dense<[0.0, 1.0]> : tensor<2xf32>
asp.param @w.asp_mask : tensor<2xi1> = dense<[false, true]> : tensor<2xi1>
asp.param mutable @dense : tensor<2xf32> = dense<1.0> : tensor<2xf32>
func.func @loop_and_branch(%g: tensor<2xf32>, %rate: tensor<f32>, %n: index, %take: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %first = asp.read @w : tensor<2xf32>
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%w = %first) -> tensor<2xf32> {
    %chosen = scf.if %take -> tensor<2xf32> {
      %next = asp.sgd %w, %g rate(%rate) : tensor<2xf32>
      scf.yield %next : tensor<2xf32>
    } else {
      scf.yield %w : tensor<2xf32>
    }
    scf.yield %chosen : tensor<2xf32>
  }
  asp.assign @w = %last : tensor<2xf32>
  %dense = asp.read @dense : tensor<2xf32>
  %next = asp.sgd %dense, %g rate(%rate) : tensor<2xf32>
  asp.assign @dense = %next : tensor<2xf32>
  return
}
