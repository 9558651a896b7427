"""Whole models, as PyTorch exports them, against ONNX Runtime."""

import re
import shutil
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmark.models import export_missing, get_label, get_model, make_inputs
from dev.common import TRANSFORMERS
from gpu_harness import on_each_device
from harness import compile_model, error, read_layers, run_model, run_onnxruntime
from onnx_graph import Graph

pytestmark = pytest.mark.long
needs_exporters = pytest.mark.skipif(
    not TRANSFORMERS.exists(), reason="needs the exporters of ./dev test --long"
)

DECODERS = ["gpt2", "smollm2"]
RESNETS = ["resnet18", "resnet50"]
MODELS = ["bert-base", "distilbert", "roberta", "vit", *DECODERS, *RESNETS]
TINY = [(name, exporter) for name in MODELS for exporter in ["script", "dynamo"]]
# From opset 23 on, attention, rotary embeddings and RMS norms are operators.
TINY += [("bert-base", "dynamo-23"), ("smollm2", "dynamo-23")]
# Batch, length and cached tokens.
TEXT_SIZES = [(2, 7, 4), (1, 1, 19), (1, 34, 0)]
IMAGE_SIZES = [(2, 33, 0), (1, 64, 0)]

dense_and_pruned = pytest.mark.parametrize(
    "flags", [[], ["--prune", "2:4"]], ids=["dense", "pruned"]
)


@pytest.fixture(scope="module")
def export_tiny():
    export_missing(*(get_label(f"tiny-{name}", exporter) for name, exporter in TINY))


@pytest.fixture
def folder(tmp_path):
    """Pytest would keep gigabytes of weights."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def get_cache(outputs):
    return {k.replace("present", "past"): v for k, v in outputs.items() if "." in k}


def draw_inputs(name, model, oracle):
    """Inputs of several shapes, in which the last sample starts with padding."""
    rng = np.random.default_rng(0)
    for batch, length, past in IMAGE_SIZES if name in ["vit", *RESNETS] else TEXT_SIZES:
        inputs = make_inputs(model, rng, batch, length, past)
        if "attention_mask" in inputs and batch > 1:
            inputs["attention_mask"][-1, :2] = 0
        if name in DECODERS and past:
            # A random cache makes a trained model amplify rounding a hundredfold.
            earlier = make_inputs(model, rng, batch, past)
            earlier["attention_mask"] = inputs["attention_mask"][:, :past]
            inputs |= get_cache(oracle(earlier))
        if name in RESNETS:
            inputs["pixel_values"] = inputs["pixel_values"][:, :, : length - batch // 2]
        yield inputs


def compile_with_oracle(model, folder, *flags):
    """Gives the compiled folder, and ONNX Runtime's function on the same weights."""
    oracle = model
    if "--prune" in flags:
        oracle = folder / "exported.onnx"
        flags = [*flags, "--export-onnx", oracle]
    compiled = compile_model(model, folder / "compiled", *flags)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = type(options.graph_optimization_level)(0)
    session = onnxruntime.InferenceSession(oracle, options)
    names = [output.name for output in session.get_outputs()]
    return compiled, lambda x: dict(zip(names, session.run(names, x), strict=True))


def compare(ours, oracle, inputs, tolerance):
    actual = ours(inputs)
    for name, expected in oracle(inputs).items():
        assert error(actual[name], expected) < tolerance, (name, expected.shape)


def generate(step, inputs, count):
    """Decodes greedily with a key-value cache, and gives the new tokens."""
    inputs, tokens = dict(inputs), []
    for _ in range(count):
        outputs = step(inputs)
        tokens.append(outputs["output"][:, -1:].argmax(-1))
        inputs |= get_cache(outputs)
        inputs["input_ids"] = tokens[-1]
        inputs["position_ids"] = inputs["position_ids"][:, -1:] + 1
        inputs["attention_mask"] = np.pad(
            inputs["attention_mask"], [(0, 0), (0, 1)], constant_values=1
        )
    return np.concatenate(tokens, 1)


def check_on_the_cpu(name, model, folder, *flags):
    compiled, oracle = compile_with_oracle(model, folder, *flags)
    ours = partial(run_model, compiled)
    for inputs in draw_inputs(name, model, oracle):
        compare(ours, oracle, inputs, 1e-4)
    if name in DECODERS:
        prompt = make_inputs(model, np.random.default_rng(1), 1, 5)
        np.testing.assert_array_equal(
            generate(ours, prompt, 4), generate(oracle, prompt, 4)
        )
    if "--prune" in flags:
        # Only a first convolution, a tied head and rotary angles may stay dense.
        layers = read_layers(compiled).values()
        for layer in layers:
            allowed = "fewer input channels|tied|transformed|shorter than a group"
            assert layer["sparse_kernel"] or re.search(allowed, layer["reason"]), layer
        assert sum(not layer["sparse_kernel"] for layer in layers) <= 2


@needs_exporters
@dense_and_pruned
@pytest.mark.parametrize(("name", "exporter"), TINY)
def test_two_blocks(export_tiny, folder, name, exporter, flags):
    model = get_model(f"tiny-{name}", exporter)
    check_on_the_cpu(name, model, folder, *flags, "--keep-ir", folder / "ir")
    if name not in RESNETS:
        raised = next((folder / "ir").glob("*raised.mlir")).read_text()
        assert raised.count("asp.attention") == 2
        assert raised.count("asp.norm") == 5


@needs_exporters
@on_each_device
@pytest.mark.parametrize(("name", "exporter"), TINY)
def test_two_blocks_on_a_gpu(export_tiny, folder, name, exporter, device):
    flags = ["--prune", "2:4", "--target", "sm_80", "--precision", "f16"]
    model = get_model(f"tiny-{name}", exporter)
    compiled, oracle = compile_with_oracle(model, folder, *flags)
    inputs = next(draw_inputs(name, model, oracle))
    compare(lambda x: run_model(compiled, x, *device), oracle, inputs, 1e-2)


@needs_exporters
@dense_and_pruned
@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize("name", MODELS)
def test_pretrained(folder, name, exporter, flags):
    check_on_the_cpu(name, get_model(name, exporter), folder, *flags)


def test_model_over_two_gigabytes(tmp_path):
    """The table's file has holes, and its last rows lie beyond 2 GB."""
    rows, width = 2**19 + 8, 1024
    rng = np.random.default_rng(0)
    last = rng.standard_normal((4, width), np.float32)
    with (tmp_path / "table").open("wb") as file:
        file.seek((rows - len(last)) * width * 4)
        file.write(last.tobytes())
    table = onnx.TensorProto(name="table", dims=[rows, width], data_type=1)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")

    g = Graph()
    embedded = g.Gather("table", g.input("ids", ["n"], np.int64))
    y = g.MatMul(embedded, rng.standard_normal((width, 8), np.float32))
    model = g.output(y).model()
    model.graph.initializer.append(table)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    exported, inputs = tmp_path / "pruned.onnx", {"ids": np.array([-1, 0, rows - 3])}
    flags = ["--prune", "2:4", "--export-onnx", exported]
    compiled = compile_model(tmp_path / "model.onnx", tmp_path / "compiled", *flags)
    assert (
        error(run_model(compiled, inputs)[y], run_onnxruntime(exported, inputs)[y])
        < 1e-5
    )
    for path in [tmp_path / "pruned.onnx.data", compiled / "weights.safetensors"]:
        assert path.stat().st_size > 2**31
        path.unlink()
