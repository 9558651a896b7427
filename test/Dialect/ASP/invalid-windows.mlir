// RUN: sparse-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<?x6xf32>, %w: tensor<3xf32>, %y: tensor<?x3xf32>) {
  // expected-error @below {{needs dimension 1 of the input to be at least 7, but got 6}}
  asp.masked_matmul ins(%x, %w : tensor<?x6xf32>, tensor<3xf32>)
      outs(%y : tensor<?x3xf32>)
      {indexing_maps = [affine_map<(n, o, k) -> (n, o * 2 + k)>,
                        affine_map<(n, o, k) -> (k)>,
                        affine_map<(n, o, k) -> (n, o)>]}
  return
}

// -----

func.func @f(%x: tensor<?xf32>, %w: tensor<3xf32>, %y: tensor<?xf32>) {
  // expected-error @below {{needs each index of the input to be a loop of its own, or a window}}
  asp.masked_matmul ins(%x, %w : tensor<?xf32>, tensor<3xf32>)
      outs(%y : tensor<?xf32>)
      {indexing_maps = [affine_map<(o, k) -> (o - k)>,
                        affine_map<(o, k) -> (k)>,
                        affine_map<(o, k) -> (o)>]}
  return
}

// -----

func.func @f(%x: tensor<?xf32>, %w: tensor<?x3xf32>, %y: tensor<?xf32>) {
  // expected-error @below {{needs each index of the input to be a loop of its own, or a window}}
  asp.masked_matmul ins(%x, %w : tensor<?xf32>, tensor<?x3xf32>)
      outs(%y : tensor<?xf32>)
      {indexing_maps = [affine_map<(o, k) -> (o + k)>,
                        affine_map<(o, k) -> (o, k)>,
                        affine_map<(o, k) -> (o)>]}
  return
}
