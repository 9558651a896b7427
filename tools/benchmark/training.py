"""Times AdamW steps under 2-D 2:4 masks beside PyTorch and Paddle ASP."""

import argparse
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

from .runners import TOLERANCE, Command, Tensors, execute
from .training_peer import MLP_LAYERS
from .workloads import fetch_minilm

PEER: Command = [sys.executable, Path(__file__).with_name("training_peer.py")]
PRUNE = ["--prune=2:4", "--method=mask_2d_best"]
ROW = "{:<16}{:<22}{:>10}{:>12}{:>10}{:>10}"
LEGEND = """
over ours  that side's time over that of sparse-train with 2:4 masks
MiB        peak resident memory of the whole process, which for us also compiles
idle MiB   the part of that which it takes just to start and load its libraries
masked     a dense model whose every parameter has a mask, as under --schedule"""


@dataclass
class Task:
    model: Path
    data: Tensors
    batch: int
    peers: list[str]


def make_mlp(folder: Path, steps: int, random: np.random.Generator) -> Task:
    width, batch, last = 4096, 256, "x"
    graph = helper.make_graph([], "mlp", [], [])
    for index in range(MLP_LAYERS):
        names = [f"fc{index}.weight", f"fc{index}.bias"]
        for name, shape in zip(names, [(width, width), (width,)], strict=True):
            values = random.standard_normal(shape, np.float32) / 32
            graph.initializer.append(numpy_helper.from_array(values, name))
        if index:
            graph.node.append(helper.make_node("Relu", [last], [last := f"a{index}"]))
        inputs, last = [last, *names], f"y{index}"
        graph.node.append(helper.make_node("Gemm", inputs, [last], transB=1))
    for ports, name in ((graph.input, "x"), (graph.output, last)):
        f32 = onnx.TensorProto.FLOAT
        ports.append(helper.make_tensor_value_info(name, f32, ["batch", width]))
    path, opsets = folder / "mlp.onnx", [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), path)
    x, labels = random.standard_normal((2, steps * batch, width), np.float32)
    return Task(path, {"x": x, "labels": labels}, batch, ["torch", "paddle"])


def make_minilm(folder: Path, steps: int, random: np.random.Generator) -> Task:
    batch = 8
    ids = random.integers(30522, size=(steps * batch, 128))
    data: Tensors = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    data["labels"] = random.standard_normal((*ids.shape, 384), np.float32)
    return Task(fetch_minilm("onnx/model.onnx"), data, batch, ["torch"])


WORKLOADS = {"mlp-256x4096": make_mlp, "minilm-8x128": make_minilm}


@dataclass
class Result:
    loss: float
    milliseconds: float
    peak_mib: float


def train(command: Command) -> Result:
    text, peak_mib = execute(command)
    loss, milliseconds = re.findall(r"loss (\S+),.* (\S+) ms/step", text)[-1]
    return Result(float(loss), float(milliseconds), peak_mib)


def measure(name: str, options: argparse.Namespace, folder: Path) -> None:
    task = WORKLOADS[name](folder, options.steps, np.random.default_rng(0))
    data, output = folder / "data.safetensors", folder / "trained"
    save_file(task.data, data)
    shared = [f"--data={data}", f"--batch-size={task.batch}"]
    shared += [f"--threads={options.threads}", "--weight-decay=0.01"]
    tool: Command = ["sparse-train", task.model, "--loss=mse", "--no-shuffle"]
    tool = [*tool, "-o", output, *shared]
    rate = "--lr=0.0001"
    ours = train([*tool, *PRUNE, rate])

    def show(side: str, result: Result, idle: Command | None = None) -> None:
        ratio = f"{result.milliseconds / ours.milliseconds:.2f}x"
        time, memory = f"{result.milliseconds:.1f}", f"{result.peak_mib:.0f}"
        idle_mib = execute(idle or ["sparse-train", "--help"])[1]
        print(ROW.format(name, side, time, ratio, memory, f"{idle_mib:.0f}"))

    show("sparse-train", ours)
    if options.dense:
        schedule = folder / "schedule.json"
        schedule.write_text('{"phases": [{"last_epoch": 1}]}')
        show("sparse-train, dense", train([*tool, rate]))
        show("sparse-train, masked", train([*tool, rate, "--schedule", schedule]))

    # At a rate of zero, the checkpoint holds the first weights and their masks.
    execute([*tool, *PRUNE, "--lr=0", "--optimizer=sgd"])
    for peer in task.peers:
        result = train([*PEER, peer, output / "checkpoint.safetensors", *shared, rate])
        if not abs(ours.loss / result.loss - 1) <= TOLERANCE:
            sys.exit(f"wrong result: the loss is {ours.loss}, {peer}'s {result.loss}")
        show(peer, result, idle=[*PEER, peer])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-training", description=__doc__)
    add = parser.add_argument
    add("--only", choices=list(WORKLOADS), help="time one workload")
    add("--threads", type=int, default=2, metavar="N")
    add("--steps", type=int, default=9, metavar="N", help="steps to take the median of")
    add("--dense", action="store_true", help="also time dense and masked training")
    options = parser.parse_args()
    print(ROW.format("workload", "side", "ms/step", "over ours", "MiB", "idle MiB"))
    for name in [options.only] if options.only else WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, options, Path(folder))
    print(LEGEND)


if __name__ == "__main__":
    main()
