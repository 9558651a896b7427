"""Runs risky work in child processes, so that a crash or a hang costs one item.

A worker gets the indices of its items as its last arguments. It prints a line of
JSON when it is ready, and then one for each item. If it dies or falls silent,
that item has failed, and a new worker takes the rest.
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

Record = dict[str, Any]

START_SECONDS = 90


class WorkerError(Exception):
    def __init__(self, message: str, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung


class Worker:
    def __init__(self, command: Sequence[str | Path], errors: IO[str]) -> None:
        self.errors = errors
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, process_group=0
        )
        self.lines: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            for line in output:
                # Libraries may print too.
                if line.startswith('{"') or line == "{}\n":
                    self.lines.put(line)
        self.lines.put("")

    def read(self, seconds: float) -> Record:
        try:
            line = self.lines.get(timeout=max(seconds, 0))
        except queue.Empty:
            raise WorkerError(f"no answer in {seconds:.0f} s", hung=True) from None
        if not line:
            self.errors.seek(0)
            raise WorkerError(self.errors.read()[-600:].strip() or "the process died")
        return dict(json.loads(line))


@contextlib.contextmanager
def start(command: Sequence[str | Path]) -> Iterator[Worker]:
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        worker = Worker(command, errors)
        try:
            yield worker
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.process.pid, signal.SIGKILL)
            # A process that is stuck in the driver may outlast the signal.
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(5)


def collect(
    command: Sequence[str | Path],
    kinds: Sequence[Hashable],
    deadline: float,
    patience: float,
) -> list[Record]:
    """Returns a record for each item, with a `failure` or `skipped` if need be.

    An item has `patience` seconds. If it hangs, others of its kind are skipped.
    """
    records: list[Record] = [{"skipped": "out of time"} for _ in kinds]
    pending = list(range(len(kinds)))
    while pending and time.monotonic() < deadline:
        affected = list(pending)
        try:
            with start([*command, *map(str, pending)]) as worker:
                worker.read(min(START_SECONDS, deadline - time.monotonic()))
                while pending:
                    affected = pending[:1]
                    seconds = min(patience, deadline - time.monotonic())
                    records[pending[0]] = worker.read(seconds)
                    pending.pop(0)
        except (WorkerError, OSError, ValueError) as error:
            hung = isinstance(error, WorkerError) and error.hung
            if hung and time.monotonic() >= deadline:
                break
            for index in list(pending):
                if index in affected:
                    records[index] = {"failure": str(error)}
                elif hung and kinds[index] == kinds[affected[0]]:
                    records[index] = {"skipped": "it hung before"}
                else:
                    continue
                pending.remove(index)
    return records


def serve(indices: Sequence[str], work: Callable[[int], Record]) -> None:
    """The loop of a worker. An exception ends it, as the GPU may be unusable."""
    print(json.dumps({"ready": True}), flush=True)
    for index in indices:
        print(json.dumps(work(int(index))), flush=True)


def python_worker(module: str, *arguments: str | Path) -> list[str | Path]:
    """The command for a worker in this package."""
    root = str(Path(__file__).parents[1])
    code = f"import sys; sys.path.insert(0, {root!r}); import gpu_kit.{module} as m"
    return [sys.executable, "-B", "-c", f"{code}; m.main(sys.argv[1:])", *arguments]
