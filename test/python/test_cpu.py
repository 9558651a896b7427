"""The CPU kernels against NumPy, on random data and random masks."""

import math

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import (
    compile_mlir,
    compile_model,
    dense_literal,
    error,
    failure,
    read_layers,
    run_model,
    tool,
)
from onnx_graph import Graph

rng = np.random.default_rng(0)
erf = np.vectorize(math.erf)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def random_sparse(columns, features, kept, group):
    """A [columns, features] weight with a random N:M mask along its columns."""
    ranks = rng.random((-(-columns // group), group, features)).argsort(axis=1)
    mask = (ranks < kept).reshape(-1, features)[:columns]
    return np.where(mask, normal(columns, features), np.float32(0))


def param(name, array):
    type_ = f"tensor<{'x'.join(map(str, array.shape))}xf32>"
    return f"asp.param @{name} : {type_} = {dense_literal(array)} : {type_}"


def linear_layer(weight, bias, pattern):
    """erf(x @ weight + bias) + residual, with two dynamic token dimensions."""
    k, n = weight.shape
    x, y = f"tensor<?x?x{k}xf32>", f"tensor<?x?x{n}xf32>"
    return f"""
    {param("w", weight)} {{pattern = #asp.pattern<{pattern}>}}
    {param("bias", bias)}
    func.func @main(%x: {x} {{asp.name = "x", asp.dims = ["b", "s"]}},
                    %r: {y} {{asp.name = "r", asp.dims = ["b", "s"]}})
        -> ({y} {{asp.name = "y"}}) {{
      %w = asp.read @w : tensor<{k}x{n}xf32>
      %bias = asp.read @bias : tensor<{n}xf32>
      %y = asp.masked_matmul ins(%x, %w : {x}, tensor<{k}x{n}xf32>)
          extras(%bias, %r : tensor<{n}xf32>, {y}) outs(%r : {y})
          {{indexing_maps = [affine_map<(b, s, n, k) -> (b, s, k)>,
                            affine_map<(b, s, n, k) -> (k, n)>,
                            affine_map<(b, s, n, k) -> (n)>,
                            affine_map<(b, s, n, k) -> (b, s, n)>,
                            affine_map<(b, s, n, k) -> (b, s, n)>],
           pattern = #asp.pattern<{pattern}>, group_dim = 3}}
          epilogue {{
          ^bb0(%sum: f32, %b: f32, %residual: f32):
            %0 = arith.addf %sum, %b : f32
            %1 = math.erf %0 : f32
            %2 = arith.addf %1, %residual : f32
            asp.yield %2 : f32
          }}
      return %y : {y}
    }}"""


def with_lanes(text, lanes, directory):
    """Schedules the products for another vector width than this machine's."""
    source = directory / "unscheduled.mlir"
    source.write_text(text)
    schedule = f"--asp-schedule-cpu-kernels=lanes={lanes}"
    return tool("sparse-opt", source, schedule).stdout


def check_layer(folder, weight, bias, token_shapes):
    for tokens in token_shapes:
        x = normal(*tokens, weight.shape[0]) / np.float32(weight.shape[0] ** 0.5)
        inputs = {"x": x, "r": normal(*tokens, weight.shape[1])}
        expected = erf(x.astype(np.float64) @ weight + bias) + inputs["r"]
        one = run_model(folder, inputs, "--threads", 1)["y"]
        assert error(one, expected) < 1e-5
        np.testing.assert_array_equal(
            run_model(folder, inputs, "--threads", 3)["y"], one
        )


# Every number of vectors in a panel, ragged ones, and several panels.
TOKEN_SHAPES = [(1, 1), (1, 13), (3, 8), (1, 31), (5, 7), (2, 24), (3, 47)]


@pytest.mark.parametrize(
    ("columns", "features", "kept", "group"),
    [
        (256, 64, 2, 4),
        (133, 47, 2, 4),
        (5, 1, 2, 4),
        (40, 1100, 2, 4),
        (300, 35, 1, 4),
        (204, 66, 4, 8),
    ],
)
def test_sparse_product(tmp_path, columns, features, kept, group):
    weight, bias = random_sparse(columns, features, kept, group), normal(features)
    folder = compile_mlir(linear_layer(weight, bias, f"{kept}:{group}"), tmp_path)
    assert read_layers(folder)["w"]["sparse_kernel"]
    check_layer(folder, weight, bias, TOKEN_SHAPES)


@pytest.mark.parametrize(("columns", "features"), [(256, 64), (133, 547), (3, 1)])
def test_dense_product(tmp_path, columns, features):
    weight, bias = normal(columns, features), normal(features)
    folder = compile_mlir(linear_layer(weight, bias, "dense"), tmp_path)
    assert not read_layers(folder)["w"]["sparse_kernel"]
    check_layer(folder, weight, bias, TOKEN_SHAPES)


def test_weight_too_large_for_the_cache(tmp_path):
    weight, bias = random_sparse(1024, 1700, 2, 4), normal(1700)
    folder = compile_mlir(linear_layer(weight, bias, "2:4"), tmp_path)
    check_layer(folder, weight, bias, [(1, 100)])


@pytest.mark.parametrize("lanes", [4, 16])
def test_schedules_of_other_vector_widths(tmp_path, lanes):
    weight, bias = random_sparse(301, 45, 2, 4), normal(45)
    text = with_lanes(linear_layer(weight, bias, "2:4"), lanes, tmp_path)
    check_layer(compile_mlir(text, tmp_path), weight, bias, [(1, 3), (7, 29)])


def test_no_tokens(tmp_path):
    folder = compile_mlir(linear_layer(normal(8, 4), normal(4), "dense"), tmp_path)
    inputs = {"x": normal(0, 5, 8), "r": normal(0, 5, 4)}
    assert run_model(folder, inputs)["y"].shape == (0, 5, 4)


def test_broken_pattern_promise_is_refused(tmp_path):
    (tmp_path / "m.mlir").write_text(linear_layer(normal(8, 4), normal(4), "2:4"))
    message = failure("sparse-compile", tmp_path / "m.mlir", "-o", tmp_path / "out")
    assert "'w' is marked 2:4" in message


ACTIVATION_PRODUCT = """
!t = tensor<?x?x?xf32>
func.func @main(%a: !t, %b: !t, %like: !t) -> !t {{
  %y = asp.masked_matmul ins(%a, %b : !t, !t) outs(%like : !t)
      {{indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>,
                        affine_map<(b, m, n, k) -> (b, {0}, {1})>,
                        affine_map<(b, m, n, k) -> (b, m, n)>]}}
  return %y : !t
}}"""


@pytest.mark.parametrize("order", ["kn", "nk"])
def test_product_of_two_activations(tmp_path, order):
    folder = compile_mlir(ACTIVATION_PRODUCT.format(*order), tmp_path)
    for batch, m, n, k in [
        (1, 1, 1, 1),
        (3, 50, 37, 131),
        (2, 9, 600, 6),
        (2, 3, 4, 0),
    ]:
        a = normal(batch, m, k)
        b = normal(batch, k, n) if order == "kn" else normal(batch, n, k)
        inputs = {"input0": a, "input1": b, "input2": normal(batch, m, n)}
        expected = np.einsum(f"bmk,b{order}->bmn", a.astype(np.float64), b)
        actual = run_model(folder, inputs)["output0"]
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_sizes_that_disagree_are_refused(tmp_path):
    folder = compile_mlir(ACTIVATION_PRODUCT.format(*"kn"), tmp_path)
    shapes = [(1, 2, 3), (1, 4, 5), (1, 2, 5)]
    save_file({f"input{i}": normal(*s) for i, s in enumerate(shapes)}, tmp_path / "in")
    message = failure(
        "sparse-run", folder, "--input", tmp_path / "in", "--output", tmp_path / "out"
    )
    assert "sizes of the inputs do not fit" in message


@pytest.mark.parametrize(
    ("depth", "value_depth", "bias_loops"), [(32, 32, "b, k"), (7, 19, "q, k")]
)
def test_attention(tmp_path, depth, value_depth, bias_loops):
    folder = compile_mlir(
        f"""
        !q = tensor<?x?x3x{depth}xf32>
        !v = tensor<?x?x3x{value_depth}xf32>
        func.func @main(%q: !q, %k: !q, %v: !v, %bias: tensor<?x?xf32>, %like: !v)
            -> !v {{
          %y = asp.attention ins(%q, %k, %v : !q, !q, !v)
              bias(%bias : tensor<?x?xf32>) outs(%like : !v)
              {{indexing_maps = [affine_map<(b, h, q, k, d, e) -> (b, q, h, d)>,
                                affine_map<(b, h, q, k, d, e) -> (b, k, h, d)>,
                                affine_map<(b, h, q, k, d, e) -> (b, k, h, e)>,
                                affine_map<(b, h, q, k, d, e) -> ({bias_loops})>,
                                affine_map<(b, h, q, k, d, e) -> (b, q, h, e)>],
               scale = 0.25 : f32}}
          return %y : !v
        }}""",
        tmp_path,
    )
    for queries, keys in [(1, 1), (1, 64), (3, 141), (21, 65), (110, 199)]:
        q, k = normal(2, queries, 3, depth), normal(2, keys, 3, depth)
        v = normal(2, keys, 3, value_depth)
        bias = normal(2 if bias_loops == "b, k" else queries, keys)
        bias[0, :-1] = -np.inf
        arrays = [q, k, v, bias, normal(2, queries, 3, value_depth)]
        actual = run_model(folder, {f"input{i}": a for i, a in enumerate(arrays)})

        scores = np.einsum("bqhd,bkhd->bhqk", q.astype(np.float64), k) / 4
        scores += bias[:, None, None] if bias_loops == "b, k" else bias
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        assert error(actual["output0"], np.einsum("bhqk,bkhe->bqhe", weights, v)) < 1e-5


@pytest.mark.parametrize("kind", ["", "rms"])
def test_norm(tmp_path, kind):
    folder = compile_mlir(
        f"""
        !t = tensor<?x?xf32>
        func.func @main(%x: !t, %scale: tensor<?xf32>, %bias: tensor<?xf32>) -> !t {{
          %y = asp.norm {kind} ins(%x : !t) scale(%scale : tensor<?xf32>)
              bias(%bias : tensor<?xf32>) outs(%x : !t) {{epsilon = 0.125 : f32}}
          return %y : !t
        }}""",
        tmp_path,
    )
    for rows, length in [(1, 1), (5, 31), (70, 384), (3, 1001)]:
        arrays = [normal(rows, length) + 30, normal(length), normal(length)]
        actual = run_model(folder, {f"input{i}": a for i, a in enumerate(arrays)})
        x = arrays[0].astype(np.float64)
        x -= 0 if kind else x.mean(-1, keepdims=True)
        x /= np.sqrt((x * x).mean(-1, keepdims=True) + 0.125)
        assert error(actual["output0"], x * arrays[1] + arrays[2]) < 1e-5


def test_generics(tmp_path):
    """A transposed operand, a reduction, a division, and a returned input."""
    folder = compile_mlir(
        """
        !t = tensor<?x?xi32>
        #same = affine_map<(i, j) -> (i, j)>
        func.func @main(%a: !t, %b: !t, %start: tensor<?xi32>)
            -> (!t, !t, tensor<?xi32>, !t) {
          %both:2 = linalg.generic
              {indexing_maps = [#same, affine_map<(i, j) -> (j, i)>, #same,
                                affine_map<(i, j) -> (j, i)>],
               iterator_types = ["parallel", "parallel"]}
              ins(%a, %b : !t, !t) outs(%a, %b : !t, !t) {
          ^bb0(%x: i32, %y: i32, %unused0: i32, %unused1: i32):
            %j = linalg.index 1 : index
            %column = arith.index_cast %j : index to i32
            %0 = arith.subi %x, %y : i32
            %1 = arith.addi %y, %column : i32
            linalg.yield %0, %1 : i32, i32
          } -> (!t, !t)
          %sums = linalg.generic
              {indexing_maps = [#same, affine_map<(i, j) -> (i)>],
               iterator_types = ["parallel", "reduction"]}
              ins(%a : !t) outs(%start : tensor<?xi32>) {
          ^bb0(%x: i32, %sum: i32):
            %thousand = arith.constant 1000 : i32
            %0 = arith.divsi %thousand, %x : i32
            %1 = arith.addi %sum, %0 : i32
            linalg.yield %1 : i32
          } -> tensor<?xi32>
          return %both#0, %both#1, %sums, %a : !t, !t, tensor<?xi32>, !t
        }""",
        tmp_path,
    )
    for rows, columns in [(1, 1), (37, 19), (3, 9000), (4, 0)]:
        shapes = [(rows, columns), (columns, rows), rows]
        a, b, start = (rng.integers(1, 99, shape, np.int32) for shape in shapes)
        actual = run_model(folder, {"input0": a, "input1": b, "input2": start})
        expected = [
            a - b.T,
            b + np.arange(columns)[:, None],
            start + (1000 // a).sum(1),
            a,
        ]
        for index, array in enumerate(expected):
            np.testing.assert_array_equal(actual[f"output{index}"], array)


def test_reductions_along_rows(tmp_path):
    g = Graph()
    x, codes = g.input("x", ["a", "b", "c"]), g.input("codes", ["a", "c"], np.int32)
    last, both = np.array([-1]), np.array([0, 2])
    g.output(
        g.ReduceSum(g.Mul(x, x), last),
        g.ReduceMax(g.Abs(x), both),
        g.ReduceMin(x, last),
        g.ReduceSum(codes, last),
    )
    compiled = compile_model(g.save(tmp_path), tmp_path / "compiled")
    for a, b, c in [(1, 1, 1), (2, 3, 31), (3, 50, 64), (2, 5, 1001)]:
        x, codes = normal(a, b, c) + 3, rng.integers(-999, 999, (a, c), np.int32)
        x[0, -1, -1] = np.nan
        expected = [
            (x.astype(np.float64) ** 2).sum(-1, keepdims=True),
            np.abs(x).max((0, 2), keepdims=True),
            x.min(-1, keepdims=True),
            codes.sum(-1, keepdims=True),
        ]
        actual = run_model(compiled, {"x": x, "codes": codes})
        for name, wanted in zip(g.outputs, expected, strict=True):
            np.testing.assert_allclose(actual[name], wanted, rtol=1e-5)
