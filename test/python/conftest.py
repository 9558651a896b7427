"""Puts the built tools on the PATH of every test."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPARSE_OPT_BUILD_DIR", ROOT / "build"))
os.environ["PATH"] = os.pathsep.join([str(BUILD / "bin"), os.environ["PATH"]])
