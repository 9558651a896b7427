"""Files of the first release still open, and files from the future are refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from conftest import ROOT
from harness import error, failure, prune_by_magnitude, run_model, tool
from train_harness import Problem, assert_close

RELEASED = ROOT / "test/Inputs/0.1.0"
# That release wrote checkpoint.safetensors with these flags, after one epoch.
FLAGS = ["--prune=2:4", "--batch-size=16", "--lr=0.01"]


@pytest.mark.skipif(
    "avx2" not in Path("/proc/cpuinfo").read_text(), reason="it was compiled for AVX2"
)
def test_released_model_runs(tmp_path):
    weight = np.arange(24, dtype=np.float32).reshape(8, 3)
    x = np.random.default_rng(0).standard_normal((5, 8), np.float32)
    model = shutil.copytree(RELEASED / "model", tmp_path / "model")
    (y,) = run_model(model, {"x": x}).values()
    assert error(y, x @ prune_by_magnitude(weight, 0)) < 1e-6


def test_released_bytecode_opens():
    expected = tool("sparse-opt", RELEASED / "ops.mlir").stdout
    assert tool("sparse-opt", RELEASED / "ops.mlirbc").stdout == expected


def test_newer_bytecode_is_refused(tmp_path):
    path = tmp_path / "ops.mlirbc"
    tool("sparse-opt", RELEASED / "ops.mlir", "--emit-bytecode", "-o", path)
    tool("sparse-opt", path)

    # The version is a section of its own: its kind, its size, and one varint.
    stamp, newer = bytes([7, 3, 3]), bytes([7, 3, 2 * 50 + 1])
    assert stamp in path.read_bytes()[:200]
    path.write_bytes(path.read_bytes().replace(stamp, newer, 1))
    message = failure("sparse-compile", path, "-o", tmp_path / "out")
    assert "has version 50 of the asp dialect" in message


@pytest.fixture
def problem(tmp_path):
    problem = Problem(tmp_path)
    problem.checkpoint().parent.mkdir()
    shutil.copy(RELEASED / "checkpoint.safetensors", problem.checkpoint())
    return problem


def test_released_checkpoint_resumes(problem):
    log, resumed = problem.train(*FLAGS, "--epochs=2", "--resume")
    assert "resuming after step 3" in log
    _, whole = problem.train(*FLAGS, "--epochs=2", output="whole")
    assert_close(resumed, {name: whole[name] for name in problem.model.weights}, 1e-4)


def test_newer_checkpoint_is_refused(problem):
    newer = {"asp.format_version": np.frombuffer(b"50", np.uint8)}
    save_file(load_file(problem.checkpoint()) | newer, problem.checkpoint())
    message = failure(*problem.command("--batch-size=8", "--resume"))
    assert "it has format version 50" in message
