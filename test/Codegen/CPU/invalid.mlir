// RUN: sparse-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a vector has 4, 8 or 16 lanes, not 0}}
#schedule = #asp.cpu_schedule<lanes = 0, vectors = 6, depth = 128, sparse = true>

// -----

// expected-error @below {{a tile has 1 to 16 vectors or tokens, not 17}}
#schedule = #asp.cpu_schedule<lanes = 8, vectors = 17, depth = 128, sparse = true>

// -----

// expected-error @below {{'depth' must be a multiple of 4 up to 256, but got 260}}
#schedule = #asp.cpu_schedule<lanes = 8, vectors = 6, depth = 260, sparse = true>

// -----

// expected-error @below {{'weights' must be f32, i8, i4 or i3, but got 'f16'}}
#schedule = #asp.cpu_strips<instructions = avx2, lanes = 8, tokens = 1, depth = 64, weights = f16, sparse = true>

// -----

// expected-error @below {{i4 weights, and no others, need a 'group'}}
#schedule = #asp.cpu_strips<instructions = avx2, lanes = 8, tokens = 1, depth = 64, weights = i4, sparse = true>

// -----

// expected-error @below {{'otherwise' must be an #asp.cpu_schedule}}
#schedule = #asp.cpu_strips<instructions = avx2, lanes = 8, tokens = 1, depth = 64, weights = f32, sparse = true, otherwise = 1>
