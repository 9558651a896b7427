"""Checks the passes on linalg as other compilers write it."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import (
    compile_mlir,
    dense_literal,
    error,
    failure,
    prune_by_magnitude,
    read_layers,
    run_model,
    tool,
)
from ir_runner import affine_maps, literal, optimise, run

RAISE = ["--asp-raise-matmuls", "--asp-raise-layers"]
NV24 = """#sparse_tensor.encoding<{
  map = (i, j) -> (i : dense, j floordiv 4 : dense, j mod 4 : structured[2, 4])}>"""

rng = np.random.default_rng(0)


def draw(*shape):
    return rng.normal(size=shape).astype(np.float32)


def run_compiled(ir, folder, x, *flags):
    compiled = compile_mlir(ir, folder, *flags)
    return run_model(compiled, {"input0": x})["output0"], read_layers(compiled)


def layer(weight, declarations="", weight_type="tensor<8x16xf32>", x="%arg"):
    """`x @ w.T`, where the lines of `weight` define `%w`."""
    return f"""{declarations}
    func.func @f(%arg: tensor<3x16xf32>) -> tensor<3x8xf32> {{
      {weight}
      %zero = arith.constant dense<0.0> : tensor<3x8xf32>
      %y = linalg.contract indexing_maps = {affine_maps("mnk", "mk", "nk", "mn")}
          ins({x}, %w : tensor<3x16xf32>, {weight_type})
          outs(%zero : tensor<3x8xf32>) -> tensor<3x8xf32>
      return %y : tensor<3x8xf32>
    }}"""


def test_a_global_is_pruned(tmp_path):
    x, w = draw(3, 16), draw(8, 16)
    ir = layer(
        "%w = ml_program.global_load_const @fc : tensor<8x16xf32>",
        f"ml_program.global private @fc({literal(w)}) : tensor<8x16xf32>",
    )
    expected = x @ prune_by_magnitude(w, 1).T
    y, layers = run_compiled(ir, tmp_path, x, "--prune", "2:4")
    assert error(y, expected) < 1e-6
    assert layers["fc"]["sparse_kernel"]
    assert error(run(optimise(ir, *RAISE, "--asp-prune"), x), expected) < 1e-6


def test_a_structured_encoding_is_a_promise(tmp_path):
    def encoded(w):
        sparse = f"tensor<8x16xf32, {NV24}>"
        lines = f"""%dense = arith.constant {literal(w)}
        %w = sparse_tensor.convert %dense : tensor<8x16xf32> to {sparse}"""
        return layer(lines, weight_type=sparse)

    x, w = draw(3, 16), prune_by_magnitude(draw(8, 16), 1)
    y, layers = run_compiled(encoded(w), tmp_path, x)
    assert error(y, x @ w.T) < 1e-6
    assert layers["weight0"]["sparse_kernel"]
    assert layers["weight0"]["method"] == "declared"

    (tmp_path / "broken.mlir").write_text(encoded(draw(8, 16)))
    message = failure("sparse-compile", tmp_path / "broken.mlir", "-o", tmp_path / "o")
    assert "is marked 2:4, but keeps more" in message


def quantized_layer(codes, scales, offsets):
    """Unsigned activations and per-channel weights, as elementwise generics."""
    return layer(
        f"""
      %codes = arith.constant {dense_literal(codes)} : tensor<8x16xi8>
      %scales = arith.constant {literal(scales)}
      %offsets = arith.constant {dense_literal(offsets)} : tensor<8xi64>
      %weights = tensor.empty() : tensor<8x16xf32>
      %w = linalg.generic {{indexing_maps = {affine_maps("nk", "nk", "n", "n", "nk")},
                           iterator_types = ["parallel", "parallel"]}}
          ins(%codes, %scales, %offsets : tensor<8x16xi8>, tensor<8xf32>, tensor<8xi64>)
          outs(%weights : tensor<8x16xf32>) {{
      ^bb0(%q: i8, %s: f32, %z: i64, %out: f32):
        %0 = arith.extsi %q : i8 to i64
        %1 = arith.subi %0, %z : i64
        %2 = arith.sitofp %1 : i64 to f32
        %3 = arith.mulf %2, %s : f32
        linalg.yield %3 : f32
      }} -> tensor<8x16xf32>
      %scale = arith.constant 0.0078125 : f32
      %offset = arith.constant 130.0 : f32
      %low = arith.constant 0.0 : f32
      %high = arith.constant 255.0 : f32
      %bytes = tensor.empty() : tensor<3x16xi8>
      %q = linalg.map ins(%arg : tensor<3x16xf32>) outs(%bytes : tensor<3x16xi8>)
          (%real: f32, %out: i8) {{
        %0 = arith.divf %real, %scale : f32
        %1 = math.roundeven %0 : f32
        %2 = arith.addf %1, %offset : f32
        %3 = arith.maximumf %2, %low : f32
        %4 = arith.minimumf %3, %high : f32
        %5 = arith.fptoui %4 : f32 to i8
        linalg.yield %5 : i8
      }}
      %x = linalg.map ins(%q : tensor<3x16xi8>) outs(%arg : tensor<3x16xf32>)
          (%code: i8, %out: f32) {{
        %0 = arith.uitofp %code : i8 to f32
        %1 = arith.subf %0, %offset : f32
        %2 = arith.mulf %1, %scale : f32
        linalg.yield %2 : f32
      }}""",
        x="%x",
    )


@pytest.mark.parametrize("prunes", [False, True])
def test_quantizers_fold_into_a_sparse_integer_product(tmp_path, prunes):
    x, scales, offsets = draw(3, 16), np.abs(draw(8)), rng.integers(-9, 9, 8)
    dense = rng.integers(-99, 99, (8, 16))
    centred = prune_by_magnitude(dense, 1)
    codes = (dense if prunes else centred) + offsets[:, None]
    ir = quantized_layer(codes.astype(np.int8), scales, offsets)
    rounded = (np.clip(np.rint(x * 128) + 130, 0, 255) - 130) / 128
    expected = rounded @ (centred * scales[:, None]).T

    y, layers = run_compiled(ir, tmp_path, x, *["--prune=2:4"] * prunes)
    assert error(y, expected) < 1e-6
    assert layers["weight0"]["sparse_kernel"]
    assert layers["weight0"]["quantization"].startswith("int8")
    folded = optimise(ir, *RAISE, *["--asp-prune"] * prunes, "--asp-fold-qdq")
    assert error(run(folded, x), expected) < 1e-6


def elementwise(result, inputs, payload, output="!S", init="%scores", over="parallel"):
    """A generic on (batch, head, query, key). `inputs` gives types and axes."""
    axes = [axes for _, _, axes in inputs] + ["bhqk" if over == "parallel" else "bhq"]
    elements = [{"!B": "i1", "!RB": "i1"}.get(t, "f32") for _, t, _ in inputs]
    elements.append({"!B": "i1", "!RB": "i1"}.get(output, "f32"))
    arguments = ", ".join(f"%e{i}: {t}" for i, t in enumerate(elements))
    return f"""{result} = linalg.generic {{indexing_maps = {affine_maps("bhqk", *axes)},
        iterator_types = ["parallel", "parallel", "parallel", "{over}"]}}
      ins({", ".join(i[0] for i in inputs)} : {", ".join(i[1] for i in inputs)})
      outs({init} : {output}) {{
    ^bb0({arguments}):
      %r = {payload}
      linalg.yield %r : {elements[-1]}
    }} -> {output}"""


def test_attention_with_merged_heads_and_a_guarded_softmax(tmp_path):
    """The first query has every key masked, and must give zeros."""
    x = draw(2, 3, 4, 8)
    mask = np.triu(np.full((4, 4), -np.inf, np.float32))
    s, rows = ("%s", "!S", "bhqk"), {"over": "reduction"}
    e = ("%e", "!S", "bhqk")
    steps = [
        elementwise("%s", [("%scores", "!S", "bhqk"), ("%mask", "!M", "qk")],
                    "arith.addf %e0, %e1 : f32"),
        elementwise("%max", [s], "arith.maximumf %e0, %e1 : f32", "!R", "%lows",
                    **rows),
        elementwise("%d", [s, ("%max", "!R", "bhq")], "arith.subf %e0, %e1 : f32"),
        elementwise("%e", [("%d", "!S", "bhqk")], "math.exp %e0 : f32"),
        elementwise("%sum", [e], "arith.addf %e0, %e1 : f32", "!R", "%zeros", **rows),
        elementwise("%p", [e, ("%sum", "!R", "bhq")], "arith.divf %e0, %e1 : f32"),
        elementwise("%m", [s], "arith.cmpf oeq, %e0, %low : f32", "!B", "%bits"),
        elementwise("%all", [("%m", "!B", "bhqk")], "arith.andi %e0, %e1 : i1",
                    "!RB", "%trues", **rows),
        elementwise("%safe", [("%all", "!RB", "bhq"), ("%p", "!S", "bhqk")],
                    "arith.select %e0, %zero, %e1 : f32"),
    ]  # fmt: skip
    ir = f"""!X = tensor<2x3x4x8xf32> !FX = tensor<6x4x8xf32>
    !S = tensor<2x3x4x4xf32> !FS = tensor<6x4x4xf32> !R = tensor<2x3x4xf32>
    !B = tensor<2x3x4x4xi1> !RB = tensor<2x3x4xi1> !M = tensor<4x4xf32>
    func.func @f(%x: !X) -> tensor<2x3x4x8xf32> {{
      %mask = arith.constant {literal(mask)}
      %zero = arith.constant 0.0 : f32
      %low = arith.constant 0xFF800000 : f32
      %lows = arith.constant dense<0xFF800000> : !R
      %zeros = arith.constant dense<0.0> : !R
      %trues = arith.constant dense<true> : !RB
      %bits = tensor.empty() : !B
      %first = arith.constant dense<0.0> : !FS
      %second = arith.constant dense<0.0> : !FX
      %flat = tensor.collapse_shape %x [[0, 1], [2], [3]] : !X into !FX
      %qk = linalg.contract indexing_maps = {affine_maps("bqkd", "bqd", "bkd", "bqk")}
          ins(%flat, %flat : !FX, !FX) outs(%first : !FS) -> !FS
      %scores = tensor.expand_shape %qk [[0, 1], [2], [3]] output_shape [2, 3, 4, 4]
          : !FS into !S
      {" ".join(steps)}
      %weights = tensor.collapse_shape %safe [[0, 1], [2], [3]] : !S into !FS
      %mixed = linalg.batch_matmul ins(%weights, %flat : !FS, !FX)
          outs(%second : !FX) -> !FX
      %y = tensor.expand_shape %mixed [[0, 1], [2], [3]] output_shape [2, 3, 4, 8]
          : !FX into !X
      return %y : !X
    }}"""
    weights = np.exp(x @ x.swapaxes(2, 3) + mask)
    expected = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ x
    raised = optimise(ir, *RAISE)
    assert "asp.attention" in raised and "asp.masked_matmul" not in raised
    assert error(run(raised, x), expected) < 1e-5
    assert error(run_compiled(ir, tmp_path, x)[0], expected) < 1e-5


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    if not all(map(importlib.util.find_spec, ["torch", "torch_mlir"])):
        pytest.skip("PyTorch or torch-mlir is not installed")
    folder = tmp_path_factory.mktemp("torch-mlir")
    tool(sys.executable, Path(__file__).parent / "Inputs/export_linalg.py", folder)
    return folder


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "sparse", "attention"),
    [
        ("mlp", 3, 0),
        ("cnn", 3, 0),
        ("block", 4, 1),
        ("causal", 4, 1),
        ("dynamic", 4, 0),
        ("quantized", 2, 0),
    ],
)
def test_torch_mlir(exported, tmp_path, name, sparse, attention):
    ir = (exported / f"{name}.mlir").read_text().replace("@main", "@f")
    sample = np.load(exported / f"{name}.npz")
    x = sample["input"]
    assert error(run_compiled(ir, tmp_path, x)[0], sample["output"]) < 1e-5

    y, layers = run_compiled(ir, tmp_path, x, "--prune=2:4")
    assert error(y, sample["pruned"]) < 1e-5
    assert sum(layer["sparse_kernel"] for layer in layers.values()) == sparse

    folded = optimise(ir, *RAISE, "--asp-prune", "--asp-fold-qdq")
    assert folded.count("asp.attention") == attention
    assert "asp.dequantize" not in folded
    assert error(run(folded, x), sample["pruned"]) < 1e-5


def test_a_float_weight_is_pruned_through_its_quantizers(tmp_path):
    x, w = draw(3, 16), draw(8, 16)
    grid = "as i8 scale(%s : tensor<f32>) zero_point(%z : tensor<i8>)"
    ir = layer(
        f"""%reals = arith.constant {literal(w)}
        %s = arith.constant dense<0.125> : tensor<f32>
        %z = arith.constant dense<7> : tensor<i8>
        %q = asp.quantize %reals {grid} : tensor<8x16xf32> -> tensor<8x16xi8>
        %w = asp.dequantize %q {grid} : tensor<8x16xi8> -> tensor<8x16xf32>"""
    )
    spelled_out = optimise(ir, "--convert-asp-to-linalg")
    y, layers = run_compiled(spelled_out, tmp_path, x, "--prune=2:4")
    assert error(y, x @ (np.rint(prune_by_magnitude(w, 1) * 8) / 8).T) < 1e-2
    assert layers["weight0"]["sparse_kernel"]
