// RUN: sparse-opt %s --allow-unregistered-dialect --split-input-file --asp-raise-matmuls \
// RUN:   | FileCheck %s
// RUN: sparse-opt %s --allow-unregistered-dialect --split-input-file --asp-raise-matmuls \
// RUN:   --convert-asp-to-linalg \
// RUN:   | mlir-opt --allow-unregistered-dialect --split-input-file \
// RUN:   | FileCheck %s --check-prefix=BACK

!T = tensor<4x4xf32>

// CHECK: asp.param @frozen {{.*}} {asp.global = "private"}
// CHECK: asp.param @never_stored
// CHECK: asp.param mutable @shared {{.*}} {asp.global = "public"}
// CHECK: asp.param mutable @state
// CHECK: ml_program.global private @outside
// CHECK: ml_program.global private @named
// BACK: ml_program.global private @frozen(dense<1.0
// BACK: ml_program.global private @never_stored
// BACK: ml_program.global public mutable @shared
// BACK: ml_program.global private mutable @state
ml_program.global private @frozen(dense<1.0> : !T) : !T
ml_program.global private mutable @never_stored(dense<2.0> : !T) : !T
ml_program.global public mutable @shared(dense<3.0> : !T) : !T
ml_program.global private mutable @state(dense<4.0> : !T) : !T
ml_program.global private @outside(#ml_program.extern<!T>) : !T
ml_program.global private @named(dense<5.0> : !T) : !T

// CHECK-LABEL: func @globals
// CHECK: %[[W:.*]] = asp.read @frozen
// CHECK: ml_program.global_load_const @outside
// CHECK: ml_program.global_load_const @named
// CHECK: %[[Y:.*]] = asp.masked_matmul ins(%arg0, %[[W]] :
// CHECK: asp.assign @state = %[[Y]]
// CHECK: "host.prefetch"() {global = @named}
func.func @globals(%x: !T) -> (!T, !T, !T, !T) {
  %w = ml_program.global_load_const @frozen : !T
  %a = ml_program.global_load @never_stored : !T
  %b = ml_program.global_load @shared : !T
  %c = ml_program.global_load_const @outside : !T
  %d = ml_program.global_load_const @named : !T
  %zero = arith.constant dense<0.0> : !T
  %t = linalg.transpose ins(%w : !T) outs(%zero : !T) permutation = [1, 0]
  %y = linalg.matmul ins(%x, %t : !T, !T) outs(%zero : !T) -> !T
  ml_program.global_store @state = %y : !T
  "host.prefetch"() {global = @named} : () -> ()
  return %a, %b, %c, %d : !T, !T, !T, !T
}

// -----

#NV24 = #sparse_tensor.encoding<{
  map = (i, j) -> (i : dense, j floordiv 4 : dense, j mod 4 : structured[2, 4])}>
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>
!T = tensor<4x4xf32>
!S = tensor<4x4xf32, #NV24>

// CHECK-LABEL: func @converted
// CHECK-NOT: sparse_tensor.convert
// CHECK: asp.masked_matmul ins(%arg1, %arg0 :
// CHECK-SAME: group_dim = 2 {{.*}} pattern = #asp.pattern<2:4>
func.func @converted(%w: !T, %x: !T) -> !T {
  %zero = arith.constant dense<0.0> : !T
  %s = sparse_tensor.convert %w : !T to !S
  %y = linalg.matmul ins(%s, %x : !S, !T) outs(%zero : !T) -> !T
  return %y : !T
}

// CHECK-LABEL: func @argument
// CHECK: %[[W:.*]] = sparse_tensor.convert %arg0
// CHECK: asp.masked_matmul ins(%arg1, %[[W]] : {{.*}} pattern = #asp.pattern<2:4>
func.func @argument(%s: !S, %x: !T) -> !T {
  %zero = arith.constant dense<0.0> : !T
  %y = linalg.matmul ins(%s, %x : !S, !T) outs(%zero : !T) -> !T
  return %y : !T
}

// CHECK: asp.param @weight0 : tensor<4x4xf32> =
// CHECK-LABEL: func @groups_across_the_sum
// CHECK: asp.masked_matmul
// CHECK-NOT: pattern
// CHECK: return
func.func @groups_across_the_sum(%x: !T) -> !T {
  %zero = arith.constant dense<0.0> : !T
  %s = arith.constant dense<[[1., 2., 0., 0.], [1., 2., 0., 0.],
                             [1., 2., 0., 0.], [1., 2., 0., 0.]]> : !S
  %y = linalg.matmul ins(%x, %s : !T, !S) outs(%zero : !T) -> !T
  return %y : !T
}

// CHECK-LABEL: func @left_alone
// CHECK-NEXT: linalg.matmul ins(%arg0, %arg2 :
// CHECK-NEXT: linalg.add ins(%arg1, %arg2 :
func.func @left_alone(%csr: tensor<4x4xf32, #CSR>, %s: !S, %x: !T) -> (!T, !T) {
  %y = linalg.matmul ins(%csr, %x : tensor<4x4xf32, #CSR>, !T) outs(%x : !T) -> !T
  %z = linalg.add ins(%s, %x : !S, !T) outs(%x : !T) -> !T
  return %y, %z : !T, !T
}

// -----

!T = tensor<4x4xf32>

// An unknown op with a region may be a symbol table, so no symbol is used there.
// CHECK-LABEL: func @unknown_ops
// CHECK: %[[X:.*]] = "host.source"() {keep = 1 : i64}
// CHECK: "host.unused"(%[[X]])
// CHECK: "host.region"() ({
// CHECK:   %[[W:.*]] = arith.constant dense<2.0
// CHECK:   asp.masked_matmul ins(%[[X]], %[[W]] :
// BACK-LABEL: func @unknown_ops
// BACK: "host.source"() {keep = 1 : i64}
// BACK: "host.unused"
// BACK: "host.region"
func.func @unknown_ops() {
  %x = "host.source"() {keep = 1} : () -> !T
  %unused = "host.unused"(%x) : (!T) -> !host.token
  "host.region"() ({
    %w = arith.constant dense<2.0> : !T
    %y = linalg.matmul ins(%x, %w : !T, !T) outs(%x : !T) -> !T
    "host.yield"(%y) : (!T) -> ()
  }) : () -> ()
  return
}
