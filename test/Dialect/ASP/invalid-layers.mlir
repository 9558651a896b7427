// RUN: sparse-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: tensor<f32>, %b: tensor<f32>) {
  // expected-error @below {{needs an input with at least one dimension}}
  %0 = asp.norm ins(%a : tensor<f32>)
      outs(%b : tensor<f32>)
      {epsilon = 0.1 : f32}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x5xf32>) {
  // expected-error @below {{needs its result to have the input's shape}}
  %0 = asp.norm ins(%a : tensor<4x4xf32>)
      outs(%b : tensor<4x5xf32>)
      {epsilon = 0.1 : f32}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<5xf32>, %c: tensor<4x4xf32>) {
  // expected-error @below {{last dimension, but got 'tensor<5xf32>'}}
  %0 = asp.norm ins(%a : tensor<4x4xf32>)
      scale(%b : tensor<5xf32>) outs(%c : tensor<4x4xf32>)
      {epsilon = 0.1 : f32}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<3xf32>, %c: tensor<4x4xf32>) {
  // expected-error @below {{last dimension, but got 'tensor<3xf32>'}}
  %0 = asp.norm ins(%a : tensor<4x4xf32>)
      bias(%b : tensor<3xf32>) outs(%c : tensor<4x4xf32>)
      {epsilon = 0.1 : f32}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>) {
  // expected-error @below {{needs a finite 'epsilon' that is not negative}}
  %0 = asp.norm ins(%a : tensor<4x4xf32>)
      outs(%b : tensor<4x4xf32>)
      {epsilon = -0.1 : f32}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>) {
  // expected-error @below {{needs a finite 'epsilon' that is not negative}}
  %0 = asp.norm ins(%a : tensor<4x4xf32>)
      outs(%b : tensor<4x4xf32>)
      {epsilon = 0x7F800000 : f32}
  return
}

// -----

func.func @f(%a: tensor<4x1xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>, %d: tensor<4x4xf32>) {
  // expected-error @below {{needs indexing map #0 to be a projected permutation}}
  %0 = asp.attention ins(%a, %b, %c : tensor<4x1xf32>, tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%d : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(q, k, d, e) -> (q, 0)>,
                        affine_map<(q, k, d, e) -> (k, d)>,
                        affine_map<(q, k, d, e) -> (k, e)>,
                        affine_map<(q, k, d, e) -> (q, e)>], scale = 1.0 : f32}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>, %d: tensor<4x4xf32>) {
  // expected-error @below {{needs at least the four loops}}
  %0 = asp.attention ins(%a, %b, %c : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%d : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(q, k, d) -> (q, d)>,
                        affine_map<(q, k, d) -> (k, d)>,
                        affine_map<(q, k, d) -> (k, d)>,
                        affine_map<(q, k, d) -> (q, d)>], scale = 1.0 : f32}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>, %d: tensor<4x4xf32>) {
  // expected-error @below {{needs operand #1 to be indexed by the loops 'kd', but got 'qd'}}
  %0 = asp.attention ins(%a, %b, %c : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%d : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(q, k, d, e) -> (q, d)>,
                        affine_map<(q, k, d, e) -> (q, d)>,
                        affine_map<(q, k, d, e) -> (k, e)>,
                        affine_map<(q, k, d, e) -> (q, e)>], scale = 1.0 : f32}
  return
}

// -----

func.func @f(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>, %d: tensor<4xf32>, %e: tensor<4x4xf32>) {
  // expected-error @below {{indexes its bias with a depth loop}}
  %0 = asp.attention ins(%a, %b, %c : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>)
      bias(%d : tensor<4xf32>) outs(%e : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(q, k, d, e) -> (q, d)>,
                        affine_map<(q, k, d, e) -> (k, d)>,
                        affine_map<(q, k, d, e) -> (k, e)>,
                        affine_map<(q, k, d, e) -> (d)>,
                        affine_map<(q, k, d, e) -> (q, e)>], scale = 1.0 : f32}
  return
}

// -----

func.func @f(%a: tensor<2x4x4xf32>, %b: tensor<4x4xf32>, %c: tensor<4x4xf32>, %d: tensor<4x4xf32>) {
  // expected-error @below {{needs its result to have every batch loop}}
  %0 = asp.attention ins(%a, %b, %c : tensor<2x4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%d : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(h, q, k, d, e) -> (h, q, d)>,
                        affine_map<(h, q, k, d, e) -> (k, d)>,
                        affine_map<(h, q, k, d, e) -> (k, e)>,
                        affine_map<(h, q, k, d, e) -> (q, e)>], scale = 1.0 : f32}
  return
}
