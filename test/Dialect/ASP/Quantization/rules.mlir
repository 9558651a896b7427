// RUN: sparse-opt %s --asp-quantize='rules=a.b.c=none/abs_max,a.b=none/group:2,a=none/group:3,default=none/per_channel' | FileCheck %s --check-prefixes=CHECK,PARENT
// RUN: sparse-opt %s --asp-quantize='rules=a.b.c=none/abs_max,type:matmul=dynamic/none,a.b=none/group:2' | FileCheck %s --check-prefixes=CHECK,TYPE
// RUN: not sparse-opt %s --asp-quantize='rules=a.b.x=none' 2>&1 | FileCheck %s --check-prefix=UNMATCHED
// RUN: not sparse-opt %s --asp-quantize='rules=default=median/none' 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// RUN: not sparse-opt %s --asp-quantize='rules=a.b=kl/abs_max' 2>&1 | FileCheck %s --check-prefix=UNSEEN
// RUN: not sparse-opt %s --asp-insert-fake-quant --asp-quantize 2>&1 | FileCheck %s --check-prefix=TRAINING
// RUN: not sparse-opt %s --asp-insert-fake-quant --asp-freeze-quant 2>&1 | FileCheck %s --check-prefix=UNTRAINED

// UNMATCHED: error: 'a.b.x' matches no weight, layer or module
// UNKNOWN:   error: unknown observer 'median' for activations
// UNSEEN:    error: these layers saw no calibration data: a.b.c.weight, a.b.d.weight{{$}}
// TRAINING:  error: cannot quantise a graph that is still in training
// UNTRAINED: error: 'a.b.c.weight.input.scale' has seen no data
// UNTRAINED: error: 'z.weight.input.scale' has seen no data

!t = tensor<4x4xf32>
#product = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
            affine_map<(m, n, k) -> (m, n)>]

// The product's own rule is stronger than its name's.
// CHECK: @a.b.c.own {{.*}} "int8 weights in groups of 4"
asp.param @a.b.c.own : !t = dense<1.0> : !t
// CHECK: @a.b.c.weight {{.*}} "int8 weights per tensor"
asp.param @a.b.c.weight : !t = dense<1.0> : !t
// PARENT: @a.b.d.weight {{.*}} "int8 weights in groups of 2"
// TYPE:   @a.b.d.weight {{.*}} "float weights, activations per token"
asp.param @a.b.d.weight : !t = dense<1.0> : !t
// PARENT: @a.bb.d.weight {{.*}} "int8 weights in groups of 3"
asp.param @a.bb.d.weight : !t = dense<1.0> : !t
// PARENT: @z.weight {{.*}} "int8 weights per channel"
asp.param @z.weight : !t = dense<1.0> : !t

func.func @main(%x: !t) -> !t {
  %a = asp.read @a.b.c.own : !t
  %b = asp.read @a.b.c.weight : !t
  %c = asp.read @a.b.d.weight : !t
  %d = asp.read @a.bb.d.weight : !t
  %e = asp.read @z.weight : !t
  %0 = asp.masked_matmul ins(%x, %a : !t, !t) outs(%x : !t)
      {indexing_maps = #product, asp.quantize = "none/group:4"}
  %1 = asp.masked_matmul ins(%0, %b : !t, !t) outs(%x : !t) {indexing_maps = #product}
  %2 = asp.masked_matmul ins(%1, %c : !t, !t) outs(%x : !t) {indexing_maps = #product}
  %3 = asp.masked_matmul ins(%2, %d : !t, !t) outs(%x : !t) {indexing_maps = #product}
  %4 = asp.masked_matmul ins(%3, %e : !t, !t) outs(%x : !t) {indexing_maps = #product}
  return %4 : !t
}
