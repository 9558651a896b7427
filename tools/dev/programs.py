"""The commands that hand their arguments on to a Python module under tools/."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from . import packages
from .build import build
from .common import BUILD, LLMCOMPRESSOR, PYTHON, prepend_to_path

TOOLS = ("sparse-compile", "sparse-run", "sparse-train", "sparse-translate")
TEXTS = ("fortunes", "wordnet-base")


@dataclass(frozen=True)
class Program:
    module: str
    summary: str
    # What it needs beyond `TOOLS` and the requirements that every program has.
    targets: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    system: tuple[str, ...] = ()
    install_peers: Callable[[], None] | None = None

    def run(self, arguments: list[str]) -> None:
        packages.install("models", *self.requirements)
        if not {"-h", "--help", "--list"} & set(arguments):
            if self.install_peers:
                self.install_peers()
            if self.system:
                packages.install_system(*self.system)
            packages.offer_cuda_tools()
            build(*TOOLS, *self.targets)
        os.environ["PYTHONPATH"] += f"{os.pathsep}{BUILD / 'python'}"
        prepend_to_path(BUILD / "bin")
        os.execv(PYTHON, [str(PYTHON), "-P", "-u", "-m", self.module, *arguments])


def install_pruning_peers() -> None:
    packages.install_peers()
    packages.install("llmcompressor", dependencies=False, apart=LLMCOMPRESSOR)


PROGRAMS = {
    "demo": Program("demo", "prune, compile and run a real model", system=TEXTS),
    "bench": Program(
        "benchmark",
        "time compiled models beside other runtimes",
        targets=("machine-limits",),
        # ONNX Runtime's 4-bit quantiser needs onnx-ir.
        requirements=("test",),
        install_peers=packages.install_peers,
    ),
    "bench-accuracy": Program(
        "benchmark.accuracy",
        "score the pruning methods",
        system=(*TEXTS, "opencv-doc"),
        install_peers=install_pruning_peers,
    ),
    "bench-calls": Program(
        "benchmark.calls",
        "time calls through C and Python",
        targets=("call-time", "_compiler", "_runtime"),
        install_peers=packages.install_peers,
    ),
    "bench-compile": Program(
        "benchmark.compiling",
        "time compiling and loading",
        install_peers=packages.install_peers,
    ),
    "bench-masks": Program(
        "benchmark.masks",
        "time mask methods beside Paddle",
        targets=("sparse-opt",),
        install_peers=packages.install_peers,
    ),
    "bench-passes": Program(
        "benchmark.passes",
        "time every pass on a large module",
        targets=("sparse-opt", "pass-times"),
    ),
    "bench-training": Program(
        "benchmark.training",
        "time steps beside PyTorch and Paddle",
        install_peers=packages.install_peers,
    ),
    "fashion-mnist": Program(
        "demo.fashion_mnist",
        "write the training tutorial's files",
        system=("dataset-fashion-mnist",),
    ),
    "gpu-kit": Program(
        "gpu_kit",
        "pack a kit that times kernels on a GPU",
        targets=("kit-compile", "kit-measure"),
    ),
    "scan": Program(
        "pass_scanner",
        "hunt miscompiles in random programs",
        targets=("sparse-opt", "scan-worker", "SparseOptEmulator"),
        requirements=("test",),
    ),
}
