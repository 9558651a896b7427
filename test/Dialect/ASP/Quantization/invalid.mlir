// RUN: sparse-opt %s --split-input-file --verify-diagnostics

func.func @code_type(%x: tensor<4xf32>, %s: tensor<f32>) {
  // expected-error @below {{cannot have codes of type 'i1'}}
  %0 = asp.quantize %x as i1 scale(%s : tensor<f32>) : tensor<4xf32> -> tensor<4xi8>
  return
}

// -----

func.func @storage(%x: tensor<4xf32>, %s: tensor<f32>) {
  // expected-error @below {{of type 'ui4' to be held in 'i8'}}
  %0 = asp.quantize %x as ui4 scale(%s : tensor<f32>) : tensor<4xf32> -> tensor<4xi16>
  return
}

// -----

func.func @blocks(%q: tensor<5xi8>, %s: tensor<2xf32>) {
  // expected-error @below {{shaped like 'tensor<3xf32>', but got 'tensor<2xf32>'}}
  %0 = asp.dequantize %q as i8 scale(%s : tensor<2xf32>)
      {map = affine_map<(k) -> (k floordiv 2)>} : tensor<5xi8> -> tensor<5xf32>
  return
}

// -----

func.func @map(%x: tensor<4xf32>, %s: tensor<2xf32>) {
  // expected-error @below {{needs 'map' to select distinct dimensions}}
  %0 = asp.fake_quant %x as i8 scale(%s : tensor<2xf32>)
      {map = affine_map<(k) -> (k mod 2)>} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @axis(%x: tensor<?xf32>) {
  // expected-error @below {{needs 'axis' to be a dimension of static size}}
  %0 = asp.observe %x {axis = 0} : tensor<?xf32>
  return
}

// -----

// expected-error @below {{does not fit 4 signed bits}}
asp.param @w : tensor<2xf32> = #asp.group_quantized<
    bits = 4, dim = 0, groupSize = 2, codes = dense<[-8, 8]> : tensor<2xi8>,
    scales = dense<1.0> : tensor<1xf32>> : tensor<2xf32>

// -----

// expected-error @below {{needs 'scales' of type 'tensor<2xf32>', but got 'tensor<1xf32>'}}
asp.param @w : tensor<3xf32> = #asp.group_quantized<bits = 4, dim = 0, groupSize = 2, codes = dense<0> : tensor<3xi8>, scales = dense<1.0> : tensor<1xf32>> : tensor<3xf32>

// -----

#dot = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>]
func.func @sums(%q: tensor<4xi8>, %init: tensor<f32>) {
  // expected-error @below {{result other than its 'i32' sums}}
  %0 = asp.masked_matmul ins(%q, %q : tensor<4xi8>, tensor<4xi8>) outs(%init : tensor<f32>) {indexing_maps = #dot}
  return
}
