"""Times each 2:4 mask method on a 4096x4096 weight beside Paddle ASP's.

Our time is that of the whole pruning pass. Paddle's functions treat each group
alike and take minutes, so they are timed on some rows and scaled to all.
"""

import argparse
import re
import subprocess
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .runners import execute

WIDTH, PEER_ROWS = 4096, 128
METHODS = ("mask_1d", "mask_2d_greedy", "mask_2d_best")
ROW = "{:<16}{:>10}{:>12}{:>10}"


def write_layer(weight: np.ndarray, folder: Path) -> Path:
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, WIDTH])
        for name in "xy"
    )
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph(
        [node], "layer", [x], [y], [numpy_helper.from_array(weight, "w")]
    )
    source, imported = folder / "layer.onnx", folder / "layer.mlirbc"
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), source)
    flags = ["--import-onnx", "--emit-bytecode"]
    execute(["sparse-translate", *flags, source, "-o", imported])
    return imported


def time_ours(layer: Path, method: str) -> float:
    passes = ["--asp-raise-matmuls", f"--asp-prune=method={method}"]
    command = ["sparse-opt", str(layer), *passes, "--mlir-timing", "--emit-bytecode"]
    report = subprocess.run(command, capture_output=True, check=True).stderr.decode()
    return float(re.findall(r"([\d.]+) \( *[\d.]+%\) +PrunePass", report)[0])


def time_paddle(weight: np.ndarray, method: str) -> float:
    get_mask = getattr(import_module("paddle.incubate.asp.utils"), f"get_{method}")
    get_mask(weight[:4], 2, 4)  # Fills its table of patterns.
    start = time.perf_counter()
    get_mask(weight[:PEER_ROWS], 2, 4)
    return (time.perf_counter() - start) * WIDTH / PEER_ROWS


def main() -> None:
    argparse.ArgumentParser(prog="./dev bench-masks", description=__doc__).parse_args()
    weight = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32)
    print(ROW.format("method", "ours s", "Paddle s", "speed-up"))
    with tempfile.TemporaryDirectory() as folder:
        layer = write_layer(weight, Path(folder))
        for method in METHODS:
            ours = min(time_ours(layer, method) for _ in range(3))
            peer = time_paddle(weight, method)
            cells = f"{ours:.3f}", f"{peer:.1f}", f"{peer / ours:.0f}x"
            print(ROW.format(method, *cells))


if __name__ == "__main__":
    main()
