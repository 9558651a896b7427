"""Puts the built tools and package within reach, and skips slow tests unless asked."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPARSE_OPT_BUILD_DIR", ROOT / "build"))
os.environ["PATH"] = os.pathsep.join([str(BUILD / "bin"), os.environ["PATH"]])
os.environ["PYTHONPATH"] = str(BUILD / "python")
sys.path.insert(0, os.environ["PYTHONPATH"])


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--long"):
        return
    for item in items:
        if item.get_closest_marker("long"):
            item.add_marker(pytest.mark.skip(reason="slow: runs with --long"))
