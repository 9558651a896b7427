"""The CPU kernels whose lanes are features, against NumPy."""

import re
from pathlib import Path

import numpy as np
import pytest

from harness import (
    compile_mlir,
    dense_literal,
    error,
    failure,
    read_layers,
    run_model,
    tool,
)

rng = np.random.default_rng(0)

# Each height of a tile, one that is rounded up, and several tiles.
TOKENS = [1, 2, 3, 8, 12, 29]
ELEMENTS = {"float32": "f32", "int8": "i8"}


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def codes(*shape, bits=8):
    return rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), shape, dtype=np.int8)


def random_mask(features, columns, pattern):
    if pattern == "dense":
        return np.ones((features, columns), bool)
    ranks = rng.random((features, -(-columns // 4), 4)).argsort(axis=2)
    return (ranks < 2).reshape(features, -1)[:, :columns]


def tensor(shape, element):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def literal(array):
    return f"{dense_literal(array)} : {tensor(array.shape, ELEMENTS[array.dtype.name])}"


def product(value, shape, element, pattern, tokens="?"):
    """x @ w.T, where `value` is the attribute for a weight of that shape."""
    *batch, features, columns = shape
    x, w = tensor([*batch, tokens, columns], element), tensor(shape, element)
    y = tensor([*batch, tokens, features], "i32" if element == "i8" else "f32")
    b = "b, " if batch else ""
    return f"""
    asp.param @w : {w} = {value}
    func.func @main(%x: {x} {{asp.name = "x"}}) -> ({y} {{asp.name = "y"}}) {{
      %axis = arith.constant {len(batch)} : index
      %tokens = tensor.dim %x, %axis : {x}
      %init = tensor.empty({"%tokens" if tokens == "?" else ""}) : {y}
      %w = asp.read @w : {w}
      %y = asp.masked_matmul ins(%x, %w : {x}, {w}) outs(%init : {y})
          {{indexing_maps = [affine_map<({b}m, n, k) -> ({b}m, k)>,
                            affine_map<({b}m, n, k) -> ({b}n, k)>,
                            affine_map<({b}m, n, k) -> ({b}m, n)>],
           pattern = #asp.pattern<{pattern}>, group_dim = {len(shape)}}}
      return %y : {y}
    }}"""


def plain_product(weight, pattern, tokens="?"):
    element = ELEMENTS[weight.dtype.name]
    return product(literal(weight), weight.shape, element, pattern, tokens)


def transform(text, directory, flag):
    (directory / "source.mlir").write_text(text)
    return tool("sparse-opt", directory / "source.mlir", flag).stdout


def portable(text, directory):
    flag = "--asp-schedule-cpu-kernels=instructions=portable lanes=4"
    return transform(text, directory, flag)


def run(folder, x):
    """The result, which must not depend on the number of threads."""
    one = run_model(folder, {"x": x}, "--threads", 1)["y"]
    np.testing.assert_array_equal(run_model(folder, {"x": x}, "--threads", 3)["y"], one)
    return one


def multiply(x, weight):
    return x.astype(np.float64) @ np.swapaxes(weight, -1, -2).astype(np.float64)


def get_packed_bytes(text, directory):
    scheduled = transform(text, directory, "--asp-schedule-cpu-kernels")
    return int(re.search(r"packed<bytes = (\d+)>", scheduled)[1])


patterns = pytest.mark.parametrize("pattern", ["2:4", "dense"])

# ----------------------------------------------------------------------------
# int8


@patterns
@pytest.mark.parametrize(("features", "columns"), [(64, 256), (47, 1637), (1100, 5)])
def test_int8_is_exact(tmp_path, features, columns, pattern):
    weight = codes(features, columns) * random_mask(features, columns, pattern)
    folder = compile_mlir(plain_product(weight, pattern), tmp_path)
    layer = read_layers(folder)["w"]
    assert "int8" in layer["kernel"]
    assert layer["sparse_kernel"] == (pattern == "2:4")
    for tokens in TOKENS:
        x = codes(tokens, columns)
        np.testing.assert_array_equal(run(folder, x), multiply(x, weight))


@patterns
@pytest.mark.parametrize("is_portable", [False, True])
def test_int8_never_saturates(tmp_path, pattern, is_portable):
    """Two such products, such as 255 * 127 once unsigned, overflow 16 bits."""
    extremes = np.array([-128, -127, 127], np.int8)

    def draw(rows):
        constant = np.repeat(extremes[:, None], 70, axis=1)
        return np.concatenate([constant, rng.choice(extremes, (rows - 3, 70))])

    weight, x = draw(21) * random_mask(21, 70, pattern), draw(13)
    text = plain_product(weight, pattern)
    folder = compile_mlir(portable(text, tmp_path) if is_portable else text, tmp_path)
    for rows in (x, x[:1], x[2:3]):
        np.testing.assert_array_equal(run(folder, rows), multiply(rows, weight))


def test_int8_with_a_weight_for_each_batch(tmp_path):
    weight = codes(3, 20, 50) * random_mask(60, 50, "2:4").reshape(3, 20, 50)
    folder = compile_mlir(plain_product(weight, "2:4", tokens=5), tmp_path)
    x = codes(3, 5, 50)
    np.testing.assert_array_equal(run(folder, x), multiply(x, weight))


@pytest.mark.parametrize(("pattern", "bits"), [("2:4", (8 + 2) / 2), ("dense", 8)])
def test_int8_is_packed_tightly(tmp_path, pattern, bits):
    weight = codes(64, 384) * random_mask(64, 384, pattern)
    size = get_packed_bytes(plain_product(weight, pattern), tmp_path)
    assert size <= 1.1 * weight.size * bits / 8


# ----------------------------------------------------------------------------
# int4


def int4_product(features, columns, group, pattern, zero_points=True, fill=None):
    """Returns the IR, and the values that its weight decodes to."""
    shape = (features, -(-columns // group))
    scales = normal(*shape)
    zeros = codes(*shape, bits=4) if zero_points else np.zeros(shape, np.int8)
    kept = codes(features, columns, bits=4)
    if fill:
        kept[:], zeros[:] = fill

    def expand(array):
        return np.repeat(array, group, axis=1)[:, :columns]

    stored = np.where(random_mask(features, columns, pattern), kept, expand(zeros))
    value = f"""#asp.group_quantized<bits = 4, dim = 1, groupSize = {group},
        codes = {literal(stored)}, scales = {literal(scales)}
        {f", zeroPoints = {literal(zeros)}" if zero_points else ""}>
        : {tensor(stored.shape, "f32")}"""
    weight = (stored - expand(zeros)) * expand(scales)
    return product(value, stored.shape, "f32", pattern), weight


def exact_in_bytes(tokens, columns):
    """Activations that rounding to bytes keeps, with scales that differ."""
    x = rng.integers(-127, 128, (tokens, columns)).astype(np.float32)
    x[:, ::32] = 127
    scales = rng.uniform(0.5, 2, (tokens, -(-columns // 64))).astype(np.float32)
    return x * np.repeat(scales, 64, axis=1)[:, :columns]


@patterns
@pytest.mark.parametrize(
    ("features", "columns", "group", "zero_points"),
    [(47, 1637, 128, True), (1100, 96, 32, False), (9, 300, 1024, True)],
)
def test_int4(tmp_path, features, columns, group, zero_points, pattern):
    text, weight = int4_product(features, columns, group, pattern, zero_points)
    folder = compile_mlir(text, tmp_path)
    layer = read_layers(folder)["w"]
    assert "int4" in layer["kernel"]
    assert layer["sparse_kernel"] == (pattern == "2:4")
    for tokens in TOKENS:
        x = exact_in_bytes(tokens, columns)
        assert error(run(folder, x), multiply(x, weight)) < 1e-5
    x = normal(5, columns)
    assert error(run(folder, x), multiply(x, weight)) < 2e-2


@patterns
def test_int4_with_exact_activations(tmp_path, pattern):
    text, weight = int4_product(47, 1637, 128, pattern)
    marked = text.replace("func.func", "{asp.exact_activations} func.func")
    folder = compile_mlir(marked, tmp_path)
    assert "int4" in read_layers(folder)["w"]["kernel"]
    for tokens in TOKENS:
        x = normal(tokens, 1637)
        assert error(run(folder, x), multiply(x, weight)) < 1e-5


@patterns
def test_int4_with_extreme_values(tmp_path, pattern):
    text, weight = int4_product(8, 128, 128, pattern, fill=(-8, 7))
    folder = compile_mlir(text, tmp_path)
    for value in (1, -1, 1e30, 1e-30):
        x = np.full((1, 128), value, np.float32)
        assert error(run(folder, x), multiply(x, weight)) < 1e-5
    x = np.zeros((3, 128), np.float32)
    x[1, 5], x[2, 70] = np.nan, np.inf
    y = run(folder, x)
    assert not y[0].any()
    assert not np.isfinite(y[1:]).any()


@patterns
def test_int4_in_portable_code(tmp_path, pattern):
    text, weight = int4_product(10, 200, 64, pattern)
    folder = compile_mlir(portable(text, tmp_path), tmp_path)
    x = exact_in_bytes(9, 200)
    assert error(run(folder, x), multiply(x, weight)) < 1e-5


def test_int4_groups_without_a_kernel_are_decoded(tmp_path):
    text, weight = int4_product(10, 64, 16, "2:4")
    folder = compile_mlir(text, tmp_path)
    assert "int4" not in read_layers(folder)["w"]["kernel"]
    x = normal(3, 64)
    assert error(run(folder, x), multiply(x, weight)) < 1e-5


@pytest.mark.parametrize(("pattern", "bits"), [("2:4", (4 + 2) / 2), ("dense", 4)])
def test_int4_is_packed_tightly(tmp_path, pattern, bits):
    """The ideal has an f16 scale and a 4-bit zero point for each group."""
    text, weight = int4_product(64, 384, 128, pattern)
    ideal = weight.size * (bits + 20 / 128) / 8
    assert get_packed_bytes(text, tmp_path) <= 1.1 * ideal


# ----------------------------------------------------------------------------
# f32


@patterns
def test_f32_changes_kernel_with_the_tokens(tmp_path, pattern):
    weight = normal(1061, 801) * random_mask(1061, 801, pattern)
    folder = compile_mlir(plain_product(weight, pattern), tmp_path)
    for tokens in [*TOKENS, 13]:
        x = normal(tokens, 801)
        assert error(run(folder, x), multiply(x, weight)) < 1e-5


@pytest.mark.parametrize("tokens", ["?", 2])
def test_dense_kernel_is_taken_where_it_is_faster(tmp_path, tokens):
    weight = normal(45, 96) * (rng.random((45, 12, 8)).argsort() < 4).reshape(45, 96)
    folder = compile_mlir(plain_product(weight, "4:8", tokens), tmp_path)
    layer = read_layers(folder)["w"]
    if tokens == "?":
        assert layer["sparse_kernel"] and "or dense" in layer["kernel"]
    else:
        assert not layer["sparse_kernel"] and "dense is faster" in layer["reason"]
    for count in [2, 6, 7] if tokens == "?" else [tokens]:
        x = normal(count, 96)
        assert error(run(folder, x), multiply(x, weight)) < 1e-5


def test_f32_with_static_tokens_is_packed_once(tmp_path):
    weight = normal(64, 384) * random_mask(64, 384, "2:4")
    text = plain_product(weight, "2:4", tokens=3)
    assert get_packed_bytes(text, tmp_path) == weight.size * (32 + 2) / 2 / 8
    x = normal(3, 384)
    assert error(run(compile_mlir(text, tmp_path), x), multiply(x, weight)) < 1e-5


# ----------------------------------------------------------------------------
# Instruction sets that this machine may lack


def test_schedule_for_other_instructions_is_refused(tmp_path):
    foreign = "avx2" if "asimd" in Path("/proc/cpuinfo").read_text() else "neon"
    flag = f"--asp-schedule-cpu-kernels=instructions={foreign}"
    text = transform(plain_product(codes(4, 8), "dense"), tmp_path, flag)
    (tmp_path / "model.mlir").write_text(text)
    message = failure("sparse-compile", tmp_path / "model.mlir", "-o", tmp_path / "out")
    assert f"is scheduled for {foreign} instructions" in message
