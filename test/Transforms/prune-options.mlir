// DEFINE: %{prune} = sparse-opt %s --asp-raise-matmuls --asp-prune

// RUN: %{prune}='method=mask_2d_best pattern=4:8' | FileCheck %s --check-prefix=BEST
// BEST: {method = "mask_2d_best", pattern = #asp.pattern<4:8 transposable>}

// RUN: not %{prune}='method=random' 2>&1 | FileCheck %s --check-prefix=METHOD
// METHOD: error: unknown pruning method 'random'; the choices are mask_1d,

// RUN: not %{prune}='pattern=half' 2>&1 | FileCheck %s --check-prefix=SYNTAX
// SYNTAX: error: expected a pattern N:M such as 2:4, but got 'half'

// RUN: not %{prune}='pattern=4:2' 2>&1 | FileCheck %s --check-prefix=ORDER
// ORDER: error: {{.*}} needs 0 < N < M, but got 4:2

// RUN: not %{prune}='method=mask_2d_greedy pattern=1:65' 2>&1 | FileCheck %s --check-prefix=BLOCK
// BLOCK: error: mask_2d_greedy needs groups of at most 64, but got 65

// A glob matches a whole name.
// RUN: not %{prune}='exclude=linear_1' 2>&1 | FileCheck %s --check-prefix=UNMATCHED
// UNMATCHED: error: the exclusion 'linear_1' matches no parameter

// RUN: not %{prune}='exclude=[z-a]' 2>&1 | FileCheck %s --check-prefix=GLOB
// GLOB: error: the exclusion '[z-a]' is not a glob

// RUN: not %{prune}='exclude=*' 2>&1 | FileCheck %s --check-prefix=NOTHING
// NOTHING: error: no weight can be pruned to 2:4
// NOTHING: note: 'linear_10' stays dense: it is excluded by '*'

!T = tensor<8x8xf16>
asp.param @linear_10 : !T = dense<1.0> : !T

func.func @f(%x: !T) -> !T {
  %w = asp.read @linear_10 : !T
  %0 = linalg.matmul ins(%x, %w : !T, !T) outs(%x : !T) -> !T
  return %0 : !T
}
