"""Reads are snapshots, and products with mutable weights are right."""

import numpy as np
import pytest

from harness import (
    compile_mlir,
    dense_literal,
    error,
    needs_ptxas,
    prune_by_magnitude,
    run_model,
)

T = "tensor<12x12xf32>"
TARGETS = [
    pytest.param([], [], id="cpu"),
    pytest.param(["--target=sm_80"], ["--emulate"], id="gpu", marks=needs_ptxas),
]


def random_program(rng, name, state):
    """Shuffles reads, sums, transposes and assignments. Gives the lines, and what
    each value should hold."""
    lines, values = [], {}
    for step in range(24):
        param = f"@{name}{rng.integers(3)}"
        kind = rng.choice(["read", "assign", "add", "transpose", "reshape"])
        new = f"%{name}{step}"
        if kind == "read" or not values:
            lines.append(f"{new} = asp.read {param} : {T}")
            values[new] = state[param]
            continue
        a, b = rng.choice(list(values)[-5:], 2)
        if kind == "assign":
            lines.append(f"asp.assign {param} = {a} : {T}")
            state[param] = values[a]
        elif kind == "add":
            lines.append(f"{new} = arith.addf {a}, {b} : {T}")
            values[new] = values[a] + values[b]
        elif kind == "transpose":
            lines.append(
                f"{new} = linalg.transpose ins({a} : {T}) outs(%empty : {T})"
                " permutation = [1, 0]"
            )
            values[new] = values[a].T
        else:
            lines.append(
                f"{new}_flat = tensor.collapse_shape {a} [[0, 1]]"
                f" : {T} into tensor<144xf32>\n"
                f"{new}_neg = arith.negf {new}_flat : tensor<144xf32>\n"
                f"{new} = tensor.expand_shape {new}_neg [[0, 1]] output_shape [12, 12]"
                f" : tensor<144xf32> into {T}"
            )
            values[new] = -values[a]
    return lines, values


@pytest.mark.parametrize(("compiling", "running"), TARGETS)
def test_random_reads_and_assignments(compiling, running, tmp_path):
    rng = np.random.default_rng(len(running))
    params, body, expected = [], [f"%empty = tensor.empty() : {T}"], {}
    for name in "abcdefgh":
        state = {
            f"@{name}{i}": rng.standard_normal((12, 12), np.float32) for i in range(3)
        }
        params += [
            f"asp.param mutable {k} : {T} = {dense_literal(v)} : {T}"
            for k, v in state.items()
        ]
        lines, values = random_program(rng, name, state)
        body += lines
        expected |= {k: values[k] for k in rng.choice(list(values), 3)}
        for param, value in state.items():
            body.append(f"%last_{param[1:]} = asp.read {param} : {T}")
            expected[f"%last_{param[1:]}"] = value
    types = ", ".join([T] * len(expected))
    body.append(f"return {', '.join(expected)} : {types}")
    text = "\n".join([*params, f"func.func @main() -> ({types}) {{", *body, "}"])
    results = run_model(compile_mlir(text, tmp_path, *compiling), {}, *running)
    for index, (name, value) in enumerate(expected.items()):
        np.testing.assert_array_equal(results[f"output{index}"], value, name)


def make_mask(rng, shape, axis):
    """2:4 along `axis`, with some groups that keep fewer."""
    padded = [-(-size // 4) * 4 for size in shape]
    mask = prune_by_magnitude(rng.standard_normal(padded), axis) != 0
    return mask[: shape[0], : shape[1]] & (rng.random(shape) < 0.9)


def tensor(shape, element="f32"):
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def declare_mask(mask, kind=""):
    bits, mask_type = mask.astype(np.uint8).tobytes().hex(), tensor(mask.shape, "i1")
    return (
        f"asp.param {kind} @m : {mask_type} = dense_resource<m> : {mask_type}\n"
        f'{{-# dialect_resources: {{builtin: {{m: "0x01000000{bits}"}}}} #-}}\n'
    )


def maps(*operands):
    return ", ".join(f"affine_map<(m, n, k) -> ({loops})>" for loops in operands)


@pytest.mark.parametrize(
    ("shape", "axis", "pattern", "mask_kind"),
    [
        ((262, 301), 0, "2:4", ""),
        ((67, 1190), 1, "2:4", ""),
        ((140, 33), 0, "dense", ""),
        ((140, 300), 0, "2:4", "mutable"),
    ],
)
def test_product_with_a_changing_weight(shape, axis, pattern, mask_kind, tmp_path):
    rng = np.random.default_rng(0)
    mask = make_mask(rng, shape, axis)
    x = rng.standard_normal((53, shape[axis]), np.float32)
    w = np.where(mask, rng.standard_normal(shape, np.float32), np.nan)
    tx, tw, ty = tensor(x.shape), tensor(shape), tensor([53, shape[1 - axis]])
    weight = "n, k" if axis else "k, n"
    promise = f", pattern = #asp.pattern<{pattern}>, group_dim = 2"
    text = f"""
      func.func @main(%x: {tx}, %w: {tw}) -> {ty} {{
        %m = asp.read @m : {tensor(shape, "i1")}
        %init = tensor.empty() : {ty}
        %y = asp.masked_matmul ins(%x, %w : {tx}, {tw})
            mask(%m : {tensor(shape, "i1")}) outs(%init : {ty})
            {{indexing_maps = [{maps("m, k", weight, weight, "m, n")}]
              {promise if pattern != "dense" else ""}}}
        return %y : {ty}
      }}
      {declare_mask(mask, mask_kind)}"""
    folder = compile_mlir(text, tmp_path, "--keep-ir", tmp_path / "ir")
    lowered = next((tmp_path / "ir").glob("*lowered.mlir")).read_text()
    assert ("@pack_" in lowered) == (mask_kind == "")
    y = run_model(folder, {"input0": x, "input1": w})["output0"]
    assert error(y, x @ np.moveaxis(np.where(mask, w, 0), axis, 0)) < 1e-5


@pytest.mark.parametrize(
    ("shape", "axis"), [((150, 277), 0), ((131, 150), 1), ((128, 256), 1)]
)
def test_sampled_product(shape, axis, tmp_path):
    rng = np.random.default_rng(0)
    mask = make_mask(rng, shape, axis)
    ta, tb, tw = tensor(["?", shape[0]]), tensor(["?", shape[1]]), tensor(shape)
    text = f"""
      func.func @main(%a: {ta}, %b: {tb}) -> {tw} {{
        %m = asp.read @m : {tensor(shape, "i1")}
        %init = tensor.empty() : {tw}
        %w = asp.sampled_matmul ins(%a, %b : {ta}, {tb})
            mask(%m : {tensor(shape, "i1")}) outs(%init : {tw})
            {{indexing_maps = [{maps("k, m", "k, n", "m, n", "m, n")}],
              pattern = #asp.pattern<2:4>, group_dim = {axis}}}
        return %w : {tw}
      }}
      {declare_mask(mask)}"""
    folder = compile_mlir(text, tmp_path, "--keep-ir", tmp_path / "ir")
    lowered = next((tmp_path / "ir").glob("*lowered.mlir")).read_text()
    assert "@sampled_matmul_" in lowered
    for tokens in (0, 1, 256, 531):
        a, b = (rng.standard_normal((tokens, n), np.float32) for n in shape)
        w = run_model(folder, {"input0": a, "input1": b})["output0"]
        assert not w[~mask].any()
        assert error(w, (a.T @ b) * mask) < 1e-5 if tokens else not w.any()
