// RUN: sparse-opt %s --asp-schedule-cpu-kernels=lanes=8 | FileCheck %s
// RUN: not sparse-opt %s --asp-schedule-cpu-kernels=lanes=5 2>&1 | FileCheck %s --check-prefix=LANES

// LANES: a vector has 4, 8 or 16 lanes, not 5

// CHECK: asp.param @half {{.*}} {kernel = "cpu sparse 2x48 or 8x12", sparse_kernel}
// CHECK: asp.param @half.packed : tensor<200x2xf32, #asp.packed<bytes = 5088>>
asp.param @half : tensor<200x2xf32> = dense<0.0> : tensor<200x2xf32>
// CHECK: asp.param @most {{.*}} {kernel = "cpu dense 2x48 or 8x12", reason = "no sparse kernel for 3:4"}
asp.param @most : tensor<200x2xf32> = dense<0.0> : tensor<200x2xf32>

#maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
         affine_map<(m, n, k) -> (m, n)>]
!x = tensor<?x200xf32>
!w = tensor<200x2xf32>
!y = tensor<?x2xf32>

// The reduction is cut into equal blocks. A call with few tokens takes strips.

// CHECK-LABEL: func @frozen(
// CHECK:         asp.read @half.packed
// CHECK:         #asp.cpu_strips<{{.*}} lanes = 8, tokens = 12, depth = 384, weights = f32, sparse = true,
// CHECK-SAME:    otherwise = #asp.cpu_schedule<lanes = 8, vectors = 6, depth = 100, sparse = true>
// CHECK:         #asp.cpu_schedule<lanes = 8, vectors = 6, depth = 100, sparse = false>
func.func @frozen(%x: !x, %init: !y) -> (!y, !y) {
  %half = asp.read @half : !w
  %0 = asp.masked_matmul ins(%x, %half : !x, !w) outs(%init : !y)
      {indexing_maps = #maps, pattern = #asp.pattern<2:4>, group_dim = 2}
  %most = asp.read @most : !w
  %1 = asp.masked_matmul ins(%x, %most : !x, !w) outs(%init : !y)
      {indexing_maps = #maps, pattern = #asp.pattern<3:4>, group_dim = 2}
  return %0, %1 : !y, !y
}

// CHECK-LABEL: func @not_frozen(
// CHECK-NOT:     packed
// CHECK:         sparse = false
func.func @not_frozen(%x: !x, %w: !w, %init: !y) -> !y {
  %0 = asp.masked_matmul ins(%x, %w : !x, !w) outs(%init : !y)
      {indexing_maps = #maps, pattern = #asp.pattern<2:4>, group_dim = 2}
  return %0 : !y
}
