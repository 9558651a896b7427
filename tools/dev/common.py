"""Where things are, and how to run a command."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
# transformers needs an older tokenizers than the demo, so the two live apart.
TRANSFORMERS = VENV / "transformers"
LLMCOMPRESSOR = VENV / "llmcompressor"
NUM_JOBS = len(os.sched_getaffinity(0))


class DevError(Exception):
    """A failure that needs its message printed, and no traceback."""


def say(message: str) -> None:
    print(f"dev: {message}", flush=True)


def prepend_to_path(folder: Path) -> None:
    os.environ["PATH"] = os.pathsep.join([str(folder), os.environ["PATH"]])


def succeeds(*command: str | Path) -> bool:
    """Runs a command in the checkout, and leaves its output on the terminal."""
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def run(*command: str | Path) -> None:
    if not succeeds(*command):
        raise DevError(f"failed: {' '.join(map(str, command))}")


def capture(*command: str | Path) -> str:
    """Returns what a command prints. Its errors stay on the terminal."""
    result = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False
    )
    if result.returncode:
        raise DevError(f"failed: {' '.join(map(str, command))}\n{result.stdout}")
    return result.stdout
