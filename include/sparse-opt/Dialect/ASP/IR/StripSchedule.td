//===- StripSchedule.td - The second CPU schedule ----------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_STRIPSCHEDULE_TD
#define SPARSE_OPT_DIALECT_ASP_IR_STRIPSCHEDULE_TD

include "mlir/IR/EnumAttr.td"
include "sparse-opt/Dialect/ASP/IR/ASPBase.td"

def ASP_InstructionSet : I32Enum<"InstructionSet", "vector instruction set", [
    I32EnumCase<"Portable", 0, "portable">,
    I32EnumCase<"AVX2", 1, "avx2">,
    I32EnumCase<"AVXVNNI", 2, "avx_vnni">,
    I32EnumCase<"AVX512", 3, "avx512">,
    I32EnumCase<"AVX512VNNI", 4, "avx512_vnni">,
    I32EnumCase<"Neon", 5, "neon">,
    I32EnumCase<"NeonDot", 6, "neon_dot">]> {
  let cppNamespace = "::mlir::asp";
}

def ASP_CPUStripsAttr : ASP_Attr<"CPUStrips", "cpu_strips"> {
  let summary = "How a product with a frozen weight is computed on the CPU, "
                "with lanes over features";
  let description = [{
    The innermost loop holds a strip of `lanes` output features by up to
    `tokens` tokens in registers. It decodes `weights` of type `f32`, `i8` or
    `i4` as it goes, and walks `depth` positions of the reduction at a time. A
    `sparse` kernel stores only the kept weights of a 2:4 pattern.

    Each `group` of `i4` weights has a scale and, if `zeroPoints`, a zero point.

    With an `#asp.cpu_schedule` as `otherwise`, the weight is packed for both,
    and a call with more than `tokens` tokens takes that kernel.

    ```mlir
    #asp.cpu_strips<instructions = avx2, lanes = 8, tokens = 12, depth = 384,
                    weights = i8, sparse = true>
    ```
  }];
  let parameters = (ins
    EnumParameter<ASP_InstructionSet>:$instructions,
    "int64_t":$lanes, "int64_t":$tokens, "int64_t":$depth, "Type":$weights,
    "bool":$sparse,
    DefaultValuedParameter<"int64_t", "0">:$group,
    DefaultValuedParameter<"bool", "false">:$zeroPoints,
    OptionalParameter<"Attribute">:$otherwise);
  let assemblyFormat = "`<` struct(params) `>`";
}

#endif // SPARSE_OPT_DIALECT_ASP_IR_STRIPSCHEDULE_TD
