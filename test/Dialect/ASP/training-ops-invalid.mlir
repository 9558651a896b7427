// RUN: sparse-opt %s --split-input-file --verify-diagnostics

func.func @decay(%w: tensor<4xf32>, %rate: tensor<f32>) {
  // expected-error @below {{needs a finite 'weight_decay' that is not negative}}
  %0 = asp.sgd %w, %w rate(%rate) {weight_decay = -1.0} : tensor<4xf32>
  return
}

// -----

func.func @beta(%w: tensor<4xf32>, %step: tensor<i64>, %rate: tensor<f32>) {
  // expected-error @below {{needs 'beta2' to be in [0, 1)}}
  %0:3 = asp.adam %w, %w state(%w, %w) step(%step) rate(%rate) {beta2 = 1.0} : tensor<4xf32>
  return
}

// -----

func.func @norm(%g: tensor<4xf32>) {
  // expected-error @below {{needs 'max_norm' to be positive and finite}}
  %0 = asp.clip_scale %g {max_norm = 0.0} : tensor<4xf32>
  return
}

// -----

func.func @no_test(%w: tensor<4xf32>) {
  // expected-error @below {{needs a threshold or a pattern}}
  %0 = asp.update_mask %w : tensor<4xf32>
  return
}

// -----

func.func @axis(%w: tensor<4xf32>) {
  // expected-error @below {{needs 'axis' to be a dimension of the weight}}
  %0 = asp.update_mask %w {pattern = #asp.pattern<2:4>, axis = 1} : tensor<4xf32>
  return
}

// -----

func.func @group(%x: tensor<4x4xf32>, %mask: tensor<4x4xi1>) {
  // expected-error @below {{needs 'group_dim' to be a loop of the result}}
  %0 = asp.sampled_matmul ins(%x, %x : tensor<4x4xf32>, tensor<4x4xf32>)
      mask(%mask : tensor<4x4xi1>) outs(%x : tensor<4x4xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (m, n)>,
                        affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (k, n)>],
       pattern = #asp.pattern<2:4>, group_dim = 0}
  return
}

// -----

func.func @indices(%x: tensor<4x4xf32>, %ids: tensor<3xi64>) {
  // expected-error @below {{needs dimension 0 of operand #1 to be 4, but got 3}}
  %0 = asp.scatter_add ins(%x, %ids : tensor<4x4xf32>, tensor<3xi64>) outs(%x : tensor<4x4xf32>)
  return
}
