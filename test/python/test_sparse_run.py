"""The command line of sparse-run. The runtime's unit tests cover the rest."""

import re

import numpy as np
import pytest
from onnx import helper
from safetensors.numpy import load_file, save_file

from harness import compile_model, failure, save_onnx, tool

BIAS = np.arange(3, dtype=np.float32)
X = np.random.default_rng(0).standard_normal((5, 3), dtype=np.float32)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("add")
    port = (np.float32, ["rows", 3])
    nodes = [helper.make_node("Add", ["x", "bias"], ["y"])]
    source = save_onnx(
        folder / "add.onnx", nodes, {"x": port}, {"y": port}, {"bias": BIAS}
    )
    return compile_model(source, folder / "compiled")


@pytest.fixture
def command(model, tmp_path):
    save_file({"x": X}, tmp_path / "input", metadata={"format": "np"})
    files = ["--input", tmp_path / "input", "--output", tmp_path / "output"]
    return ["sparse-run", model, *files]


def test_prints_a_time_only_when_repeating(command, tmp_path):
    assert tool(*command).stdout == ""
    printed = tool(*command, "--repeat", 4, "--threads", 3).stdout
    assert re.fullmatch(r"median time: \d+\.\d+ ms\n", printed)
    np.testing.assert_array_equal(load_file(tmp_path / "output")["y"], X + BIAS)


def test_profile_names_each_layer(command, tmp_path):
    printed = tool(*command, "--profile", "--repeat", 3).stdout.splitlines()
    assert printed[0].split() == ["ms", "share", "kernel", "layer"]
    assert printed[1].split()[1:] == ["100.0%", "generic_0", "Add_0"]
    assert len(printed) == 3
    np.testing.assert_array_equal(load_file(tmp_path / "output")["y"], X + BIAS)


def test_output_may_replace_the_input(command, tmp_path):
    tool(*command, "--output", tmp_path / "input")
    np.testing.assert_array_equal(load_file(tmp_path / "input")["y"], X + BIAS)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--threads", "0"], "--threads takes a number from 1"),
        (["--repeat", "2x"], "not '2x'"),
        (["--repeat"], "--repeat needs a value"),
        (["--fast"], "cannot understand '--fast'"),
        (["second-folder"], "expected one model folder"),
        (["--entry", "train"], "unknown entry point 'train'"),
        (["--emulate"], "compiled for the CPU"),
        (["--input", __file__], "not a valid safetensors file"),
    ],
)
def test_a_failure_leaves_the_output_alone(command, tmp_path, flags, message):
    (tmp_path / "output").write_text("earlier")
    assert message in failure(*command, *flags)
    assert (tmp_path / "output").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["input", "output"]


def test_padded_weights_are_valid_safetensors(model):
    weights = load_file(model / "weights.safetensors")
    assert any(BIAS.tobytes() in tensor.tobytes() for tensor in weights.values())


def test_needs_no_llvm():
    libraries = tool("sh", "-c", 'ldd "$(command -v sparse-run)"').stdout
    assert "libc" in libraries
    assert not re.search("LLVM|MLIR", libraries)
