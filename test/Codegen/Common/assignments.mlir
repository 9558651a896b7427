// RUN: sparse-opt %s --asp-outline-kernels | FileCheck %s

#same = affine_map<(i, j) -> (i, j)>
#across = affine_map<(i, j) -> (j, i)>
#update = {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
#transpose = {indexing_maps = [#across, #same], iterator_types = ["parallel", "parallel"]}
!t = tensor<4x4xf32>
asp.param mutable @w : !t = dense<1.0> : !t

// An elementwise update waits for the last reader, and then needs no copy.
// CHECK-LABEL: func @in_place
// CHECK:       %[[OLD:.*]] = asp.read @w
// CHECK:       %[[Y:.*]] = call {{.*}}(%[[OLD]],
// CHECK-NEXT:  %[[NEW:.*]] = call {{.*}}(%[[OLD]],
// CHECK-NEXT:  asp.assign @w = %[[NEW]]
// CHECK-NEXT:  return %[[Y]]
func.func @in_place() -> !t {
  %w = asp.read @w : !t
  %init = tensor.empty() : !t
  %new = linalg.generic #update ins(%w : !t) outs(%init : !t) {
  ^bb0(%x: f32, %unused: f32):
    %0 = arith.negf %x : f32
    linalg.yield %0 : f32
  } -> !t
  asp.assign @w = %new : !t
  %y = linalg.generic #transpose ins(%w : !t) outs(%init : !t) {
  ^bb0(%x: f32, %unused: f32):
    linalg.yield %x : f32
  } -> !t
  return %y : !t
}

// A transpose would read what it has already overwritten.
// CHECK-LABEL: func @through_a_copy
// CHECK:       %[[NEW:.*]] = call
// CHECK:       %[[COPY:.*]] = call {{.*}}(%[[NEW]],
// CHECK-NEXT:  asp.assign @w = %[[COPY]]
func.func @through_a_copy() {
  %w = asp.read @w : !t
  %init = tensor.empty() : !t
  %new = linalg.generic #transpose ins(%w : !t) outs(%init : !t) {
  ^bb0(%x: f32, %unused: f32):
    linalg.yield %x : f32
  } -> !t
  asp.assign @w = %new : !t
  return
}
