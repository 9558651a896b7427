// Runs a layer, and then updates its weight with the host's optimizer.

!weight = tensor<4x2xf32>

asp.param mutable @weight : !weight
    = dense<[[4.0, 1.0], [-1.0, 2.0], [2.0, -3.0], [-3.0, 0.5]]> : !weight
asp.param mutable @sum : !weight = dense<0.0> : !weight

func.func @main(%x: tensor<4x4xf32> {asp.name = "x"},
                %gradient: !weight {asp.name = "gradient"})
    -> (tensor<4x2xf32> {asp.name = "y"}) {
  %weight = asp.read @weight : !weight
  %zeros = arith.constant dense<0.0> : tensor<4x2xf32>
  %y = linalg.matmul ins(%x, %weight : tensor<4x4xf32>, !weight)
      outs(%zeros : tensor<4x2xf32>) -> tensor<4x2xf32>

  %sum = asp.read @sum : !weight
  %next_weight, %next_sum = host.signum %weight, %gradient, %sum
      {rate = 0.125 : f32} : !weight
  asp.assign @weight = %next_weight : !weight
  asp.assign @sum = %next_sum : !weight
  return %y : tensor<4x2xf32>
}
