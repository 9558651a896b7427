"""Elements of at most 8 bits, and ONNX Runtime's operators on codes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from harness import (
    as_port,
    compile_model,
    error,
    read_initializers,
    run_model,
    run_onnxruntime,
)
from onnx_graph import Graph, data_type

rng = np.random.default_rng(0)
FLOATS = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float4_e2m1fn,
]
INTEGERS = [ml_dtypes.int2, ml_dtypes.uint2, ml_dtypes.int4, ml_dtypes.uint4]


def list_codes(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)


def run(g, folder, **inputs):
    compiled = compile_model(g.save(folder), folder / "compiled")
    results = run_model(compiled, {k: as_port(v) for k, v in inputs.items()})
    return [results[name] for name in g.outputs]


def assert_same_floats(actual, expected):
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_float(dtype, tmp_path):
    """Each value, each tie between two, and the neighbours of both."""
    codes = list_codes(dtype)
    values = np.unique(codes.astype(np.float32))
    largest = float(ml_dtypes.finfo(dtype).max)
    ties = (values[1:] + values[:-1]) / 2
    x = np.concatenate([values, ties, largest * np.linspace(-1.3, 1.3, 99), [-0.0]])
    x = x.astype(np.float32)
    x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])

    g, to = Graph(23), data_type(dtype)
    g.input("x", ["n"])
    g.output(
        g.Cast(g.input("codes", ["m"], dtype), to=data_type(np.float32)),
        *(g.Cast("x", to=to, saturate=saturate) for saturate in (0, 1)),
    )
    wide, free, saturated = run(g, tmp_path, codes=codes, x=x)
    assert_same_floats(wide, codes)
    assert_same_floats(free.view(dtype), x.astype(dtype))
    assert_same_floats(saturated.view(dtype), x.clip(-largest, largest).astype(dtype))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_exponents(tmp_path):
    codes = list_codes(ml_dtypes.float8_e8m0fnu)
    steps = np.float32([0, 0.6, 1, 1.2, 1.5, 1.9])
    x = np.append(np.outer(codes.astype(np.float32), steps), np.float32("inf"))
    g, to = Graph(24), data_type(codes.dtype)
    g.input("x", ["n"])
    g.output(g.Cast(g.input("codes", ["m"], codes.dtype), to=data_type(np.float32)))
    for mode in ["up", "down", "nearest"]:
        g.output(*(g.Cast("x", to=to, round_mode=mode, saturate=s) for s in (0, 1)))
    expected = ReferenceEvaluator(g.model()).run(None, {"codes": codes, "x": x})
    for ours, theirs in zip(run(g, tmp_path, codes=codes, x=x), expected, strict=True):
        np.testing.assert_array_equal(ours, as_port(theirs))


def test_weights_of_every_type(tmp_path):
    """They are read from packed bytes, and written back to them."""
    g, weights = Graph(25), {}
    g.input("x", ["n", 7])
    for dtype in FLOATS + INTEGERS:
        name = np.dtype(dtype).name
        weights[name] = rng.integers(-7, 7, (7, 5)).astype(dtype)
        scales = rng.uniform(1, 2, (2, 5)).astype(np.float32)
        real = g.DequantizeLinear(
            g.weight(name, weights[name]), scales, axis=0, block_size=4
        )
        g.output(g.MatMul("x", real))
    x = rng.standard_normal((3, 7), np.float32)
    expected = ReferenceEvaluator(g.model()).run(None, {"x": x})
    flags = ["--export-onnx", tmp_path / "copy.onnx"]
    compiled = compile_model(g.save(tmp_path), tmp_path / "compiled", *flags)
    actual = run_model(compiled, {"x": x})
    for name, value in zip(g.outputs, expected, strict=True):
        assert error(actual[name], value) < 1e-5, name
    copies = read_initializers(tmp_path / "copy.onnx")
    for name, weight in weights.items():
        np.testing.assert_array_equal(as_port(copies[name]), as_port(weight))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_operators_on_codes(dtype, tmp_path):
    """Each tensor has its own grid, so operands that are mixed up show."""
    limits = np.iinfo(dtype)

    def grid(scale):
        return np.float32(scale), dtype(limits.min + rng.integers(100, 150))

    g, shape = Graph(17), [2, 3, 6, 5]
    a = g.input("a", shape, dtype), *grid(0.02)
    b = g.input("b", shape, dtype), *grid(0.03)
    condition = g.input("condition", shape, bool)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    g.output(
        g.QLinearAdd(*a, *b, *grid(0.05)),
        g.QLinearMul(*a, *b, *grid(0.06)),
        g.QLinearAveragePool(*a, *grid(0.015), **window),
        g.QLinearGlobalAveragePool(*a, *grid(0.01), channels_last=0),
        g.QLinearConcat(*grid(0.025), *a, *b, axis=1),
        g.QLinearLeakyRelu(*a, *grid(0.017), alpha=0.3),
        g.QLinearSigmoid(*b, *grid(0.01)),
        g.QLinearSoftmax(*b, np.float32(1 / 256), dtype(limits.min), axis=1, opset=13),
        g.QLinearWhere(condition, *a, *b, *grid(0.027)),
    )
    model = g.model()
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for node in model.graph.node:
        node.domain = "com.microsoft"
    onnx.save(model, tmp_path / "model.onnx")

    inputs = {x: rng.integers(limits.min, limits.max + 1, shape, dtype) for x in "ab"}
    inputs["condition"] = rng.random(shape) < 0.5
    actual = run_model(compile_model(tmp_path / "model.onnx", tmp_path / "out"), inputs)
    for name, expected in run_onnxruntime(tmp_path / "model.onnx", inputs).items():
        assert actual[name].dtype == expected.dtype
        np.testing.assert_allclose(
            actual[name].astype(int), expected, 0, 1, err_msg=name
        )
