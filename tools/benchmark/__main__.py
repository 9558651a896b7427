"""Times compiled models beside ONNX Runtime and OpenVINO on the same weights."""

import argparse
import re
import statistics
import sys
import tempfile
from fnmatch import fnmatch
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np

from .chart import draw_chart
from .runners import compare, execute, measure_interpreter_mib
from .workloads import Workload, list_workloads

ROW = "{:<40}{:>8}{:>10}{:>10}{:>10}{:>9}{:>12}{:>7}{:>9}{:>10}{:>10}{:>9}"
HEADINGS = (
    *(
        "workload",
        "threads",
        "ours ms",
        "ORT ms",
        "OV ms",
        "speed-up",
        "range",
        "limit",
    ),
    *("error", "ours MiB", "peer MiB", "compile"),
)
LEGEND = """
speed-up  the median over the rounds of the faster peer's time over ours, and its range
limit     the share reached of what this machine's f32 arithmetic and memory allow
MiB       peak resident memory; the peer is ONNX Runtime, less {:.0f} MiB for Python
compile   includes writing the pruned ONNX file"""


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("globs", nargs="*", default=["*"], metavar="GLOB", help="workloads to time")
    add("--list", action="store_true", help="name the workloads and stop")
    add("--threads", type=positive, nargs="+", default=[1, 2], metavar="N")
    add("--rounds", type=positive, default=5, help="turns that each side gets")
    add("--seconds", type=float, default=0.5, help="rough length of a turn")
    add("--seed", type=int, default=0, help="of the data and the random shapes")
    add("--random", type=int, default=4, metavar="N", help="random shapes to draw")
    add("--chart", type=Path, metavar="FILE", help="draw the speed-ups as SVG")
    return parser.parse_args()


def describe_machine() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = name[1] if name else "an unnamed processor"
    versions = map(metadata.version, ("onnxruntime", "openvino"))
    return "ONNX Runtime {} and OpenVINO {} on {}".format(*versions, processor)


@cache
def measure_limits(threads: int) -> list[float]:
    """Returns the machine's f32 operations and bytes read, per second."""
    text, _ = execute(["machine-limits", str(threads)])
    return [float(word) for word in text.split()]


def get_least_milliseconds(workload: Workload, threads: int) -> float:
    flops, bandwidth = measure_limits(threads)
    return 1000 * max(workload.flops / flops, workload.streamed_bytes / bandwidth)


def measure(
    workload: Workload, options: argparse.Namespace, interpreter_mib: float
) -> dict[str, float]:
    """Prints a row for each thread count, and returns the speed-ups by label."""
    random = np.random.default_rng(options.seed)
    speedups = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = workload.compile(folder, random)
        inputs = workload.make_inputs(random)
        for threads in options.threads:
            turns = options.rounds, options.seconds
            result = compare(model, inputs, threads, *turns, others=[model.openvino])
            milliseconds = result.ours.milliseconds / workload.copies
            limit = get_least_milliseconds(workload, threads) / milliseconds
            row = ROW.format(
                workload.name,
                threads,
                f"{milliseconds:.3f}",
                *(f"{p.milliseconds / workload.copies:.3f}" for p in result.peers),
                f"{result.speedup:.2f}x",
                f"{min(result.speedups):.2f}-{max(result.speedups):.2f}",
                f"{limit:.0%}" if limit else "-",
                f"{result.error:.0e}",
                f"{result.ours.peak_mib:.0f}",
                f"{result.peers[0].peak_mib - interpreter_mib:.0f}",
                f"{model.seconds:.1f} s",
            )
            print(row)
            plural = "s" if threads > 1 else ""
            speedups[f"{workload.name}, {threads} thread{plural}"] = result.speedup
    return speedups


def main() -> None:
    options = parse_options()
    workloads = list(list_workloads(options.seed, options.random))
    for glob in options.globs:
        if not any(fnmatch(workload.name, glob) for workload in workloads):
            sys.exit(f"no workload matches '{glob}'; see --list")
    workloads = [w for w in workloads if any(fnmatch(w.name, g) for g in options.globs)]
    if options.list:
        print("\n".join(workload.name for workload in workloads))
        return

    title = f"sparse-opt against {describe_machine()}"
    print(f"{title}\n\n{ROW.format(*HEADINGS)}")
    interpreter_mib = measure_interpreter_mib()
    speedups: dict[str, float] = {}
    groups: dict[str, list[float]] = {}
    for workload in workloads:
        measured = measure(workload, options, interpreter_mib)
        speedups |= measured
        groups.setdefault(workload.group, []).extend(measured.values())
    print()
    for group, values in groups.items():
        mean = statistics.geometric_mean(values)
        print(f"{group}: geometric mean {mean:.2f}x, least {min(values):.2f}x")
    print(LEGEND.format(interpreter_mib))
    if options.chart:
        options.chart.write_text(draw_chart(title, speedups))


if __name__ == "__main__":
    main()
