"""Products on tensor cores, against NumPy.

Most data are small integers, so that every sum is exact in any order. Masks are
random, because uniform metadata would hide a wrong lane or nibble.
"""

import numpy as np
import pytest

from gpu_harness import (
    DTYPES,
    LARGE_DENSE_TILE,
    TILES,
    Function,
    clause,
    emulator_counts,
    maps,
    on_each_device,
    random_mask,
    schedule,
)
from harness import compile_mlir, error, run_model


@pytest.fixture
def rng():
    return np.random.default_rng(80)


def integers(rng, shape, element="f32"):
    return rng.integers(-8, 9, shape).astype(DTYPES[element])


def linear(weight, element, mask=None, attributes="", tokens="m"):
    """x @ weight.T, for a frozen weight."""
    features, depth = weight.shape
    f = Function()
    x = f.input("x", [tokens, depth], element)
    operands = clause("ins", x, f.param("w", weight, element))
    layouts = ["mk", "nk", "mn"]
    if mask is not None:
        operands += " " + clause("mask", f.param("mask", mask, "i1"))
        layouts.insert(1, "nk")
        attributes += ", pattern = #asp.pattern<2:4>, group_dim = 2"
    f.body.append(
        f"%y = asp.masked_matmul {operands} {f.init([tokens, features], 'f32')}"
        f" {{indexing_maps = {maps('mnk', *layouts)}{attributes}}}"
    )
    return f


def check_linear(rng, path, device, element, sparse, shape, tokens, attributes=""):
    weight = integers(rng, shape)
    mask = random_mask(rng, shape) if sparse else None
    run = linear(weight, element, mask, attributes).compile(path, device)
    kept = weight * mask if sparse else weight
    for count in tokens:
        x = integers(rng, (count, shape[1]), element)
        np.testing.assert_array_equal(run(x=x), x.astype(np.float32) @ kept.T)


@on_each_device
@pytest.mark.parametrize("element", ["f16", "bf16"])
@pytest.mark.parametrize("sparse", [True, False], ids=["sparse", "dense"])
@pytest.mark.parametrize(
    "tile", [*TILES, LARGE_DENSE_TILE, (16, 32, 16, 16, 2)], ids=str
)
def test_each_tile_is_exact(rng, tmp_path, device, tile, sparse, element):
    # The ring of stages wraps, and no size is a multiple of the tile's.
    shape = (tile[0] + 20, 64 * tile[4] + 72)
    tokens = [1, tile[1] + 3]
    forced = schedule(sparse, [tile])
    check_linear(rng, tmp_path, device, element, sparse, shape, tokens, forced)


@on_each_device
@pytest.mark.parametrize("sparse", [True, False], ids=["sparse", "dense"])
@pytest.mark.parametrize(
    "shape", [(1, 1), (7, 3), (18, 70), (33, 129), (40, 100)], ids=str
)
def test_ragged_features_and_depth(rng, tmp_path, device, sparse, shape):
    forced = schedule(sparse, TILES[-1:])
    check_linear(rng, tmp_path, device, "f16", sparse, shape, [0, 19], forced)


@on_each_device
def test_tiles_share_one_packed_weight(rng, tmp_path, device):
    # 1100 tokens also need a second band of blocks.
    choice = schedule(True, TILES, min_blocks=4)
    check_linear(rng, tmp_path, device, "f16", True, (136, 32), [5, 70, 1100], choice)


@on_each_device
@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_real_values_with_the_default_schedule(rng, tmp_path, device, element):
    weight = rng.standard_normal((96, 200)).astype(DTYPES[element])
    mask = random_mask(rng, weight.shape)
    x = rng.standard_normal((37, 200)).astype(DTYPES[element])
    run = linear(weight, element, mask, tokens=37).compile(tmp_path, device)
    expected = x.astype(np.float64) @ (weight.astype(np.float64) * mask).T
    assert error(run(x=x), expected) < 1e-5


@on_each_device
def test_negative_zero_counts_as_pruned(rng, tmp_path, device):
    weight = integers(rng, (16, 64)) * random_mask(rng, (16, 64))
    assert np.signbit(weight[weight == 0]).any()
    pattern = ", pattern = #asp.pattern<2:4>, group_dim = 2" + schedule(
        True, TILES[-1:]
    )
    run = linear(weight, "f16", attributes=pattern).compile(tmp_path, device)
    x = integers(rng, (8, 64), "f16")
    np.testing.assert_array_equal(run(x=x), x.astype(np.float32) @ weight.T)


@on_each_device
@pytest.mark.parametrize("depth", [20, 21, 24])
def test_padding_does_not_read_the_next_row(rng, tmp_path, device, depth):
    weight = integers(rng, (16, depth))
    run = linear(weight, "f16", tokens=4).compile(tmp_path, device)
    x = integers(rng, (4, depth), "f16")
    x[1::2] = np.nan
    np.testing.assert_array_equal(run(x=x), x.astype(np.float32) @ weight.T)


@on_each_device
def test_frozen_weight_with_a_batch_loop(rng, tmp_path, device):
    weight = integers(rng, (3, 40, 72))
    mask = random_mask(rng, weight.shape)
    f = Function()
    x = f.input("x", [3, 9, 72], "f16")
    w = f.param("w", weight.transpose(2, 0, 1), "f16")
    kept = f.param("mask", mask.transpose(2, 0, 1), "i1")
    f.body.append(
        f"""%y = asp.masked_matmul {clause("ins", x, w)} {clause("mask", kept)}
        {f.init([3, 9, 40], "f32")}
        {{indexing_maps = {maps("bmnk", "bmk", "kbn", "kbn", "bmn")},
          pattern = #asp.pattern<2:4>, group_dim = 3}}"""
    )
    x = integers(rng, (3, 9, 72), "f16")
    np.testing.assert_array_equal(
        f.compile(tmp_path, device)(x=x),
        np.einsum("bmk,bnk->bmn", x.astype(np.float32), weight * mask),
    )


@on_each_device
@pytest.mark.parametrize(
    ("equation", "tile"),
    [
        ("bmk,bnk->bmn", LARGE_DENSE_TILE),
        ("bmk,bkn->bmn", LARGE_DENSE_TILE),
        ("bmk,bkn->bmn", TILES[1]),
        ("bmk,knb->bmn", TILES[2]),
        ("bcmk,cknb->bcmn", TILES[2]),
        ("bcmk,ckbn->bcmn", TILES[2]),
        ("mk,k->m", TILES[2]),
        ("m,n->mn", TILES[2]),
    ],
    ids=str,
)
def test_product_of_two_activations(rng, tmp_path, device, equation, tile):
    layouts = equation.replace("->", ",").split(",")
    loops = [loop for loop in "bcmnk" if loop in equation]
    f = Function()
    x, w = f.input("x", layouts[0], "bf16"), f.input("w", layouts[1], "bf16")
    f.body.append(
        f"%y = asp.masked_matmul {clause('ins', x, w)} {f.init(layouts[2], 'f32')}"
        f" {{indexing_maps = {maps(loops, *layouts)}{schedule(False, [tile])}}}"
    )
    run = f.compile(tmp_path, device)
    # Rows that can be copied asynchronously, rows that cannot, and empty ones.
    for m, n, k in [(20, 136, 200), (35, 67, 77), (3, 5, 0), (3, 0, 8)]:
        sizes = {"b": 2, "c": 3, "m": m, "n": n, "k": k}
        x, w = (integers(rng, [sizes[s] for s in layout]) for layout in layouts[:2])
        np.testing.assert_array_equal(
            run(x=x.astype(DTYPES["bf16"]), w=w.astype(DTYPES["bf16"])),
            np.einsum(equation, x, w),
        )


@on_each_device
@pytest.mark.parametrize(
    ("features", "element", "tile", "options"),
    [
        (72, "f16", TILES[1], {}),
        (38, "bf16", TILES[1], {"splits": 2}),
        (21, "f32", TILES[1], {}),
        (264, "f16", (128, 128, 32, 128, 3), {"family": "wgmma", "cluster": 2}),
        (259, "f32", (256, 64, 32, 64, 3), {"family": "wgmma"}),
        (70, "bf16", (64, 32, 16, 32, 3), {"family": "wgmma", "splits": 2}),
    ],
    ids=str,
)
def test_epilogue_with_extras_in_any_layout(
    rng, tmp_path, device, features, element, tile, options
):
    weight = integers(rng, (features, 80))
    bias = integers(rng, features)
    f = Function()
    x = f.input("x", ["b", "m", 80], "f16")
    extras = [
        f.param("bias", bias, "f32"),
        f.input("residual", ["b", "m", features], "f16"),
        f.input("crossed", [features, "m", "b"], "f32"),
        f.input("keep", ["b", 1], "i1"),
    ]
    narrow = "arith.truncf %6 : f32 to " + element
    f.body.append(
        f"""%y = asp.masked_matmul {clause("ins", x, f.param("w", weight, "f16"))}
        {clause("extras", *extras)} {f.init(["b", "m", features], element)}
        {{indexing_maps = {maps("bmnk", "bmk", "nk", "n", "bmn", "nmb", "b0", "bmn")}
          {schedule(False, [tile], **options)}}}
        epilogue {{
        ^bb0(%sum: f32, %b: f32, %r: f16, %c: f32, %k: i1):
          %0 = arith.constant 0.0 : f32
          %1 = arith.addf %sum, %b : f32
          %2 = arith.maximumf %1, %0 : f32
          %3 = arith.extf %r : f16 to f32
          %4 = arith.addf %2, %3 : f32
          %5 = arith.mulf %4, %c : f32
          %6 = arith.select %k, %5, %3 : f32
          %7 = {narrow if element != "f32" else "arith.addf %6, %0 : f32"}
          asp.yield %7 : {element}
        }}"""
    )
    inputs = {
        "x": integers(rng, (3, 25, 80), "f16"),
        "residual": integers(rng, (3, 25, features), "f16"),
        "crossed": integers(rng, (features, 25, 3)),
        "keep": np.array([[True], [False], [True]]),
    }
    activated = np.maximum(inputs["x"].astype(np.float32) @ weight.T + bias, 0)
    scaled = (activated + inputs["residual"]) * inputs["crossed"].T
    expected = np.where(inputs["keep"][..., None], scaled, inputs["residual"])
    run = f.compile(tmp_path, device, "sm_90a" if "family" in options else "sm_80")
    np.testing.assert_array_equal(run(**inputs), expected.astype(DTYPES[element]))


def test_launch_chooses_a_tile_by_tokens(rng, tmp_path):
    shape = (256, 64)
    choice = schedule(True, TILES, min_blocks=4)
    f = linear(integers(rng, shape), "f16", random_mask(rng, shape), choice)
    folder = compile_mlir(f.text(), tmp_path, "--target", "sm_80")
    # A tile pads the tokens, which shows in the number of instructions.
    for tokens, padded in [(17, 32), (33, 64), (130, 256)]:
        counts = emulator_counts(folder, {"x": integers(rng, (tokens, 64), "f16")})
        assert counts["mma.sp"] == 256 * padded * 64 // (16 * 8 * 32)
        assert counts["mma"] == counts["shared_bank_conflicts"] == 0


@pytest.mark.parametrize("chip", ["sm_89", "sm_90a"])
def test_later_chips_get_their_own_machine_code(rng, tmp_path, chip):
    weight, mask = integers(rng, (16, 64)), random_mask(rng, (16, 64))
    folder = compile_mlir(
        linear(weight, "f16", mask).text(), tmp_path, "--target", chip
    )
    assert f"-arch {chip} ".encode() in (folder / "kernels.cubin").read_bytes()
    x = integers(rng, (8, 64), "f16")
    np.testing.assert_array_equal(
        run_model(folder, {"x": x}, "--emulate")["y"],
        x.astype(np.float32) @ (weight * mask).T,
    )
