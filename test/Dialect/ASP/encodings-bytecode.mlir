// RUN: sparse-opt %s --emit-bytecode | sparse-opt | FileCheck %s

// CHECK: #asp.group_quantized<bits = 4, dim = 1, groupSize = 4, codes = dense_resource<codes>
asp.param @grouped : tensor<1x4xf32> = #asp.group_quantized<
    bits = 4, dim = 1, groupSize = 4,
    codes = dense_resource<codes> : tensor<1x4xi8>,
    scales = dense<0.5> : tensor<1x1xf32>> : tensor<1x4xf32>

// CHECK: #asp.spqr<dim = 0, {{.*}} outliers = dense_resource<outliers>
asp.param @spqr : tensor<3x1xf32> = #asp.spqr<dim = 0,
    words = dense<0> : tensor<16xi64>,
    rowOffsets = dense<[0, 1]> : tensor<2xi32>,
    outliers = dense_resource<outliers> : tensor<1xi32>> : tensor<3x1xf32>

// CHECK: codes: "0x0100000001020304"
// CHECK: outliers: "0x040000000200003C"
{-#
  dialect_resources: {
    builtin: {
      codes: "0x0100000001020304",
      outliers: "0x040000000200003C"
    }
  }
#-}
