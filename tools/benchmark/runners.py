"""Compiles a model, and runs either side in a process of its own.

Only one process lives at a time, so neither side's idle threads can take a
processor from the other, and each has its own peak memory.
"""

import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Tensors = dict[str, NDArray[Any]]
Command = Sequence[str | Path]

PEER: Command = [sys.executable, Path(__file__).with_name("peer.py")]
TOLERANCE = 1e-4
# Enough for the median to ignore a first run on cold caches.
MIN_REPEATS = 5


def execute(command: Command) -> tuple[str, float]:
    """Returns what a command prints, and its peak resident memory in MiB."""
    # A direct child would inherit the peak of this process, so go through time.
    with tempfile.NamedTemporaryFile("r") as report:
        result = subprocess.run(
            ["time", "--format=%M", f"--output={report.name}", *command],
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        if result.returncode:
            sys.exit(f"failed: {' '.join(map(str, command))}")
        return result.stdout, int(report.read()) / 1024


@dataclass
class Run:
    outputs: Tensors
    milliseconds: float
    peak_mib: float


def run(command: Command, inputs: Tensors, threads: int, repeat: int = 1) -> Run:
    """Runs `sparse-run DIR`, or the peer on an ONNX file."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "inputs"), Path(folder, "outputs")
        save_file(inputs, source)
        files: Command = ["--input", source, "--output", target]
        counts = [f"--threads={threads}", f"--repeat={repeat}"]
        text, peak_mib = execute([*command, *files, *counts])
        return Run(load_file(target), float(text.split()[-2]), peak_mib)


def measure_interpreter_mib() -> float:
    """The share of the peer's memory that Python and its imports take."""
    return execute([*PEER, "--help"])[1]


@dataclass
class Compiled:
    """A model, in the form that each side runs."""

    ours: Command
    peer: Command
    report: str
    seconds: float
    # What our results are checked against, if not the peer.
    oracle: Command | None = None
    tolerance: float = TOLERANCE
    # The file for OpenVINO, if not the peer's.
    for_openvino: Path | None = None

    @property
    def openvino(self) -> Command:
        return [*PEER, "--openvino", self.for_openvino or self.peer[-1]]


def compile_model(model: Path, folder: Path, *flags: str | Path) -> Compiled:
    compiled = folder / "compiled"
    start = time.perf_counter()
    report, _ = execute(["sparse-compile", model, "-o", compiled, *flags])
    seconds = time.perf_counter() - start
    return Compiled(["sparse-run", compiled], [*PEER, model], report, seconds)


def compile_pruned(model: Path, folder: Path, *flags: str | Path) -> Compiled:
    exported = folder / "pruned.onnx"
    flags = ("--prune", "2:4", "--export-onnx", exported, *flags)
    compiled = compile_model(model, folder, *flags)
    return replace(compiled, peer=[*PEER, exported])


def get_error(actual: Tensors, oracle: Tensors) -> float:
    """The largest max|a-b| / max|b| of any tensor; NaN if there is a NaN."""
    if any(actual[name].shape != b.shape for name, b in oracle.items()):
        return math.inf
    errors = [abs(actual[name] - b).max() / abs(b).max() for name, b in oracle.items()]
    return float(np.max(errors))


@dataclass
class Side:
    outputs: Tensors
    # The median of each round.
    rounds: list[float]
    peak_mib: float

    @property
    def milliseconds(self) -> float:
        return statistics.median(self.rounds)


@dataclass
class Comparison:
    ours: Side
    # ONNX Runtime, and then any others.
    peers: list[Side]
    error: float

    @property
    def peer(self) -> Side:
        return min(self.peers, key=lambda side: side.milliseconds)

    @property
    def speedups(self) -> list[float]:
        return [b / a for a, b in zip(self.ours.rounds, self.peer.rounds, strict=True)]

    @property
    def speedup(self) -> float:
        return statistics.median(self.speedups)


def compare(
    model: Compiled,
    inputs: Tensors,
    threads: int,
    rounds: int,
    turn_seconds: float,
    others: Sequence[Command] = (),
) -> Comparison:
    """Checks our result, then times the sides in turns so that they share noise."""
    first = run(model.ours, inputs, threads, repeat=2)
    repeat = max(MIN_REPEATS, round(1000 * turn_seconds / first.milliseconds))

    def start(command: Command) -> Side:
        result = run(command, inputs, threads, repeat)
        return Side(result.outputs, [result.milliseconds], result.peak_mib)

    peer = start(model.peer)
    oracle = run(model.oracle, inputs, threads) if model.oracle else peer
    error = get_error(first.outputs, oracle.outputs)
    if not error <= model.tolerance:
        sys.exit(f"wrong result: the error against ONNX Runtime is {error:.1e}")

    ours = start(model.ours)
    peers = [peer, *map(start, others)]
    turns = list(zip([ours, *peers], [model.ours, model.peer, *others], strict=True))
    for _ in range(rounds - 1):
        turns.reverse()
        for side, command in turns:
            result = run(command, inputs, threads, repeat)
            side.rounds.append(result.milliseconds)
            side.peak_mib = max(side.peak_mib, result.peak_mib)
    return Comparison(ours, peers, error)
