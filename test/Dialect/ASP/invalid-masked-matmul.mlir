// RUN: sparse-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf16>, %c: tensor<4x4xf32>) {
  // expected-error @below {{multiplies 'f32' by 'f16'}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf16>)
      outs(%c : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>) {
  // expected-error @below {{needs an indexing map for each of its 3 operands, but got 2}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%c : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>]}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4x4xf32>, %c: tensor<4x4xf32>) {
  // expected-error @below {{needs indexing map #1 to have 3 results}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4x4xf32>)
      outs(%c : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

func.func @f(%a: tensor<?x4xf32>, %b: tensor<5x4xf32>, %c: tensor<?x4xf32>) {
  // expected-error @below {{needs dimension 0 of operand #1 to be 4, but got 5}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<?x4xf32>, tensor<5x4xf32>)
      outs(%c : tensor<?x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4xf32>, %d: tensor<4x4xf32>) {
  // expected-error @below {{needs dimension 0 of operand #2 to be 1, but got 4}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      extras(%c : tensor<4xf32>) outs(%d : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (0)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x1xf32>, %c: tensor<4x4xf32>) {
  // expected-error @below {{needs indexing map #1 to be a projected permutation of 3 loops}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x1xf32>)
      outs(%c : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, 0)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4xf32>, %c: tensor<4x4xf32>) {
  // expected-error @below {{needs loop 1 in at least two of}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4xf32>)
      outs(%c : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xi1>, %d: tensor<4x4xf32>) {
  // expected-error @below {{needs the mask to have the weight's shape and map}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      mask(%c : tensor<4x4xi1>) outs(%d : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (n, k)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4xf32>, %d: tensor<4x4xf32>) {
  // expected-error @below {{indexes extra operand #2 with a summed loop}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      extras(%c : tensor<4xf32>) outs(%d : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (k)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>) {
  // expected-error @below {{needs 'group_dim' to be a summed loop, but got 1}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%c : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>], group_dim = 1}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>) {
  // expected-error @below {{needs 'group_dim' to be a summed loop, but got 3}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%c : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>], group_dim = 3}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>) {
  // expected-error @below {{needs 'group_dim' for the pattern 2:4}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%c : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>], pattern = #asp.pattern<2:4>}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4xf32>, %d: tensor<4x4xf32>) {
  // expected-error @below {{needs an epilogue to use extras}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      extras(%c : tensor<4xf32>) outs(%d : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (n)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xi8>) {
  // expected-error @below {{needs an epilogue}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%c : tensor<4x4xi8>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>]}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>) {
  // expected-error @below {{needs epilogue arguments of types 'f32'}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%c : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>]} epilogue {
      ^bb0(%sum: f16):
        asp.yield %sum : f16
      }
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf16>) {
  // expected-error @below {{needs its epilogue to end in an 'asp.yield' of 'f16'}}
  %0 = asp.masked_matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%c : tensor<4x4xf16>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                        affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>]} epilogue {
      ^bb0(%sum: f32):
        asp.yield %sum : f32
      }
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @below {{expects parent op 'asp.masked_matmul'}}
  asp.yield %x : f32
}
