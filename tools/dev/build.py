"""Configures and builds with CMake, and keeps the generated pages current."""

import shutil
from pathlib import Path

from . import packages
from .common import BUILD, NUM_JOBS, ROOT, DevError, capture, run, say

DOCS_TARGET = "sparse-opt-doc"
GENERATED_DOCS = BUILD / "docs"
REFERENCE_DOCS = ROOT / "docs" / "reference"


def configure(preset: str = "default") -> Path:
    """Returns the preset's build folder. One that exists keeps its settings."""
    folder = BUILD if preset == "default" else ROOT / f"build-{preset}"
    try:
        packages.install("bindings")
    except DevError as error:
        say(f"{error}\nGoing on: only the Python package needs nanobind.")
    if not (folder / "build.ninja").exists():
        say(f"configuring {folder.name}")
        capture("cmake", "--preset", preset, "--log-level=WARNING")
    return folder


def build(*targets: str, preset: str = "default") -> None:
    run("ninja", "-C", configure(preset), f"-j{NUM_JOBS}", *targets)


def read_pages(folder: Path) -> dict[str, str]:
    return {page.name: page.read_text() for page in folder.glob("*.md")}


def find_stale_docs() -> list[str]:
    """Names the reference pages that differ from those last generated."""
    generated, kept = read_pages(GENERATED_DOCS), read_pages(REFERENCE_DOCS)
    return sorted({name for name, _ in generated.items() ^ kept.items()})


def refresh_docs() -> None:
    shutil.rmtree(GENERATED_DOCS, ignore_errors=True)
    build(DOCS_TARGET)
    REFERENCE_DOCS.mkdir(parents=True, exist_ok=True)
    for name in find_stale_docs():
        say(f"updating docs/reference/{name}")
        if (GENERATED_DOCS / name).exists():
            shutil.copyfile(GENERATED_DOCS / name, REFERENCE_DOCS / name)
        else:
            (REFERENCE_DOCS / name).unlink()
