"""The same input and flags give the same bytes, wherever and however they run."""

import os
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import needs_ptxas, snapshot
from onnx_graph import Graph

COMPILE = "sparse-compile model.onnx -o $OUT/model --keep-ir $OUT/ir"
TRAIN = "sparse-train model.onnx -o $OUT/model --data x --threads $THREADS"
RUN = "sparse-run $OUT/model --input few --output $OUT/y --threads $THREADS"
ONNX = "--export-onnx $OUT/exported.onnx"
CALIBRATED = f"{COMPILE} --calibration x {ONNX}"

RECIPES = {
    "dense": f"{COMPILE} && {RUN}",
    "magnitude": f"{COMPILE} --prune 2:4 --permute on --export-weights $OUT/w && {RUN}",
    "admm": f"{CALIBRATED} --prune 2:4",
    "int8": f"{CALIBRATED} --prune 2:4 --method wanda --quantize int8 && {RUN}",
    "int4": f"{CALIBRATED} --prune 2:4 --method sparsegpt --quantize int4 && {RUN}",
    "spqr": f"{COMPILE} --calibration x --quantize spqr --export-spqr $OUT/hf && {RUN}",
    "sm_80": f"{COMPILE} --prune 2:4 --target sm_80 --precision f16",
    "sm_89": f"{COMPILE} --quantize fp8 --target sm_89 --precision bf16 {ONNX}",
    "sm_90a": f"{COMPILE} --prune 2:4 --target sm_90a --precision f16",
    "training": f"{TRAIN} --loss mse --prune 2:4 --quantize int8 --clip-norm 1 {ONNX}",
    "distilling": f"{TRAIN} --loss distill --prune 2:4",
    "passes": """
        sparse-translate --import-onnx model.onnx -o $OUT/a.mlir &&
        sparse-translate --import-onnx model.onnx --emit-bytecode -o $OUT/a.mlirbc &&
        sparse-opt $OUT/a.mlirbc --asp-raise-matmuls --asp-raise-layers \
            --asp-prune=method=mask_2d_greedy --emit-bytecode -o $OUT/b.mlirbc &&
        sparse-opt $OUT/b.mlirbc --asp-lower-to-cpu -o $OUT/c.mlir &&
        sparse-translate --export-onnx $OUT/b.mlirbc --source model.onnx -o $OUT/d""",
}


def save_inputs(folder):
    """Large enough that the solvers and the kernels divide their work."""
    random, g = np.random.default_rng(0), Graph()

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    x = g.LayerNormalization(g.input("x", ["n", 128]), normal(128), normal(128))
    hidden = g.Relu(g.MatMul(x, g.weight("up.weight", normal(128, 400) / 11)))
    y = g.MatMul(hidden, g.weight("down.weight", normal(400, 128) / 20))
    g.output(g.Add(y, x)).save(folder)
    x = normal(300, 128) @ normal(128, 128)
    save_file({"x": x, "labels": normal(300, 128)}, folder / "x")
    save_file({"x": x[:37]}, folder / "few")


def run_recipe(recipe, folder, output, processors):
    folder.mkdir()
    (folder / output).mkdir()
    save_inputs(folder)
    settings = {"OUT": str(output), "THREADS": "1" if len(processors) == 1 else "3"}
    # Memory that is read before it is written then differs too.
    settings["MALLOC_PERTURB_"] = str(len(folder.name))
    inherited = {k: v for k, v in os.environ.items() if not k.endswith("NUM_THREADS")}
    subprocess.run(
        ["sh", "-c", recipe],
        cwd=folder,
        env=inherited | settings,
        preexec_fn=lambda: os.sched_setaffinity(0, processors),
        check=True,
    )
    return snapshot(folder / output)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=needs_ptxas if "sm_" in n else ()) for n in RECIPES],
)
def test_folders_and_threads_change_nothing(name, tmp_path):
    processors = sorted(os.sched_getaffinity(0))
    first = run_recipe(RECIPES[name], tmp_path / "here", "out", processors[:1])
    second = run_recipe(
        RECIPES[name], tmp_path / "elsewhere", tmp_path / "results", processors
    )
    assert first and first.keys() == second.keys()
    assert [str(path) for path in first if first[path] != second[path]] == []
