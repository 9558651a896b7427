// RUN: sparse-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: #asp.spqr<dim = 1, words = dense<0> : tensor<16xi64>
// CHECK-SAME: rowOffsets = dense<[0, 0, 1]> : tensor<3xi32>
// CHECK-SAME: order = dense<[2, 0, 1]> : tensor<3xi16>> : tensor<2x3xf32>
asp.param @w : tensor<2x3xf32> = #asp.spqr<dim = 1,
    words = dense<0> : tensor<16xi64>,
    rowOffsets = dense<[0, 0, 1]> : tensor<3xi32>,
    outliers = dense<0x3C000002> : tensor<1xi32>,
    order = dense<[2, 0, 1]> : tensor<3xi16>> : tensor<2x3xf32>

// -----

// expected-error @below {{an SpQR weight is a static matrix of floats}}
asp.param @w : tensor<2xf32> = #asp.spqr<dim = 0,
    words = dense<0> : tensor<16xi64>, rowOffsets = dense<0> : tensor<2xi32>,
    outliers = dense<> : tensor<0xi32>> : tensor<2xf32>

// -----

// expected-error @below {{has at most 65536 columns}}
asp.param @w : tensor<65537x1xf32> = #asp.spqr<dim = 0,
    words = dense<0> : tensor<16xi64>, rowOffsets = dense<0> : tensor<2xi32>,
    outliers = dense<> : tensor<0xi32>> : tensor<65537x1xf32>

// -----

// expected-error @below {{needs 'words' of type 'tensor<32xi64>'}}
asp.param @w : tensor<17x3xf32> = #asp.spqr<dim = 1,
    words = dense<0> : tensor<16xi64>, rowOffsets = dense<0> : tensor<18xi32>,
    outliers = dense<> : tensor<0xi32>> : tensor<17x3xf32>

// -----

// expected-error @below {{has an outlier in column 3, but only 3 columns}}
asp.param @w : tensor<1x3xf32> = #asp.spqr<dim = 1,
    words = dense<0> : tensor<16xi64>,
    rowOffsets = dense<[0, 1]> : tensor<2xi32>,
    outliers = dense<0x3C000003> : tensor<1xi32>> : tensor<1x3xf32>

// -----

// expected-error @below {{no permutation: 1 comes twice}}
asp.param @w : tensor<1x3xf32> = #asp.spqr<dim = 1,
    words = dense<0> : tensor<16xi64>, rowOffsets = dense<0> : tensor<2xi32>,
    outliers = dense<> : tensor<0xi32>,
    order = dense<1> : tensor<3xi16>> : tensor<1x3xf32>
