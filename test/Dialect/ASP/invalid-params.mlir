// RUN: sparse-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{must hold integers or floats}}
asp.param @w : tensor<complex<f32>> = dense<(1.0, 0.0)> : tensor<complex<f32>>

// -----

// expected-error @below {{but its value has type 'tensor<3xf32>'}}
asp.param @w : tensor<2xf32> = dense<1.0> : tensor<3xf32>

// -----

// expected-error @below {{needs 8 bytes, but its resource holds 4}}
asp.param @w : tensor<2xf32> = dense_resource<short> : tensor<2xf32>
{-# dialect_resources: {builtin: {short: "0x040000000000803F"}} #-}

// -----

// expected-error @below {{needs 8 bytes, but its resource holds 0}}
asp.param @w : tensor<2xf32> = dense_resource<absent> : tensor<2xf32>

// -----

// expected-error @below {{needs a 'dense_resource' value}}
asp.param @w : tensor<2xf32> = sparse<[[0]], [1.0]> : tensor<2xf32>

// -----

!packed = tensor<2xf32, #asp.packed<bytes = 8>>
// expected-error @below {{needs a 'dense_resource' value}}
asp.param @w : !packed = dense<1.0> : !packed

// -----

// expected-error @below {{needs 'layout' to be a permutation of its 2 dimensions}}
asp.param @w : tensor<2x2xf32> = dense<1.0> : tensor<2x2xf32> {layout = array<i64: 1, 1>}

// -----

// expected-error @below {{needs 'layout' to be a permutation of its 2 dimensions}}
asp.param @w : tensor<2x2xf32> = dense<1.0> : tensor<2x2xf32> {layout = array<i64: -1, 0>}

// -----

func.func @f() {
  // expected-error @below {{@f is not an 'asp.param'}}
  %0 = asp.read @f : tensor<2xf32>
  return
}

// -----

// expected-note @below {{declared as 'tensor<2xf32>'}}
asp.param @w : tensor<2xf32> = dense<1.0> : tensor<2xf32>
func.func @f() {
  // expected-error @below {{uses @w as 'tensor<3xf32>'}}
  %0 = asp.read @w : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @below {{@absent is not an 'asp.param'}}
  asp.assign @absent = %x : tensor<2xf32>
  return
}

// -----

asp.param @w : tensor<2xf32> = dense<1.0> : tensor<2xf32>
func.func @f(%x: tensor<2xf32>) {
  // expected-error @below {{@w is not mutable}}
  asp.assign @w = %x : tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<2xf32>, %m: tensor<3xi1>) {
  // expected-error @below {{mask has the shape of the input}}
  %0 = "asp.elementwise_mul"(%x, %m) : (tensor<2xf32>, tensor<3xi1>) -> tensor<2xf32>
  return
}
