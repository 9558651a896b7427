"""Runs clang-tidy, and remembers what it has accepted.

A file counts as clean if the same text, with the same project headers, flags,
checks and clang-tidy, was clean before in any checkout.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .build import build
from .common import BUILD, NUM_JOBS, ROOT, capture, say

CLANG_TIDY = "clang-tidy-22"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CLEAN_MARKS = CACHE / "sparse-opt" / "clang-tidy"
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@cache
def read(path: Path) -> str:
    return path.read_text().replace(str(ROOT), "")


@dataclass
class Unit:
    """A source file, how it is compiled, and the project's files that it reads."""

    source: Path
    command: str
    files: set[Path]

    def get_mark(self, environment: str) -> Path:
        parts = [environment, self.command.replace(str(ROOT), "")]
        parts += [read(file) for file in sorted(self.files)]
        return CLEAN_MARKS / hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@cache
def find_includes(file: Path, folders: tuple[Path, ...]) -> list[Path]:
    """Ignores conditions and search order, which can only find too many."""
    candidates = (
        folder / name
        for name in INCLUDE.findall(read(file))
        for folder in (file.parent, *folders)
    )
    return [path.resolve() for path in candidates if path.is_file()]


def load_unit(source: Path, command: str) -> Unit:
    paths = [Path(word.removeprefix("-I")) for word in shlex.split(command)]
    paths = [path for path in paths if path.is_relative_to(ROOT)]
    folders = tuple(path for path in paths if path.is_dir())
    files: set[Path] = set()
    pending = [source, *(path for path in paths if path.suffix == ".h")]
    while pending:
        file = pending.pop()
        if file not in files:
            files.add(file)
            pending += find_includes(file, folders)
    return Unit(source, command, files)


def load_units() -> list[Unit]:
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    return [
        load_unit(source, command)
        for source, command in commands.items()
        if not source.is_relative_to(BUILD)
    ]


def check(unit: Unit, mark: Path) -> bool:
    command: list[str | Path] = [CLANG_TIDY, "--quiet", "-p", BUILD, unit.source]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout + result.stderr, end="")
        return False
    mark.touch()
    return True


def run_clang_tidy(files: list[Path]) -> bool:
    """Checks sources, and each header through a source that includes it."""
    build("SparseOptIncGen")
    units = load_units()
    chosen = [unit for unit in units if unit.source in files]
    succeeded = True
    for file in files:
        if any(file in unit.files for unit in chosen):
            continue
        if user := next((unit for unit in units if file in unit.files), None):
            chosen.append(user)
        else:
            say(f"{file} is not part of the build")
            succeeded = False

    environment = read(ROOT / ".clang-tidy") + capture(CLANG_TIDY, "--version")
    marks = [(unit, unit.get_mark(environment)) for unit in chosen]
    work = [(unit, mark) for unit, mark in marks if not mark.exists()]
    say(f"clang-tidy: {len(work)} to check, {len(marks) - len(work)} unchanged")
    if any("-include-pch" in unit.command for unit, _ in work):
        build("SparseOptPrecompiled")
    CLEAN_MARKS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(NUM_JOBS) as pool:
        results = list(pool.map(lambda job: check(*job), work))
    return succeeded and all(results)
