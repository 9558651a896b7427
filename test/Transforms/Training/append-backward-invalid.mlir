// RUN: sparse-opt %s --split-input-file --asp-append-backward=loss=mse --verify-diagnostics

asp.param @w : tensor<4xf32> = dense<1.0> : tensor<4xf32>
func.func @main() -> tensor<4xf32> {
  %w = asp.read @w : tensor<4xf32>
  // expected-error @below {{cannot differentiate 'math.cbrt'}}
  %y = math.cbrt %w : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

asp.param @w : tensor<4xf32> = dense<1.0> : tensor<4xf32>
func.func @main(%init: tensor<f32>) -> tensor<f32> {
  %w = asp.read @w : tensor<4xf32>
  // expected-error @below {{cannot differentiate 'linalg.generic': its reduction is not a sum}}
  %y = linalg.reduce { arith.mulf } ins(%w : tensor<4xf32>) outs(%init : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}

// -----

asp.param @w : tensor<4xf32> = dense<1.0> : tensor<4xf32>
func.func @main(%flag: i1, %x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{cannot differentiate 'scf.if'}}
  %y = scf.if %flag -> tensor<4xf32> {
    %w = asp.read @w : tensor<4xf32>
    %sum = arith.addf %w, %x : tensor<4xf32>
    scf.yield %sum : tensor<4xf32>
  } else {
    scf.yield %x : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}

// -----

asp.param @w : tensor<4x4xf32> = dense<1.0> : tensor<4x4xf32>
func.func @main(%init: tensor<4xf32>) -> tensor<4xf32> {
  %w = asp.read @w : tensor<4x4xf32>
  // expected-error @below {{it indexes operand #0 by affine_map<(d0) -> (d0, d0)>}}
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i, i)>, affine_map<(i) -> (i)>],
                       iterator_types = ["parallel"]}
      ins(%w : tensor<4x4xf32>) outs(%init : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}
