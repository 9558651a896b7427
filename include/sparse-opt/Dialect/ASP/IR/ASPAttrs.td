//===- ASPAttrs.td - Attributes of the asp dialect ---------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef SPARSE_OPT_DIALECT_ASP_IR_ASPATTRS_TD
#define SPARSE_OPT_DIALECT_ASP_IR_ASPATTRS_TD

include "mlir/IR/EnumAttr.td"
include "sparse-opt/Dialect/ASP/IR/ASPBase.td"
include "sparse-opt/Dialect/ASP/IR/ASPEncodings.td"

def ASP_PatternKind : I32Enum<"PatternKind", "kind of sparsity pattern", [
    I32EnumCase<"Dense", 0, "dense">,
    I32EnumCase<"Unstructured", 1, "unstructured">,
    I32EnumCase<"Grouped", 2, "grouped">,
    I32EnumCase<"Transposable", 3, "transposable">]> {
  let cppNamespace = "::mlir::asp";
}

def ASP_PatternAttr : ASP_Attr<"Pattern", "pattern"> {
  let summary = "Which entries of a weight may be kept";
  let description = [{
    In `N:M`, **N counts kept entries**: at most N of every M neighbours along
    the reduction dimension are kept. A last, shorter group counts as padded
    with zeros. A `transposable` pattern holds along the output dimension too.

    ```mlir
    #asp.pattern<2:4>
    #asp.pattern<2:4 transposable>
    #asp.pattern<unstructured>
    #asp.pattern<dense>
    ```
  }];
  let parameters = (ins "PatternKind":$kind, "unsigned":$kept,
                        "unsigned":$groupSize);
  let extraClassDeclaration = [{
    static PatternAttr getDense(MLIRContext *context);
    static PatternAttr getGrouped(MLIRContext *context, unsigned kept,
                                  unsigned groupSize);

    bool isDense() const { return getKind() == PatternKind::Dense; }
    /// Whether this is an N:M pattern, transposable or not.
    bool isGrouped() const { return getGroupSize() != 0; }
    /// Whether every weight with this pattern is also `kept`:`groupSize`.
    bool implies(unsigned kept, unsigned groupSize) const;
    /// The spelling between the angle brackets.
    std::string str() const;
  }];
  let constBuilderCall = "$0";
  let genVerifyDecl = 1;
  let hasCustomAssemblyFormat = 1;
}

def ASP_PackedAttr : ASP_Attr<"Packed", "packed"> {
  let summary = "Tensor encoding of a weight that is laid out for a kernel";
  let description = [{
    The tensor keeps its logical shape, but is stored as `bytes` opaque bytes.
    Only an `asp.masked_matmul` can use it, and that op's schedule says how.
  }];
  let parameters = (ins "int64_t":$bytes);
  let assemblyFormat = "`<` struct(params) `>`";
}

def ASP_GroupQuantizedAttr : ASP_Attr<"GroupQuantized", "group_quantized", [
    ElementsAttrInterface,
    DeclareAttrInterfaceMethods<ASP_WeightEncodingInterface>]> {
  let summary = "A weight stored as small integers, with a scale per group";
  let description = [{
    Each `groupSize` neighbours along dimension `dim` share a scale and, unless
    the weight is symmetric, a zero point. The last group may be shorter.

    ```
    value = (code - zeroPoint) * scale
    ```

    `codes` has the weight's shape. `scales` and `zeroPoints` have one entry for
    each group along `dim`, and the weight's other sizes. Codes and zero points
    are signed numbers of `bits` bits, each held in an `i8`; scales are `f32`.
    A pruned entry is one that decodes to zero, so its code is the zero point.

    ```mlir
    asp.param @w : tensor<1x4xf32> = #asp.group_quantized<
        bits = 4, dim = 1, groupSize = 2,
        codes = dense<[[-7, 0, 0, 5]]> : tensor<1x4xi8>,
        scales = dense<[[0.5, 2.0]]> : tensor<1x2xf32>> : tensor<1x4xf32>
    ```
  }];
  let parameters = (ins
    AttributeSelfTypeParameter<"", "ShapedType">:$type,
    "unsigned":$bits, "int64_t":$dim, "int64_t":$groupSize,
    "ElementsAttr":$codes, "ElementsAttr":$scales,
    OptionalParameter<"ElementsAttr">:$zeroPoints);
  let assemblyFormat = [{
    `<` struct($bits, $dim, $groupSize, $codes, $scales, $zeroPoints) `>`
  }];
  let genVerifyDecl = 1;
}

def ASP_SpQRAttr : ASP_Attr<"SpQR", "spqr", [
    ElementsAttrInterface,
    DeclareAttrInterfaceMethods<ASP_WeightEncodingInterface>]> {
  let summary = "A matrix stored as 3-bit codes and sparse outliers";
  let description = [{
    The matrix has its columns along dimension `dim` and its rows along the
    other. Column `order[j]` is stored as column `j`. The stored matrix is
    padded to tiles of 16 by 16, and each row of a tile is a group with a scale
    and a zero point. Each of these operations rounds to `f16`:

    ```
    scale = scalesScale * (scaleCode - scalesZero)
    zero  = zerosScale * (zeroCode - zerosZero)
    value = scale * (code - zero) + outlier
    ```

    `words` has an `i64` for each group, tile after tile in row-major order.
    From its lowest bits up, it holds `scaleCode`, `zeroCode` and 16 codes, in
    three bits each, and then a byte. Rows `2t` and `2t + 1` of a tile carry
    byte `t` of its four `f16` numbers: `scalesScale`, `zerosScale`,
    `scalesZero` and `zerosZero`.

    Row `r` has the `outliers` from `rowOffsets[r]` up to `rowOffsets[r + 1]`,
    by ascending column. Each has its unsigned stored column in its low half,
    and an `f16` in its high half.

    A kernel may leave out the roundings to `f16`.

    ```mlir
    asp.param @w : tensor<2x3xf32> = #asp.spqr<dim = 1,
        words = dense_resource<words> : tensor<16xi64>,
        rowOffsets = dense<[0, 0, 1]> : tensor<3xi32>,
        outliers = dense<0x3C000002> : tensor<1xi32>,
        order = dense<[2, 0, 1]> : tensor<3xi16>> : tensor<2x3xf32>
    ```
  }];
  let parameters = (ins
    AttributeSelfTypeParameter<"", "ShapedType">:$type, "int64_t":$dim,
    "ElementsAttr":$words, "ElementsAttr":$rowOffsets, "ElementsAttr":$outliers,
    OptionalParameter<"ElementsAttr">:$order);
  let assemblyFormat = [{
    `<` struct($dim, $words, $rowOffsets, $outliers, $order) `>`
  }];
  let extraClassDeclaration = [{
    int64_t getNumRows() const { return getType().getDimSize(1 - getDim()); }
    int64_t getNumColumns() const { return getType().getDimSize(getDim()); }
  }];
  let genVerifyDecl = 1;
}

def ASP_CPUScheduleAttr : ASP_Attr<"CPUSchedule", "cpu_schedule"> {
  let summary = "How a product is computed on the CPU";
  let description = [{
    Vector lanes run over tokens. The innermost loop holds two output features
    by `vectors` vectors of `lanes` tokens in registers, and walks `depth`
    positions of the reduction at a time, so that those activations stay in the
    first-level cache. A `sparse` kernel visits only the kept weights.
  }];
  let parameters = (ins "int64_t":$lanes, "int64_t":$vectors, "int64_t":$depth,
                        "bool":$sparse);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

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
    `i3` stands for the codes of an `#asp.spqr` weight, with its outliers.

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
  let genVerifyDecl = 1;
}

def ASP_GPUFamily : I32Enum<"GPUFamily", "family of GPU product kernels", [
    I32EnumCase<"MMA", 0, "mma">,
    I32EnumCase<"WGMMA", 1, "wgmma">]> {
  let cppNamespace = "::mlir::asp";
}

def ASP_GPUFamilyParameter : EnumParameter<ASP_GPUFamily> {
  let defaultValue = "GPUFamily::MMA";
}

def ASP_GPUTileAttr : ASP_Attr<"GPUTile", "gpu_tile"> {
  let summary = "The part of a product that one block of GPU threads computes";
  let description = [{
    A block computes `features` by `tokens` results, and each of its warps
    `warpFeatures` by `warpTokens` of those. Shared memory holds `stages` slices
    of the reduction: one in use, and the others on their way.

    In the `family` `mma`, every warp both copies and multiplies. In `wgmma`,
    which needs sm_90a, one more warp copies, and the others multiply in groups
    of four, each warp all of the tokens. A `cluster` of such blocks takes
    neighbouring features, and reads its activations once.

    With several `splits`, that many blocks each take a part of the reduction,
    and their sums are added in a fixed order.

    `maxTokens` tells an `#asp.gpu_schedule` when to take the tile.
  }];
  let parameters = (ins
    "int64_t":$features, "int64_t":$tokens, "int64_t":$warpFeatures,
    "int64_t":$warpTokens, "int64_t":$stages,
    ASP_GPUFamilyParameter:$family,
    DefaultValuedParameter<"int64_t", "1">:$splits,
    DefaultValuedParameter<"int64_t", "1">:$cluster,
    DefaultValuedParameter<"int64_t", "0">:$maxTokens);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    /// The warps that multiply.
    int64_t getNumWarps() const {
      return getFeatures() / getWarpFeatures() * getTokens() / getWarpTokens();
    }
    bool usesWarpgroups() const { return getFamily() == GPUFamily::WGMMA; }
  }];
  let genVerifyDecl = 1;
}

def ASP_GPUScheduleAttr : ASP_Attr<"GPUSchedule", "gpu_schedule"> {
  let summary = "How a product is computed on a GPU";
  let description = [{
    There is a kernel for each of the `tiles`. A launch takes the first tile
    that suits it, or else the last. A tile with `maxTokens` suits a launch with
    at most that many. Any other suits one whose tokens fill more than half of
    it, and which has at least `minBlocks` blocks.

    A `sparse` kernel runs on sparse tensor cores. With a `scaleDepth`, the
    weight is packed as 4-bit codes, and that many columns share a scale and,
    unless it is `symmetric`, a zero point. A weight with any other packed
    encoding is described by `decoder`.

    ```mlir
    #asp.gpu_schedule<sparse = true, tiles = [
        <features = 64, tokens = 16, warpFeatures = 16, warpTokens = 16,
         stages = 8, splits = 4, maxTokens = 16>,
        <features = 256, tokens = 128, warpFeatures = 32, warpTokens = 128,
         stages = 5, family = wgmma, cluster = 2>]>
    ```
  }];
  let parameters = (ins
    "bool":$sparse, ArrayRefParameter<"GPUTileAttr">:$tiles,
    DefaultValuedParameter<"int64_t", "0">:$minBlocks,
    DefaultValuedParameter<"int64_t", "0">:$scaleDepth,
    DefaultValuedParameter<"bool", "false">:$symmetric,
    OptionalParameter<"Attribute">:$decoder);
  let assemblyFormat = [{
    `<` struct($sparse, $minBlocks, $scaleDepth, $symmetric, $decoder,
               custom<GPUTiles>($tiles)) `>`
  }];
  let genVerifyDecl = 1;
}

#endif // SPARSE_OPT_DIALECT_ASP_IR_ASPATTRS_TD
