"""sparse-compile --tune, with the emulator posing as NVIDIA's driver.

The times are then the emulator's and mean nothing, but all else is as on a GPU.
"""

import json

import numpy as np
import pytest
from onnx import helper

from emulator import EMULATOR
from gpu_harness import has_gpu
from harness import (
    error,
    failure,
    needs_ptxas,
    prune_by_magnitude,
    read_layers,
    run_model,
    save_onnx,
    tool,
)

pytestmark = needs_ptxas

RNG = np.random.default_rng(7)
WEIGHT = prune_by_magnitude(RNG.standard_normal((64, 40), np.float32), axis=0)


@pytest.fixture
def command(tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    ports = {"x": (np.float32, [5, 64])}, {"y": (np.float32, [5, 40])}
    model = save_onnx(tmp_path / "model.onnx", nodes, *ports, {"w": WEIGHT})
    return ["sparse-compile", model, "--tune", "--target", "sm_80"]


@pytest.mark.parametrize(
    "precision", ["f16", pytest.param("tf32", marks=pytest.mark.long)]
)
def test_measures_once_and_uses_the_table(command, tmp_path, precision):
    (tmp_path / "libcuda.so.1").symlink_to(EMULATOR)
    command = ["env", f"LD_LIBRARY_PATH={tmp_path}", *command, "--precision", precision]
    first, second = tmp_path / "first", tmp_path / "second"
    assert tool(*command, "-o", first).stderr == ""
    table = (first / "tuning.json").read_text()
    entries = json.loads(table)["entries"]
    assert len({entry["schedule"] for entry in entries}) == len(entries) > 1
    for entry in entries:
        assert (entry["tokens"], entry["features"], entry["depth"]) == (5, 40, 64)
        assert entry["microseconds"] > 0
    assert read_layers(first)["w"]["kernel"].endswith("(tuned)")
    x = RNG.standard_normal((5, 64), np.float32)
    assert error(run_model(first, {"x": x}, "--emulate")["y"], x @ WEIGHT) < 2e-3

    tool(*command, "-o", second, "--tuning", first / "tuning.json")
    assert (second / "tuning.json").read_text() == table


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_needs_a_gpu(command, tmp_path):
    message = failure(*command, "--precision", "f16", "-o", tmp_path / "out")
    assert "--tune times kernels on this machine, but no CUDA GPU" in message
    assert not (tmp_path / "out").exists()


def test_needs_a_gpu_target(command, tmp_path):
    message = failure(*command[:3], "-o", tmp_path / "out")
    assert "--tune needs a GPU as --target" in message
