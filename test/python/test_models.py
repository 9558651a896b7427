"""Whole models, as PyTorch exports them, against ONNX Runtime.

The exports need torch, transformers and onnxscript, in this Python or in the one
that `--torch-python` names. They are kept in the build folder.
"""

import hashlib
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from conftest import BUILD
from gpu_harness import on_each_device
from harness import compile_model, error, read_layers, run_model, run_onnxruntime, tool
from onnx_graph import Graph

pytestmark = pytest.mark.long

SCRIPT = Path(__file__).parent / "Inputs" / "export_model.py"
TRANSFORMERS = ["bert", "distilbert", "roberta", "gpt2", "llama", "vit"]
SMALL = [*TRANSFORMERS, "resnet_basic", "resnet_bottleneck"]
EXPORTERS = ["script", "dynamo"]
SIZES = [
    {"batch": 2, "sequence": 7, "past": 4, "height": 40, "width": 33},
    {"batch": 1, "sequence": 1, "past": 19, "height": 32, "width": 32},
    {"batch": 3, "sequence": 34, "past": 0, "height": 17, "width": 72},
]


@pytest.fixture(scope="session")
def export(pytestconfig):
    python = pytestconfig.getoption("--torch-python")
    folder = BUILD / "exports" / hashlib.sha256(SCRIPT.read_bytes()).hexdigest()[:12]

    def get(name):
        path = folder / f"{name}.onnx"
        if not path.exists():
            probe = [python, "-c", "import onnxscript, torch, transformers"]
            if subprocess.run(probe, capture_output=True, check=False).returncode:
                pytest.skip("needs torch, transformers and onnxscript")
            folder.mkdir(parents=True, exist_ok=True)
            tool(python, SCRIPT, folder, name)
        return path

    return get


def draw_inputs(model, sizes):
    """Random inputs, in which the last sample starts with padding."""
    rng = np.random.default_rng(0)
    ports = onnx.load(model, load_external_data=False).graph.input
    past = sizes["past"] if any("past" in port.name for port in ports) else 0
    batch, sequence = sizes["batch"], sizes["sequence"]
    mask = np.ones((batch, past + sequence), np.int64)
    mask[-1, :2] = mask.shape[1] <= 2
    text = {
        "input_ids": rng.integers(3, 96, (batch, sequence)),
        "attention_mask": mask,
        "position_ids": np.tile(past + np.arange(sequence), (batch, 1)),
    }

    def draw(port):
        if port.name in text:
            return text[port.name]
        kind = port.type.tensor_type
        shape = [dim.dim_value or sizes[dim.dim_param] for dim in kind.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        return rng.standard_normal(shape).astype(dtype)

    return {port.name: draw(port) for port in ports}


def compile_with_oracle(model, folder, *flags):
    oracle = folder / "exported.onnx"
    outputs = ["--export-onnx", oracle, "--keep-ir", folder / "ir"]
    return compile_model(model, folder / "compiled", *outputs, *flags), oracle


def compare(compiled, oracle, all_sizes, tolerance, *device):
    for sizes in all_sizes:
        inputs = draw_inputs(oracle, sizes)
        actual = run_model(compiled, inputs, *device)
        for name, expected in run_onnxruntime(oracle, inputs).items():
            assert error(actual[name], expected) < tolerance, (name, sizes)


def generate(step, inputs, count):
    """Decodes greedily with a key-value cache, and gives the new tokens."""
    inputs, tokens = dict(inputs), []
    for _ in range(count):
        outputs = step(inputs)
        tokens.append(outputs.pop("output")[:, -1:].argmax(-1))
        inputs |= {name.replace("present", "past"): v for name, v in outputs.items()}
        inputs["input_ids"] = tokens[-1]
        inputs["position_ids"] = inputs["position_ids"][:, -1:] + 1
        inputs["attention_mask"] = np.pad(
            inputs["attention_mask"], [(0, 0), (0, 1)], constant_values=1
        )
    return np.concatenate(tokens, 1)


def compare_tokens(compiled, oracle, inputs, count):
    np.testing.assert_array_equal(
        generate(lambda x: run_model(compiled, x), inputs, count),
        generate(lambda x: run_onnxruntime(oracle, x), inputs, count),
    )


@pytest.mark.parametrize("flags", [[], ["--prune", "2:4"]], ids=["dense", "pruned"])
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", SMALL)
def test_two_blocks(export, tmp_path, name, exporter, flags):
    model = export(f"{name}-{exporter}")
    compiled, oracle = compile_with_oracle(model, tmp_path, *flags)
    compare(compiled, oracle if flags else model, SIZES, 1e-4)
    if name in ["gpt2", "llama"]:
        compare_tokens(compiled, oracle, draw_inputs(model, SIZES[2]), 6)
    if name in TRANSFORMERS:
        raised = next((tmp_path / "ir").glob("*raised.mlir")).read_text()
        assert raised.count("asp.attention") == 2
        assert raised.count("asp.norm") == 5
    if flags:
        # Only a first convolution, a tied head and rotary angles may stay dense.
        layers = read_layers(compiled).values()
        for layer in layers:
            allowed = "fewer input channels|tied|transformed|shorter than a group"
            assert layer["sparse_kernel"] or re.search(allowed, layer["reason"]), layer
        assert sum(not layer["sparse_kernel"] for layer in layers) <= 2


@on_each_device
@pytest.mark.parametrize("name", SMALL)
def test_two_blocks_on_a_gpu(export, tmp_path, name, device):
    flags = ["--prune", "2:4", "--target", "sm_80", "--precision", "f16"]
    compiled, oracle = compile_with_oracle(export(f"{name}-script"), tmp_path, *flags)
    compare(compiled, oracle, SIZES[:1], 1e-2, *device)


def test_pretrained_resnet(export, tmp_path):
    model = export("resnet50-script")
    compiled, oracle = compile_with_oracle(model, tmp_path, "--prune", "2:4")
    compare(compiled, oracle, [SIZES[1] | {"height": 224, "width": 224}], 1e-4)


def test_pretrained_decoder(export, tmp_path):
    model = export("smollm2-script")
    compiled = compile_model(model, tmp_path / "compiled")
    compare(compiled, model, SIZES[:1], 1e-4)
    inputs = draw_inputs(model, {"batch": 1, "sequence": 5, "past": 0})
    # "The capital of France is"
    inputs["input_ids"][:] = [504, 3575, 282, 4649, 314]
    inputs["attention_mask"][:] = 1
    compare_tokens(compiled, model, inputs, 4)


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
