"""Prunes real models to 2:4 by each method, and scores them on held-out samples."""

import argparse
import json
import os
import resource
import shutil
import sys
import time
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from safetensors.numpy import load_file, save_file

from dev.common import BUILD, LLMCOMPRESSOR, TRANSFORMERS

from .accuracy_tasks import TASKS, Answers, Embedding, Task
from .models import REPOSITORIES
from .runners import Command, Tensors, execute

FOLDER = BUILD / "accuracy"
NUM_CALIBRATION_SAMPLES = 128
METHODS = ("mask_1d", "wanda", "sparsegpt", "llmcompressor", "admm", "distilled")
# These prune nothing, and run only on request.
QUANTIZERS = ("int4", "spqr")
# The least share of one layer's mask on which the two SparseGPTs must agree.
LEAST_AGREEMENT = 0.99


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mib: float


def measure(command: Command) -> tuple[str, Cost]:
    def get_cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start, start_cpu = time.perf_counter(), get_cpu_seconds()
    text, peak_mib = execute(command)
    seconds = time.perf_counter() - start
    return text, Cost(seconds, get_cpu_seconds() - start_cpu, peak_mib)


class Study:
    """Makes and scores the forms of one model. Each step is done only once."""

    def __init__(self, task: Task, options: argparse.Namespace) -> None:
        self.task, self.options, self.folder = task, options, FOLDER / task.name
        if not options.resume:
            shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def model(self) -> Path:
        return self.task.prepare_model(self.folder)

    @cached_property
    def batches(self) -> list[Tensors]:
        return list(self.task.draw_batches(self.options.split, self.options.samples))

    @cached_property
    def calibration(self) -> Path:
        samples = self.task.draw_calibration("training", NUM_CALIBRATION_SAMPLES)
        return self.save("calibration", samples)

    @cached_property
    def calibration_flags(self) -> Command:
        """With samples of its own for the report, all the others calibrate."""
        held_out = self.save("held-out", self.task.draw_calibration("tuning", 2))
        return ["--calibration", self.calibration, "--held-out", held_out]

    def save(self, name: str, tensors: Tensors) -> Path:
        save_file(tensors, path := self.folder / f"{name}.safetensors")
        return path

    def compile(self, method: str, *flags: str | Path) -> Cost:
        target = self.folder / method
        return measure(["sparse-compile", self.model, "-o", target, *flags])[1]

    def prune(self, method: str) -> Cost:
        flags: list[str | Path] = ["--prune=2:4", "--method", method, *self.task.flags]
        if method != "mask_1d":
            flags += self.calibration_flags
            flags += ["--export-onnx", self.folder / method / "pruned.onnx"]
        return self.compile(method, *flags)

    def quantize(self, kind: str) -> Cost:
        # What a task excludes from pruning, a rule leaves in floating point.
        rules = [f"--quantize-rule={glob}=none" for glob in self.task.flags[1::2]]
        return self.compile(kind, "--quantize", kind, *rules, *self.calibration_flags)

    def distill(self) -> Cost:
        count = self.options.distill_samples or self.task.distilled
        data = self.save("training", self.task.draw_training(count))
        command: list[str | Path] = ["sparse-train", self.model, "--prune=2:4"]
        command += ["--loss=distill", *self.task.flags, "--data", data]
        command += ["-o", self.folder / "distilled"]
        cost = measure(command)[1]
        data.unlink()
        return cost

    def run_peer(self) -> Cost:
        """Its time leaves out starting Python and loading the model."""
        self.make("sparsegpt")
        weights = self.folder / "llmcompressor.safetensors"
        text, _ = measure(
            [
                *("env", f"PYTHONPATH={TRANSFORMERS}:{LLMCOMPRESSOR}", sys.executable),
                *("-P", Path(__file__).with_name("sparsegpt_peer.py")),
                *(REPOSITORIES[self.task.name], self.calibration, weights),
            ]
        )
        self.check_peer(load_file(weights))
        self.compile("llmcompressor", "--weights", self.rename(weights))
        return Cost(**json.loads(text))

    def rename(self, weights: Path) -> Path:
        """The exporter's wrapper has put a prefix on the names."""
        return self.save(
            weights.stem, {f"model.{k}": v for k, v in load_file(weights).items()}
        )

    def check_peer(self, weights: Tensors) -> None:
        """The first layer has the same inputs on both sides."""
        theirs = weights["encoder.layer.0.attention.self.query.weight"].T
        graph = onnx.load(self.folder / "sparsegpt" / "pruned.onnx").graph
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        first = next(node for node in graph.node if "query/MatMul" in node.name)
        ours = numpy_helper.to_array(tensors[first.input[1]])
        agreement = ((ours == 0) == (theirs == 0)).mean()
        difference = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        print(
            f"First layer: {agreement:.3%} of our sparsegpt's mask is the peer's,"
            f" and the weights differ by {difference:.1e} of their norm."
        )
        if agreement < LEAST_AGREEMENT:
            sys.exit("wrong result: the two SparseGPTs disagree")

    def make(self, method: str) -> Cost:
        record = self.folder / f"{method}.json"
        if not record.exists():
            match method:
                case "dense":
                    cost = self.compile(method)
                case "distilled":
                    cost = self.distill()
                case "llmcompressor":
                    cost = self.run_peer()
                case "int4" | "spqr":
                    cost = self.quantize(method)
                case _:
                    cost = self.prune(method)
            record.write_text(json.dumps(asdict(cost)))
        return Cost(**json.loads(record.read_text()))

    def run(self, method: str, inputs: Tensors) -> Answers:
        source, target = self.save("inputs", inputs), self.folder / "outputs"
        files: Command = ["--input", source, "--output", target]
        execute(["sparse-run", self.folder / method, *files])
        output = load_file(target)["output"]
        target.unlink()
        return self.task.answer(inputs, output)

    def answer(self, method: str) -> Answers:
        path = self.folder / f"{method}.{self.options.split}{self.options.samples}.npy"
        if not path.exists():
            self.make(method)
            np.save(path, np.concatenate([self.run(method, b) for b in self.batches]))
        return np.asarray(np.load(path))

    def print_table(self) -> None:
        methods = [
            method
            for method in self.options.methods
            if method != "llmcompressor" or isinstance(self.task, Embedding)
        ]
        rows = {
            method: self.task.score(self.answer(method), self.answer("dense"))
            for method in ("dense", *methods)
        }
        print(
            f"\n{self.task.name}, {self.options.samples} {self.options.split} samples"
        )
        print(f"{'':14}{self.task.metric:>11}    loss  of sparsegpt", end="")
        print("  seconds  CPU seconds    MiB")
        for method, (metric, loss) in rows.items():
            share = f"{loss / rows['sparsegpt'][1]:.2f}" if "sparsegpt" in rows else ""
            cost = self.make(method)
            print(
                f"{method:14}{metric:11.4f}{loss:8.4f}{share:>14}{cost.seconds:9.1f}"
                f"{cost.cpu_seconds:13.1f}{cost.peak_mib:7.0f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-accuracy", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"of {', '.join(TASKS)}")
    add("--methods", nargs="+", choices=METHODS + QUANTIZERS, default=METHODS)
    add("--samples", type=int, default=1000, help="how many to score on")
    add("--split", choices=["test", "tuning"], default="test")
    add("--distill-samples", type=int, metavar="N", help="how long to distill")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--resume", action="store_true", help="keep the results of an earlier run")
    options = parser.parse_args()
    if unknown := set(options.models) - set(TASKS):
        parser.error(f"unknown models: {', '.join(unknown)}")

    # Every side takes a thread for each processor that it may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.threads :])
    for name in options.models or [name for name in TASKS if name != "bert-base"]:
        Study(TASKS[name], options).print_table()


if __name__ == "__main__":
    main()
