"""Quantised ONNX models against the ONNX reference evaluator."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from ml_dtypes import float8_e4m3fn, int4, uint4
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from benchmark.workloads import fetch_minilm
from harness import (
    compile_model,
    error,
    failure,
    prune_by_magnitude,
    read_initializers,
    read_layers,
    run_model,
    run_onnxruntime,
    tool,
)
from onnx_graph import Graph, data_type
from test_minilm import draw_batch

rng = np.random.default_rng(0)
f32 = np.float32

# The int4 kernel rounds activations to 8 bits.
INT4_TOLERANCE = 1e-2


def normal(*shape):
    return rng.standard_normal(shape).astype(f32)


def codes(dtype, *shape):
    low, high = {int4: (-8, 8), uint4: (0, 16), np.int8: (-128, 128)}.get(
        dtype, (0, 256)
    )
    return rng.integers(low, high, shape).astype(dtype)


def scales(*shape):
    return rng.uniform(0.01, 0.03, shape).astype(f32)


def pair(g, x, *grid, **attributes):
    return g.DequantizeLinear(
        g.QuantizeLinear(x, *grid, **attributes), *grid, **attributes
    )


def run(g, tmp_path, **inputs):
    """Compiles a graph, and gives its results in order."""
    folder = compile_model(
        g.save(tmp_path), tmp_path / "compiled", "--keep-ir", tmp_path / "ir"
    )
    results = run_model(folder, inputs)
    return [results[name] for name in g.outputs]


def check(g, tmp_path, steps=0, **inputs):
    """Codes must agree within `steps`; so must floats, exactly if that is 0."""
    expected = ReferenceEvaluator(g.model()).run(None, inputs)
    for actual, wanted in zip(run(g, tmp_path, **inputs), expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if steps and actual.dtype == f32:
            assert error(actual, wanted) < 1e-5
        else:
            np.testing.assert_allclose(actual.astype(float), wanted, rtol=0, atol=steps)


def count_integer_products(tmp_path):
    ir = next((tmp_path / "ir").glob("*-folded.mlir")).read_text()
    return sum(
        "asp.masked_matmul ins" in line and "xi8>, tensor" in line.split(")")[0]
        for line in ir.splitlines()
    )


def read_unfolded(tmp_path):
    report = json.loads((tmp_path / "compiled" / "report.json").read_text())
    return [entry["reason"] for entry in report.get("unfolded", [])]


# Quantisers


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, int4, uint4, float8_e4m3fn])
def test_grids(dtype, tmp_path):
    """Per tensor, per axis and blocked; at run time and on a constant."""
    g = Graph(21)
    x, data = (
        g.input("x", ["n", 6, 37]),
        normal(3, 6, 37) * rng.choice(f32([0.001, 0.1, 9]), 37),
    )
    for shape, attributes in [
        ((), {}),
        ((6,), {"axis": -2}),
        ((37,), {"axis": 2}),
        ((3, 6, 3), {"axis": 2, "block_size": 16}),
    ]:
        zero = (
            np.zeros(shape, dtype) if dtype is float8_e4m3fn else codes(dtype, *shape)
        )
        grid = scales(*shape), zero
        g.output(pair(g, x, *grid, **attributes), pair(g, data, *grid, **attributes))
    check(g, tmp_path, x=data)


def test_ties_go_to_even_before_the_zero_point(tmp_path):
    g = Graph(21)
    x, half = g.input("x", [4]), g.input("half", [1], np.float16)
    g.output(g.QuantizeLinear(x, 0.5, np.int8(0)), g.QuantizeLinear(x, 0.5, np.int8(1)))
    g.output(g.QuantizeLinear(half, np.float16(0.09998), np.int8(0)))
    results = run(
        g, tmp_path, x=f32([0.25, 0.75, 1.25, 1.75]), half=np.float16([0.05002])
    )
    assert [r.tolist() for r in results] == [[0, 2, 2, 4], [1, 3, 3, 5], [1]]


def test_per_axis_parameters_and_unsigned_ports(tmp_path):
    g = Graph(21)
    row, byte = g.input("row", [1, 3], np.int8), g.input("byte", [2], np.uint8)
    g.output(g.DequantizeLinear(row, [0.5, 2.0, 10.0], np.int8([0, 1, -1])))
    g.output(g.DequantizeLinear(byte, 1.0, np.uint8(200)))
    results = run(g, tmp_path, row=np.int8([[4, 4, 4]]), byte=np.uint8([255, 0]))
    assert [r.tolist() for r in results] == [[[2, 6, 50]], [55, -200]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.QuantizeLinear("x", scales(3), axis=1), "3 must equal 4"),
        (lambda g: g.QuantizeLinear("x", scales(4), axis=2), "axis 2 is out of range"),
        (lambda g: g.QuantizeLinear("x", 1.0, np.int32(0)), "cannot quantise to 'i32'"),
        (lambda g: g.DequantizeLinear("x", 1.0), "cannot dequantise 'f32'"),
        (
            lambda g: g.DequantizeLinear(np.int8([1]), 1.0, np.uint8(0)),
            "a zero point of type",
        ),
        (
            lambda g: g.Abs(g.QuantizeLinear("x", 1.0, int4(0))),
            "does not take elements of type",
        ),
    ],
)
def test_bad_quantisers(build, message, tmp_path):
    g = Graph(21)
    g.input("x", [2, 4])
    assert message in failure(
        "sparse-translate", "--import-onnx", g.output(build(g)).save(tmp_path)
    )


# Folds, on both sides of their preconditions


def test_activations_and_pairs(tmp_path):
    g = Graph(21)
    x = g.input("x", [64])
    for scale, zero in [(0.1, 0), (0.1, -128), (-0.1, -128)]:
        g.output(g.QuantizeLinear(g.Relu(x), scale, np.int8(zero)))
    for high in (6.0, 30.0):
        g.output(g.QuantizeLinear(g.Clip(x, 0.0, high), 0.1, np.uint8(0)))
    for inner, zero in [(0.1, 3), (0.1, 90), (0.01, 3), (0.7, 3)]:
        g.output(g.QuantizeLinear(pair(g, x, inner, np.int8(zero)), 0.1, np.int8(3)))
    check(g, tmp_path, x=np.append(normal(63) * 20, f32(-1)))


def test_layouts_and_pooling(tmp_path):
    g = Graph(21)
    q = g.input("q", [2, 2, 6, 6], np.uint8)
    whole = 0.1, np.uint8(131)
    per_axis = g.DequantizeLinear(q, [1.0, 10.0], np.uint8([3, 200]), axis=-3)
    g.output(g.Transpose(per_axis, perm=[1, 0, 3, 2]), g.Unsqueeze(per_axis, [0, 2]))
    g.output(g.Reshape(per_axis, [4, 36]), g.Reshape(per_axis, [2, 2, 36]))
    x = g.DequantizeLinear(q, *whole)
    pads = [0, 0, 1, 2, 0, 0, 2, 1]
    for moved in [
        g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]),
        g.Pad(x, pads),
        g.Pad(x, pads, 1.23),
        g.Slice(x, [1], [5], [2]),
        g.Concat(x, g.Neg(x), axis=1),
    ]:
        g.output(g.QuantizeLinear(moved, *whole))
    pooled = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    g.output(g.QuantizeLinear(pooled, -0.1, np.uint8(131)))
    check(g, tmp_path, q=codes(np.uint8, 2, 2, 6, 6))


@pytest.mark.parametrize(
    ("input_type", "weight_type"), [(np.uint8, np.int8), (np.int8, np.uint8)]
)
@pytest.mark.parametrize("centred", [True, False])
def test_products(input_type, weight_type, centred, tmp_path):
    """A square weight, which would hide a scale on the wrong axis."""
    g = Graph(21)
    x = g.DequantizeLinear(
        g.input("q", [2, "n", 24], input_type), 0.02, codes(input_type)
    )
    middle = 128 if weight_type is np.uint8 else 0
    for axis in (1, -2):
        zero = np.full(24, middle, weight_type) if centred else codes(weight_type, 24)
        w = g.DequantizeLinear(codes(weight_type, 24, 24), scales(24), zero, axis=axis)
        y = g.Add(g.MatMul(x, w if axis == 1 else g.Transpose(w)), normal(24))
        g.output(g.QuantizeLinear(g.Relu(y), 0.2, np.uint8(7)))
    check(g, tmp_path, steps=1, q=codes(input_type, 2, 5, 24))
    assert (count_integer_products(tmp_path), read_unfolded(tmp_path)) == (2, [])


@pytest.mark.parametrize("centred", [True, False])
def test_padded_convolutions(centred, tmp_path):
    g = Graph(21)
    x = g.DequantizeLinear(g.input("q", ["n", 8, 7, 7], np.uint8), 0.02, np.uint8(37))
    for group in (1, 2):
        zero = np.zeros(6, np.int8) if centred else codes(np.int8, 6)
        w = g.DequantizeLinear(
            codes(np.int8, 6, 8 // group, 3, 3), scales(6), zero, axis=0
        )
        y = g.Conv(x, w, normal(6), pads=[1, 2, 1, 0], strides=[2, 1], group=group)
        g.output(g.QuantizeLinear(y, 0.4, np.int8(-5)))
    check(g, tmp_path, steps=1, q=codes(np.uint8, 2, 8, 7, 7))
    assert (count_integer_products(tmp_path), read_unfolded(tmp_path)) == (2, [])


def test_scales_along_the_sum_stay_unfolded(tmp_path):
    g = Graph(21)
    q, w = g.input("q", [3, 8], np.int8), codes(np.int8, 8, 8)
    g.output(
        g.MatMul(g.DequantizeLinear(q, scales(8), axis=1), g.DequantizeLinear(w, 0.1))
    )
    g.output(
        g.MatMul(g.DequantizeLinear(q, 0.1), g.DequantizeLinear(w, scales(8), axis=0))
    )
    check(g, tmp_path, steps=1, q=codes(np.int8, 3, 8))
    assert sorted(read_unfolded(tmp_path)) == [
        "the scales of the activations change along the sum",
        "the scales of the weight change along the sum",
    ]


def test_shared_weight_and_scale(tmp_path):
    g = Graph(21)
    x, scale = g.input("x", [3, 8]), g.weight("scale", 0.02)
    w = g.weight("w", normal(8, 8))
    rounded, quantised = pair(g, x, scale, np.int8(0)), pair(g, w, scale, np.uint8(120))
    g.output(
        g.MatMul(rounded, quantised), g.MatMul(pair(g, g.Neg(x), scale), quantised)
    )
    g.output(g.MatMul(x, w), g.Add(quantised, 1.0))
    check(g, tmp_path, steps=1, x=normal(3, 8))
    assert count_integer_products(tmp_path) == 2


@pytest.mark.parametrize("tokens", [1, 9])
def test_full_range_sums_are_exact(tokens, tmp_path):
    g = Graph(21)
    depth = 1026
    weight = np.int8([[127, -128, 1]] * depth)
    g.output(g.MatMulInteger(g.input("q", ["n", depth], np.uint8), weight))
    (sums,) = run(g, tmp_path, q=np.full((tokens, depth), 255, np.uint8))
    assert (
        sums.tolist()
        == [[64770 * depth // 2, -128 * 255 * depth, 255 * depth]] * tokens
    )
    assert count_integer_products(tmp_path) == 1


def test_bias_is_added_in_float(tmp_path):
    g = Graph(21)
    x = g.DequantizeLinear(g.input("q", [1, 4], np.int8), 0.5)
    g.output(
        g.Gemm(x, g.DequantizeLinear(codes(np.int8, 4, 4), 8e-10), np.full(4, 5, f32))
    )
    np.testing.assert_allclose(
        run(g, tmp_path, q=codes(np.int8, 1, 4))[0], 5, rtol=1e-4
    )
    assert count_integer_products(tmp_path) == 1


def test_pattern_is_followed_through_codes(tmp_path):
    """A pruned entry dequantises to zero, whatever its code."""
    g = Graph(21)
    x = g.input("x", ["n", 64])
    sparse = prune_by_magnitude(rng.integers(-7, 8, (64, 32)), 0)
    sparse[:4, 0] = [-7, 0, 0, 5]
    w8 = g.DequantizeLinear(g.weight("w8", np.uint8(sparse + 100)), 0.1, np.uint8(100))
    grid = scales(2, 32), np.full((2, 32), 8, uint4)
    w4 = g.DequantizeLinear(
        g.weight("w4", (sparse + 8).astype(uint4)), *grid, axis=0, block_size=32
    )
    g.output(g.MatMul(pair(g, x, 0.05), w8), g.MatMul(x, w4))
    data = normal(3, 64)
    expected = ReferenceEvaluator(g.model()).run(None, {"x": data})
    actual = run(g, tmp_path, x=data)
    assert error(actual[0], expected[0]) < 1e-5
    assert error(actual[1], expected[1]) < INT4_TOLERANCE
    layers = read_layers(tmp_path / "compiled")
    assert [
        (layers[w]["pattern"], layers[w]["sparse_kernel"]) for w in ("w8", "w4")
    ] == [("2:4", True)] * 2


def test_fp8_product(tmp_path):
    g = Graph(21)
    zero = float8_e4m3fn(0)
    w = g.DequantizeLinear(normal(32, 16).astype(float8_e4m3fn), scales(16), axis=1)
    g.output(g.MatMul(pair(g, g.input("x", ["n", 32]), 0.01, zero), w))
    check(g, tmp_path, steps=1, x=normal(5, 32))
    assert read_unfolded(tmp_path) == []


# ONNX Runtime's quantiser


def build_network(folder):
    """Two convolutions, pooling, a residual, MatMul and Gemm."""
    g = Graph(17)
    x = g.input("x", ["n", 4, 8, 8])
    x = g.Relu(g.Conv(x, normal(8, 4, 3, 3) / 6, normal(8), pads=[1] * 4))
    x = g.Add(x, g.Conv(x, normal(8, 4, 3, 3) / 6, pads=[1] * 4, group=2))
    x = g.Flatten(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
    x = g.Sigmoid(g.Add(g.MatMul(x, normal(128, 64) / 11), normal(64)))
    g.output(g.Softmax(g.Gemm(x, normal(10, 64) / 4, normal(10), transB=1)))
    onnx.save(onnx.shape_inference.infer_shapes(g.model()), folder / "float.onnx")
    return folder / "float.onnx"


class Reader(quantization.CalibrationDataReader):
    def __init__(self, batches):
        self.batches = iter(batches)

    def get_next(self):
        return next(self.batches, None)


def quantise_with_onnxruntime(source, target, form, inputs, **options):
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, **options)
    else:
        form = quantization.QuantFormat.from_string(form)
        quantization.quantize_static(source, target, Reader([inputs]), form, **options)
    return onnx.load(target)


def trace(model, inputs):
    """The value of every tensor, as ONNX Runtime computes it node by node."""
    traced = onnx.ModelProto()
    traced.CopyFrom(model)
    del traced.graph.output[:]
    names = [name for node in model.graph.node for name in node.output]
    traced.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    session = onnxruntime.InferenceSession(traced.SerializeToString(), options)
    return inputs | dict(zip(names, session.run(names, inputs), strict=True))


def isolate_layers(model, values):
    """A model of each quantised weight product alone, from codes to codes."""
    weights = {tensor.name for tensor in model.graph.initializer}
    producers = {name: node for node in model.graph.node for name in node.output}
    nodes, inputs, outputs = {}, {}, []

    def copy(node):
        for name in node.input:
            source = producers.get(name)
            if source and source.op_type == "DequantizeLinear":
                copy(source)
            elif name and name not in weights:
                inputs[f"{name}.in"] = values[name]
        own = nodes[node.output[0]] = onnx.NodeProto()
        own.CopyFrom(node)
        own.input[:] = [f"{x}.in" if f"{x}.in" in inputs else x for x in node.input]

    for node in model.graph.node:
        if node.op_type in (
            "QLinearConv",
            "QLinearMatMul",
            "ConvInteger",
            "MatMulInteger",
        ):
            if node.input[3 if node.op_type.startswith("Q") else 1] in weights:
                copy(node)
                outputs.append(node.output[0])
        elif node.op_type in ("Conv", "Gemm", "MatMul"):
            source = producers.get(node.input[1])
            if source and source.input[0] in weights:
                copy(node)
                (user,) = [n for n in model.graph.node if node.output[0] in n.input]
                nodes[user.output[0]] = user
                outputs.append(user.output[0])

    ports = [
        helper.make_tensor_value_info(k, data_type(v.dtype), v.shape)
        for k, v in inputs.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(
        list(nodes.values()), "layers", ports, results, model.graph.initializer
    )
    # The reference evaluator has DequantizeLinear from opset 19.
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), inputs


def check_onnxruntime_model(model, inputs, num_products, tmp_path):
    """Gives the compiled model's results, and those of ONNX Runtime."""
    values = trace(model, inputs)
    isolated, layer_inputs = isolate_layers(model, values)
    onnx.save(isolated, tmp_path / "layers.onnx")
    actual = run_model(
        compile_model(tmp_path / "layers.onnx", tmp_path / "layers"), layer_inputs
    )
    evaluator = ReferenceEvaluator(isolated)
    assert evaluator.output_names
    for name, wanted in zip(
        evaluator.output_names, evaluator.run(None, layer_inputs), strict=True
    ):
        steps = 0 if wanted.dtype == np.int32 else 1
        np.testing.assert_allclose(actual[name].astype(int), wanted, rtol=0, atol=steps)

    folder = compile_model(
        tmp_path / "model.onnx", tmp_path / "compiled", "--keep-ir", tmp_path / "ir"
    )
    assert count_integer_products(tmp_path) == num_products
    layers = read_layers(folder).values()
    assert [layer["kernel"] for layer in layers if "int8" not in layer["kernel"]] == []
    name = model.graph.output[0].name
    return run_model(folder, inputs)[name], values[name]


UNSIGNED = quantization.QuantType.QUInt8


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("QDQ", {"per_channel": True}),
        ("QDQ", {"activation_type": UNSIGNED, "weight_type": UNSIGNED}),
        (
            "QOperator",
            {"activation_type": UNSIGNED, "per_channel": True, "reduce_range": True},
        ),
        ("dynamic", {"weight_type": UNSIGNED}),
    ],
)
def test_onnxruntime_models(form, options, tmp_path):
    inputs = {"x": normal(6, 4, 8, 8)}
    model = quantise_with_onnxruntime(
        build_network(tmp_path), tmp_path / "model.onnx", form, inputs, **options
    )
    assert error(*check_onnxruntime_model(model, inputs, 4, tmp_path)) < 0.03


@pytest.mark.long
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_onnxruntime_minilm(form, tmp_path):
    inputs = draw_batch(1, 9)
    options = {"op_types_to_quantize": ["MatMul"]} if form != "dynamic" else {}
    source = fetch_minilm("onnx/model.onnx")
    model = quantise_with_onnxruntime(
        source, tmp_path / "model.onnx", form, inputs, **options
    )
    check_onnxruntime_model(model, inputs, 36, tmp_path)


@pytest.mark.parametrize(("symmetric", "level"), [(True, None), (False, 1), (False, 4)])
def test_matmul_nbits(symmetric, level, tmp_path):
    depth, features, group = 88, 24, 32
    g = Graph(21)
    g.output(
        g.MatMul(
            g.input("x", ["n", depth]),
            g.weight("w", normal(depth, features)),
            name="fc",
        )
    )
    quantiser = MatMulNBitsQuantizer(
        g.model(), block_size=group, is_symmetric=symmetric, accuracy_level=level
    )
    quantiser.process()
    onnx.save(quantiser.model.model, tmp_path / "model.onnx")

    def unpack(packed):
        return (
            np.stack([packed & 15, packed >> 4], -1).reshape(features, -1).astype(f32)
        )

    (node,) = quantiser.model.model.graph.node
    packed, scale, *zero = map(
        read_initializers(tmp_path / "model.onnx").get, node.input[1:]
    )
    zero = unpack(zero[0])[:, :3, None] if zero else 8
    weight = (unpack(packed).reshape(features, 3, group) - zero) * scale.reshape(
        features, 3, 1
    )
    x = normal(5, depth)
    folder = compile_model(tmp_path / "model.onnx", tmp_path / "compiled")
    (actual,) = run_model(folder, {"x": x}).values()
    expected = x @ weight.reshape(features, -1)[:, :depth].T
    assert error(actual, expected) < (INT4_TOLERANCE if level == 4 else 1e-5)
    assert "int4" in read_layers(folder)["w"]["kernel"]


def test_quantised_model_is_exported_as_it_came(tmp_path):
    g = Graph(21)
    w = g.DequantizeLinear(codes(int4, 5, 3), scales(1, 3), axis=0, block_size=8)
    source = g.output(g.MatMul(pair(g, g.input("x", [2, 5]), 0.05), w)).save(tmp_path)
    tool(
        "sparse-compile",
        source,
        "-o",
        tmp_path / "out",
        "--export-onnx",
        tmp_path / "copy.onnx",
    )
    inputs = {"x": normal(2, 5)}
    np.testing.assert_equal(
        run_onnxruntime(tmp_path / "copy.onnx", inputs), run_onnxruntime(source, inputs)
    )
