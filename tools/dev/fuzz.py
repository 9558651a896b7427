"""Runs the libFuzzer targets of test/fuzz for a given processor time."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from .build import build, configure
from .common import BUILD, PYTHON, DevError, run, say

# The longest input of each target, in bytes.
TARGETS = {"safetensors": 4096, "spqr": 16384, "model": 16384, "onnx": 16384}
# Both make allocations cheaper. Replay a finding without them for longer traces.
ASAN_OPTIONS = "malloc_context_size=2:quarantine_size_mb=32"


def get_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run_fuzzer(program: Path, folder: Path, max_length: int, seconds: float) -> bool:
    """Counts processor time, so that a busy machine does not shorten the run."""
    corpus, log = folder / "corpus", folder / "log"
    corpus.mkdir(exist_ok=True)
    command: list[str | Path] = [
        program,
        f"-max_len={max_length}",
        "-print_final_stats=1",
        # More changes at once would seldom leave an input that gets far.
        "-mutate_depth=3",
        "-entropic_scale_per_exec_time=1",
        # What an MLIR context keeps would look like a leak after every input.
        "-detect_leaks=0",
        corpus,
        folder / "seeds",
    ]
    used = 0.0
    with tempfile.TemporaryDirectory() as scratch, log.open("w") as output:
        environment = os.environ | {"TMPDIR": scratch, "ASAN_OPTIONS": ASAN_OPTIONS}
        process = subprocess.Popen(command, cwd=folder, env=environment, stderr=output)
        while process.poll() is None:
            used = get_cpu_seconds(process.pid)
            if used >= seconds:
                process.send_signal(signal.SIGUSR1)
            time.sleep(0.5)

    text = log.read_text(errors="replace")
    if process.returncode:
        print(*text.splitlines()[-60:], sep="\n")
        say(f"{folder.name}: found a fault after {used:.0f} s; see {folder}")
        return False
    runs = re.findall(r"number_of_executed_units: (\d+)", text)[-1]
    edges = re.findall(r" cov: (\d+)", text)[-1]
    say(f"{folder.name}: {runs} runs, {edges} edges, {used:.0f} s, no fault")
    return True


def fuzz(target: str, minutes: float) -> bool:
    """The corpus stays in the build folder, so each run continues the last."""
    if target not in TARGETS:
        raise DevError(f"unknown target '{target}'; choose from {', '.join(TARGETS)}")
    build("sparse-compile", "sparse-translate")
    build(f"{target}-fuzzer", preset="asan")
    programs = configure("asan") / "test" / "fuzz"
    folder = programs / target
    shutil.rmtree(folder / "seeds", ignore_errors=True)
    imports = f"PYTHONPATH=tools{os.pathsep}test/python"
    run("env", imports, PYTHON, "test/fuzz/seeds.py", target, folder, BUILD / "bin")
    say(f"fuzzing {target} for {minutes:g} minutes of processor time")
    program = programs / f"{target}-fuzzer"
    return run_fuzzer(program, folder, TARGETS[target], 60 * minutes)
