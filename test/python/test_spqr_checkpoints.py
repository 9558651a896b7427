"""Reads and writes SpQR checkpoints, and runs their layers on the CPU."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from benchmark import spqr_format as spqr
from conftest import ROOT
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

GOLDEN = ROOT.parent / "shared" / "golden"
# Kernels leave out the decoder's roundings to f16.
TOLERANCE = 2e-3

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def linear_model(folder, rows, columns, tokens=("tokens",)):
    """The module `fc`, stored transposed and renamed as PyTorch exports it."""
    graph = Graph()
    x = graph.input("x", [*tokens, columns])
    weight = graph.weight("onnx::MatMul_1", np.zeros((columns, rows), np.float32))
    product = graph.MatMul(x, weight, name="/fc/MatMul")
    bias = graph.weight("fc.bias", np.zeros(rows, np.float32))
    return graph.output(graph.Add(product, bias, name="/fc/Add")).save(folder)


def run(folder, x, *flags):
    (y,) = run_model(folder, {"x": x}, *flags).values()
    return y


# ----------------------------------------------------------------------------
# Recorded from the original implementation


@pytest.fixture(params=["spqr0", "spqr1", "spqr3", "spqr5"])
def golden(request):
    path = GOLDEN / f"{request.param}.safetensors"
    if not path.exists():
        pytest.skip("the golden data is absent")
    return {name.split(".")[1]: array for name, array in load_file(path).items()}


def get_golden_layer(golden):
    return spqr.Layer.take({f"fc.{k}": v for k, v in golden.items()}, "fc")


def assert_same_bits(actual, expected):
    assert actual.astype(np.float16).tobytes() == expected.tobytes()


def test_the_numpy_oracle_agrees_with_golden(golden):
    layer, shape = get_golden_layer(golden), golden["weight"].shape
    assert_same_bits(layer.decode_codes(*shape), golden["dequant_dense_only"])
    assert_same_bits(layer.decode(*shape), golden["dequant"])
    parts = "q_weight q_scale q_zero second_order outliers perm"
    packed = spqr.pack(*(golden[part] for part in parts.split()))
    if len(layer.row_offsets) != shape[0] + 1:
        packed = spqr.interleave(packed)
    for name, array in vars(packed).items():
        np.testing.assert_array_equal(array, golden[name])


def test_golden_layers_decode_bit_for_bit(tmp_path, golden):
    layer, shape = get_golden_layer(golden), golden["weight"].shape
    weights = spqr.save(tmp_path / "hf", *spqr.describe({"fc": layer}))
    exported = tmp_path / "decoded.onnx"
    flags = ["--weights", weights, "--export-onnx", exported]
    folder = compile_model(linear_model(tmp_path, *shape), tmp_path / "out", *flags)
    decoded = read_initializers(exported)["onnx::MatMul_1"].T
    assert decoded.tobytes() == golden["dequant"].astype(np.float32).tobytes()
    x = golden["calib"].astype(np.float32)
    assert error(run(folder, x), x @ decoded.T) < TOLERANCE


# ----------------------------------------------------------------------------
# Kernels


def compile_layer(folder, layer, shape, *flags, tokens=("tokens",)):
    """Gives the compiled model, and a function for what it should compute."""
    bias = normal(shape[0])
    weights = spqr.save(folder / "hf", *spqr.describe({"fc": layer}, {"fc.bias": bias}))
    model = linear_model(folder, *shape, tokens)
    weight = layer.decode(*shape).astype(np.float64)
    compiled = compile_model(model, folder / "out", "--weights", weights, *flags)
    return compiled, lambda x: x @ weight.T + bias


@pytest.mark.parametrize(
    ("shape", "share"), [((16, 16), 0), ((80, 1104), 0.01), ((1072, 48), 0.5)]
)
def test_any_number_of_tokens(tmp_path, shape, share):
    layer = spqr.draw_layer(*shape, rng, share, permute=share > 0)
    folder, expected = compile_layer(tmp_path, layer, shape)
    report = read_layers(folder)["fc.weight"]
    assert report["kernel"].startswith("cpu spqr")
    assert re.fullmatch(r"spqr weights with [\d.]+% outliers", report["quantization"])
    for tokens in (1, 2, 16, 17, 43):
        x = normal(tokens, shape[1])
        y = run(folder, x, "--threads", 1)
        assert error(y, expected(x)) < TOLERANCE
    np.testing.assert_array_equal(run(folder, x, "--threads", 3), y)
    assert run(folder, x[:0]).shape == (0, shape[0])


@pytest.mark.parametrize(("tokens", "precision"), [((1,), "f16"), ((2, 3), "bf16")])
def test_static_tokens_and_narrow_types(tmp_path, tokens, precision):
    layer = spqr.draw_layer(32, 96, rng)
    flags = ["--precision", precision]
    folder, expected = compile_layer(tmp_path, layer, (32, 96), *flags, tokens=tokens)
    assert "spqr" in read_layers(folder)["fc.weight"]["kernel"]
    x = normal(*tokens, 96)
    assert error(run(folder, x), expected(x)) < 1e-2


def test_the_last_of_65536_columns(tmp_path):
    layer = spqr.draw_layer(16, 65536, rng)
    folder, expected = compile_layer(tmp_path, layer, (16, 65536))
    x = normal(2, 65536)
    assert error(run(folder, x), expected(x)) < TOLERANCE


def test_only_a_token_with_a_nan_is_lost(tmp_path):
    folder, expected = compile_layer(tmp_path, spqr.draw_layer(32, 64, rng), (32, 64))
    x = normal(5, 64) * np.float32([[1], [1], [1e30], [1e-30], [0]])
    x[0, 3] = np.nan
    y = run(folder, x)
    assert np.isnan(y[0]).all()
    for token in range(1, 5):
        assert error(y[token], expected(x[token])) < TOLERANCE


def test_no_dense_copy_is_stored(tmp_path):
    shape = (256, 1024)
    folder, _ = compile_layer(tmp_path, spqr.draw_layer(*shape, rng), shape)
    assert (folder / "weights.safetensors").stat().st_size * 8 < 4.5 * np.prod(shape)


@pytest.mark.parametrize(
    "step",
    [
        "--asp-schedule-cpu-kernels=instructions=portable lanes=4",
        "--asp-schedule-cpu-kernels=instructions=portable lanes=16",
        "--convert-asp-to-linalg",
    ],
)
def test_other_lowerings(tmp_path, step):
    layer, kept = spqr.draw_layer(48, 80, rng, 0.05), tmp_path / "ir"
    _, expected = compile_layer(tmp_path, layer, (48, 80), "--keep-ir", kept)
    (encoded,) = kept.glob("*-encoded.mlirbc")
    tool("sparse-opt", encoded, step, "-o", tmp_path / "other.mlir")
    folder = compile_model(tmp_path / "other.mlir", tmp_path / "other")
    for x in (normal(1, 80), normal(3, 80)):
        assert error(run(folder, x), expected(x)) < (
            1e-6 if "linalg" in step else TOLERANCE
        )


# ----------------------------------------------------------------------------
# Checkpoints


class Network:
    """Two SpQR layers and a dense head, whose checkpoint has a prefix."""

    def __init__(self, folder):
        graph = Graph()
        x = graph.input("x", ["tokens", 32])
        for name, shape in {"up": (48, 32), "down": (32, 48), "head": (5, 32)}.items():
            weight = graph.weight(f"{name}.weight", normal(*shape))
            bias = graph.weight(f"{name}.bias", normal(shape[0]))
            x = graph.Relu(graph.Gemm(x, weight, bias, transB=1))
        self.folder, self.model = folder, graph.output(x).save(folder)
        self.up = spqr.draw_layer(48, 32, rng, 0.05)
        self.down = spqr.draw_layer(32, 48, rng, 0.05, permute=False)
        self.dense = {
            f"net.{name}": normal(*array.shape)
            for name, array in graph.weights.items()
            if name not in ("up.weight", "down.weight")
        }
        self.tensors, self.config = spqr.describe(
            {"net.up": spqr.interleave(self.up), "net.down": self.down},
            self.dense,
            excluded=["net.head.weight"],
        )
        self.section = self.config["quantization_config"]

    def get_flags(self, shards=1):
        weights = spqr.save(self.folder / "hf", self.tensors, self.config, shards)
        return [self.model, "-o", self.folder / "out", "--weights", weights]

    def replace(self, name, array):
        self.tensors[name] = array
        self.section["shapes"][f"{name}.shape"] = len(array)

    def check(self):
        y = x = normal(3, 32)
        weights = {
            "up": self.up.decode(48, 32),
            "down": self.down.decode(32, 48),
            "head": self.dense["net.head.weight"],
        }
        for name, weight in weights.items():
            y = np.maximum(y @ weight.T + self.dense[f"net.{name}.bias"], 0)
        assert error(run(self.folder / "out", x), y) < TOLERANCE
        layers = read_layers(self.folder / "out")
        replaced = {name for name in layers if "spqr" in layers[name]["kernel"]}
        assert replaced == {"up.weight", "down.weight"}


@pytest.fixture
def network(tmp_path):
    return Network(tmp_path)


@pytest.mark.parametrize(("shards", "head"), [(1, "net.head.weight"), (3, "net.head")])
def test_reads_a_checkpoint(network, shards, head):
    network.section["modules_to_not_convert"] = [head]
    network.tensors["net.down.in_perm"] = np.zeros(0, np.float32)
    tool("sparse-compile", *network.get_flags(shards))
    network.check()


def change(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("array", "damage", "message"),
    [
        ("down.dense_weights", lambda a: a[:-16], "has 80 words, but the model's"),
        ("down.dense_weights", lambda a: a | 0xFF << 54, "an infinity or a NaN"),
        ("down.dense_weights", lambda a: a.astype(np.int32), "of type I32, not I64"),
        ("down.row_offsets", lambda a: a[1:], "32 row offsets, but needs 33"),
        ("down.row_offsets", lambda a: a[:0], "0 row offsets, but needs 33"),
        ("down.row_offsets", lambda a: change(a, 5, 10**6), "do not ascend from 0"),
        ("down.row_offsets", lambda a: change(a, 0, -1), "do not ascend from 0"),
        ("down.col_vals", lambda a: a[:-1], "do not ascend from 0"),
        ("down.col_vals", lambda a: a | 0x8000, "but only 48 columns"),
        ("down.col_vals", lambda a: a & ~0xFFFF, "columns do not ascend"),
        ("up.row_offsets", lambda a: change(a, 1, a[1] + 1), "no multiples of 16"),
        ("up.in_perm", lambda a: change(a, 1, a[0]), "no permutation: .* twice"),
        ("up.in_perm", lambda a: change(a, 1, 32), "no permutation: 32 is out"),
        ("up.in_perm", lambda a: a[:-1], "an order of 30 columns"),
    ],
)
def test_damaged_arrays(network, array, damage, message):
    network.replace(f"net.{array}", damage(network.tensors[f"net.{array}"]))
    printed = failure("sparse-compile", *network.get_flags())
    assert re.search(f"layer 'net.{array.split('.')[0]}' .*{message}", printed)
    assert not (network.folder / "out").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda n: n.section["shapes"].pop("net.up.in_perm.shape"),
            "'net.up' has no e",
        ),
        (lambda n: n.tensors.pop("net.up.col_vals"), "'net.up' has no tensor"),
        (lambda n: n.section["shapes"].update({"net.up.in_perm.shape": 7}), "says 7"),
        (lambda n: n.section.pop("modules_to_not_convert"), "'head' has no entry"),
        (lambda n: n.section["modules_to_not_convert"].append("up"), "'net.up' is am"),
        (lambda n: n.section.update(bits=4), "'bits' must be 3"),
        (lambda n: n.section.update(shapes=[]), 'config.json" is damaged'),
    ],
)
def test_damaged_configuration(network, damage, message):
    damage(network)
    assert message in failure("sparse-compile", *network.get_flags())


def test_writes_what_it_read(network):
    network.config["hidden_size"] = 32
    network.tensors["net.unused"] = normal(3)
    exported = network.folder / "exported"
    tool("sparse-compile", *network.get_flags(), "--export-spqr", exported)
    tensors, config = spqr.load(exported)
    assert tensors.keys() == network.tensors.keys()
    network.down.in_perm = np.arange(48, dtype=np.uint16).view(np.int32)
    expected, _ = spqr.describe({"net.up": network.up, "net.down": network.down})
    for name, array in (network.tensors | expected).items():
        np.testing.assert_array_equal(tensors[name], array, strict=True)

    section = config.pop("quantization_config")
    assert config == {"hidden_size": 32}
    assert section["shapes"] == {f"{k}.shape": len(v) for k, v in expected.items()}
    assert "net.head.weight" in section["modules_to_not_convert"]
    compile_model(network.model, network.folder / "out", "--weights", exported)
    network.check()


def test_export_replaces_nothing(network):
    flags = network.get_flags()
    assert "not empty" in failure("sparse-compile", *flags, "--export-spqr", flags[-1])
    assert json.loads((flags[-1] / "config.json").read_text()) == network.config
    printed = failure("sparse-compile", *flags[:3], "--export-spqr", flags[2] / "hf")
    assert "has no SpQR layer" in printed
