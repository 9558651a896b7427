"""The GPU kernels for attention, norms and generics, against NumPy."""

import math

import numpy as np
import pytest
from onnx.helper import make_node

from gpu_harness import DTYPES, Function, clause, emulate, maps, on_each_device
from harness import compile_model, error, failure, run_onnxruntime, save_onnx

# A little more than the rounding of one value.
TOLERANCE = {"f16": 1e-3, "bf16": 8e-3, "f32": 1e-5, "f64": 1e-13}


@pytest.fixture
def rng():
    return np.random.default_rng(80)


def normal(rng, shape, element):
    return rng.standard_normal(shape).astype(DTYPES[element])


def attention(element, depth, value_depth, bias_layout=None, result="f32"):
    """Two heads, laid out as a projection leaves them, that share their keys."""
    f = Function()
    operands = clause(
        "ins",
        f.input("query", ["b", "q", 2, depth], element),
        f.input("key", ["b", "k", depth], element),
        f.input("value", [2, "b", "k", value_depth], element),
    )
    layouts = ["bqhd", "bkd", "hbke", "bqhe"]
    if bias_layout:
        shape = [{"h": 2, "0": 1}.get(loop, loop) for loop in bias_layout]
        operands += " " + clause("bias", f.input("bias", shape, "f32"))
        layouts.insert(3, bias_layout)
    f.body.append(
        f"%y = asp.attention {operands} {f.init(['b', 'q', 2, value_depth], result)}"
        f" {{indexing_maps = {maps('bhqkde', *layouts)}, scale = 0.25 : f32}}"
    )
    return f


def attention_inputs(rng, element, queries, keys, depth, value_depth):
    return {
        "query": normal(rng, (2, queries, 2, depth), element),
        "key": normal(rng, (2, keys, depth), element),
        "value": normal(rng, (2, 2, keys, value_depth), element),
    }


def attend(inputs, bias=0):
    query, key, value = (x.astype(np.float64) for x in inputs.values())
    scores = 0.25 * np.einsum("bqhd,bkd->bhqk", query, key) + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return np.einsum("bhqk,hbke->bqhe", weights, value)


@on_each_device
@pytest.mark.parametrize(
    ("element", "depth", "value_depth", "result"),
    [
        ("f16", 32, 32, "f16"),
        ("bf16", 64, 64, "bf16"),
        ("f16", 5, 7, "f32"),
        ("f16", 44, 90, "f32"),
        ("bf16", 128, 80, "f32"),
        ("f16", 256, 256, "f32"),
    ],
)
def test_attention(rng, tmp_path, device, element, depth, value_depth, result):
    run = attention(element, depth, value_depth, result=result).compile(
        tmp_path, device
    )
    for queries, keys in [(1, 1), (70, 133)]:
        inputs = attention_inputs(rng, element, queries, keys, depth, value_depth)
        assert error(run(**inputs), attend(inputs)) < TOLERANCE[element]


@on_each_device
def test_attention_with_padding_masks(rng, tmp_path, device):
    run = attention("f16", 32, 32, "b00k").compile(tmp_path, device)
    inputs = attention_inputs(rng, "f16", 9, 150, 32, 32)
    lowest = np.finfo(np.float32).min
    # Padding at the front leaves whole tiles masked before any key counts.
    for masked, padding in [(lowest, [90, 150]), (-np.inf, [140, 0])]:
        bias = np.zeros((2, 1, 1, 150), np.float32)
        for row, length in zip(bias, padding, strict=True):
            row[..., :length] = masked
        assert error(run(**inputs, bias=bias), attend(inputs, bias)) < TOLERANCE["f16"]


@on_each_device
def test_attention_with_a_transposed_causal_bias(rng, tmp_path, device):
    run = attention("f16", 16, 16, "khq").compile(tmp_path, device)
    inputs = attention_inputs(rng, "f16", 67, 67, 16, 16)
    bias = normal(rng, (2, 67, 67), "f32") * 4
    bias[:, ~np.tri(67, dtype=bool)] = -np.inf
    actual = run(**inputs, bias=bias.transpose(2, 0, 1))
    assert error(actual, attend(inputs, bias)) < TOLERANCE["f16"]


@on_each_device
def test_attention_without_queries_or_keys(rng, tmp_path, device):
    run = attention("f16", 16, 16).compile(tmp_path, device)
    for queries, keys in [(0, 3), (3, 0)]:
        actual = run(**attention_inputs(rng, "f16", queries, keys, 16, 16))
        np.testing.assert_array_equal(actual, np.zeros((2, queries, 2, 16)))


@on_each_device
@pytest.mark.parametrize(
    ("length", "element", "result", "rms"),
    [
        (384, "f32", "f32", False),
        (77, "f16", "f32", False),
        (130, "bf16", "bf16", True),
        (1500, "f32", "f16", False),
        (1025, "f64", "f64", False),
        ("n", "f32", "f32", True),
    ],
)
def test_norm(rng, tmp_path, device, length, element, result, rms):
    f = Function()
    f.body.append(
        f"""%y = asp.norm {"rms" if rms else ""}
        {clause("ins", f.input("x", ["b", 3, length], element))}
        {clause("scale", f.input("scale", [length], element))}
        {clause("bias", f.input("bias", [length], element))}
        {f.init(["b", 3, length], result)} {{epsilon = 0.125 : f32}}"""
    )
    length = 45 if length == "n" else length
    inputs = {
        # A mean far from zero would ruin a variance taken in one pass.
        "x": (rng.standard_normal((3, 3, length)) + 30).astype(DTYPES[element]),
        "scale": normal(rng, length, element),
        "bias": normal(rng, length, element),
    }
    x, scale, bias = (array.astype(np.float64) for array in inputs.values())
    centred = x if rms else x - x.mean(-1, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 0.125)
    actual = f.compile(tmp_path, device)(**inputs)
    assert error(actual, expected * scale + bias) < TOLERANCE[result]


def test_transformer_block_is_a_launch_for_each_layer(rng, tmp_path):
    nodes = [
        make_node("LayerNormalization", ["x", "scale"], ["normal"]),
        make_node("MatMul", ["normal", "up"], ["wide"]),
        make_node("Gelu", ["wide"], ["active"]),
        make_node("MatMul", ["active", "down"], ["narrow"]),
        make_node("Add", ["narrow", "normal"], ["y"]),
    ]
    shapes = {"scale": 48, "up": (48, 72), "down": (72, 48)}
    weights = {name: normal(rng, shape, "f32") / 2 for name, shape in shapes.items()}
    port = (np.float32, ["m", 48])
    model = save_onnx(tmp_path / "m.onnx", nodes, {"x": port}, {"y": port}, weights, 20)
    flags = ["--target", "sm_90a", "--precision", "f16"]
    folder = compile_model(model, tmp_path / "out", *flags)
    inputs = {"x": normal(rng, (70, 48), "f32")}
    results, counts = emulate(folder, inputs)
    assert error(results["y"], run_onnxruntime(model, inputs)["y"]) < 2e-3
    # The norm also rounds for the product, whose GELU divides without branches.
    assert counts["launches"] == 3
    assert "div.full.f32" in (folder / "kernels.ptx").read_text()


@on_each_device
@pytest.mark.parametrize("columns", [24, 10, 7, "n"])
def test_elementwise_with_a_transpose_and_a_broadcast(rng, tmp_path, device, columns):
    f = Function()
    operands = [
        f.input("a", ["m", columns], "f16"),
        f.input("b", [columns, "m"], "f32"),
        f.input("c", ["m"], "f32"),
    ]
    f.body.append(
        f"""%y = linalg.generic
        {{indexing_maps = {maps("nm", "mn", "nm", "m", "mn")},
          iterator_types = ["parallel", "parallel"]}}
        {clause("ins", *operands)} {f.init(["m", columns], "f32")} {{
        ^bb0(%x: f16, %t: f32, %s: f32, %out: f32):
          %0 = arith.extf %x : f16 to f32
          %1 = math.erf %0 : f32
          %2 = math.exp %t : f32
          %3 = math.fma %1, %s, %2 : f32
          linalg.yield %3 : f32
        }} -> {f.result}"""
    )
    run = f.compile(tmp_path, device)
    columns = 13 if columns == "n" else columns
    for rows in [0, 45]:
        a = normal(rng, (rows, columns), "f16")
        b, c = normal(rng, (columns, rows), "f32"), normal(rng, rows, "f32")
        expected = np.vectorize(math.erf, "d")(a) * c[:, None] + np.exp(b.T)
        np.testing.assert_allclose(run(a=a, b=b, c=c), expected, rtol=0, atol=1e-5)


@on_each_device
def test_reduction(rng, tmp_path, device):
    f = Function()
    x = f.input("x", ["b", "k", 20], "i32")
    f.body.append(
        f"""%seven = arith.constant 7 : i32
        %start = linalg.fill ins(%seven : i32) {f.init(["b", 20], "i32")} -> {f.result}
        %y = linalg.reduce {{arith.addi}} {clause("ins", x)}
            outs(%start : {f.result}) dimensions = [1]"""
    )
    run = f.compile(tmp_path, device)
    for depth in [0, 33]:
        x = rng.integers(-1000, 1000, (9, depth, 20), np.int32)
        np.testing.assert_array_equal(run(x=x), x.sum(1) + 7)


def power(element):
    f = Function()
    operands = clause("ins", f.input("a", ["n"], element), f.input("b", ["n"], element))
    f.body.append(f"%y = linalg.map {{math.powf}} {operands} {f.init(['n'], element)}")
    return f


@on_each_device
def test_power_follows_c(tmp_path, device):
    values = np.float32(
        [0, -0.0, 1, -1, 2, -2, 3, -3, 0.3, -7.5, np.inf, -np.inf, np.nan]
    )
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        expected = np.power(a, b)
    actual = power("f32").compile(tmp_path, device)(a=a, b=b)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_transcendental_in_f64_is_refused(tmp_path):
    model = tmp_path / "model.mlir"
    model.write_text(power("f64").text())
    message = failure(
        "sparse-compile", model, "-o", tmp_path / "out", "--target", "sm_80"
    )
    assert "a GPU kernel cannot compute 'pow' in 'f64'" in message
