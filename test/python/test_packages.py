"""Runs the main job from each kind of package, away from the checkout."""

import os
import re
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from conftest import BUILD, ROOT
from harness import error, needs_ptxas, read_layers, run_onnxruntime, tool
from train_harness import Problem

pytestmark = pytest.mark.long

# In a fresh clone, these give the compiler the commands of the default preset.
CACHED = ["--config-settings=build-dir=build"]
CACHED += ["--config-settings=cmake.define.SPARSE_OPT_CCACHE=ON"]

SCRIPT = """
import sys, numpy, sparse_opt
assert sparse_opt.__file__.startswith(sys.prefix)
x = numpy.load("x.npy")
numpy.save("cpu.npy", *sparse_opt.compile(sys.argv[1], prune="2:4")(x).values())
options = {"prune": "2:4", "target": "sm_80", "precision": "f16", "emulate": True}
numpy.save("gpu.npy", *sparse_opt.compile(sys.argv[1], **options)(x).values())
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH")
    yield
    shutil.rmtree(tmp_path)


def run_main_job(tools, folder):
    """Returns the model, an input, and what the pruned model gives for it."""
    source = Problem(folder).path
    x = np.random.default_rng(0).standard_normal((5, 8), np.float32)
    save_file({"x": x}, "input")
    tool(
        tools / "sparse-compile",
        source,
        "-o=out",
        "--prune=2:4",
        "--export-onnx=p.onnx",
    )
    tool(tools / "sparse-run", "out", "--input=input", "--output=output")
    ((name, expected),) = run_onnxruntime("p.onnx", {"x": x}).items()
    assert error(load_file("output")[name], expected) < 1e-5
    assert all(layer["sparse_kernel"] for layer in read_layers("out").values())
    return source, x, expected


def check_environment(venv, folder):
    source, x, expected = run_main_job(venv / "bin", folder)
    np.save("x.npy", x)
    tool(venv / "bin/python", "-c", SCRIPT, source)
    assert error(np.load("cpu.npy"), expected) < 1e-5
    assert error(np.load("gpu.npy"), expected) < 5e-3
    (package,) = venv.glob("lib/*/site-packages/sparse_opt")
    assert {"py.typed", "_runtime.pyi"} <= set(os.listdir(package))
    for program in (package / "bin").iterdir():
        assert (
            "sparse-opt version"
            in tool(venv / "bin" / program.name, "--version").stdout
        )
    return package


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs dpkg-dev")
def test_the_debian_package(tmp_path):
    tool("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("sparse-opt_*.deb")
    assert "libmlir-22" in tool("dpkg-deb", "--field", package, "Depends").stdout
    tool("dpkg-deb", "--extract", package, "root")
    run_main_job(tmp_path / "root/usr/bin", tmp_path)


@needs_ptxas
def test_a_wheel(tmp_path):
    tool("git", "clone", "--quiet", ROOT, "clone")
    tool(sys.executable, "-m", "pip", "wheel", "--no-deps", *CACHED, "./clone")
    shutil.rmtree("clone")
    tool(sys.executable, "-m", "venv", "venv")
    tool("venv/bin/pip", "install", "--no-compile", *tmp_path.glob("*.whl"))
    package = check_environment(tmp_path / "venv", tmp_path)

    # On a machine without MLIR, models still run and compiling says what it lacks.
    (compiler,) = package.glob("_compiler.*.so")
    compiler.write_bytes(compiler.read_bytes().replace(b"libMLIR.so", b"libLOST.so"))
    tool("venv/bin/sparse-run", "out", "--input=input", "--output=output")
    script = "import sparse_opt; sparse_opt.load('out'); sparse_opt.compile('p.onnx')"
    for command in [("venv/bin/python", "-c", script), ("venv/bin/sparse-compile",)]:
        message = tool(*command, status=1).stderr
        assert re.search("libLOST.*apt install libmlir-22", message)


@needs_ptxas
def test_pip_install_from_git(tmp_path):
    tool(sys.executable, "-m", "venv", "venv")
    flags = ["--no-compile", "--no-cache-dir", *CACHED]
    tool("venv/bin/pip", "install", *flags, f"git+{ROOT.as_uri()}")
    check_environment(tmp_path / "venv", tmp_path)
