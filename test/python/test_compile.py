"""The flags, report and errors of sparse-compile, on a two-layer network."""

import json
import os
import shlex
import shutil
import signal
import subprocess

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node
from safetensors.numpy import save_file

from harness import (
    compile_mlir,
    compile_model,
    error,
    failure,
    needs_ptxas,
    prune_by_magnitude,
    read_initializers,
    read_layers,
    run_model,
    save_onnx,
    snapshot,
    tool,
)

X = np.random.default_rng(0).standard_normal((5, 16), np.float32)


def draw_weights(seed):
    """Weights as PyTorch holds them. The square one would hide a transpose."""
    shapes = {"fc1.weight": (16, 16), "fc1.bias": (16,), "fc2.weight": (6, 16)}
    rng = np.random.default_rng(seed)
    return {k: rng.standard_normal(shape, np.float32) for k, shape in shapes.items()}


def save_network(path, weights):
    """Stores fc1.weight as PyTorch's exporter does: transposed and renamed."""
    nodes = [
        make_node("MatMul", ["x", "onnx::MatMul_7"], ["a"], name="/fc1/MatMul"),
        make_node("Add", ["fc1.bias", "a"], ["b"], name="/fc1/Add"),
        make_node("Relu", ["b"], ["c"], name="/Relu"),
        make_node("Gemm", ["c", "fc2.weight"], ["y"], name="/fc2/Gemm", transB=1),
    ]
    stored = dict(weights)
    stored["onnx::MatMul_7"] = stored.pop("fc1.weight").T
    inputs, outputs = {"x": ("f4", ["batch", 16])}, {"y": ("f4", ["batch", 6])}
    return save_onnx(path, nodes, inputs, outputs, stored)


def forward(weights, rounded=lambda array: array):
    hidden = rounded(X) @ rounded(weights["fc1.weight"]).T + weights["fc1.bias"]
    return rounded(np.maximum(hidden, 0)) @ rounded(weights["fc2.weight"]).T


def pruned(weights, names=("fc1.weight", "fc2.weight"), **pattern):
    return weights | {k: prune_by_magnitude(weights[k], 1, **pattern) for k in names}


def predict(folder, *flags):
    return run_model(folder, {"x": X}, *flags)["y"]


WEIGHTS = draw_weights(1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_network(tmp_path_factory.mktemp("model") / "model.onnx", WEIGHTS)


@pytest.fixture(scope="module")
def compiled(model):
    return compile_model(model, model.parent / "compiled", "--prune", "2:4")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def refused(compiled, out):
    """Compiles over earlier output, which must survive; returns the error."""
    shutil.copytree(compiled, out)

    def attempt(model, *flags):
        before = snapshot(out.parent)
        message = failure("sparse-compile", model, "-o", out, *flags)
        assert snapshot(out.parent) == before
        return message

    return attempt


def test_without_optimising(model, out):
    compile_model(model, out, "--prune", "2:4", "--no-optimize")
    assert error(predict(out), forward(pruned(WEIGHTS))) < 1e-5
    layer = read_layers(out)["fc1.weight"]
    assert (layer["kernel"], layer["sparse_kernel"]) == ("generic", False)
    assert layer["reason"] == "the model is not optimised"


def test_numbers_change_only_when_asked(model, out):
    assert error(predict(compile_model(model, out)), forward(WEIGHTS)) < 1e-5
    layers = read_layers(out)
    assert layers.keys() == {"fc1.weight", "fc2.weight"}
    for layer in layers.values():
        assert layer["pattern"] == "dense"
        assert layer["sparse_kernel"] is False
        assert layer["reason"]


def test_prune(compiled):
    assert error(predict(compiled), forward(pruned(WEIGHTS))) < 1e-5
    layer = read_layers(compiled)["fc2.weight"]
    assert layer.pop("kernel")
    assert layer.pop("bytes") >= 6 * 16 // 2 * 4
    assert layer == {
        "name": "fc2.weight",
        "shape": [6, 16],
        "pattern": "2:4",
        "method": "mask_1d",
        "sparse_kernel": True,
    }


def test_exclude_and_table(model, out):
    flags = ["--prune", "2:4", "--exclude", "fc1*", "--exclude", "onnx::*"]
    table = tool("sparse-compile", model, "-o", out, *flags).stdout.splitlines()
    assert error(predict(out), forward(pruned(WEIGHTS, ["fc2.weight"]))) < 1e-5
    layers = read_layers(out)
    assert "exclu" in layers["fc1.weight"]["reason"]
    for name, layer in layers.items():
        (row,) = [line for line in table if line.startswith(name)]
        for key in ["pattern", "method", "kernel", "reason"]:
            assert layer.get(key, "") in row
    assert table[-1] == "1 of 2 layers run on sparse kernels."


def test_pattern_without_a_sparse_kernel(model, out):
    compile_model(model, out, "--prune", "3:4")
    assert error(predict(out), forward(pruned(WEIGHTS, kept=3))) < 1e-5
    layer = read_layers(out)["fc1.weight"]
    assert (layer["pattern"], layer["sparse_kernel"]) == ("3:4", False)
    assert "3:4" in layer["reason"]


@pytest.mark.parametrize("export", ["beside.onnx", "out/inside.onnx"])
def test_method_and_export(model, out, export):
    path = out.parent / export
    flags = ["--prune", "2:4", "--method", "mask_2d_best", "--export-onnx", path]
    compile_model(model, out, *flags)
    assert read_layers(out)["fc1.weight"]["method"] == "mask_2d_best"
    exported = read_initializers(path)
    weight = exported["fc1.weight"] = exported.pop("onnx::MatMul_7").T
    for matrix in (weight, weight.T):
        assert (np.count_nonzero(matrix.reshape(-1, 4), axis=1) == 2).all()
    assert error(predict(out), forward(exported)) < 1e-5


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("f32", np.float32), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16)],
)
def test_precision_rounds_only_operands(model, out, precision, dtype):
    compile_model(model, out, "--prune", "2:4", "--precision", precision)
    expected = forward(pruned(WEIGHTS), lambda a: a.astype(dtype).astype(np.float32))
    result = predict(out)
    assert result.dtype == np.float32
    assert error(result, expected) < 1e-5
    assert all(layer["sparse_kernel"] for layer in read_layers(out).values())


def test_kept_stages_can_be_replayed(model, out, tmp_path):
    kept = tmp_path / "ir"
    compile_model(model, out, "--prune", "2:4", "--exclude", "fc1*", "--keep-ir", kept)
    stages = sorted(kept.glob("*.mlir"))
    assert len(stages) == 4
    for stage in stages[1:]:
        command = shlex.split(stage.read_text().splitlines()[0].removeprefix("// "))
        replayed = subprocess.check_output(command, cwd=kept, text=True)
        assert replayed == tool("sparse-opt", stage.with_suffix(".mlirbc")).stdout


@pytest.mark.parametrize("suffix", [".mlir", ".mlirbc"])
def test_mlir_input(model, out, tmp_path, suffix):
    compile_model(model, out, "--keep-ir", out / "ir")
    source = out / "ir" / f"0-input{suffix}"
    again = compile_model(source, tmp_path / "again", "--prune", "2:4")
    assert error(predict(again), forward(pruned(WEIGHTS))) < 1e-5


def test_model_without_weights(tmp_path):
    text = """
    func.func @main(%x: tensor<5x16xf32> {asp.name = "x"})
        -> (tensor<5x16xf32> {asp.name = "y"}) {
      return %x : tensor<5x16xf32>
    }"""
    folder = compile_mlir(text, tmp_path)
    assert np.array_equal(predict(folder), X)
    assert read_layers(folder) == {}


@pytest.mark.parametrize("name", ["fc1.weight", "onnx::MatMul_7"])
def test_weights_from_a_file(model, out, tmp_path, name):
    new = draw_weights(2)["fc1.weight"]
    stored = new if name == "fc1.weight" else new.T.copy()
    save_file({name: stored}, tmp_path / "new")
    compile_model(model, out, "--weights", tmp_path / "new", "--prune", "2:4")
    assert error(predict(out), forward(pruned(WEIGHTS | {"fc1.weight": new}))) < 1e-5


def test_weights_from_a_sharded_folder(model, out, tmp_path):
    new = {k: v.astype(ml_dtypes.bfloat16) for k, v in draw_weights(2).items()}
    tensors = {f"base.{k}": v for k, v in new.items()} | {"pooler.weight": X}
    shards = {name: f"{i}.safetensors" for i, name in enumerate(tensors)}
    for name, shard in shards.items():
        save_file({name: tensors[name]}, tmp_path / shard)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    result = tool("sparse-compile", model, "-o", out, "--weights", tmp_path)
    assert "does not use 'pooler.weight'" in result.stderr
    expected = forward({k: v.astype(np.float32) for k, v in new.items()})
    assert error(predict(out), expected) < 1e-5


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"fc3.weight": X}, "no parameter named 'fc3.weight'"),
        ({"fc2.weight": X}, "[5, 16], but the model needs [6, 16]"),
        ({"fc1.bias": np.zeros(16, np.int32)}, "'fc1.bias' holds 'i32'"),
        ({"fc1.bias": np.full(16, 1e300)}, "too large"),
        (dict.fromkeys(["fc1.weight", "onnx::MatMul_7"], np.eye(16)), "both"),
        ({}, "none of the model's parameters"),
    ],
)
def test_bad_weights(model, refused, tmp_path, tensors, message):
    save_file(tensors, tmp_path / "new")
    assert message in refused(model, "--weights", tmp_path / "new")


def test_bad_weights_folder(model, refused, tmp_path):
    assert "holds neither" in refused(model, "--weights", tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text("[]")
    assert "damaged" in refused(model, "--weights", tmp_path)
    save_file({"fc2.weight": WEIGHTS["fc2.weight"]}, tmp_path / "model.safetensors")
    assert "no tensor for 'fc1.weight'" in refused(model, "--weights", tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--prune 5:4", "5:4"),
        ("--prune=", "N:M"),
        ("--prune 2:4 --method magic", "mask_2d_greedy"),
        ("--prune 2:4 --exclude nothing*", "nothing*"),
        ("--method mask_1d", "--method needs --prune"),
        ("--exclude fc1*", "--exclude needs --prune"),
        ("--precision f8", "f32, f16, bf16"),
        ("--target sm_70", "cpu, sm_80, sm_89, sm_90a"),
        ("--target sm_80", "needs --precision; the choices are f16, bf16"),
        ("--target sm_80 --precision f32", "the choices are f16, bf16"),
        ("--target sm_80 --no-optimize", "--no-optimize needs the CPU"),
        ("--export-onnx=", "needs a path"),
        ("--print-after-all", "Unknown command line argument"),
    ],
)
def test_bad_flags(model, refused, flags, message):
    assert message in refused(model, *flags.split())


@pytest.mark.parametrize("name", ["bad.onnx", "bad.mlir", "bad.mlirbc"])
def test_missing_or_damaged_model(model, refused, tmp_path, name):
    assert name in refused(tmp_path / name)
    (tmp_path / name).write_bytes(model.read_bytes()[:700])
    assert name in refused(tmp_path / name)


def test_unusable_models(refused, tmp_path):
    assert ".onnx, .mlir, .mlirbc" in refused(tmp_path / "model.pt")
    empty = tmp_path / "empty.mlir"
    empty.touch()
    assert "no public function" in refused(empty)
    assert "needs an ONNX model" in refused(empty, "--export-onnx", tmp_path / "a")


def test_late_failure_keeps_the_earlier_export(refused, tmp_path):
    huge = WEIGHTS | {"fc2.weight": WEIGHTS["fc2.weight"] * 1e6}
    model = save_network(tmp_path / "huge.onnx", huge)
    export = tmp_path / "export.onnx"
    export.write_text("earlier")
    message = refused(model, "--precision", "f16", "--export-onnx", export)
    assert "'fc2.weight' holds a value that is too large for 'f16'" in message


def test_output_never_replaces_other_files(model, refused, out, tmp_path):
    assert "holds the input" in refused(shutil.copy(model, out))
    assert "would overwrite" in refused(model, "--export-onnx", out / "model.so")
    assert "cannot write" in refused(model, "--export-onnx", tmp_path / "no" / "a")
    assert "not a compiled model" in failure("sparse-compile", model, "-o", tmp_path)


def failed_run(folder, inputs, directory, *flags):
    """Runs over earlier output, which must survive; returns the error."""
    source, result = directory / "input", directory / "result"
    if inputs is not None:
        save_file(inputs, source)
    result.write_text("earlier")
    before = snapshot(directory)
    message = failure(
        "sparse-run", folder, "--input", source, "--output", result, *flags
    )
    assert snapshot(directory) == before
    return message


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (None, ["input", "No such file"]),
        ({"z": X}, ["'z'", "'x'"]),
        ({"x": X.astype(np.float64)}, ["'x'", "F64", "F32"]),
        ({"x": X[:, :15].copy()}, ["'x'", "[5, 15]"]),
        ({"x": X[0]}, ["'x'", "[16]"]),
    ],
)
def test_wrong_input(compiled, tmp_path, inputs, words):
    message = failed_run(compiled, inputs, tmp_path)
    assert all(word in message for word in words), message


@pytest.mark.parametrize("name", ["manifest.json", "model.so", "weights.safetensors"])
def test_damaged_compiled_model(compiled, out, tmp_path, name):
    path = shutil.copytree(compiled, out) / name
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert name in failed_run(out, {"x": X}, tmp_path)
    path.unlink()
    assert name in failed_run(out, {"x": X}, tmp_path)


@needs_ptxas
@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a"])
def test_gpu_target(model, out, tmp_path, target):
    flags = ["--prune", "2:4", "--precision", "f16", "--keep-ir", tmp_path / "ir"]
    compile_model(model, out, "--target", target, *flags)
    (ptx,) = (tmp_path / "ir").glob("*.ptx")
    assert "mma.sp" in ptx.read_text()
    assert f"-arch {target}".encode() in (out / "kernels.cubin").read_bytes()
    assert all(layer["sparse_kernel"] for layer in read_layers(out).values())
    assert error(predict(out, "--emulate"), forward(pruned(WEIGHTS))) < 1e-2


@needs_ptxas
def test_gpu_model_without_a_gpu(model, out, tmp_path, monkeypatch):
    compile_model(model, out, "--target", "sm_80", "--precision", "bf16")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    message = failed_run(out, {"x": X}, tmp_path)
    assert "GPU" in message
    assert "--emulate" in message


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_compilation_leaves_nothing(tmp_path, number):
    """The model is a pipe, so the compiler waits with its output half made."""
    model = tmp_path / "model.mlir"
    os.mkfifo(model)
    process = subprocess.Popen(
        ["sparse-compile", model, "-o", tmp_path / "compiled"],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    with model.open("w"):
        assert len(list(tmp_path.iterdir())) == 2
        process.send_signal(number)
        assert process.wait() == -number
    assert list(tmp_path.iterdir()) == [model]
