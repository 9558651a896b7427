"""Compares our masks with those recorded from Paddle's implementation."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from conftest import ROOT
from ir_runner import affine_maps, optimise, param, param_value, type_of

GOLDEN = ROOT.parent / "shared" / "golden"

pytestmark = pytest.mark.skipif(
    not (GOLDEN / "asp.safetensors").exists(), reason="the golden data is absent"
)


def load_cases(**wanted):
    tensors = load_file(GOLDEN / "asp.safetensors")
    cases = [
        case | {name: tensors[f"{case['id']}.{name}"] for name in case["tensors"]}
        for case in json.loads((GOLDEN / "manifest.json").read_text())["cases"]
        if wanted.items() <= case.items()
    ]
    assert cases
    return cases


def as_matrix(case, tensor):
    """The [in, out] matrix that Paddle groups along `in`."""
    array = case[tensor].T if case["op"] == "default_pruning" else case[tensor]
    if array.ndim == 4:
        array = array.swapaxes(2, 3)
    return array.reshape(-1, array.shape[-1]).T


def get_weight(case):
    weight = as_matrix(case, "weight")
    # Paddle has no minimum size for some ranks; its padding is the same as ours.
    missing = 0 if case.get("skipped") else max(0, case["m"] - len(weight))
    return np.pad(weight, [(0, missing), (0, 0)])


def write_products(cases):
    ir = ""
    for case in cases:
        name, weight = case["id"], get_weight(case)
        x, w, y = (type_of(array) for array in (weight[:, 0], weight, weight[0]))
        ir += f"""{param(name, weight)}
        func.func @use_{name}(%x: {x}, %init: {y}) -> {y} {{
          %w = asp.read @{name} : {w}
          %y = asp.masked_matmul ins(%x, %w : {x}, {w}) outs(%init : {y})
              {{indexing_maps = {affine_maps("nk", "k", "kn", "n")}}}
          return %y : {y}
        }}"""
    return ir


def check_mask(case, ir):
    name = case["id"]
    if case.get("skipped"):
        assert f"@{name}.asp_mask" not in ir, name
        return
    weight = get_weight(case)
    mask = param_value(ir, f"{name}.asp_mask", np.uint8).reshape(weight.shape)
    pruned = param_value(ir, name, weight.dtype)
    assert pruned.tobytes() == np.where(mask, weight, 0).tobytes(), name

    # The corrected masks rank by magnitude and break ties by position.
    key = next(key for key in ("mask_abs", "mask_stable", "mask") if key in case)
    expected = as_matrix(case, key)
    mask, weight = mask[: len(expected)], weight[: len(expected)]
    if case.get("mask_abs_tie_free", True):
        assert np.array_equal(mask, expected), name
    else:
        # Paddle's choice among equally good masks is an accident of hashing.
        assert np.abs(weight * mask).sum() == np.abs(weight * expected).sum(), name


@pytest.mark.parametrize("method", ["mask_1d", "mask_2d_greedy", "mask_2d_best"])
def test_masks(method):
    by_pattern = {}
    for case in load_cases(algo=method):
        by_pattern.setdefault(f"{case['kept_per_group']}:{case['m']}", []).append(case)
    for pattern, cases in by_pattern.items():
        option = f"--asp-prune=pattern={pattern} method={method}"
        ir = optimise(write_products(cases), option)
        for case in cases:
            check_mask(case, ir)


@pytest.mark.parametrize(
    ("size", "patterns"), [(4, {"1:4", "2:4"}), (8, {"1:4", "2:4", "4:8"})]
)
def test_detection(size, patterns):
    cases = load_cases(op="check_sparsity", n=size // 2, m=size)
    ir = optimise(write_products(cases), "--asp-detect-patterns")
    for case in cases:
        found = re.search(rf"asp.param @{case['id']} .*#asp.pattern<(.*?)>", ir)[1]
        assert (found in patterns) == case["check_1d"], case["id"]
