// RUN: sparse-opt %s --split-input-file --asp-verify-masks --verify-diagnostics

asp.param mutable @w : tensor<2xf32> = dense<[0.0, 1.0]> : tensor<2xf32>
asp.param @w.asp_mask : tensor<2xi1> = dense<[false, true]> : tensor<2xi1>
asp.param @other : tensor<2xi1> = dense<true> : tensor<2xi1>

func.func @one_branch(%x: tensor<2xf32>, %flag: i1) {
  %mask = asp.read @w.asp_mask : tensor<2xi1>
  %masked = asp.elementwise_mul %x, %mask : tensor<2xf32>
  cf.cond_br %flag, ^join(%masked : tensor<2xf32>), ^spoil
^spoil:
  // expected-note @below {{this value reaches it unmasked}}
  %sum = arith.addf %masked, %x : tensor<2xf32>
  cf.br ^join(%sum : tensor<2xf32>)
^join(%value: tensor<2xf32>):
  // expected-error @below {{a write to 'w' escapes the mask 'w.asp_mask'}}
  asp.assign @w = %value : tensor<2xf32>
  return
}

// expected-note @below {{this value reaches it unmasked}}
func.func @wrong_mask(%x: tensor<2xf32>) {
  %mask = asp.read @other : tensor<2xi1>
  %masked = asp.elementwise_mul %x, %mask : tensor<2xf32>
  // expected-error @below {{a write to 'w' escapes}}
  asp.assign @w = %masked : tensor<2xf32>
  return
}

// expected-note @below {{this value reaches it unmasked}}
func.func @loop_may_not_run(%x: tensor<2xf32>, %from: index, %to: index, %step: index) {
  %last = scf.for %i = %from to %to step %step iter_args(%w = %x) -> tensor<2xf32> {
    %mask = asp.read @w.asp_mask : tensor<2xi1>
    %masked = asp.elementwise_mul %w, %mask : tensor<2xf32>
    scf.yield %masked : tensor<2xf32>
  }
  // expected-error @below {{a write to 'w' escapes}}
  asp.assign @w = %last : tensor<2xf32>
  return
}

// -----

asp.param mutable @w : tensor<2xf32> = dense<1.0> : tensor<2xf32>
asp.param mutable @w.asp_mask : tensor<2xi1> = dense<true> : tensor<2xi1>

func.func @new_mask(%limit: tensor<f32>) {
  %w = asp.read @w : tensor<2xf32>
  %mask = asp.update_mask %w threshold(%limit) : tensor<2xf32>
  asp.assign @w.asp_mask = %mask : tensor<2xi1>
  %masked = asp.elementwise_mul %w, %mask : tensor<2xf32>
  asp.assign @w = %masked : tensor<2xf32>
  return
}

// expected-note @below {{this value reaches it unmasked}}
func.func @stale_mask(%x: tensor<2xf32>, %new: tensor<2xi1>) {
  %old = asp.read @w.asp_mask : tensor<2xi1>
  asp.assign @w.asp_mask = %new : tensor<2xi1>
  %masked = asp.elementwise_mul %x, %old : tensor<2xf32>
  // expected-error @below {{a write to 'w' escapes}}
  asp.assign @w = %masked : tensor<2xf32>
  return
}

// -----

// expected-error @below {{'w' starts with a value that its mask drops}}
asp.param @w : tensor<2xf32> = dense<1.0> : tensor<2xf32>
asp.param @w.asp_mask : tensor<2xi1> = dense<[false, true]> : tensor<2xi1>

// -----

// expected-error @below {{'w' has a pattern and is assigned, but has no mask}}
asp.param mutable @w : tensor<4xf32> = dense<0.0> : tensor<4xf32> {pattern = #asp.pattern<2:4>}
func.func @write(%x: tensor<4xf32>) {
  asp.assign @w = %x : tensor<4xf32>
  return
}

// -----

// expected-error @below {{its mask 'gone' must be a parameter of type 'tensor<4xi1>'}}
asp.param mutable @w : tensor<4xf32> = dense<0.0> : tensor<4xf32> {asp.mask = @gone}
