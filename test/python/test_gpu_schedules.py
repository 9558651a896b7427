"""Every schedule that the compiler can choose, and how it chooses."""

import json
import re
import shutil

import numpy as np
import pytest

from gpu_harness import (
    DTYPES,
    Product,
    emulate,
    list_candidates,
    on_each_device,
    read_tile,
    schedule,
)
from harness import (
    compile_mlir,
    failure,
    needs_ptxas,
    read_layers,
    run_model,
    tool,
)
from sass import check_wgmma_operands

pytestmark = needs_ptxas

# Whether a weight is sparse, the operands, and any int4 group and symmetry. f16 and
# bf16 have the same schedules, and take turns.
FORMATS = [
    (True, "f16"),
    (False, "bf16"),
    (True, "int8"),
    (False, "int8"),
    (True, "tf32"),
    (False, "tf32"),
    (True, "f16", 128, True),
    (True, "bf16", 64, False),
    (True, "f16", 32, True),
    (False, "bf16", 128, False),
    (False, "f16", 16, False),
]
FP8 = [(True, "fp8"), (False, "fp8")]
CHIPS = {"sm_80": FORMATS, "sm_89": FP8, "sm_90a": FORMATS + FP8}


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def every_format():
    for chip, formats in CHIPS.items():
        for sparse, *kind in formats:
            name = [chip, *map(str, kind), "sparse" if sparse else "dense"]
            yield pytest.param(chip, kind, sparse, id="-".join(name))


def choosable(rng, path, chip, kind, sparse):
    """The schedules of a product that is wide and deep enough for any tile."""
    product = Product(rng, (260, 4096), sparse, *kind)
    entries = list_candidates(product.text(), path, chip)
    wanted = f"sparse = {str(sparse).lower()}"
    return sorted({e["schedule"] for e in entries if wanted in e["schedule"]})


def check_schedules(rng, path, chip, kind, sparse, schedules):
    """Each is exact on ragged sizes, with no bank conflict or advice from ptxas."""
    for tokens in sorted({read_tile(each)["tokens"] for each in schedules}):
        some = [each for each in schedules if read_tile(each)["tokens"] == tokens]
        # Ten slices wrap any ring of stages, and divide unevenly among splits.
        slice_depth = {"tf32": 32, "int8": 128, "fp8": 128}.get(kind[0], 64)
        depth = 10 * max([slice_depth, *kind[1:2]]) - 16
        product = Product(rng, (276, depth), sparse, *kind)
        folder = product.compile(path, chip, some)
        x, expected = product.sample(tokens + 3)
        results, counts = emulate(folder, {"x": x})
        for index, each in enumerate(some):
            np.testing.assert_array_equal(results[f"y{index}"], expected, each)
        assert counts["shared_bank_conflicts"] == 0
        if any("wgmma" in each for each in some):
            assert check_wgmma_operands(folder / "kernels.cubin") >= 2


@pytest.mark.long
@pytest.mark.parametrize(("chip", "kind", "sparse"), list(every_format()))
def test_every_schedule(rng, tmp_path, chip, kind, sparse):
    schedules = choosable(rng, tmp_path, chip, kind, sparse)
    assert len(schedules) > 10
    check_schedules(rng, tmp_path, chip, kind, sparse, schedules)


@pytest.mark.parametrize(
    ("chip", "kind", "sparse"),
    [
        ("sm_80", ("bf16",), True),
        ("sm_80", ("int8",), False),
        ("sm_80", ("f16", 128, True), True),
        ("sm_90a", ("bf16",), True),
        ("sm_90a", ("fp8",), True),
        ("sm_90a", ("int8",), True),
        ("sm_90a", ("f16", 32, False), False),
    ],
    ids=str,
)
def test_some_schedules(rng, tmp_path, chip, kind, sparse):
    schedules = choosable(rng, tmp_path, chip, kind, sparse)
    some = list(map(str, rng.choice(schedules, 3, replace=False)))
    check_schedules(rng, tmp_path, chip, kind, sparse, some)


@pytest.mark.parametrize(
    ("tile", "cluster", "registers"),
    [((128, 256, 16, 256, 3), 2, 168), ((128, 128, 32, 128, 3), 1, 128)],
    ids=str,
)
def test_persistent_blocks_take_several_tiles(
    rng, tmp_path, monkeypatch, tile, cluster, registers
):
    monkeypatch.setenv("SPARSE_OPT_EMULATOR_MULTIPROCESSORS", "3")
    product = Product(rng, (276, 120), True, "f16")
    forced = schedule(True, [tile], prefix="", family="wgmma", cluster=cluster)
    folder = product.compile(tmp_path, "sm_90a", [forced])
    for tokens in [0, 1, 2 * tile[1] + 37]:
        x, expected = product.sample(tokens)
        np.testing.assert_array_equal(emulate(folder, {"x": x})[0]["y0"], expected)
    assert check_wgmma_operands(folder / "kernels.cubin") >= 2

    # With fewer registers at launch, the workers would wait for theirs forever.
    ptxas = shutil.which("ptxas") or "/usr/local/cuda/bin/ptxas"
    files = [folder / "kernels.ptx", "-o", tmp_path / "check.cubin"]
    log = tool(ptxas, "-v", "--gpu-name", "sm_90a", *files).stderr
    assert "setmaxnreg" in (folder / "kernels.ptx").read_text()
    assert f"Used {registers} registers" in log


@pytest.mark.parametrize(
    ("chip", "kind", "bits"),
    [
        ("sm_80", ("f16",), 9),
        ("sm_90a", ("f16", 128, True), 3.125),
        pytest.param("sm_80", ("f16", 128, True), 3.125, marks=pytest.mark.long),
        pytest.param("sm_90a", ("f16",), 9, marks=pytest.mark.long),
    ],
    ids=str,
)
def test_few_tokens_read_each_weight_once(rng, tmp_path, chip, kind, bits):
    features, depth = 512, 4096
    product = Product(rng, (features, depth), True, *kind)
    folder = compile_mlir(product.text(), tmp_path, "--target", chip)
    packed = features * depth * bits / 8
    assert (folder / "weights.safetensors").stat().st_size < packed + 1024

    def count_bytes(tokens):
        x, expected = product.sample(tokens)
        results, counts = emulate(folder, {"x": x})
        np.testing.assert_array_equal(results["y0"], expected)
        return counts["global_bytes_read"]

    # Each token adds as many bytes of activations and of sums. The rest are weights.
    for tokens in [2, 16, 64]:
        total = count_bytes(tokens)
        weights = total - tokens * (total - count_bytes(tokens - 1))
        assert packed <= weights <= 1.05 * packed


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])
def test_splits_add_in_a_fixed_order(rng, tmp_path, chip):
    # Each split sums one value, and only the order of their ranks leaves the last.
    product = Product(rng, (16, 256), False, "bf16")
    product.weight[:] = 1
    x = np.zeros((5, 256), DTYPES["bf16"])
    x[:, ::64] = [2**30, 1, -(2**30), 3]
    forced = schedule(False, [(16, 8, 16, 8, 2)], splits=4, prefix="")
    folder = product.compile(tmp_path, chip, [forced])
    # The second call finds the counters as the first left them.
    results = run_model(folder, {"x": x}, "--repeat", 2, "--emulate")
    np.testing.assert_array_equal(results["y0"], np.full((5, 16), 3))


@on_each_device
def test_splits_that_outgrow_the_scratch_memory(rng, tmp_path, device):
    product = Product(rng, (40, 128), True, "f16")
    forced = schedule(True, [(16, 8, 16, 8, 2)], splits=2, prefix="")
    x, expected = product.sample(3000)
    folder = product.compile(tmp_path, "sm_80", [forced])
    np.testing.assert_array_equal(run_model(folder, {"x": x}, *device)["y0"], expected)
    assert emulate(folder, {"x": x})[1]["launches"] == 2


def entry(tokens, tile, microseconds, sparse=True, **changes):
    return {
        "chip": "sm_80",
        "operands": "f16",
        "weights": "f16",
        "pattern": "2:4",
        "features": 64,
        "depth": 128,
        "tokens": tokens,
        "schedule": schedule(sparse, [tile], prefix=""),
        "microseconds": microseconds,
    } | changes


def write_table(path, *entries, version=1):
    table = path / "table.json"
    table.write_text(json.dumps({"version": version, "entries": entries}))
    return ["--target", "sm_80", "--tuning", table]


def test_table_chooses_by_tokens(rng, tmp_path):
    narrow, wide = (16, 16, 16, 16, 2), (16, 128, 16, 32, 2)
    flags = write_table(
        tmp_path,
        entry(4, narrow, 9.0),
        entry(4, wide, 5.0),
        entry(1, narrow, 1.0),
        entry(60, wide, 9.0),
        entry(60, narrow, 5.0),
        entry(60, wide, 1.0, chip="sm_89"),
        entry(60, wide, 1.0, depth=256),
    )
    product = Product(rng, (64, 128), True, "f16")
    folder = compile_mlir(product.text(), tmp_path, *flags)
    assert read_layers(folder)["w"]["kernel"] == "mma.sp.m16n8k32 (tuned)"
    # A tile pads the tokens, which shows in the number of instructions.
    for tokens, padded in [(8, 128), (33, 48)]:
        x, expected = product.sample(tokens)
        results, counts = emulate(folder, {"x": x})
        np.testing.assert_array_equal(results["y0"], expected)
        assert counts["mma.sp"] == 64 * padded * 128 // (16 * 8 * 32)


def test_dense_wins_by_the_table(rng, tmp_path):
    tile = (32, 16, 16, 16, 3)
    flags = write_table(tmp_path, entry(9, tile, 5), entry(9, tile, 4, sparse=False))
    product = Product(rng, (64, 128), True, "f16")
    folder = compile_mlir(product.text(tokens=12), tmp_path, *flags)
    layer = read_layers(folder)["w"]
    assert not layer["sparse_kernel"]
    assert layer["reason"] == "the tuning table has a faster dense kernel"
    x, expected = product.sample(12)
    np.testing.assert_array_equal(emulate(folder, {"x": x})[0]["y0"], expected)


def test_dense_wins_by_the_cost_model(rng, tmp_path):
    # Only a dense kernel keeps groups of 16 in four bits, and so reads less.
    product = Product(rng, (1024, 2048), True, "f16", 16, True)
    folder = compile_mlir(product.text(tokens=1), tmp_path, "--target", "sm_89")
    layer = read_layers(folder)["w"]
    assert layer["kernel"] == "mma.m16n8k16.int4"
    assert layer["reason"] == "the cost model expects a dense kernel to be faster"


def test_candidates_are_a_table(rng, tmp_path):
    text = Product(rng, (96, 1024), True, "bf16", 128, False).text(tokens=20)
    entries = list_candidates(text, tmp_path, "sm_80")
    assert {(e["weights"], e["group"], e["tokens"]) for e in entries} == {
        ("int4", 128, 20)
    }
    (tmp_path / "model.mlir").write_text(text)

    def choose(option):
        flags = [f"--asp-schedule-gpu={option}", "--mlir-print-local-scope"]
        output = tool("sparse-opt", tmp_path / "model.mlir", *flags).stdout
        return re.search(r"#asp.gpu_schedule<.*?]>", output)[0]

    assert choose("") == entries[0]["schedule"]
    assert choose(f"schedule='{entries[3]['schedule']}'") == entries[3]["schedule"]
    entries[-1]["microseconds"] = 1
    table = write_table(tmp_path, *entries)[-1]
    assert choose(f"tuning={table}") == entries[-1]["schedule"]


TILE = (32, 16, 16, 16, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokens": "many"}, "expected integer at table.entries[0].tokens"),
        ({"depth": -1}, "expected a size at table.entries[0].depth"),
        ({"operands": "f64"}, "expected f16, bf16, tf32, int8 or fp8"),
        ({"weights": "int4"}, "expected 16, 32, 64 or 128"),
        ({"chip": "sm_75"}, "in entry 0, cannot generate code for 'sm_75'"),
        ({"schedule": "1 : i32"}, "is not an #asp.gpu_schedule with one tile"),
        ({"pattern": "dense"}, "is sparse, but the pattern is dense"),
        (
            {"schedule": schedule(True, [TILE], splits=4, prefix="")},
            "needs a fixed depth of over 192 for 4 splits",
        ),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_entry_is_named(rng, tmp_path, changes, message):
    model = tmp_path / "model.mlir"
    model.write_text(Product(rng, (64, 128), True, "f16").text())
    flags = write_table(tmp_path, entry(8, TILE, 1.0) | changes)
    assert message in failure("sparse-compile", model, "-o", tmp_path / "out", *flags)


def test_bad_table_is_refused(rng, tmp_path):
    model = tmp_path / "model.mlir"
    model.write_text(Product(rng, (16, 64), True, "f16").text())
    command = ["sparse-compile", model, "-o", tmp_path / "out"]
    flags = write_table(tmp_path, version=2)
    assert "expected 1 at table.version" in failure(*command, *flags)
    assert "--tuning needs a GPU" in failure(*command, *flags[2:])
    flags[-1].unlink()
    assert "cannot read the tuning table" in failure(*command, *flags)
