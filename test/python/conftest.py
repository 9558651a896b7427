"""Puts the built tools and package within reach, and skips slow tests unless asked."""

import ctypes
import os
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPARSE_OPT_BUILD_DIR", ROOT / "build"))
CACHE = dict(
    re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)
)
os.environ["PATH"] = os.pathsep.join([str(BUILD / "bin"), os.environ["PATH"]])
os.environ["PYTHONPATH"] = str(BUILD / "python")
sys.path.insert(0, os.environ["PYTHONPATH"])

# Python can load sanitised modules only with ASan preloaded and its check for
# leaks off. Our tools link it themselves, and it would only slow other programs.
# So a test passes `PRELOAD` to `env` for one that loads our libraries.
SANITIZED = CACHE.get("SPARSE_OPT_SANITIZE") == "ON"
PRELOAD = []
if SANITIZED:
    for name in ("LD_PRELOAD", "LSAN_OPTIONS"):
        PRELOAD.append(f"{name}={os.environ.pop(name, '')}")
    # ASan's `dlopen` ignores its caller's search path, which has the emulator.
    os.environ["LD_LIBRARY_PATH"] = str(BUILD / "lib")
    PRELOAD.append(f"LD_LIBRARY_PATH={BUILD / 'lib'}")
    ctypes.CDLL(BUILD / "lib" / "libSparseOptEmulator.so")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--long"):
        return
    for item in items:
        if item.get_closest_marker("long"):
            item.add_marker(pytest.mark.skip(reason="slow: runs with --long"))
