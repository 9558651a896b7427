"""`--quantize spqr`, from calibration data to kernels and checkpoints."""

import re

import numpy as np
import pytest
from safetensors.numpy import save_file

from benchmark import spqr_format as spqr
from harness import (
    compile_model,
    error,
    failure,
    read_initializers,
    read_layers,
    run_model,
    tool,
)
from onnx_graph import Graph

SHAPES = {"up": (96, 64), "down": (48, 96), "ragged": (37, 48), "head": (21, 37)}


class Network:
    """Heavy-tailed weights, and inputs that are related and of unequal sizes."""

    def __init__(self, folder):
        self.folder, self.rng = folder, np.random.default_rng(0)
        self.mixing = self.rng.standard_normal((64, 64)) * np.geomspace(1, 0.01, 64)
        self.mixing *= self.rng.lognormal(size=(64, 1))
        self.weights = {}
        for name, shape in SHAPES.items():
            self.weights[f"{name}.weight"] = 0.05 * self.rng.standard_t(4, shape)
            self.weights[f"{name}.bias"] = self.rng.standard_normal(shape[0]) / 10
        save_file({"x": self.draw(512)}, folder / "samples")

    def draw(self, tokens):
        return np.float32(self.rng.standard_normal((tokens, 64)) @ self.mixing.T)

    def get_command(self, *flags):
        graph = Graph()
        x = graph.input("x", ["tokens", 64])
        for name in SHAPES:
            weight = np.float32(self.weights[f"{name}.weight"].T)
            weight = graph.weight(f"onnx::MatMul_{len(graph.nodes)}", weight)
            bias = graph.weight(
                f"{name}.bias", np.float32(self.weights[f"{name}.bias"])
            )
            x = graph.Add(graph.MatMul(x, weight, name=f"/{name}/MatMul"), bias)
        self.model = graph.output(x).save(self.folder)
        return ["sparse-compile", self.model, "-o", self.folder / "out", *flags]

    def quantize(self, *flags, kind="spqr"):
        samples = self.folder / "samples"
        return self.get_command("--quantize", kind, "--calibration", samples, *flags)

    def run(self, x):
        (y,) = run_model(self.folder / "out", {"x": x}).values()
        return y


def apply(weights, x):
    for name in SHAPES:
        x = x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
    return x


@pytest.fixture
def network(tmp_path):
    return Network(tmp_path)


def get_shares(folder):
    return {
        name: float(match[1])
        for name, layer in read_layers(folder).items()
        if (match := re.fullmatch(r"spqr .* ([\d.]+)% outliers", layer["quantization"]))
    }


def test_the_checkpoint_holds_what_runs(network):
    folder, x = network.folder, network.draw(50)
    exports = ["--export-spqr", folder / "hf", "--export-onnx", folder / "decoded.onnx"]
    printed = tool(*network.quantize("--exclude", "head.*", *exports)).stderr
    assert "'ragged.weight' is written decoded" in printed
    shares = get_shares(folder / "out")
    assert shares.keys() == {"up.weight", "down.weight", "ragged.weight"}
    assert all(0.5 < share <= 1 for share in shares.values())
    layers = read_layers(folder / "out")
    assert all("spqr" in layers[name]["kernel"] for name in shares)
    assert layers["head.weight"]["quantization"] == "none: it is excluded by 'head.*'"

    tensors, config = spqr.load(folder / "hf")
    excluded = config["quantization_config"]["modules_to_not_convert"]
    assert {"ragged.weight", "head.weight"} <= set(excluded)
    for name in ("up", "down"):
        layer = spqr.Layer.take(tensors, name)
        tensors[f"{name}.weight"] = layer.decode(*SHAPES[name]).astype(np.float32)
    decoded = read_initializers(folder / "decoded.onnx")["onnx::MatMul_0"]
    np.testing.assert_array_equal(decoded.T, tensors["up.weight"])
    order = spqr.Layer.take(tensors, "up").in_perm.view(np.uint16)
    assert order[0] == np.square(network.mixing).sum(axis=1).argmax()

    y = network.run(x)
    assert error(y, apply(tensors, x)) < 2e-3
    compile_model(network.model, folder / "out", "--weights", folder / "hf")
    assert error(network.run(x), y) < 2e-3


def test_is_more_accurate_than_int4(network):
    x, errors = network.draw(200), {}
    for name, command in {
        "spqr": network.quantize(),
        "no outliers": network.quantize("--spqr-outliers", 0),
        "int4": network.get_command("--quantize", "int4"),
    }.items():
        tool(*command)
        errors[name] = np.linalg.norm(network.run(x) - apply(network.weights, x))
        if name == "no outliers":
            assert list(get_shares(network.folder / "out").values()) == [0] * 4
    assert errors["spqr"] < errors["no outliers"] < errors["int4"]


@pytest.mark.parametrize("value", [np.nan, 1e6])
def test_refuses_weights_beyond_f16(network, value):
    network.weights["up.weight"][2, 3] = value
    assert "'up.weight'" in failure(*network.quantize())


def test_refuses_flags_that_conflict(network):
    for command, message in [
        (network.get_command("--quantize", "spqr"), "needs --calibration"),
        (network.get_command("--spqr-outliers", 0.1), "needs --quantize spqr"),
        (network.quantize("--prune", "2:4"), "has no code for zero"),
        (network.quantize("--spqr-outliers", -1), "must be from 0 to 1"),
        (network.quantize("--exclude", "*"), "no weight can be quantised"),
        (network.quantize("--export-spqr", "hf", kind="int4"), "cannot write layers"),
    ]:
        assert message in failure(*command)
