"""Sorts what the driver prints into results, progress, warnings and errors."""

import re

SEVERITY = re.compile(r"(?:^|: )(error|warning|note): ")


class Transcript:
    def __init__(self, verbose: bool) -> None:
        self.warnings: list[str] = []
        self.errors: list[str] = []
        self._verbose = verbose
        self._unfinished = {"log": b"", "diagnostics": b""}

    def write_log(self, text: bytes) -> None:
        for line in self._take_lines("log", text):
            self._show(line)

    def write_diagnostics(self, text: bytes) -> None:
        for line in self._take_lines("diagnostics", text):
            severity = found[1] if (found := SEVERITY.search(line)) else None
            if self.errors or severity == "error":
                self.errors.append(line.removeprefix("error: "))
            elif severity == "warning":
                self.warnings.append(line.removeprefix("warning: "))
            elif severity == "note" and self.warnings:
                self.warnings[-1] += f"\n{line}"
            else:
                self._show(line)

    def _take_lines(self, stream: str, text: bytes) -> list[str]:
        text = self._unfinished[stream] + text
        *lines, self._unfinished[stream] = text.split(b"\n")
        return [line.decode(errors="replace") for line in lines]

    def _show(self, line: str) -> None:
        if self._verbose:
            print(line, flush=True)
