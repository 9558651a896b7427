"""Compiled ONNX operators against ONNX Runtime, on random data."""

import numpy as np
import pytest
from onnx import numpy_helper
from safetensors.numpy import save_file

from harness import compile_model, failure, run_model, run_onnxruntime
from onnx_graph import Graph, data_type

SIZES = [{"b": 2, "s": 7}, {"b": 1, "s": 2}, {"b": 3, "s": 18}]
END = 2**63 - 1


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def draw(rng, dtype, shape):
    """Integers come from [-4, 4), so that they can serve as indices."""
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(*((0, 2) if dtype.kind == "b" else (-4, 4)), shape).astype(
        dtype
    )


@pytest.fixture
def build(tmp_path):
    return lambda graph: compile_model(graph.save(tmp_path), tmp_path / "compiled")


@pytest.fixture
def check(tmp_path, build):
    """Compiles a graph once, and compares its outputs at several sizes."""

    def run(graph, *outputs, tolerance=2e-5):
        folder = build(graph.output(*outputs))
        rng = np.random.default_rng(0)
        for sizes in SIZES:
            inputs = {
                name: np.asarray(draw(rng, dtype, [sizes.get(d, d) for d in shape]))
                for name, (dtype, shape) in graph.inputs.items()
            }
            actual = run_model(folder, inputs)
            for name, value in run_onnxruntime(tmp_path / "model.onnx", inputs).items():
                if value.dtype.kind != "f":
                    np.testing.assert_array_equal(
                        actual[name], value, name, strict=True
                    )
                    continue
                bound = tolerance * np.abs(value[np.isfinite(value)]).max(initial=0)
                np.testing.assert_allclose(
                    actual[name], value, 0, bound, err_msg=name, strict=True
                )

    return run


def test_float_arithmetic(check):
    g = Graph(20)
    x, y = g.input("x", ["b", "s", 5]), g.input("y", ["s", 1])
    unary = [
        "Neg",
        "Abs",
        "Sqrt",
        "Reciprocal",
        "Exp",
        "Log",
        "Erf",
        "Tanh",
        "Sigmoid",
        "Relu",
        "Gelu",
    ]
    binary = ["Add", "Sub", "Mul", "Div"]
    check(
        g,
        *(getattr(g, op)(x) for op in unary),
        *(getattr(g, op)(x, y) for op in binary),
        *(getattr(g, op)(y, x, random(5)) for op in ["Min", "Max", "Sum"]),
        *(g.Pow(x, exponent) for exponent in [0.0, 2.0, 3, 5.0, -1.0, 0.5]),
        g.Pow(g.Abs(x), y),
        g.Gelu(x, approximate="tanh"),
        g.LeakyRelu(x, alpha=0.3),
        g.Clip(x, -0.5, 0.25),
        g.Clip(x, "", 0.25),
        g.Dropout(x, 0.5),
    )


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8])
def test_integer_arithmetic(check, dtype):
    g = Graph(20)
    x, y = g.input("x", ["b", "s"], dtype), g.input("y", ["s"], dtype)
    binary = "Add Sub Mul Min Max Equal Less LessOrEqual Greater GreaterOrEqual"
    check(
        g,
        *(getattr(g, op)(x, y) for op in binary.split()),
        g.Div(x, g.Where(g.Equal(y, dtype(0)), dtype(3), y)),
        g.Abs(x),
        g.ReduceMax(x, [1]),
        *(g.Cast(x, to=data_type(to)) for to in ["f4", "i1", "i8", "u8", "?"]),
    )


def test_logic_and_casts(check):
    g = Graph()
    x, p = g.input("x", ["b", "s"]), g.input("p", ["b", 1], np.bool_)
    root = g.Sqrt(x)
    q = g.IsNaN(root)
    check(
        g,
        *(getattr(g, op)(p, q) for op in ["And", "Or", "Xor", "Equal"]),
        *(getattr(g, op)(root, 0.5) for op in ["Less", "GreaterOrEqual"]),
        g.Where(g.Not(p), x, -np.inf),
        g.CastLike(p, x),
        *(g.Cast(g.Mul(x, 3.0), to=data_type(to)) for to in ["f2", "f8", "i4"]),
        g.Cast(g.Relu(x), to=data_type("?")),
    )


def test_reshapes(check):
    g = Graph()
    x = g.input("x", ["b", "s", 6])
    b, s = g.size(x, 0), g.size(x, 1)
    shapes = [[0, 0, 2, 3], [-1, 6], [-1], [0, -1, 2], [3, -1, 1], [1, -1, 2, 1, 3]]
    check(
        g,
        *(g.Reshape(x, shape) for shape in shapes),
        g.Reshape(x, g.Concat(s, [-1], b, axis=0)),
        g.Reshape(g.Flatten(x, axis=2), g.Shape(x)),
        g.Reshape(g.Slice(x, [1], [END], [1]), g.Concat([-1], g.Sub(s, 1), axis=0)),
        g.Flatten(x, axis=0),
        g.Squeeze(g.Unsqueeze(x, [-1, 0, 2]), [0, 2]),
        g.Unsqueeze(g.Squeeze(g.ReduceMax(x)), [0, 1]),
        g.Transpose(x),
        g.Transpose(x, perm=[1, 2, 0]),
        g.Expand(g.Unsqueeze(x, [1]), g.Concat([2, 1], s, [1, 1], axis=0)),
        g.Concat(x, g.Neg(x), x, axis=1),
        g.Concat(x, g.Slice(x, [0], [2], [2]), axis=-1),
    )


def test_sizes_as_data(check):
    g = Graph()
    x = g.input("x", ["b", "s", 6])
    shape, s = g.Shape(x), g.Gather(g.Shape(x), 1)
    seven = numpy_helper.from_array(np.array([7], np.int32))
    check(
        g,
        shape,
        g.Shape(x, start=-2),
        g.Size(x),
        g.Div(g.Sub(shape, 5), 2),
        g.Div(g.Size(x), g.Add(s, 1)),
        g.Min(g.Abs(g.Neg(shape)), 4),
        g.Where(g.Less(shape, 3), shape, -1),
        g.Slice(shape, [-1], [-END], [0], [-1]),
        g.Transpose(g.Reshape(g.Concat(shape, [1, 2, 3], axis=0), [2, 3])),
        g.Div(x, g.Sqrt(g.CastLike(s, x))),
        g.ConstantOfShape(shape, value=seven),
        g.Range(0, s, 1),
        g.Range(s, -3, -4),
        g.Range(s, g.Add(s, 3), 1),
        g.Range(5, s, 2),
        g.Range(2, 11, 3),
        g.Range(0.5, 3.0, 0.75),
    )


def test_slices(check):
    g = Graph()
    x = g.input("x", ["b", "s", 6])
    s = g.size(x, 1)
    bounds = [
        (0, 1, 1), (1, END, 1), (1, -1, 1), (0, 4, 1), (-3, END, 1), (5, 100, 3),
        (0, END, 2), (4, 2, 1), (-1, -END, -1), (10, 0, -2), (-5, -100, -3),
    ]  # fmt: skip
    check(
        g,
        *(g.Slice(x, [a], [z], [1], [step]) for a, z, step in bounds),
        g.Slice(x, [-2, 0], [0, 1], [-1, 0], [-2, 1]),
        g.Slice(random(32, 3), [0], s),
        g.Slice(random(32, 3), g.Neg(s), [END]),
        g.Slice(x, g.Div(s, 2), s, [1]),
        *g.Split(x, [1, 5], axis=2, outputs=2),
        *g.Split(x, axis=1, num_outputs=2, outputs=2),
    )


def test_gathers(check):
    g = Graph()
    x, i = g.input("x", ["b", "s", 6]), g.input("i", ["b", "s"], np.int64)
    j = g.input("j", ["b", 2, 3], np.int32)
    pairs = g.input("pairs", ["b", "s", 2], np.int64)
    check(
        g,
        g.Gather(random(4, 9), i),
        g.Gather(x, j, axis=-1),
        g.Gather(x, 0, axis=1),
        g.Gather(x, [-1], axis=1),
        g.Gather(x, [[1, -2], [0, 0]], axis=1),
        g.Gather(x, g.Sub(g.size(x, 1), 2), axis=1),
        g.GatherElements(x, j, axis=2),
        g.GatherND(random(4, 5, 3), pairs),
        g.GatherND(x, g.Unsqueeze(i, [2]), batch_dims=2),
    )


def test_products(check):
    g = Graph()
    x, y = g.input("x", ["b", 1, "s", 6]), g.input("y", [3, 6, "s"])
    m, n = g.input("m", ["s", 6]), g.input("n", ["s", 5], np.int32)
    check(
        g,
        g.MatMul(x, y),
        g.MatMul(x, random(6, 5)),
        g.MatMul(x, g.Transpose(random(6, 6))),
        g.MatMul(x, random(1, 6, 5)),
        g.MatMul(random(4, 6), y),
        g.MatMul(x, random(6)),
        g.MatMul(random(6), y),
        g.MatMul(g.Gather(m, 0), random(6)),
        g.MatMul(n, g.Transpose(n)),
        g.Gemm(m, random(5, 6), random(5), transB=1),
        g.Gemm(m, m, random(6, 1), transA=1, alpha=0.5, beta=-2.0),
        g.Gemm(m, random(6, 4), alpha=3.0),
    )


def test_reductions(check):
    g = Graph()
    x, i = g.input("x", ["b", "s", 6]), g.input("i", ["b", "s"], np.int32)
    ops = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"]
    check(
        g,
        *(getattr(g, op)(x, [-1, 0]) for op in ops),
        *(getattr(g, op)(x, [1], keepdims=0) for op in ops),
        g.ReduceMean(g.Abs(x), keepdims=0),
        g.ReduceSum(x, noop_with_empty_axes=1),
        g.ReduceMean(i, [1]),
        g.ReduceMin(i, [0]),
        g.CumSum(i, 1),
        g.CumSum(x, -2, exclusive=1, reverse=1),
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-5), ("f2", 3e-3)])
def test_normalisations(check, dtype, tolerance):
    g = Graph()
    x = g.input("x", ["b", "s", 3, 6], dtype)
    scale, bias = random(3, 6).astype(dtype), random(6).astype(dtype)
    check(
        g,
        *(g.Softmax(x, axis=axis) for axis in [-1, 1]),
        *(g.LogSoftmax(x, axis=axis) for axis in [-1, 1]),
        g.LayerNormalization(x, scale[0], bias, epsilon=0.1),
        g.LayerNormalization(x, bias),
        *g.LayerNormalization(x, scale, -scale, axis=2, outputs=3),
        tolerance=tolerance,
    )


def test_opset_11(check):
    g = Graph(11)
    x = g.input("x", ["b", "s", 6])
    check(
        g,
        g.Softmax(x),
        g.LogSoftmax(x, axis=0),
        g.Squeeze(g.Unsqueeze(x, axes=[1, -1]), axes=[1]),
        g.ReduceSum(x, axes=[1]),
        g.ReduceMean(x, axes=[-1], keepdims=0),
        *g.Split(x, axis=2, split=[4, 2], outputs=2),
        *g.Split(x, axis=2, outputs=3),
    )


def test_small_static_product(check):
    """Its kernel is one whose prologue LLVM would sink past live registers."""
    g = Graph()
    check(g, g.MatMul(g.input("x", [2, 2, 3, 3]), g.input("y", [2, 2, 3, 4])))


def test_checks_at_run_time(tmp_path, build):
    g = Graph()
    i, d = g.input("i", ["s"], np.int64), g.input("d", ["t"], np.int64)
    rows = g.Add(g.Gather(random(4), i), g.Slice(random(3), [0], g.Shape(i)))
    quotient = g.Div(-(2**63), d)
    folder = build(g.output(rows, quotient, g.Add(i, d)))

    results = run_model(folder, {i: np.array([-4, 3]), d: np.array([-1, 2])})
    assert results[quotient].tolist() == [-(2**63), -(2**62)]
    files = ["--input", tmp_path / "input", "--output", tmp_path / "output"]
    for indices, divisors, message in [
        ([4], [1], "index is out of range for size 4"),
        ([-5], [1], "index is out of range"),
        ([2**62], [1], "index is out of range"),
        ([0], [0], "division by zero"),
        ([0] * 4, [1] * 4, "s must be at most 3"),
        ([0] * 2, [1] * 3, "s must equal t"),
    ]:
        save_file({i: np.array(indices), d: np.array(divisors)}, tmp_path / "input")
        assert message in failure("sparse-run", folder, *files)


def test_fused_transformer_operators(check):
    g = Graph(24)
    x = g.RMSNormalization(g.input("x", ["b", "s", 32]), random(32), epsilon=1e-3)
    angles = g.input("cos", ["b", "s", 3]), g.input("sin", ["b", "s", 3])
    query = g.RotaryEmbedding(x, *angles, num_heads=4, rotary_embedding_dim=6)
    key, value = g.input("key", ["b", "s", 16]), g.input("value", ["b", "s", 10])
    mask = g.input("mask", ["b", 4, "s", "s"])
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    check(
        g,
        g.Attention(query, key, value, is_causal=1, **heads),
        g.Attention(query, key, value, mask, softcap=2.0, scale=0.7, **heads),
    )
