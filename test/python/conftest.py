"""Puts the built tools on the PATH, and skips slow tests unless asked."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPARSE_OPT_BUILD_DIR", ROOT / "build"))
os.environ["PATH"] = os.pathsep.join([str(BUILD / "bin"), os.environ["PATH"]])


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--long"):
        return
    for item in items:
        if item.get_closest_marker("long"):
            item.add_marker(pytest.mark.skip(reason="slow: runs with --long"))
