"""`sparse-compile --quantize` against NumPy and ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from safetensors.numpy import save_file

from benchmark.workloads import fetch_minilm
from demo.__main__ import pool, tokenize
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
from onnx_graph import Graph
from test_qdq import INT4_TOLERANCE, quantise_with_onnxruntime

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def calibration(folder, name="calibration", **inputs):
    save_file(inputs, folder / name)
    return "--calibration", folder / name


def quantise(g, folder, *flags, type_="int8"):
    return compile_model(
        g.save(folder), folder / "compiled", "--quantize", type_, *flags
    )


def run(folder, x):
    (result,) = run_model(folder, {"x": x}).values()
    return result


def expect(g, x):
    (result,) = run_onnxruntime(g.model().SerializeToString(), {"x": x}).values()
    return result


def linear(weight):
    g = Graph()
    x = g.input("x", ["n", "t", len(weight)])
    return g.output(g.MatMul(x, g.weight("fc.weight", weight)))


def rounded(x, axis, highest=127):
    scale = np.abs(x).max(axis, keepdims=True) / np.float32(highest)
    return np.rint(x / scale) * scale


def test_scales_per_token(tmp_path):
    weight, x = (
        normal(40, 24),
        normal(2, 5, 40) * np.float32(10.0 ** rng.integers(-3, 3, (2, 5, 1))),
    )
    folder = quantise(linear(weight), tmp_path)
    np.testing.assert_allclose(
        run(folder, x) / np.abs(x).max(-1, keepdims=True),
        rounded(x, -1) @ rounded(weight, 0) / np.abs(x).max(-1, keepdims=True),
        atol=1e-4,
    )
    assert np.all(run(folder, x * 0) == 0)
    assert (
        read_layers(folder)["fc.weight"]["quantization"]
        == "int8 weights per channel, activations per token"
    )


def test_int4_groups(tmp_path):
    weight, x = normal(300, 24), normal(1, 5, 300)
    groups = [rounded(weight[k : k + 128], 0, 7) for k in range(0, 300, 128)]
    assert (
        error(
            run(quantise(linear(weight), tmp_path, type_="int4"), x),
            x @ np.vstack(groups),
        )
        < INT4_TOLERANCE
    )


@pytest.mark.parametrize("observer", ["auto", "abs_max", "percentile", "kl", "mse"])
def test_observers_on_samples_of_different_lengths(observer, tmp_path):
    g = linear(normal(32, 16))
    flags = [
        *calibration(tmp_path, x=normal(9, 30, 32)),
        *calibration(tmp_path, "more", x=normal(4, 77, 32)),
    ]
    folder = quantise(
        g, tmp_path, *flags, "--quantize-rule", f"default={observer}/per_channel"
    )
    assert "calibrated" in read_layers(folder)["fc.weight"]["quantization"]
    x = normal(1, 6, 32).clip(-2, 2)
    assert error(run(folder, x), expect(g, x)) < 0.03
    # Unlike a scale per token, a calibrated one clips.
    assert error(run(folder, x * 100), expect(g, x * 100)) > 0.5


@pytest.mark.parametrize("calibrated", [False, True])
def test_outlier_channels(calibrated, tmp_path):
    """A norm makes three channels 100 times as large, and the weight undoes it."""
    g, gain = Graph(), np.ones(64, np.float32)
    gain[[3, 17, 40]] = 100
    x = g.LayerNormalization(g.input("x", ["n", 64]), gain, normal(64) * gain / 4)
    g.output(g.Add(*(g.MatMul(x, normal(64, 32) / gain[:, None]) for _ in range(2))))
    flags = calibration(tmp_path, x=normal(200, 64)) if calibrated else []
    data = normal(20, 64)
    assert error(run(quantise(g, tmp_path, *flags), data), expect(g, data)) < 0.03


def test_outlier_tokens_get_their_own_scales(tmp_path):
    g, x = linear(normal(32, 16)), normal(4, 100, 32)
    x[:, 0] *= 300
    folder = quantise(g, tmp_path, *calibration(tmp_path, x=x))
    assert "one scale is too coarse" in read_layers(folder)["fc.weight"]["quantization"]
    assert error(run(folder, x)[:, 1:], expect(g, x)[:, 1:]) < 0.03


@pytest.mark.parametrize("observer", ["auto", "abs_max", "kl"])
def test_degenerate_ranges(observer, tmp_path):
    """A silent input, a silent feature, and a mask at the lowest float."""
    g, weight = Graph(), normal(8, 4)
    weight[:, 1] = 0
    scores = g.MatMul(g.input("x", ["n", 8]), weight)
    g.output(g.Softmax(g.Add(scores, np.float32([0, 0, np.finfo(np.float32).min, 0]))))
    flags = "--quantize-rule", f"default={observer}/per_channel"
    folder = quantise(
        g, tmp_path, *calibration(tmp_path, x=np.zeros((3, 8), np.float32)), *flags
    )
    np.testing.assert_allclose(
        run(folder, np.zeros((1, 8), np.float32)), [[1 / 3, 1 / 3, 0, 1 / 3]], 1e-6
    )
    assert np.isfinite(run(folder, normal(5, 8))).all()


def test_tied_weights(tmp_path):
    g = Graph()
    x, shared, table = (
        g.input("x", ["n", 8]),
        g.weight("shared", normal(8, 8)),
        g.weight("table", normal(8, 8)),
    )
    y = g.MatMul(g.Tanh(g.MatMul(x, shared)), shared)
    g.output(g.Add(g.MatMul(y, table), g.Gather(table, [2])))
    folder, data = quantise(g, tmp_path), normal(4, 8)
    layers = read_layers(folder)
    assert layers.keys() == {"shared", "table"}
    assert layers["shared"]["quantization"].startswith("int8")
    assert layers["table"]["quantization"].startswith("none: it is tied")
    assert error(run(folder, data), expect(g, data)) < 0.05


@pytest.mark.parametrize(
    ("flags", "inputs", "message"),
    [
        (["--quantize", "int3"], None, "the choices are int8, int4, fp8"),
        ([], {"x": normal(1, 1, 8)}, "--calibration needs --quantize"),
        (["--quantize", "int8"], {"y": normal(1)}, "lacks the model's input 'x'"),
        (["--quantize", "int8"], {"x": normal(1, 1, 9)}, "cannot calibrate on"),
        (["--quantize", "int8"], {"x": normal(0, 1, 8)}, "has 0 samples"),
        (
            ["--quantize", "int8"],
            {"x": normal(1, 0, 8)},
            "saw no calibration data: fc.weight",
        ),
        (
            ["--quantize", "int8"],
            {"x": normal(1, 1, 8) * np.nan},
            "'fc.weight': calibration gave it a NaN",
        ),
        (
            ["--quantize", "int8", "--quantize-rule", "fc=none"],
            None,
            "no weight can be quantised",
        ),
    ],
)
def test_refusals(flags, inputs, message, tmp_path):
    flags = [*flags, *(calibration(tmp_path, **inputs) if inputs else [])]
    model = linear(normal(8, 4)).save(tmp_path)
    assert message in failure("sparse-compile", model, "-o", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def run_as_written(model, inputs):
    """Without the fusions of ONNX Runtime, whose integer kernels may saturate."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    return onnxruntime.InferenceSession(model, options).run(None, inputs)[0]


@pytest.mark.parametrize("type_", ["int8", "int4", "fp8"])
def test_export_keeps_the_mask_and_follows_tensorrt(type_, tmp_path):
    """The model is of opset 11, which has no scales per channel."""
    g = Graph(11)
    weights = {
        "conv": normal(8, 4, 3, 3) / 6,
        "fc": normal(288, 32) / 9,
        "head": normal(8, 32) / 4,
    }
    conv, fc, head = (g.weight(*entry) for entry in weights.items())
    x = g.Conv(g.input("x", ["n", 8, 6, 6]), conv, normal(8), pads=[1] * 4, group=2)
    x = g.Unsqueeze(g.Tanh(g.MatMul(g.Flatten(x), fc)), axes=[1])
    x = g.Gemm(g.ReduceMean(x, axes=[1], keepdims=0), head, normal(8), transB=1)
    g.output(g.Softmax(g.Reshape(g.Softmax(x), [-1, 2, 4])))
    data, exported = normal(50, 8, 6, 6), tmp_path / "exported.onnx"
    flags = ["--prune", "2:4", "--method=mask_1d", "--export-onnx", exported]
    if type_ != "int4":
        flags += calibration(tmp_path, x=data)
    folder = quantise(g, tmp_path, *flags, type_=type_)

    model = onnx.load(exported)
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info(*g.outputs, 1, ["n", 2, 4])
    )
    onnx.checker.check_model(model, full_check=True)
    run_onnxruntime(exported, {"x": data})
    assert error(run(folder, data), run_as_written(exported, {"x": data})) < 1e-2

    tensors = read_initializers(exported)
    for name, axis in {"conv": 1, "fc": 0, "head": 1}.items():
        stored = tensors.get(f"{name}_quantized", tensors.get(name)).astype(np.float32)
        assert np.all(stored[prune_by_magnitude(weights[name], axis) == 0] == 0)
        assert read_layers(folder)[name]["pattern"] == "2:4"
    quantisers = [n for n in model.graph.node if n.op_type.endswith("uantizeLinear")]
    assert len(quantisers) == (2 if type_ == "int4" else 9)
    for node in quantisers:
        scale, zero_point = tensors[node.input[1]], tensors[node.input[2]]
        assert np.all(scale > 0)
        assert not zero_point.astype(np.float32).any()
        assert zero_point.dtype not in (np.uint8, np.int32)

    again = compile_model(exported, tmp_path / "again")
    assert error(run(again, data), run(folder, data)) < 1e-2


def test_stages_can_be_replayed(tmp_path):
    flags = *calibration(tmp_path, x=normal(4, 9, 8)), "--keep-ir", tmp_path / "ir"
    quantise(linear(normal(8, 4)), tmp_path, *flags)
    (saved,) = (tmp_path / "ir").glob("*-calibrated.mlirbc")
    assert (
        "activations calibrated" in tool("sparse-opt", saved, "--asp-quantize").stdout
    )


# MiniLM


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """The model, calibration inputs, other inputs, and a score for their results."""
    sentences = (
        (Path(__file__).parent / "Inputs" / "sentences.txt").read_text().splitlines()
    )
    source, inputs = fetch_minilm("onnx/model.onnx"), tokenize(sentences[24:])
    original = pool(inputs, run_onnxruntime(source, inputs))

    def score(outputs):
        return (pool(inputs, outputs) * original).sum(axis=1).mean()

    return source, tokenize(sentences[:24]), inputs, score


def test_minilm_without_calibration(minilm, tmp_path):
    source, _, inputs, score = minilm
    folder = compile_model(source, tmp_path / "compiled", "--quantize", "int8")
    assert all(
        layer["quantization"].startswith("int8")
        for layer in read_layers(folder).values()
    )
    assert score(run_model(folder, inputs)) >= 0.99


@pytest.mark.long
def test_minilm_against_onnxruntime(minilm, tmp_path):
    source, samples, inputs, score = minilm
    exported, ours, theirs = tmp_path / "exported.onnx", {}, {}
    calibrated = [*calibration(tmp_path, **samples), "--export-onnx", exported]
    for name, flags in {"per token": [], "calibrated": calibrated}.items():
        folder = compile_model(source, tmp_path / name, "--quantize", "int8", *flags)
        ours[name] = score(run_model(folder, inputs))
    ours["exported"] = score({"last_hidden_state": run_as_written(exported, inputs)})

    # These are the settings that suit it best: only the products with weights,
    # and unsigned codes, whose kernels do not saturate.
    model = onnx.version_converter.convert_version(onnx.load(source), 13)
    onnx.save(model, tmp_path / "float.onnx")
    weights = {tensor.name for tensor in model.graph.initializer}
    unsigned = quantization.QuantType.QUInt8
    options = {
        "nodes_to_quantize": [
            n.name
            for n in model.graph.node
            if n.op_type == "MatMul" and n.input[1] in weights
        ],
        "op_types_to_quantize": ["MatMul"],
        "per_channel": True,
        "weight_type": unsigned,
    }
    for form, more in {"dynamic": {}, "QDQ": {"activation_type": unsigned}}.items():
        target = tmp_path / f"{form}.onnx"
        quantise_with_onnxruntime(
            tmp_path / "float.onnx", target, form, samples, **options, **more
        )
        theirs[form] = score(run_onnxruntime(target, inputs))
    print("mean cosines:", ours, "ONNX Runtime:", theirs)
    assert min(ours.values()) >= max(0.99, *theirs.values())
