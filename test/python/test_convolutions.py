"""Convolutions, pooling and padding against ONNX Runtime, on random data."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from gpu_harness import on_each_device
from harness import (
    compile_model,
    error,
    failure,
    prune_by_magnitude,
    read_initializers,
    read_layers,
    run_model,
    run_onnxruntime,
)
from onnx_graph import Graph

SIZES = [{"n": 1, "h": 7, "w": 7}, {"n": 3, "h": 6, "w": 5}, {"n": 2, "h": 9, "w": 38}]


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def check(graph, folder, *flags, device=(), tolerance=1e-5, sizes=SIZES):
    """Compares a compiled graph with its export at several sizes."""
    exported = folder / "exported.onnx"
    compiled = compile_model(
        graph.save(folder), folder / "compiled", "--export-onnx", exported, *flags
    )
    for size in sizes:
        inputs = {
            name: random(*(size.get(d, d) for d in shape)).astype(dtype)
            for name, (dtype, shape) in graph.inputs.items()
        }
        actual = run_model(compiled, inputs, *device)
        for name, expected in run_onnxruntime(exported, inputs).items():
            assert error(actual[name], expected) <= tolerance, (name, size)
    return read_layers(compiled)


def batch_norm(g, x, channels):
    scale, bias, mean, variance = random(4, channels)
    return g.BatchNormalization(x, scale, bias, mean, np.abs(variance) + 0.1)


def network():
    """A layer of each kind, with the steps that follow them in real models."""
    g = Graph()

    def conv(x, name, shape, *bias, op="Conv", **attributes):
        weight = g.weight(name, random(*shape) / math.prod(shape[1:]) ** 0.5)
        return getattr(g, op)(x, weight, *bias, **attributes)

    x = g.input("x", ["n", 3, "h", "w"])
    x = g.Relu(batch_norm(g, conv(x, "stem", (24, 3, 3, 3), pads=[1] * 4), 24))
    y = conv(x, "body", (24, 24, 3, 3), random(24), pads=[1] * 4)
    x = g.Relu(g.Add(batch_norm(g, y, 24), x))
    x = batch_norm(g, conv(x, "grouped", (18, 8, 2, 1), group=3), 18)
    x = batch_norm(g, conv(x, "depthwise", (18, 1, 3, 3), group=18, pads=[1] * 4), 18)
    x = conv(x, "ragged", (8, 18, 1, 1), strides=[2, 2])
    x = conv(x, "up", (8, 5, 2, 3), random(5), op="ConvTranspose", strides=[2, 2])
    return g.output(x)


def test_pruned_network(tmp_path):
    graph = network()
    layers = check(graph, tmp_path, "--prune", "2:4")
    exported = read_initializers(tmp_path / "exported.onnx")
    for name, axis in {"body": 1, "grouped": 1, "up": 0}.items():
        expected = prune_by_magnitude(graph.weights[name], axis)
        np.testing.assert_array_equal(exported[name], expected)
        assert layers[name]["sparse_kernel"]
    for name, reason in {
        "stem": "fewer input channels (3)",
        "depthwise": "it is depthwise",
        "ragged": "its groups are not neighbours",
    }.items():
        assert reason in layers[name]["reason"]
        assert not layers[name]["sparse_kernel"]


@on_each_device
def test_pruned_network_on_a_gpu(tmp_path, device):
    flags = ["--prune", "2:4", "--target", "sm_80", "--precision", "f16"]
    layers = check(
        network(), tmp_path, *flags, device=device, tolerance=4e-3, sizes=SIZES[1:2]
    )
    assert all(layers[name]["sparse_kernel"] for name in ["body", "grouped", "up"])


def test_window_shapes(tmp_path):
    g = Graph()
    x = g.input("x", ["n", 4, "h", "w"])
    line, column = g.input("line", ["n", 4, "w"]), g.input("column", ["h", 1])
    g.output(
        g.Conv(x, random(5, 4, 3, 2), strides=[1, 3], auto_pad="SAME_LOWER"),
        g.Conv(x, random(3, 4, 2, 3), dilations=[3, 2], pads=[0, 2, 1, 0]),
        g.Mul(g.Conv(x, random(2, 4, 1, 1)), column),
        g.Conv(line, random(6, 4, 4), strides=[2], auto_pad="SAME_UPPER"),
        g.Conv(line, g.input("weight", [6, 2, 3]), group=2),
    )
    check(g, tmp_path)


@pytest.mark.long
def test_rarer_convolutions(tmp_path):
    g = Graph()
    x, cube = g.input("x", ["n", 4, "h", "w"]), g.input("cube", ["n", 2, 3, "h", "w"])
    wide = g.input("wide", ["n", 140, "h", "w"])
    g.output(
        g.Conv(wide, random(530, 140, 2, 2)),
        g.Conv(cube, random(3, 2, 2, 2, 2), strides=[1, 2, 1]),
        g.Conv(x, random(8, 1, 3, 3), group=4, strides=[2, 2]),
        g.Conv(x, random(1, 4, 5, 5)),
        g.ConvTranspose(x, random(4, 3, 3, 3), group=2, pads=[1, 0, 2, 1]),
        g.ConvTranspose(x, random(4, 2, 3, 3), strides=[2, 3], auto_pad="SAME_UPPER"),
        g.ConvTranspose(
            x,
            random(4, 2, 2, 2),
            strides=[3, 2],
            output_padding=[2, 1],
            dilations=[2, 1],
        ),
    )
    check(g, tmp_path, "--prune", "2:4")


@pytest.mark.long
@pytest.mark.parametrize(("precision", "tolerance"), [("f16", 4e-3), ("bf16", 3e-2)])
def test_narrow_operands(tmp_path, precision, tolerance):
    flags = ["--prune", "2:4", "--precision", precision]
    check(network(), tmp_path, *flags, tolerance=tolerance)


def test_pooling_and_padding(tmp_path):
    g = Graph(19)
    x = g.input("x", ["n", 2, "h", "w"])
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    g.output(
        g.MaxPool(x, **window),
        g.MaxPool(
            x, kernel_shape=[2, 2], dilations=[2, 1], strides=[3, 3], ceil_mode=1
        ),
        g.AveragePool(x, **window),
        g.AveragePool(x, count_include_pad=1, ceil_mode=1, **window),
        g.GlobalAveragePool(x),
        g.Pad(g.input("fixed", [5, 5]), [2, 2, 2, 2]),
        g.Pad(x, [1, -1, -2, 3], 1.5, [2, 3]),
        *(
            g.Pad(x, [1, 3, 2, 0], "", [-2, -1], mode=mode)
            for mode in ["edge", "reflect", "wrap"]
        ),
    )
    check(g, tmp_path)


@pytest.mark.parametrize(
    ("weight", "attributes", "message"),
    [
        ((4, 3, 3, 3), {}, "4 must equal 3 to match the weight's input channels"),
        ((4, 4, 9, 3), {}, "to hold a window"),
        ((5, 2, 3, 3), {"group": 2}, "cannot split 5 channels into 2 groups"),
        ((4, 4, 3, 3), {"strides": [0, 1]}, "'strides' must be 2 numbers from 1"),
        ((4, 4, 3, 3), {"kernel_shape": [2, 2]}, "disagrees with the weight"),
    ],
)
def test_bad_convolutions(tmp_path, weight, attributes, message):
    g = Graph()
    g.output(g.Conv(g.input("x", [1, 4, 5, 5]), random(*weight), **attributes))
    assert message in failure("sparse-translate", "--import-onnx", g.save(tmp_path))


@pytest.mark.long
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 4e-3), (ml_dtypes.bfloat16, 3e-2)]
)
def test_narrow_weights(tmp_path, dtype, tolerance):
    """ONNX Runtime lacks these kernels, so it gets the same numbers in f32."""
    x, kernel, head = random(2, 8, 6, 5), random(12, 8, 3, 3) / 8, random(12, 4)
    x, kernel, head = (array.astype(dtype) for array in [x, kernel, head])

    def save(element, kernel, head):
        g = Graph(22)
        y = g.Conv(g.input("x", ["n", 8, 6, 5], element), kernel.astype(element))
        y = g.Flatten(g.GlobalAveragePool(g.MaxPool(y, kernel_shape=[2, 2])))
        return g.output(g.MatMul(y, head.astype(element))).save(tmp_path)

    model = save(dtype, kernel, head)
    compiled = compile_model(model, tmp_path / "compiled", "--prune", "2:4")
    assert all(layer["sparse_kernel"] for layer in read_layers(compiled).values())
    kernel, head, wide = (array.astype(np.float32) for array in [kernel, head, x])
    oracle = save(
        np.float32, prune_by_magnitude(kernel, 1), prune_by_magnitude(head, 0)
    )
    ((name, expected),) = run_onnxruntime(oracle, {"x": wide}).items()
    assert error(run_model(compiled, {"x": x})[name], expected) < tolerance


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((19, 3, 5, 4), {"strides": [2, 1], "pads": [2, 1, 2, 2]}),
        ((40, 100, 3, 3), {"pads": [1] * 4}),
        ((8, 16, 2, 3), {"dilations": [1, 2], "strides": [1, 2]}),
        ((9, 72, 1, 1), {}),
    ],
)
def test_int8_convolution_is_exact(tmp_path, shape, attributes):
    rng = np.random.default_rng(shape)
    weight = rng.integers(-128, 128, shape).astype(np.float32)
    is_sparse = shape[1] % 4 == 0
    weight = (prune_by_magnitude(weight, 1) if is_sparse else weight).astype(np.int8)
    g = Graph()
    x = g.input("x", ["n", shape[1], "h", "w"], np.int8)
    g.output(g.ConvInteger(x, g.weight("w", weight), **attributes))
    model = g.save(tmp_path)
    compiled = compile_model(model, tmp_path / "compiled")
    layer = read_layers(compiled)["w"]
    assert "int8" in layer["kernel"]
    assert layer["sparse_kernel"] == is_sparse
    for n, h, w in (size.values() for size in SIZES):
        inputs = {"x": rng.integers(-128, 128, (n, shape[1], h, w), np.int8)}
        expected = ReferenceEvaluator(str(model)).run(None, inputs)
        np.testing.assert_equal(list(run_model(compiled, inputs).values()), expected)
