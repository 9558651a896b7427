"""Runs the examples in the README and the docs."""

import os
import re
import shutil
import sys

import numpy as np
import pytest
from onnx import helper
from safetensors.numpy import save_file

from conftest import BUILD, CACHE, PRELOAD, ROOT
from dev.common import TRANSFORMERS
from harness import needs_ptxas, save_onnx, tool

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK = {"README.md", "compiling.md", "embedding.md", "python.md"}
# The tests of the packages, the benchmark, the kit and the scanner cover these.
NEEDS_A_CHECKOUT = re.compile(r"^(\./dev|cmake|ninja|pip|python3) |tools/|test/|build/")
NEEDS_PYTORCH = re.compile("torch|transformers")


def read_blocks(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", page.read_text(), re.M | re.S)


def read_script(page):
    """The shell blocks, without the lines that install, build or test."""
    text = "".join(read_blocks(page, "sh")).replace("\\\n", "")
    lines = text.splitlines(keepends=True)
    return "".join(line for line in lines if not NEEDS_A_CHECKOUT.search(line))


def pages_with(read, *arguments):
    cases = [
        pytest.param(p, id=p.name, marks=() if p.name in QUICK else pytest.mark.long)
        for p in PAGES
        if read(p, *arguments)
    ]
    return pytest.mark.parametrize("page", cases)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the examples take for granted."""
    folder, random = tmp_path_factory.mktemp("docs"), np.random.default_rng(0)
    shapes = {
        "embeddings": (32, 64),
        "encoder.layer.0": (32, 32),
        "classifier.lm_head": (10, 32),
    }
    # These fit int4, so that an example with an error budget can meet it.
    weights = {
        f"{name}.weight": random.integers(-7, 8, shape).astype(np.float32) / 32
        for name, shape in shapes.items()
    }
    values = ["x", "a", "b", "y"]
    nodes = [
        helper.make_node("Gemm", [values[i], name], [values[i + 1]], transB=1)
        for i, name in enumerate(weights)
    ]
    ports = {"x": (np.float32, ["batch", 64])}, {"y": (np.float32, ["batch", 10])}
    model = save_onnx(folder / "model.onnx", nodes, *ports, weights)
    tool("sparse-translate", "--import-onnx", model, "-o", folder / "model.mlir")
    passes = ["--asp-raise-matmuls", "--asp-prune", "--emit-bytecode"]
    tool("sparse-opt", folder / "model.mlir", *passes, "-o", folder / "pruned.mlirbc")
    export = ["--export-onnx", folder / "already-quantised.onnx"]
    tool("sparse-compile", model, "-o", folder / "compiled", "--quantize=int8", *export)

    for name in ("hugging-face-folder", "dense-folder"):
        (folder / name).mkdir()
        (folder / name / "config.json").write_text("{}")
        save_file(weights, folder / name / "model.safetensors")

    inputs = {"x": random.standard_normal((40, 64), np.float32)}
    for name in ("in", "input", "samples", "more-samples"):
        save_file(inputs, folder / f"{name}.safetensors")
    labelled = inputs | {"labels": random.integers(10, size=40)}
    for name in ("train", "test"):
        save_file(labelled, folder / f"{name}.safetensors")
    shutil.copy(model, folder / "mlp.onnx")
    for name, page in {"table": "gpu-tuning.md", "schedule": "training.md"}.items():
        (block,) = read_blocks(ROOT / "docs" / page, "json")
        (folder / f"{name}.json").write_text(block)
    return folder


@pytest.fixture
def workspace(files, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFIX", str(BUILD))


@needs_ptxas
@pages_with(read_script)
def test_commands(page, workspace, monkeypatch):
    llvm = CACHE["LLVM_DIR"].split("/lib/cmake")[0]
    monkeypatch.setenv("PATH", f"{llvm}/bin", prepend=os.pathsep)
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(f"OMPI_{name}", "1")
    monkeypatch.setenv("OMPI_MCA_rmaps_base_oversubscribe", "1")
    # `-e` lets a failure before `&&` pass.
    script = read_script(page).replace(" && ", "; ")
    script = script.replace("mlir-opt ", " ".join([*PRELOAD, "mlir-opt "]))
    tool("bash", "-e", "-o", "pipefail", "-c", script)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_name_their_language_and_links_lead_somewhere(page):
    text = page.read_text()
    assert all(re.findall(r"^```(.*)", text, re.M)[::2])
    prose = re.sub(r"```.*?```", "", text, flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            slugs = [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
            assert anchor in slugs, f"{path}#{anchor}"


@pytest.mark.parametrize("name", ["sparse-compile", "sparse-run", "sparse-train"])
def test_every_flag_is_documented(name):
    pages = ("compiling.md", "runtime.md", "training.md")
    text = "".join((ROOT / "docs" / page).read_text() for page in pages)
    flags = set(re.findall(r"^ +(--[\w-]+)", tool(name, "--help").stdout, re.M))
    flags -= {"--help", "--help-list", "--version"}
    assert flags and flags <= set(re.findall(r"--[\w-]+", text))


@pages_with(read_blocks, "python")
def test_python(page, workspace):
    blocks = read_blocks(page, "python")
    exec("".join(b for b in blocks if not NEEDS_PYTORCH.search(b)), {})


@pytest.mark.long
@pytest.mark.skipif(not TRANSFORMERS.exists(), reason="needs ./dev test --long")
def test_python_with_pytorch(workspace, monkeypatch):
    headline, *others = read_blocks(ROOT / "docs/python.md", "python")
    assert len([line for line in headline.splitlines() if line]) == 5
    assert read_blocks(ROOT / "README.md", "python") == [headline]
    checks = (ROOT / "test/python/Inputs/check_hugging_face.py").read_text()
    script = [
        headline,
        checks,
        "check_encoder(model, name)\ncheck_decoder()\n",
        *others,
    ]
    monkeypatch.setenv("PYTHONPATH", str(TRANSFORMERS), prepend=":")
    assert (
        "torch.Size([1, 9, 384])" in tool(sys.executable, "-c", "".join(script)).stdout
    )


def test_the_embedding_guide_quotes_projects_that_are_built():
    sources = [
        p.read_text() for p in (ROOT / "docs/examples").rglob("*") if p.is_file()
    ]
    blocks = read_blocks(ROOT / "docs/embedding.md", r"c|c\+\+|cmake|tablegen")
    assert blocks
    for block in blocks:
        assert any("".join(block.split()) in "".join(s.split()) for s in sources), block
