// RUN: sparse-opt %s --asp-prune="tied masks=false" | FileCheck %s --check-prefix=BARE --implicit-check-not=asp_mask
// RUN: sparse-opt %s --asp-exclude=params=fc --asp-prune=tied | FileCheck %s --check-prefix=EXCLUDED
// RUN: sparse-opt %s --asp-exclude=params=fc --asp-exclude=clear --asp-prune \
// RUN:   | FileCheck %s --check-prefix=CLEARED --implicit-check-not=asp.exclude
// RUN: not sparse-opt %s --asp-exclude=params=f 2>&1 | FileCheck %s --check-prefix=UNMATCHED

// RUN: sparse-opt %s --asp-prune --asp-check-patterns=pattern=2:4 2>&1 | FileCheck %s --check-prefix=HOLDS
// RUN: not sparse-opt %s --asp-prune --asp-check-patterns=pattern=1:4 2>&1 | FileCheck %s --check-prefix=BROKEN
// RUN: not sparse-opt %s --asp-prune --asp-check-patterns="pattern=2:4 transposable" 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BROKEN
// RUN: sparse-opt %s --asp-prune=method=mask_2d_best --asp-check-patterns 2>&1 | FileCheck %s --check-prefix=BOTH

// BARE: asp.param @fc {{.*}} pattern = #asp.pattern<2:4>
// BARE: asp.param @embedding {{.*}} pattern = #asp.pattern<2:4>
// EXCLUDED: asp.param @fc {{.*}} reason = "it has the attribute 'asp.exclude'"
// EXCLUDED: asp.param @embedding.asp_mask
// CLEARED: asp.param @fc.asp_mask
// CLEARED: asp.param @embedding {{.*}} reason = "it is tied
// UNMATCHED: error: the exclusion 'f' matches no parameter

// HOLDS: remark: 'fc' has density 0.5000 and the pattern 2:4
// HOLDS: remark: 'embedding' has density 1.0000{{$}}
// BROKEN: error: 'fc' has density 0.5000 and breaks the pattern
// BOTH: remark: 'fc' has density 0.5000 and the pattern 2:4 transposable

#maps = [affine_map<(n, k) -> (k)>, affine_map<(n, k) -> (n, k)>, affine_map<(n, k) -> (n)>]
asp.param @fc : tensor<4x4xf32> = dense<1.0> : tensor<4x4xf32>
asp.param @embedding : tensor<4x4xf32> = dense<1.0> : tensor<4x4xf32>
func.func @main(%token: index) -> tensor<4xf32> {
  %fc = asp.read @fc : tensor<4x4xf32>
  %table = asp.read @embedding : tensor<4x4xf32>
  %x = tensor.extract_slice %table[%token, 0] [1, 4] [1, 1] : tensor<4x4xf32> to tensor<4xf32>
  %init = tensor.empty() : tensor<4xf32>
  %h = asp.masked_matmul ins(%x, %fc : tensor<4xf32>, tensor<4x4xf32>)
      outs(%init : tensor<4xf32>) {indexing_maps = #maps}
  %y = asp.masked_matmul ins(%h, %table : tensor<4xf32>, tensor<4x4xf32>)
      outs(%init : tensor<4xf32>) {indexing_maps = #maps}
  return %y : tensor<4xf32>
}
