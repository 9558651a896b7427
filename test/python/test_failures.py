"""Full disks, kills, exhausted memory and missing processor features.

The limits are those of one child process, so the machine lacks nothing.
"""

import os
import platform
import resource
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import sparse_opt
from damaged_models import read_manifest, write_manifest
from harness import (
    compile_model,
    needs_ptxas,
    snapshot,
    tool,
    without_sanitizer,
)
from onnx_graph import Graph

GPU = "--target=sm_80 --precision=f16"
COMPILE = "sparse-compile model.onnx -o out"
TRAIN = "sparse-train model.onnx -o out --data x --loss=distill --threads=1"
RUN = "sparse-run compiled --input x --output y --threads=1"
TRANSLATE = "sparse-translate --import-onnx model.onnx -o model.mlir"
OPTIMISE = "sparse-opt model.mlir --asp-raise-matmuls --asp-prune -o pruned.mlir"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, which holds the temporary one too."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def prepare(folder, command, features=256, samples=16):
    """Writes a layer, and what else `command` reads."""
    random, g = np.random.default_rng(0), Graph()
    weight = g.weight("fc.weight", random.standard_normal((64, features), np.float32))
    g.output(g.MatMul(g.input("x", ["n", 64]), weight)).save(folder)
    save_file({"x": random.standard_normal((samples, 64), np.float32)}, folder / "x")
    if command.startswith("sparse-opt"):
        tool(*TRANSLATE.split())
    if command.startswith("sparse-run"):
        flags = GPU.split() if "--emulate" in command else []
        compile_model("model.onnx", "compiled", *flags)


def run_within(limits, command):
    def restrict():
        for kind, limit in limits.items():
            resource.setrlimit(kind, (limit, limit))

    return subprocess.run(
        command.split(),
        preexec_fn=restrict,
        capture_output=True,
        text=True,
        check=False,
    )


def refusal(folder, command, limits=None):
    """The last words of a command that must fail, and change no file."""

    before = snapshot(folder)
    result = run_within(limits or {}, command)
    assert result.returncode == 1, result.stderr
    assert "Stack dump" not in result.stderr
    assert snapshot(folder) == before
    return result.stderr


@pytest.mark.parametrize(
    "command",
    [
        COMPILE,
        f"{COMPILE} --export-onnx exported.onnx",
        f"{COMPILE} --export-weights weights",
        f"{COMPILE} --keep-ir ir",
        f"{COMPILE} --prune=2:4 --calibration x",
        f"{COMPILE} --quantize=spqr --calibration x --export-spqr out/spqr",
        pytest.param(f"{COMPILE} {GPU} --keep-ir ir", marks=needs_ptxas),
        TRAIN,
        RUN,
        TRANSLATE,
        OPTIMISE,
        f"{OPTIMISE}bc --emit-bytecode",
    ],
)
def test_a_full_disk(folder, command):
    prepare(folder, command)
    inputs = snapshot(folder)
    tool(*command.split())
    largest = max(len(v) for k, v in snapshot(folder).items() if v and k not in inputs)
    # The first write fails, or the end of the largest file.
    for limit in (100, largest - 1):
        message = refusal(folder, command, {resource.RLIMIT_FSIZE: limit})
        assert "File too large" in message
        assert ".sparse-opt-" not in message


def kill_while_writing(folder, command, name):
    """Kills `command` once it has begun the file `name`. It may be too quick."""

    def has_begun():
        return any(
            name in files and ".sparse-opt-" in parent and "/tmp/" not in parent
            for parent, _, files in os.walk(".")
        )

    with subprocess.Popen(command.split(), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not has_begun():
            time.sleep(0.0005)
        process.kill()
    return has_begun()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (COMPILE, "weights.safetensors"),
        (f"{COMPILE} --export-onnx exports/model.onnx", "model.onnx"),
        (TRAIN, "checkpoint.safetensors"),
        (RUN, "y"),
        (TRANSLATE, "model.mlir"),
        (OPTIMISE, "pruned.mlir"),
    ],
)
def test_a_kill_during_a_write(folder, command, name):
    prepare(folder, command, features=2**14, samples=256 if command == RUN else 1)
    (folder / "exports").mkdir()
    tool(*command.split())
    whole = snapshot(folder)
    assert any(kill_while_writing(folder, command, name) for _ in range(20))
    assert whole.items() <= snapshot(folder).items()
    tool(*command.split())
    assert snapshot(folder) == whole


# A weight of 4 GiB, once it is spelled out.
HUGE_WEIGHT = """
!X = tensor<?x32768xf32>
!W = tensor<32768x32768xf32>
asp.param @w : !W = dense<1.0> : !W
func.func @main(%x: !X) -> !X {
  %w = asp.read @w : !W
  %y = linalg.matmul ins(%x, %w : !X, !W) outs(%x : !X) -> !X
  return %y : !X
}"""
LITTLE_MEMORY = {resource.RLIMIT_AS: 2**31}


def save_huge_call(folder):
    """A model that makes 4 GiB of its input."""
    g = Graph()
    x = g.MatMul(g.input("x", ["n", 4]), np.ones((4, 4), np.float32))
    g.output(g.MatMul(x, g.Transpose(x))).save(folder)
    save_file({"x": np.ones((2**15, 4), np.float32)}, folder / "x")


@without_sanitizer
@pytest.mark.parametrize(
    "command",
    [
        "sparse-compile model.mlir -o out --prune=2:4",
        OPTIMISE,
        RUN,
        f"{TRAIN} --batch-size=32768",
        "sparse-translate --import-onnx huge.onnx -o model.mlir",
    ],
)
def test_exhausted_memory(folder, command, tmp_path_factory):
    save_huge_call(folder)
    shutil.copytree(compile_model("model.onnx", "compiled"), "out")
    for name in ("model.mlir", "pruned.mlir", "y"):
        (folder / name).write_text(HUGE_WEIGHT)
    if "huge.onnx" in command:
        model = onnx.load("model.onnx")
        table = model.graph.initializer.add(name="t", dims=[2**30], data_type=1)
        table.data_location = onnx.TensorProto.EXTERNAL
        table.external_data.add(key="location", value="table")
        model.graph.output.add(name="t")
        apart = tmp_path_factory.mktemp("huge")
        (apart / "huge.onnx").write_bytes(model.SerializeToString())
        with (apart / "table").open("wb") as file:
            file.truncate(2**32)  # A hole, which takes no space.
        command = command.replace("huge.onnx", str(apart / "huge.onnx"))
    (line,) = refusal(folder, command, LITTLE_MEMORY).splitlines()
    assert "error: " in line and "memory" in line


@without_sanitizer
def test_calibration_never_waits_for_memory(folder, monkeypatch):
    """OpenBLAS would, as it starts a thread or is first called."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    command = f"{COMPILE} --prune=2:4 --calibration x --method=sparsegpt"
    prepare(folder, command)
    messages = []
    for mebibytes in range(256, 2**14, 64):
        limits = {resource.RLIMIT_AS: mebibytes * 2**20, resource.RLIMIT_CPU: 20}
        result = run_within(limits, command)
        if result.returncode == 0:
            break
        # Under the lowest limits, the libraries do not load.
        if result.returncode == 1 or messages:
            assert result.returncode == 1, result.stderr
            messages.append(result.stderr.splitlines()[-1])
    assert result.returncode == 0
    assert messages and all("memory" in message for message in messages)
    assert not list(folder.rglob("*sparse-opt*"))


@without_sanitizer
def test_python_goes_on_after_exhausted_memory(folder):
    save_huge_call(folder)
    (folder / "model.mlir").write_text(HUGE_WEIGHT)
    script = """
import numpy as np, pytest, resource, sparse_opt
model = sparse_opt.compile("model.onnx", output="out", threads=1)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**30, size + 2**30))
with pytest.raises(sparse_opt.Error, match="out of memory"):
    sparse_opt.compile("model.mlir", output="out", prune="2:4")
with pytest.raises(sparse_opt.Error, match="out of memory"):
    model(np.ones((2**15, 4), np.float32))
for each in (model, sparse_opt.load("out", threads=1)):
    assert [y.tolist() for y in each(np.ones((1, 4), np.float32)).values()] == [[[64]]]
"""
    tool(sys.executable, "-c", script)
    assert not list(folder.rglob("*sparse-opt*"))


@needs_ptxas
def test_exhausted_device_memory(folder, monkeypatch):
    command, train = f"{RUN} --emulate", f"{TRAIN} {GPU} --emulate"
    prepare(folder, command, features=2**14, samples=2**10)
    (folder / "y").write_text("earlier")
    # There is no room for the weights, or else for the output.
    for size, culprit in [(2**20, 2**21), (2**26, 2**26)]:
        monkeypatch.setenv("SPARSE_OPT_EMULATOR_MEMORY", str(size))
        (line,) = refusal(folder, command).splitlines()
        assert f"allocate {culprit} bytes on the GPU" in line
        assert "out of memory" in line
    monkeypatch.setenv("SPARSE_OPT_EMULATOR_MEMORY", str(2**22))
    assert "out of memory" in refusal(folder, train)


def test_a_model_for_another_processor(folder):
    prepare(folder, RUN)
    tool(*RUN.split())
    feature = "neon" if platform.machine() == "x86_64" else "avx2"
    manifest = read_manifest(folder / "compiled")
    manifest["cpuFeatures"].append(feature)
    write_manifest(folder / "compiled", manifest)
    assert f"this machine lacks: {feature}" in refusal(folder, RUN)
    with pytest.raises(sparse_opt.Error, match=f"this machine lacks: {feature}"):
        sparse_opt.load("compiled")


@without_sanitizer
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"),
    reason="needs qemu-user on x86-64",
)
def test_an_older_processor(folder):
    prepare(folder, RUN)
    program, flags = RUN.split(maxsplit=1)
    command = f"qemu-x86_64 -cpu Nehalem {shutil.which(program)} {flags}"
    assert "this machine lacks: avx, avx2" in refusal(folder, command)
