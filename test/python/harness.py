"""Compiles and runs models through the command-line tools."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes  # noqa: F401  Lets safetensors hold bfloat16 arrays.
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import load_file, save_file

from conftest import SANITIZED

needs_ptxas = pytest.mark.skipif(
    not shutil.which("ptxas") and not shutil.which("/usr/local/cuda/bin/ptxas"),
    reason="ptxas is not installed",
)
without_sanitizer = pytest.mark.skipif(
    SANITIZED, reason="ASan changes how programs link and use memory"
)


def tool(*command, status=0):
    """Runs a command, which must exit with `status`."""
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, check=False
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def failure(*command):
    """Runs a command that must fail cleanly, and returns its message."""
    return tool(*command, status=1).stderr


def compile_model(model, folder, *flags):
    """Compiles the file `model` into `folder`, and returns the folder."""
    tool("sparse-compile", model, "-o", folder, *flags)
    return Path(folder)


def compile_mlir(text, directory, *flags):
    """Compiles IR into a new folder in `directory`, and returns the folder."""
    scratch = Path(tempfile.mkdtemp(dir=directory))
    (scratch / "model.mlir").write_text(text)
    return compile_model(scratch / "model.mlir", scratch / "compiled", *flags)


def run_model(folder, inputs, *flags):
    """Runs a compiled model on arrays by name, and returns arrays by name."""
    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch, "input"), Path(scratch, "output")
        save_file({k: np.asarray(v, order="C") for k, v in inputs.items()}, source)
        tool("sparse-run", folder, "--input", source, "--output", result, *flags)
        return load_file(result)


def snapshot(folder):
    """Everything under `folder`, with the contents of files."""
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def as_port(array):
    """An array as a model takes it: elements of at most 8 bits get a byte each."""
    if array.dtype.itemsize > 1 or array.dtype.type.__module__ == "numpy":
        return array
    if "int" in array.dtype.name:
        return array.astype(np.uint8 if "uint" in array.dtype.name else np.int8)
    return array.view(np.uint8)


def read_layers(folder):
    """The entries of a compiled model's layer report, by name."""
    report = json.loads(Path(folder, "report.json").read_text())
    return {layer["name"]: layer for layer in report["layers"]}


def run_onnxruntime(model, inputs):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def save_onnx(path, nodes, inputs, outputs, weights, opset=17):
    """Saves a graph. Inputs and outputs map names to (dtype, shape)."""

    def describe(ports):
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
            )
            for name, (dtype, shape) in ports.items()
        ]

    tensors = [numpy_helper.from_array(v, name) for name, v in weights.items()]
    graph = helper.make_graph(
        nodes, "graph", describe(inputs), describe(outputs), tensors
    )
    opsets = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return Path(path)


def read_initializers(model):
    graph = onnx.load(model).graph
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def dense_literal(array):
    """The MLIR attribute for an array, without its type."""
    return f'dense<"0x{np.ascontiguousarray(array).tobytes().hex()}">'


def prune_by_magnitude(weight, axis, kept=2, group=4):
    """Keeps the largest of each group along `axis`; the later one wins a tie."""
    moved = np.moveaxis(weight, axis, -1)
    groups = moved.reshape(-1, group).copy()
    order = np.argsort(np.abs(groups), axis=1, kind="stable")
    np.put_along_axis(groups, order[:, : group - kept], 0, axis=1)
    return np.moveaxis(groups.reshape(moved.shape), -1, axis)


def error(actual, expected):
    """max|actual - expected| / max|expected|"""
    assert actual.shape == expected.shape
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    return np.abs(actual - expected).max() / np.abs(expected).max()
