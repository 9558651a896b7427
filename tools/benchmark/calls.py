"""Times what a call through C or Python costs beyond its kernels.

The kernels are tiny, so that their noise does not hide the rest.
"""

import argparse
import statistics
import tempfile
import timeit
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

import sparse_opt

from .runners import Tensors, execute

WIDTH = 16
# The numbers of inputs and outputs, and the rows of each input. One row is read.
CASES = {
    "1 input, 1 output": (1, 1, 1),
    "3 inputs, 2 outputs": (3, 2, 1),
    "an input of 16 MiB": (1, 1, 1 << 18),
}
ROW = "{:<22}{:>9}{:>8}{:>8}{:>9}{:>14}"
LEGEND = """
All are median microseconds on one thread. 'kernels' is their sum under --profile.
C, NumPy and PyTorch are a whole call less that. ONNX Runtime is its whole call."""


def write_model(path: Path, inputs: Tensors, num_outputs: int) -> None:
    random = np.random.default_rng(0)
    outputs = [f"y{index}" for index in range(num_outputs)]
    constants = {"first": np.array([0]), "second": np.array([1])} | {
        f"{y}.weight": random.standard_normal((WIDTH, WIDTH), np.float32)
        for y in outputs
    }
    nodes = [
        helper.make_node("Sum", list(inputs), ["sum"]),
        helper.make_node("Slice", ["sum", "first", "second"], ["row"]),
        *(helper.make_node("MatMul", ["row", f"{y}.weight"], [y]) for y in outputs),
    ]
    describe, real = helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        nodes,
        "calls",
        [describe(name, real, array.shape) for name, array in inputs.items()],
        [describe(name, real, [1, WIDTH]) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), path)


def time_kernels(compiled: Path, inputs: Tensors) -> float:
    source, result = compiled.with_name("input"), compiled.with_name("output")
    save_file(inputs, source)
    files: list[str | Path] = [compiled, "--input", source, "--output", result]
    text, _ = execute(
        ["sparse-run", *files, "--threads=1", "--repeat=999", "--profile"]
    )
    return 1000 * sum(float(row.split()[0]) for row in text.splitlines() if "%" in row)


def time_call(call: Callable[[], object]) -> float:
    return 1e4 * statistics.median(timeit.repeat(call, number=100, repeat=101))


def measure(folder: Path, num_inputs: int, num_outputs: int, rows: int) -> list[str]:
    random = np.random.default_rng(1)
    inputs: Tensors = {
        f"x{index}": random.standard_normal((rows, WIDTH), np.float32)
        for index in range(num_inputs)
    }
    source, pruned, compiled = (folder / n for n in ("a.onnx", "b.onnx", "compiled"))
    write_model(source, inputs, num_outputs)
    model = sparse_opt.compile(
        source, output=compiled, prune="2:4", export_onnx=pruned, threads=1
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer = onnxruntime.InferenceSession(pruned, options)
    np.testing.assert_allclose(
        list(model(**inputs).values()), peer.run(None, inputs), atol=1e-4
    )

    calls = [
        float(execute(["call-time", compiled])[0]),
        time_call(lambda: model(**inputs)),
    ]
    if find_spec("torch"):
        tensors = {k: import_module("torch").from_numpy(v) for k, v in inputs.items()}
        calls.append(time_call(lambda: model(**tensors)))
    kernels = time_kernels(compiled, inputs)
    cells = [f"{call - kernels:+.1f}" for call in calls] + ["skipped"]
    peer_time = time_call(lambda: peer.run(None, inputs)) if rows == 1 else None
    return [f"{kernels:.1f}", *cells[:3], f"{peer_time:.1f}" if peer_time else "-"]


def main() -> None:
    argparse.ArgumentParser(prog="./dev bench-calls", description=__doc__).parse_args()
    print(ROW.format("model", "kernels", "C", "NumPy", "PyTorch", "ONNX Runtime"))
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            print(ROW.format(name, *measure(Path(folder), *case)))
    print(LEGEND)


if __name__ == "__main__":
    main()
