"""Starts the command-line tools that come with the package."""

import ctypes
import os
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent
COMPILER_PACKAGES = (
    "libmlir-22 lld-22 libonnx1 libprotobuf32 liblapacke libopenblas0 libopenmpi3"
)


def explain_missing_library(cause: str) -> str:
    return (
        f"the compiler cannot start: {cause}. It uses the system's libraries, in the "
        "versions that it was built with. On Debian 12: "
        f"apt install {COMPILER_PACKAGES}"
    )


def main() -> None:
    tool = PACKAGE / "bin" / Path(sys.argv[0]).name
    if tool.name != "sparse-run":
        try:
            ctypes.CDLL(str(next(PACKAGE.glob("_compiler.*.so"))))
        except OSError as error:
            sys.exit(f"{tool.name}: error: {explain_missing_library(str(error))}")
    os.execv(tool, sys.argv)
