"""Pruning with calibration data, against NumPy and ONNX Runtime."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness import (
    error,
    failure,
    needs_ptxas,
    read_initializers,
    read_layers,
    run_model,
    run_onnxruntime,
    tool,
)
from onnx_graph import Graph

random = np.random.default_rng(7)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def correlated(*shape):
    """Like activations: with uneven sizes, and close to few directions."""
    mixing = np.random.default_rng(0).standard_normal((2, shape[-1], shape[-1]))
    mixing = mixing[0] * 0.8 ** np.arange(shape[-1])[:, None] * np.exp(mixing[1, 0] / 2)
    return normal(*shape) @ mixing.astype(np.float32) + 0.05 * normal(*shape)


def make_mlp(shape=("batch", 32), first="w1"):
    """Three layers, with a shortcut around the second and third."""
    g = Graph()
    x = g.input("x", shape)
    a = g.MatMul(x, g.weight(first, normal(shape[-1], 24) / 4))
    b = g.Relu(g.Add(g.MatMul(a, g.weight("w2", normal(24, 48) / 5)), normal(48)))
    c = g.Add(g.MatMul(b, g.weight("w3", normal(48, 24) / 7)), normal(24))
    return g.output(g.Add(c, a))


class Case:
    """A model with its calibration data."""

    def __init__(self, folder, graph, *files):
        self.folder, self.graph, self.out = folder, graph, folder / "out"
        self.source, self.exported = graph.save(folder), folder / "exported.onnx"
        self.output = graph.outputs[0]
        self.data = [
            word
            for index, tensors in enumerate(files)
            for word in ("--calibration", self.save(f"data{index}", tensors))
        ]

    def save(self, name, tensors):
        save_file(tensors, self.folder / name)
        return self.folder / name

    def command(self, *flags):
        files = [self.source, "-o", self.out, "--export-onnx", self.exported]
        return ["sparse-compile", *files, "--prune=2:4", *self.data, *flags]

    def prune(self, *flags, held_out=None):
        """Returns the new weights."""
        if held_out:
            flags += ("--held-out", self.save("held-out", held_out))
        self.result = tool(*self.command(*flags))
        self.report = json.loads((self.out / "report.json").read_text())
        self.layers = read_layers(self.out)
        return read_initializers(self.exported)

    def compare(self, inputs):
        """Our output, and the original model's."""
        dense = run_onnxruntime(self.source, inputs)[self.output]
        return run_model(self.out, inputs)[self.output], dense


def rms_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def sparsegpt(weight, x):
    """The paper's algorithm, on a weight whose rows are inputs."""
    w, h = weight.astype(np.float64), x.T.astype(np.float64) @ x
    w[np.diag(h) == 0] = 0
    h += 0.01 * np.diag(h).mean() * np.eye(len(h))
    u = np.linalg.cholesky(np.linalg.inv(h)).T
    for j in range(len(w)):
        if j % 4 == 0:
            scores = abs(w[j : j + 4]) / np.diag(u)[j : j + 4, None]
            dropped = scores.argsort(0, kind="stable").argsort(0) < 2
        lost = w[j] * dropped[j % 4]
        w[j + 1 :] -= np.outer(u[j, j + 1 :], lost / u[j, j])
        w[j] -= lost
    return w


def wanda(weight, x):
    scores = (abs(weight) * np.linalg.norm(x, axis=0)[:, None]).reshape(
        -1, 4, weight.shape[1]
    )
    ranks = scores.argsort(1, kind="stable").argsort(1)
    return weight * (ranks >= 2).reshape(weight.shape)


def is_two_of_four(weight):
    return ((weight != 0).reshape(-1, 4, weight.shape[1]).sum(1) <= 2).all()


@pytest.mark.parametrize("oracle", [sparsegpt, wanda])
def test_published_methods_on_ragged_padded_samples(oracle, tmp_path):
    files = []
    for count, length in [(40, 30), (3, 7)]:
        mask = np.arange(length) < random.integers(1, length + 1, (count, 1))
        x = np.where(mask[..., None], correlated(count, length, 32), np.float32(1e3))
        files.append({"x": x, "attention_mask": mask.astype(np.int64)})
    graph = make_mlp(["batch", "length", 32])
    case = Case(tmp_path, graph, *files)
    found = case.prune("--method", oracle.__name__, held_out=files[1])

    # Each layer sees the real tokens, through the pruned layers before it.
    x = np.concatenate([f["x"][f["attention_mask"] == 1] for f in files])
    a = x @ found["w1"]
    b = np.maximum(a @ found["w2"] + graph.weights["c2"], 0)
    for name, inputs in [("w1", x), ("w2", a), ("w3", b)]:
        assert error(found[name], oracle(graph.weights[name], inputs)) < 1e-3
        assert case.layers[name]["method"] == oracle.__name__
        assert case.layers[name]["calibration"]["tokens"] == len(x)
    assert "calibrating 3/3: w3" in case.result.stderr

    real = files[1]["attention_mask"] == 1
    x, weight = files[1]["x"][real], graph.weights["w1"]
    assert case.layers["w1"]["error"] == pytest.approx(
        error(x @ found["w1"], x @ weight), rel=1e-3
    )
    ours, dense = (y[real] for y in case.compare({"x": files[1]["x"]}))
    [output] = case.report["outputs"]
    assert output["error"] == pytest.approx(error(ours, dense), rel=1e-3)
    assert output["rms_error"] == pytest.approx(rms_error(ours, dense), rel=1e-3)


def test_a_mask_is_known_by_its_use(tmp_path):
    g = Graph()
    x = g.input("x", ["batch", "length", 8])
    ignored = g.Unsqueeze(g.input("ignored", ["batch", "length"]), [1])
    q = g.MatMul(x, g.weight("w", normal(8, 8)))
    scores = g.Add(g.MatMul(q, g.Transpose(x, perm=[0, 2, 1])), g.Mul(ignored, -1e9))
    g.output(g.MatMul(g.Softmax(scores), x))
    flags = (np.arange(6) >= np.array([[6], [2], [3]])).astype(np.float32)
    case = Case(tmp_path, g, {"x": normal(3, 6, 8), "ignored": flags})
    case.prune("--method=wanda")
    assert case.layers["w"]["calibration"]["tokens"] == 11


def test_convolutions(tmp_path):
    g = Graph()
    x = g.input("x", [2, 6, "height", "width"])
    y = g.Conv(x, g.weight("w", normal(8, 6, 3, 2)), strides=[2, 1], pads=[1, 0, 1, 0])
    g.output(g.Conv(y, g.weight("grouped", normal(4, 4, 1, 1)), group=2))
    images = correlated(6, 6, 9, 8)
    case = Case(tmp_path, g, {"x": images})
    found = case.prune("--method=sparsegpt")["w"]

    # Groups run along the channels, which zeros pad from 6 to 8.
    padded = np.pad(images, [(0, 0), (0, 2), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (2, 3))
    patches = windows[:, :, ::2].transpose(0, 2, 3, 4, 5, 1).reshape(-1, 48)

    def flatten(w):
        return np.pad(w.transpose(2, 3, 1, 0), [(0, 0), (0, 0), (0, 2), (0, 0)])

    expected = sparsegpt(flatten(g.weights["w"]).reshape(48, 8), patches)
    assert error(flatten(found).reshape(48, 8), expected) < 1e-3
    assert case.layers["w"]["calibration"]["dead_inputs"] == 0
    assert case.layers["grouped"]["method"] == "mask_1d"
    assert "groups have separate inputs" in case.result.stdout


def test_the_default_beats_sparsegpt(tmp_path):
    case = Case(tmp_path, make_mlp(), {"x": correlated(1000, 32)})
    unseen, errors = {"x": correlated(500, 32)}, []
    for flags in (["--method=sparsegpt"], []):
        found = case.prune(*flags)
        errors.append(rms_error(*case.compare(unseen)))
    assert errors[1] < 0.8 * errors[0]
    assert case.report["held_out_samples"] == 32
    for name, layer in case.layers.items():
        assert is_two_of_four(found[name])
        assert layer["method"] == "admm" and layer["sparse_kernel"]
        assert layer["calibration"]["tokens"] == 1000 - 32
    assert [n for n, layer in case.layers.items() if "permuted" in layer] == ["w3"]
    exported = run_onnxruntime(case.exported, unseen)[case.output]
    assert error(case.compare(unseen)[0], exported) < 1e-5


@pytest.mark.parametrize("method", ["admm", "sparsegpt"])
def test_dead_inputs_and_singular_statistics(method, tmp_path):
    x = correlated(5, 32)
    x[:, [3, 8, 9, 10, 11]] = 0
    case = Case(tmp_path, make_mlp(), {"x": x})
    found = case.prune("--method", method)
    assert all(np.isfinite(weight).all() for weight in found.values())
    assert rms_error(*case.compare({"x": x})) < 0.3
    assert case.layers["w1"]["calibration"]["dead_inputs"] == 5
    notes = "dead inputs: 5; singular statistics: 5 tokens for 32 inputs"
    assert notes in case.result.stdout


def test_a_layer_that_sees_only_zeros_goes_by_magnitude(tmp_path):
    case = Case(tmp_path, make_mlp(), {"x": np.zeros((4, 32), np.float32)})
    assert is_two_of_four(case.prune()["w1"])
    assert case.layers["w1"]["method"] == "mask_1d"
    assert "all padding or zeros" in case.layers["w1"]["calibration"]["note"]


def test_permuting_keeps_the_function(tmp_path):
    g = Graph()
    x = g.input("x", ["batch", 4, 6, 6])

    def convolve(x, name, inputs):
        y = g.Conv(x, g.weight(name, normal(16, inputs, 3, 3) / 6), pads=[1] * 4)
        statistics = [normal(16), normal(16), normal(16), 1 + abs(normal(16))]
        return g.Relu(g.BatchNormalization(y, *statistics))

    stem = g.MaxPool(convolve(x, "stem", 4), kernel_shape=[2, 2])
    y = g.Add(convolve(convolve(stem, "first", 16), "second", 16), stem)
    y = g.Flatten(g.GlobalAveragePool(y))
    y = g.LayerNormalization(y, normal(16), normal(16))
    y = g.MatMul(y, g.weight("wide", normal(16, 16)))
    y = g.MatMul(g.CumSum(y, 1), g.weight("after_scan", normal(16, 16)))
    g.output(y)
    source, permuted = g.save(tmp_path), tmp_path / "permuted.mlirbc"
    tool("sparse-translate", "--import-onnx", source, "-o", tmp_path / "in.mlir")
    passes = ["--asp-raise-matmuls", "--asp-raise-layers", "--asp-permute-channels"]
    tool("sparse-opt", tmp_path / "in.mlir", *passes, "--emit-bytecode", "-o", permuted)
    tool("sparse-compile", permuted, "-o", tmp_path / "dense")
    inputs = {"x": normal(3, 4, 6, 6)}
    expected = run_onnxruntime(source, inputs)[y]
    assert error(run_model(tmp_path / "dense", inputs)[y], expected) < 1e-5
    layers = read_layers(tmp_path / "dense")
    moved = {name for name, layer in layers.items() if "permuted" in layer}
    assert moved == {"first", "second", "wide"}

    kept = [
        abs(Case(tmp_path, g).prune(f"--permute={choice}")["second"]).sum()
        for choice in ("off", "on")
    ]
    assert kept[1] > kept[0]


@pytest.mark.parametrize(
    ("method", "kind"), [("admm", "int4"), ("sparsegpt", "int4"), ("wanda", "int8")]
)
def test_pruning_and_quantising_together(method, kind, tmp_path):
    g = Graph()
    g.output(g.MatMul(g.input("x", ["batch", 64]), g.weight("w", normal(64, 32))))
    case = Case(tmp_path, g, {"x": correlated(800, 64)})
    unseen = {"x": correlated(500, 64)}
    pruned = case.prune("--method", method)["w"]
    case.exported.rename(tmp_path / "pruned.onnx")
    exported = case.prune("--method", method, "--quantize", kind)
    [codes] = [t.astype(int) for t in exported.values() if t.shape == (64, 32)]
    assert kind == "int4" or "error feedback" in case.layers["w"]["quantization"]
    assert case.layers["w"]["sparse_kernel"]
    assert is_two_of_four(codes)
    assert method == "sparsegpt" or not codes[pruned == 0].any()

    together = rms_error(*case.compare(unseen))
    tool("sparse-compile", tmp_path / "pruned.onnx", "-o", case.out, "--quantize", kind)
    apart = rms_error(*case.compare(unseen))
    assert together < (apart if kind == "int4" else 1.02 * apart)


def test_int4_gains_from_calibration_alone(tmp_path):
    case = Case(tmp_path, make_mlp(), {"x": correlated(500, 32)})
    unseen, errors = {"x": correlated(200, 32)}, []
    for data in ([], case.data):
        tool("sparse-compile", case.source, "-o", case.out, "--quantize=int4", *data)
        errors.append(rms_error(*case.compare(unseen)))
    assert errors[1] < 0.7 * errors[0]


def test_max_error_keeps_the_sensitive_layer_dense(tmp_path):
    g = Graph()
    x = g.input("x", ["batch", 16])
    parts = [
        g.MatMul(x, g.weight(name, size * normal(16, 8)))
        for name, size in [("small", 0.01), ("large", 1), ("tiny", 0.001)]
    ]
    g.output(g.Sum(*parts))
    case, held_out = Case(tmp_path, g, {"x": normal(200, 16)}), {"x": normal(50, 16)}
    for limit, dense in [(0.05, {"large"}), (1e-5, {"large", "small", "tiny"})]:
        case.prune(f"--max-error={limit}", held_out=held_out)
        assert error(*case.compare(held_out)) < limit
        for name, layer in case.layers.items():
            assert (layer["pattern"] == "dense") == (name in dense)
        assert case.layers["large"]["reason"].endswith(f"--max-error {limit}")
    message = failure(*case.command("--max-error=1e-5", "--quantize=int4"))
    assert "with no layer pruned" in message


@needs_ptxas
def test_errors_are_measured_for_a_gpu_too(tmp_path):
    case = Case(tmp_path, make_mlp(), {"x": correlated(64, 32)})
    held_out = {"x": correlated(16, 32)}
    case.prune("--target=sm_80", "--precision=f16", held_out=held_out)
    ours = run_model(case.out, held_out, "--emulate")[case.output]
    dense = run_onnxruntime(case.source, held_out)[case.output]
    reported = case.report["outputs"][0]["error"]
    assert reported == pytest.approx(error(ours, dense), rel=0.02)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    name = "<script>alert(\"1\")</script><img src='x'>&amp;"
    case = Case(tmp_path, make_mlp(first=name), {"x": correlated(64, 32)})
    case.prune()
    page = Page((case.out / "report.html").read_text())
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}
    layer = case.layers[name]
    size = f"{layer['bytes'] / 1024:.1f} KiB"
    assert layer["bytes"] >= 32 * 24 * 2
    assert {name, layer["kernel"], f"{layer['rms_error']:.3f}", size} <= set(page.texts)


def test_distillation_starts_from_the_calibrated_model(tmp_path):
    data, unseen = {"x": correlated(4000, 32)}, {"x": correlated(500, 32)}
    case = Case(tmp_path, make_mlp(), data)
    start = case.prune("--calibration-samples=512")
    before = rms_error(*case.compare(unseen))

    common = ["--prune=2:4", "--loss=distill", "--threads=1", "-o", case.out]
    common += ["--data", tmp_path / "data0"]
    measured = ["--held-out", case.save("unseen", unseen)]
    log = tool("sparse-train", case.source, *common, *measured).stdout
    after = rms_error(*case.compare(unseen))
    assert "recovering: matching outputs" in log
    assert after < 0.95 * before
    [output] = json.loads((case.out / "report.json").read_text())["outputs"]
    assert output["rms_error"] == pytest.approx(after, rel=1e-3)
    checkpoint = load_file(case.out / "checkpoint.safetensors")
    for name, layer in read_layers(case.out).items():
        assert layer["method"] == "admm"
        assert (checkpoint[f"{name}.asp_mask"] == (start[name] != 0)).all()
    assert "resuming" in tool("sparse-train", case.source, *common, "--resume").stdout

    # An exported model goes the same way, given its teacher.
    tool("sparse-train", case.exported, *common, "--teacher", case.source)
    assert rms_error(*case.compare(unseen)) == pytest.approx(after, rel=1e-3)


def test_recovery_suits_layers_of_very_different_sizes(tmp_path):
    """As folding a batch norm leaves them."""
    g = Graph()
    small = g.MatMul(g.input("x", ("batch", 32)), g.weight("w1", normal(32, 16) / 3e3))
    g.output(g.MatMul(g.Relu(small), g.weight("w2", normal(16, 200) * 100)))
    case = Case(tmp_path, g, {"x": correlated(4000, 32)})
    unseen = {"x": correlated(500, 32)}
    case.prune("--calibration-samples=512")
    before = rms_error(*case.compare(unseen))
    flags = ["--prune=2:4", "--loss=distill", "--data", tmp_path / "data0"]
    tool("sparse-train", case.source, *flags, "-o", case.out)
    assert rms_error(*case.compare(unseen)) < before


def test_resuming_keeps_the_masks_when_calibration_finds_others(tmp_path):
    """As on another processor, or in another release."""
    case = Case(tmp_path, make_mlp(), {"x": correlated(600, 32)})
    command = ["sparse-train", case.source, "--loss=distill", "-o", case.out]
    command += ["--data", tmp_path / "data0"]
    tool(*command, "--prune=2:4", "--calibration-samples=16")
    first = load_file(case.out / "checkpoint.safetensors")
    before = rms_error(*case.compare(unseen := {"x": correlated(500, 32)}))
    command += ["--resume", "--epochs=2"]
    assert "has another pattern" in failure(*command, "--prune=1:4")
    assert "resuming" in tool(*command, "--prune=2:4").stdout
    second = load_file(case.out / "checkpoint.safetensors")
    for name in ("w1", "w2", "w3"):
        assert ((second[name] != 0) == first[f"{name}.asp_mask"]).all()
    assert rms_error(*case.compare(unseen)) < before


@pytest.mark.parametrize(
    ("flags", "x", "message"),
    [
        (["--method=sparsegpt"], None, "--method sparsegpt needs --calibration"),
        (["--method=best"], normal(4, 32), "admm, mask_1d"),
        (["--max-error=0.1"], None, "--max-error needs --prune and --calibration"),
        (["--max-error=nan"], normal(4, 32), "--max-error needs a positive number"),
        (["--max-error=0.1"], normal(4, 32), "needs samples to measure on"),
        (["--permute=maybe"], None, "the choices are on, off"),
        (
            [],
            normal(4, 31),
            "'x' has shape [4, 31], but the model expects [samples, 32]",
        ),
        ([], normal(4, 1, 32), "of rank 3, but the model expects [samples, 32]"),
        ([], normal(4, 32).astype(np.float16), "'x' has type F16"),
        ([], normal(4, 32) * np.inf, "'w1': calibration gave it a NaN"),
    ],
)
def test_refusals(flags, x, message, tmp_path):
    case = Case(tmp_path, make_mlp(), *([] if x is None else [{"x": x}]))
    assert message in failure(*case.command(*flags))
    assert not case.out.exists()
