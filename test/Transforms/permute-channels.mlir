// RUN: sparse-opt %s --asp-raise-matmuls --asp-permute-channels='pattern=1:2 exclude=excluded' \
// RUN:   | FileCheck %s

!Up = tensor<1x4xf32>
!Down = tensor<4x1xf32>
!X = tensor<?x1xf32>
!H = tensor<?x4xf32>

// The two large channels share a group, so they part, in both weights.
// CHECK: asp.param @up : {{.*}} = dense_resource<up>
// CHECK: asp.param @down : {{.*}} = dense_resource<down> {{.*}} {asp.permuted}
asp.param @up : !Up = dense<[[1.0, 2.0, 3.0, 4.0]]> : !Up
asp.param @down : !Down = dense<[[8.0], [8.0], [1.0], [1.0]]> : !Down
// The norms make these channels as uneven.
// CHECK: asp.param @weighed : {{.*}} = dense_resource<weighed> {{.*}} {asp.permuted}
asp.param @weighed : !Down = dense<1.0> : !Down
    {asp.input_norms = array<f32: 8.0, 8.0, 1.0, 1.0>}
// CHECK: asp.param @up2 : {{.*}} = dense_resource<up2>
asp.param @up2 : !Up = dense<[[1.0, 2.0, 3.0, 4.0]]> : !Up
// CHECK-COUNT-4: asp.param {{.*}} = dense<
// CHECK-NOT: asp.permuted
asp.param @up3 : !Up = dense<[[1.0, 2.0, 3.0, 4.0]]> : !Up
asp.param @shown : !Down = dense<[[8.0], [8.0], [1.0], [1.0]]> : !Down
asp.param @up4 : !Up = dense<[[1.0, 2.0, 3.0, 4.0]]> : !Up
asp.param @excluded : !Down = dense<[[8.0], [8.0], [1.0], [1.0]]> : !Down

func.func @hidden(%x: !X) -> !X {
  %u = asp.read @up : !Up
  %d = asp.read @down : !Down
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !X
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%n) : !H
  %init = linalg.fill ins(%zero : f32) outs(%empty : !H) -> !H
  %h = linalg.matmul ins(%x, %u : !X, !Up) outs(%init : !H) -> !H
  %y = linalg.matmul ins(%h, %d : !H, !Down) outs(%x : !X) -> !X
  return %y : !X
}

func.func @norms(%x: !X) -> !X {
  %u = asp.read @up2 : !Up
  %d = asp.read @weighed : !Down
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !X
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%n) : !H
  %init = linalg.fill ins(%zero : f32) outs(%empty : !H) -> !H
  %h = linalg.matmul ins(%x, %u : !X, !Up) outs(%init : !H) -> !H
  %y = linalg.matmul ins(%h, %d : !H, !Down) outs(%x : !X) -> !X
  return %y : !X
}

func.func @channels_are_an_output(%x: !X) -> (!X, !H) {
  %u = asp.read @up3 : !Up
  %d = asp.read @shown : !Down
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !X
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%n) : !H
  %init = linalg.fill ins(%zero : f32) outs(%empty : !H) -> !H
  %h = linalg.matmul ins(%x, %u : !X, !Up) outs(%init : !H) -> !H
  %y = linalg.matmul ins(%h, %d : !H, !Down) outs(%x : !X) -> !X
  return %y, %h : !X, !H
}

func.func @stays_dense(%x: !X) -> !X {
  %u = asp.read @up4 : !Up
  %d = asp.read @excluded : !Down
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !X
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%n) : !H
  %init = linalg.fill ins(%zero : f32) outs(%empty : !H) -> !H
  %h = linalg.matmul ins(%x, %u : !X, !Up) outs(%init : !H) -> !H
  %y = linalg.matmul ins(%h, %d : !H, !Down) outs(%x : !X) -> !X
  return %y : !X
}
