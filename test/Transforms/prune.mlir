// RUN: sparse-opt %s --asp-raise-matmuls --asp-prune='exclude=head.*,onnx::*' -o %t
// RUN: FileCheck %s < %t
// A second run changes nothing.
// RUN: sparse-opt %t --asp-prune='exclude=head.*,onnx::*' | diff %t -
// Another pattern replaces the mask.
// RUN: sparse-opt %t --asp-prune='pattern=1:4' | FileCheck %s --check-prefix=AGAIN

!X = tensor<?x4xf32>
!W = tensor<4x4xf32>

// CHECK: asp.param @ragged : {{.*}} {method = "mask_1d", pattern = #asp.pattern<2:4>}
// CHECK-NEXT: asp.param @ragged.asp_mask : tensor<7x1xi1>
// AGAIN: asp.param @ragged : {{.*}} pattern = #asp.pattern<1:4>}
// AGAIN-NEXT: asp.param @ragged.asp_mask : tensor<7x1xi1> = dense_resource<[[MASK:[^>]*]]>
// AGAIN-NEXT: asp.param @shared :
asp.param @ragged : tensor<7x1xbf16> =
    dense<[[-1.0], [1.0], [-3.0], [0.5], [-1.0], [4.0], [2.0]]> : tensor<7x1xbf16>
    {pattern = #asp.pattern<dense>, reason = "an earlier decision"}
// CHECK: asp.param @shared : {{.*}} pattern = #asp.pattern<2:4>}
asp.param @shared : !W = dense<1.0> : !W
// CHECK: asp.param mutable @trained : {{.*}} pattern = #asp.pattern<2:4>}
asp.param mutable @trained : !W = dense<1.0> : !W
// CHECK: @head.weight {{.*}}<dense>, reason = "it is excluded by 'head.*'"
asp.param @head.weight : !W = dense<1.0> : !W
// CHECK-NEXT: @renamed {{.*}}<dense>, reason = "it is excluded by 'onnx::*'"
asp.param @renamed : !W = dense<1.0> : !W {source_name = "onnx::MatMul_1"}
// CHECK-NEXT: @embedding {{.*}}<dense>, reason = "it is tied to another use, by 'tensor.extract'"
asp.param @embedding : !W = dense<1.0> : !W
// CHECK-NEXT: @both_ways {{.*}}<dense>, reason = "its products sum over different dimensions"
asp.param @both_ways : !W = dense<1.0> : !W
// CHECK-NEXT: @short {{.*}}<dense>, reason = "its reduction of 3 is shorter than a group of 4"
asp.param @short : tensor<3x4xf32> = dense<1.0> : tensor<3x4xf32>
// CHECK-NEXT: @cast {{.*}}<dense>, reason = "it is transformed before it reaches a product"
asp.param @cast : tensor<4x4xf16> = dense<1.0> : tensor<4x4xf16>
// CHECK-NEXT: @masked {{.*}}<dense>, reason = "a product already applies another mask to it"
asp.param @masked : !W = dense<1.0> : !W

// CHECK-LABEL: func @ragged_use
// CHECK: %[[MASK:.*]] = asp.read @ragged.asp_mask
// CHECK: asp.masked_matmul {{.*}} mask(%[[MASK]] : tensor<7x1xi1>)
// CHECK-SAME: group_dim = 2 {{.*}} pattern = #asp.pattern<2:4>
func.func @ragged_use(%x: tensor<?x7xbf16>, %y: tensor<?x1xbf16>) -> tensor<?x1xbf16> {
  %w = asp.read @ragged : tensor<7x1xbf16>
  %0 = linalg.matmul ins(%x, %w : tensor<?x7xbf16>, tensor<7x1xbf16>)
      outs(%y : tensor<?x1xbf16>) -> tensor<?x1xbf16>
  return %0 : tensor<?x1xbf16>
}

// CHECK-LABEL: func @pruned
// CHECK-COUNT-3: asp.masked_matmul {{.*}} mask({{.*}} pattern = #asp.pattern<2:4>
func.func @pruned(%x: !X) -> !X {
  %shared = asp.read @shared : !W
  %trained = asp.read @trained : !W
  %0 = linalg.matmul ins(%x, %shared : !X, !W) outs(%x : !X) -> !X
  %1 = linalg.matmul ins(%0, %shared : !X, !W) outs(%x : !X) -> !X
  %2 = linalg.matmul ins(%1, %trained : !X, !W) outs(%x : !X) -> !X
  return %2 : !X
}

#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>

// CHECK-LABEL: func @left_dense
// CHECK-NOT: 2:4
func.func @left_dense(%x: !X, %rgb: tensor<?x3xf32>, %mask: tensor<4x4xi1>) -> !X {
  %head = asp.read @head.weight : !W
  %0 = linalg.matmul ins(%x, %head : !X, !W) outs(%x : !X) -> !X
  %renamed = asp.read @renamed : !W
  %1 = linalg.matmul ins(%x, %renamed : !X, !W) outs(%0 : !X) -> !X
  %embedding = asp.read @embedding : !W
  %2 = linalg.matmul ins(%x, %embedding : !X, !W) outs(%1 : !X) -> !X
  %both = asp.read @both_ways : !W
  %transposed = linalg.transpose ins(%both : !W) outs(%head : !W) permutation = [1, 0]
  %3 = linalg.matmul ins(%x, %both : !X, !W) outs(%2 : !X) -> !X
  %4 = linalg.matmul ins(%x, %transposed : !X, !W) outs(%3 : !X) -> !X
  %short = asp.read @short : tensor<3x4xf32>
  %5 = linalg.matmul ins(%rgb, %short : tensor<?x3xf32>, tensor<3x4xf32>) outs(%4 : !X) -> !X
  %cast = asp.read @cast : tensor<4x4xf16>
  %6 = linalg.matmul ins(%x, %cast : !X, tensor<4x4xf16>) outs(%5 : !X) -> !X
  %masked = asp.read @masked : !W
  %7 = asp.masked_matmul ins(%6, %masked : !X, !W) mask(%mask : tensor<4x4xi1>)
      outs(%x : !X) {indexing_maps = [#mk, #kn, #kn, #mn]}
  return %7 : !X
}

// CHECK-LABEL: func @lookup
func.func @lookup(%i: index) -> f32 {
  %embedding = asp.read @embedding : !W
  %0 = tensor.extract %embedding[%i, %i] : !W
  return %0 : f32
}

// The later of two equal entries wins, and pruned negatives become +0.0.
// CHECK: ragged: "0x{{........}}0000803F40C00000000080400040"
// CHECK: ragged.asp_mask: "0x{{........}}00010100000101"
// AGAIN: [[MASK]]: "0x{{........}}00000100000100"
