// RUN: sparse-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{needs 0 < N < M, but got 0:4}}
func.func private @f() attributes {test = #asp.pattern<0:4>}

// -----

// expected-error @below {{needs 0 < N < M, but got 4:4}}
func.func private @f() attributes {test = #asp.pattern<4:4 transposable>}

// -----

// expected-error @below {{expected ':'}}
func.func private @f() attributes {test = #asp.pattern<2>}

// -----

// expected-error @below {{powers of two from 16 to 256, but got 48}}
func.func private @f() attributes {test = #asp.gpu_tile<features = 48, tokens = 64, warpFeatures = 16, warpTokens = 16, stages = 2>}

// -----

// expected-error @below {{divided among 1 to 32 warps}}
func.func private @f() attributes {test = #asp.gpu_tile<features = 32, tokens = 32, warpFeatures = 64, warpTokens = 32, stages = 2>}

// -----

// expected-error @below {{2 to 16 stages, but got 1}}
func.func private @f() attributes {test = #asp.gpu_tile<features = 32, tokens = 32, warpFeatures = 32, warpTokens = 32, stages = 1>}
