"""Times every pass on a small and a large module, to show that it is linear.

The modules repeat one block of tiny layers, each with weights of its own. Growth
is the exponent of the time in the number of blocks: 1 is linear and 2 quadratic.
Upstream passes that our pipelines run are listed too.
"""

import argparse
import math
import re
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .runners import execute

WIDTH, TOKENS = 8, 4
# The large module has this many times the blocks of the small one.
RATIO = 8
# Equal layers share a kernel, so one block in this many has layers of its own.
DISTINCT_EVERY = 32
ROW = "{:<10}{:<36}{:>9}{:>9}{:>9}{:>9}{:>8}  {}"

RAISE = "asp-raise-matmuls,asp-raise-layers"
PRUNE = f"{RAISE},asp-prune"
BACKWARD = "asp-append-backward{loss=mse},asp-append-optimizer{optimizer=adamw}"
# For each scenario: the passes that prepare the module, and those that are timed.
SCENARIOS = {
    "prune": (
        "",
        f"{RAISE},asp-exclude{{params=*.out}},asp-prune,"
        "asp-check-patterns,convert-asp-to-linalg,asp-raise-matmuls,"
        "asp-detect-patterns",
    ),
    "quantize": (
        RAISE,
        "asp-quantize{type=int8},convert-asp-to-linalg,asp-raise-matmuls,asp-fold-qdq",
    ),
    "permute": (RAISE, "asp-permute-channels"),
    "spqr": (RAISE, "asp-quantize-spqr"),
    "observe": (RAISE, "asp-insert-observers{type=int8}"),
    "simulate": (
        RAISE,
        "asp-insert-fake-quant,asp-record-output-scales,asp-hold-scales{entry=main}",
    ),
    "freeze": (
        f"{RAISE},asp-insert-fake-quant{{activations=abs_max}}",
        "asp-freeze-quant",
    ),
    "train": (PRUNE, f"{BACKWARD},asp-insert-masks,asp-verify-masks"),
    "cpu": (PRUNE, "asp-lower-to-cpu"),
    "cpu-train": (f"{PRUNE},{BACKWARD},asp-insert-masks", "asp-lower-to-cpu"),
    "gpu": (PRUNE, "asp-lower-to-gpu{precision=f16}"),
}


@dataclass
class Timing:
    ops: int
    changed: bool = False
    seconds: float = 0


class Network:
    """Blocks of a convolution, batch norm, attention and a feed-forward layer."""

    def __init__(self, blocks: int) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.image = self.constant(np.array([0, TOKENS, 2, 4]))
        self.tokens = self.constant(np.array([0, TOKENS, WIDTH]))
        self.output = "x"
        for block in range(blocks):
            self.output = self.add_block(self.output, block)

    def constant(self, value: np.ndarray, name: str = "") -> str:
        name = name or f"constant{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(value, name))
        return name

    def weight(self, *shape: int, name: str = "") -> str:
        return self.constant(self.random.uniform(0.1, 1, shape).astype("f"), name)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def add_block(self, x: str, block: int) -> str:
        add, weight = self.add, self.weight

        def linear(x: str, name: str) -> str:
            matrix = weight(WIDTH, WIDTH, name=f"block{block}.{name}")
            return add("Add", add("MatMul", x, matrix), weight(WIDTH))

        y = add("Reshape", x, self.image)
        y = add("Conv", y, weight(TOKENS, TOKENS, 3, 3), pads=[1] * 4)
        y = add("BatchNormalization", y, *(weight(TOKENS) for _ in range(4)))
        y = add("Reshape", add("Relu", y), self.tokens)
        keys = add("Transpose", y, perm=[0, 2, 1])
        shares = add("Softmax", add("MatMul", linear(y, "query"), keys))
        x = add("Add", x, linear(add("MatMul", shares, y), "out"))
        x = add("LayerNormalization", x, weight(WIDTH), weight(WIDTH))
        y = add("Erf", linear(x, "up"))
        if block % DISTINCT_EVERY == 0:
            y = add("Pow", add("LeakyRelu", y, alpha=1 / (block + 2)), weight(WIDTH))
        return add("Add", x, linear(y, "down"))

    def save(self, folder: Path) -> Path:
        x, y = (
            helper.make_tensor_value_info(
                name, onnx.TensorProto.FLOAT, ["batch", TOKENS, WIDTH]
            )
            for name in ("x", self.output)
        )
        graph = helper.make_graph(self.nodes, "blocks", [x], [y], self.weights)
        source, imported = folder / "blocks.onnx", folder / "blocks.mlirbc"
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), source)
        flags = ["--import-onnx", "--emit-bytecode"]
        execute(["sparse-translate", *flags, source, "-o", imported])
        return imported


def measure(scenario: str, blocks: int) -> dict[str, Timing]:
    """A pass that runs more than once has its total time and its first input."""
    with tempfile.TemporaryDirectory() as folder:
        module = Network(blocks).save(Path(folder))
        text, _ = execute(["pass-times", module, *SCENARIOS[scenario]])
    timings: dict[str, Timing] = {}
    for name, ops, changed, seconds in map(str.split, text.splitlines()):
        timing = timings.setdefault(name, Timing(int(ops)))
        timing.changed |= changed == "1"
        timing.seconds += float(seconds)
    return timings


def count_blocks(scenario: str, ops: int) -> int:
    """The blocks that give each of our passes at least `ops` ops."""
    few, more = (measure(scenario, blocks) for blocks in (2, 4))
    added = min(more[name].ops - few[name].ops for name in few if "asp-" in name)
    return math.ceil(2 * ops / added)


def list_passes() -> set[str]:
    listing = execute(["sparse-opt", "--list-passes"])[0].split("Pipelines")[0]
    return set(re.findall(r"--([\w-]*asp-[\w-]+)", listing))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-passes", description=__doc__)
    parser.add_argument("globs", nargs="*", default=["*"], metavar="GLOB")
    parser.add_argument("--ops", type=int, default=100_000, help="the large size")
    parser.add_argument("--list", action="store_true", help="list the scenarios")
    options = parser.parse_args()
    chosen = [s for s in SCENARIOS if any(fnmatch(s, g) for g in options.globs)]
    if options.list or not chosen:
        print(*SCENARIOS, sep="\n")
        parser.exit(not options.list)

    print(ROW.format("scenario", "pass", "ops", "ms", "ops", "ms", "growth", ""))
    timed: set[str] = set()
    for scenario in chosen:
        blocks = math.ceil(count_blocks(scenario, options.ops) / RATIO)
        few, many = (measure(scenario, size) for size in (blocks, blocks * RATIO))
        for name, large in many.items():
            small = few[name]
            growth = math.log(large.seconds / small.seconds, RATIO)
            cells = [round(x) for t in (small, large) for x in (t.ops, t.seconds * 1e3)]
            note = "" if large.changed else "changes nothing"
            print(ROW.format(scenario, name, *cells, f"{growth:.2f}", note))
        timed.update(many)

    if len(chosen) == len(SCENARIOS):
        print("not timed:", ", ".join(sorted(list_passes() - timed)) or "none")


if __name__ == "__main__":
    main()
