"""Runs sparse-opt's tools, and turns their failures into errors."""

import json
import select
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

TIMEOUT_SECONDS = 120
OUR_OPT = ("sparse-opt",)
WORKER = "scan-worker"


class MiscompileError(AssertionError):
    """A tool failed, or gave something other than what was expected."""

    def __init__(self, message: str, error: float | None = None) -> None:
        super().__init__(message)
        self.error = error


def call(*command: str | Path, text: str = "") -> str:
    try:
        result = subprocess.run(
            command,
            input=text,
            capture_output=True,
            text=True,
            check=False,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise MiscompileError(str(error)) from error
    if result.returncode != 0:
        raise MiscompileError(
            f"{command[0]} exited with {result.returncode}:\n{result.stderr[:2000]}"
        )
    return result.stdout


class Tools:
    """Starts a process for each step."""

    def transform(
        self, source: Path, result: Path, opt: Sequence[str], passes: Sequence[str]
    ) -> None:
        """Imports `source`, and writes in generic form what `passes` make of it."""
        ir = call("sparse-translate", "--import-onnx", source)
        result.write_text(call(*opt, *passes, "--mlir-print-op-generic", text=ir))

    def compile(self, *arguments: str | Path) -> None:
        call("sparse-compile", *arguments)

    def close(self) -> None:
        pass


class Worker(Tools):
    """Keeps one `scan-worker` running. What that refuses goes to the tools, which
    say why, and which also know the flags that are not passes."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def does(self, *job: str | Path) -> bool:
        process = self.process = self.process or subprocess.Popen(
            [WORKER],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps([*map(str, job)]).encode() + b"\n")
        if not select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0]:
            self.close()
            raise MiscompileError(f"'{job[0]}' took over {TIMEOUT_SECONDS} seconds")
        if answer := process.stdout.readline():
            return answer == b"0\n"
        status = process.wait()
        self.close()
        # A fault of memory need not show again in a fresh process.
        if status < 0:
            raise MiscompileError(f"'{job[0]}' crashed with signal {-status}")
        return False

    def transform(
        self, source: Path, result: Path, opt: Sequence[str], passes: Sequence[str]
    ) -> None:
        if tuple(opt) != OUR_OPT or not self.does("transform", source, result, *passes):
            super().transform(source, result, opt, passes)

    def compile(self, *arguments: str | Path) -> None:
        if not self.does("compile", *arguments):
            super().compile(*arguments)

    def close(self) -> None:
        if self.process:
            with self.process:
                self.process.kill()
            self.process = None


@contextmanager
def open_tools() -> Iterator[Tools]:
    """The worker is in the build folder, but is not installed."""
    tools = Worker() if shutil.which(WORKER) else Tools()
    try:
        yield tools
    finally:
        tools.close()
