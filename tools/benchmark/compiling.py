"""Times compiling and loading, and shows how both grow with a model."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

from .models import get_model, make_inputs
from .runners import Command, Tensors, execute

ROW = "{:<16}{:<8}{:>13}{:>9}{:>8}{:>10}{:>10}{:>11}{:>8}"
HEADINGS = (
    *("model", "pattern", "weights MiB", "compile", "CPU", "s per GiB"),
    *("peak MiB", "/ weights", "load"),
)
LEGEND = """
compile  wall-clock time, with the model's file in the page cache
load     a whole sparse-run on one token: it starts, loads, runs once and exits"""

WIDTH, HEADS, VOCABULARY = 768, 12, 30522
# So many of these blocks weigh as much as BERT-base without its embeddings.
BASE_BLOCKS = 12


class Generator:
    """Writes an encoder of BERT-base's width, with its weights in a second file."""

    def __init__(self, path: Path) -> None:
        self.path, self.data = path, path.with_suffix(".data")
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def add_weight(self, *shape: int) -> str:
        values = (self.random.random(shape, np.float32) - 0.5) / 20
        tensor = TensorProto(
            name=f"w{len(self.tensors)}",
            dims=shape,
            data_type=TensorProto.FLOAT,
            data_location=TensorProto.EXTERNAL,
        )
        with self.data.open("ab") as file:
            place = {"offset": file.tell(), "length": values.nbytes}
            values.tofile(file)
        for key, value in ({"location": self.data.name} | place).items():
            tensor.external_data.add(key=key, value=str(value))
        self.tensors.append(tensor)
        return tensor.name

    def reshape(self, x: str, *features: int) -> str:
        shape = numpy_helper.from_array(np.array([0, 0, *features]))
        return self.add("Reshape", x, self.add("Constant", value=shape))

    def project(self, x: str, inputs: int = WIDTH, outputs: int = WIDTH) -> str:
        product = self.add("MatMul", x, self.add_weight(inputs, outputs))
        return self.add("Add", product, self.add_weight(outputs))

    def add_and_normalize(self, x: str, y: str) -> str:
        parameters = self.add_weight(WIDTH), self.add_weight(WIDTH)
        return self.add("LayerNormalization", self.add("Add", x, y), *parameters)

    def add_block(self, x: str) -> str:
        query, key, value = (
            self.add("Transpose", self.reshape(self.project(x), HEADS, -1), perm=order)
            for order in [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)]
        )
        scores = self.add("Softmax", self.add("MatMul", query, key))
        y = self.add("Transpose", self.add("MatMul", scores, value), perm=(0, 2, 1, 3))
        x = self.add_and_normalize(x, self.project(self.reshape(y, WIDTH)))
        y = self.add("Gelu", self.project(x, outputs=4 * WIDTH))
        return self.add_and_normalize(x, self.project(y, inputs=4 * WIDTH))

    def write(self, scale: int) -> Path:
        """The model has `scale` times the blocks and the embeddings of BERT-base."""
        x = self.add("Gather", self.add_weight(scale * VOCABULARY, WIDTH), "input_ids")
        for _ in range(scale * BASE_BLOCKS):
            x = self.add_block(x)
        ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["b", "s"])
        output = onnx.ValueInfoProto(name=x)
        graph = helper.make_graph(self.nodes, "encoder", [ids], [output], self.tensors)
        opsets = [helper.make_opsetid("", 20)]
        onnx.save(helper.make_model(graph, opset_imports=opsets), self.path)
        return self.path


def time_command(command: Command) -> tuple[float, float, float]:
    """Returns the wall-clock and processor seconds, and the peak MiB."""
    before = os.times()
    start = time.perf_counter()
    _, peak_mib = execute(command)
    seconds, after = time.perf_counter() - start, os.times()
    return seconds, sum(after[2:4]) - sum(before[2:4]), peak_mib


def measure(name: str, model: Path, inputs: Tensors, pattern: str) -> None:
    mib = sum(file.stat().st_size for file in model.parent.glob("model.*")) / 2**20
    with tempfile.TemporaryDirectory() as scratch:
        compiled, source = Path(scratch, "compiled"), Path(scratch, "inputs")
        flags = [] if pattern == "dense" else ["--prune", pattern]
        seconds, processor, peak = time_command(
            ["sparse-compile", model, "-o", compiled, *flags]
        )
        save_file(inputs, source)
        files: Command = ["--input", source, "--output", Path(scratch, "outputs")]
        load = statistics.median(
            time_command(["sparse-run", compiled, *files])[0] for _ in range(3)
        )
    cells = (
        *(name, pattern, f"{mib:.0f}", f"{seconds:.1f} s", f"{processor:.1f} s"),
        *(f"{seconds / mib * 1024:.1f}", f"{peak:.0f}", f"{peak / mib:.2f}"),
    )
    print(ROW.format(*cells, f"{load:.2f} s"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-compile", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="*", default=["bert-base"], metavar="NAME")
    add(
        "--scales",
        type=int,
        nargs="*",
        default=[1, 10],
        metavar="N",
        help="sizes of the generated model, in multiples of BERT-base",
    )
    add("--patterns", nargs="+", default=["2:4", "dense"], metavar="N:M")
    options = parser.parse_args()

    print(ROW.format(*HEADINGS))
    for name in options.models:
        model = get_model(name)
        inputs = make_inputs(model, np.random.default_rng(0), 1, 1)
        for pattern in options.patterns:
            measure(name, model, inputs, pattern)
    for scale in options.scales:
        with tempfile.TemporaryDirectory() as folder:
            model = Generator(Path(folder, "model.onnx")).write(scale)
            inputs = {"input_ids": np.ones((1, 1), np.int64)}
            for pattern in options.patterns:
                measure(f"generated {scale}x", model, inputs, pattern)
    print(LEGEND)


if __name__ == "__main__":
    main()
