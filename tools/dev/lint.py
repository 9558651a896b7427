"""Checks the format and style of C++ and Python, and the types of Python."""

from pathlib import Path

from . import packages
from .common import PYTHON, ROOT, DevError, capture, say, succeeds
from .tidy import run_clang_tidy

# Sources that their tests compile, and that the build knows nothing of.
UNBUILT = {ROOT / "docs" / "examples", ROOT / "test" / "python" / "Inputs"}


def list_files(paths: list[Path]) -> list[Path]:
    """Lists the files under `paths` that Git tracks or does not ignore."""
    for path in paths:
        if not path.exists():
            raise DevError(f"no such file: {path}")
    flags = ["-z", "--cached", "--others", "--exclude-standard"]
    names = capture("git", "ls-files", *flags, "--", *(p.resolve() for p in paths))
    files = {ROOT / name for name in names.split("\0")}
    return sorted(file for file in files if file.is_file())


def lint(paths: list[Path]) -> bool:
    files = list_files(paths)

    def select(*suffixes: str) -> list[Path]:
        return [file for file in files if file.suffix in suffixes]

    results = {}
    if python := select(".py", ".pyi"):
        packages.install("lint", "models", "test")
        ruff: list[str | Path] = [PYTHON, "-m", "ruff"]
        results["ruff check"] = succeeds(*ruff, "check", *python)
        results["ruff format"] = succeeds(*ruff, "format", "--diff", *python)
        if typed := [file for file in python if not file.is_relative_to(ROOT / "test")]:
            results["mypy"] = succeeds(PYTHON, "-m", "mypy", *typed)
    if formatted := select(".c", ".cpp", ".h", ".cu"):
        flags = ["--dry-run", "--Werror"]
        results["clang-format"] = succeeds("clang-format-22", *flags, *formatted)
    if compiled := [f for f in select(".cpp", ".h") if UNBUILT.isdisjoint(f.parents)]:
        results["clang-tidy"] = run_clang_tidy(compiled)

    for tool, succeeded in results.items():
        say(f"{tool}: {'clean' if succeeded else 'FAILED'}")
    return all(results.values())
