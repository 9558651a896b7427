"""Builds, tests and runs sparse-opt. Each command installs what it lacks."""

import argparse
import os
import sys
from pathlib import Path

from . import packages
from .build import build, refresh_docs
from .common import BUILD, LLMCOMPRESSOR, PYTHON, DevError, prepend_to_path, run, say
from .lint import lint
from .suites import run_all

# Commands that hand their arguments on to a Python package under tools/.
PROGRAMS = {
    "demo": "demo",
    "bench": "benchmark",
    "bench-calls": "benchmark.calls",
    "bench-compile": "benchmark.compiling",
    "bench-accuracy": "benchmark.accuracy",
    "bench-masks": "benchmark.masks",
    "bench-passes": "benchmark.passes",
    "bench-training": "benchmark.training",
    "fashion-mnist": "demo.fashion_mnist",
    "gpu-kit": "gpu_kit",
    "scan": "pass_scanner",
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev", description=__doc__)
    add = parser.add_subparsers(dest="command", required=True).add_parser
    add("demo", add_help=False, help="prune, compile and run a real model")
    add("build", help="build the tools into build/bin")
    test = add("test", help="build and run the tests")
    test.add_argument("--long", action="store_true", help="add slow checks")
    check = add("lint", help="check format, style and types")
    check.add_argument("paths", nargs="*", type=Path, metavar="FILE")
    add("bench", add_help=False, help="time compiled models beside ONNX Runtime")
    add("bench-calls", add_help=False, help="time calls through C and Python")
    add("bench-compile", add_help=False, help="time compiling and loading")
    add("bench-accuracy", add_help=False, help="score the pruning methods")
    add("bench-masks", add_help=False, help="time mask methods beside Paddle")
    add("bench-passes", add_help=False, help="time every pass on a large module")
    add("bench-training", add_help=False, help="time steps beside PyTorch and Paddle")
    add("fashion-mnist", add_help=False, help="write the training tutorial's files")
    add("scan", add_help=False, help="hunt miscompiles in random programs")
    add("deb", help="build the Debian package into build")
    add("gpu-kit", add_help=False, help="pack a kit that times kernels on a GPU")
    add("docs", help="regenerate docs/reference")
    return parser


def offer_cuda_tools() -> None:
    try:
        packages.install_cuda_tools()
    except DevError as error:
        say(f"{error}\nGoing on: only GPU targets need ptxas.")


def run_program(package: str, arguments: list[str]) -> None:
    packages.install("models")
    if package == "pass_scanner":
        packages.install("test")
    if not {"-h", "--help", "--list"} & set(arguments):
        if package.startswith("benchmark") and package != "benchmark.passes":
            packages.install_peers()
        if package == "benchmark.accuracy":
            packages.install("llmcompressor", dependencies=False, apart=LLMCOMPRESSOR)
            packages.install_system("opencv-doc")
        if package in ("demo", "benchmark.accuracy"):
            packages.install_system("fortunes", "wordnet-base")
        if package == "demo.fashion_mnist":
            packages.install_system("dataset-fashion-mnist")
        offer_cuda_tools()
        build("sparse-compile", "sparse-run", "sparse-train", "machine-limits")
        if package == "benchmark.calls":
            build("call-time", "_compiler", "_runtime")
        if package == "benchmark.passes":
            build("sparse-opt", "sparse-translate", "pass-times")
        if package == "gpu_kit":
            build("kit-compile", "kit-measure")
        if package in ("benchmark.passes", "pass_scanner"):
            build("sparse-opt", "sparse-translate", "pass-times", "SparseOptEmulator")
    os.environ["PYTHONPATH"] += f"{os.pathsep}{BUILD / 'python'}"
    prepend_to_path(BUILD / "bin")
    os.execv(PYTHON, [str(PYTHON), "-P", "-u", "-m", package, *arguments])


def main() -> bool:
    parser = make_parser()
    options, rest = parser.parse_known_args()
    if options.command in PROGRAMS:
        run_program(PROGRAMS[options.command], rest)
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")

    match options.command:
        case "build":
            offer_cuda_tools()
            build("tools/all", "lib/all")
        case "test":
            packages.install("models", "test")
            packages.install_cuda_tools()
            if options.long:
                packages.install_cutlass()
                packages.install_peers()
                packages.install_system("dataset-fashion-mnist", "dpkg-dev", "file")
                packages.install_system("qemu-user")
            return run_all(options.long)
        case "lint":
            return lint(options.paths)
        case "deb":
            packages.install_system("dpkg-dev", "file")
            build("tools/all", "lib/all")
            run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", BUILD)
        case "docs":
            refresh_docs()
    return True


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except (DevError, OSError) as error:
        sys.exit(f"dev: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
