"""The GPU kernels for SpQR weights, against the NumPy decoder."""

import numpy as np
import pytest

from benchmark import spqr_format as spqr
from gpu_harness import emulate, on_each_device, schedule
from harness import (
    compile_mlir,
    compile_model,
    dense_literal,
    error,
    needs_ptxas,
    read_layers,
    run_model,
    tool,
)
from sass import check_wgmma_operands
from test_spqr_checkpoints import TOLERANCE, compile_layer, normal, rng, run
from test_spqr_quantize import Network

pytestmark = needs_ptxas


@on_each_device
@pytest.mark.parametrize(
    ("precision", "share", "tolerance"), [("f16", 0.05, TOLERANCE), ("bf16", 0, 1e-2)]
)
def test_any_number_of_tokens(tmp_path, device, precision, share, tolerance):
    layer = spqr.draw_layer(144, 336, rng, share)
    flags = ["--target", "sm_80", "--precision", precision]
    folder, expected = compile_layer(tmp_path, layer, (144, 336), *flags)
    assert read_layers(folder)["fc.weight"]["kernel"] == "mma.m16n8k16.spqr"
    for tokens in (1, 11, 70):
        x = normal(tokens, 336)
        assert error(run(folder, x, *device), expected(x)) < tolerance


def get_product(layer, rows, columns, tokens, attribute=""):
    """An f16 product with the first `rows` by `columns` of the layer."""

    def literal(array):
        return f"{dense_literal(array)} : tensor<{len(array)}xi{8 * array.itemsize}>"

    x, w, y = (
        f"tensor<{a}x{b}xf16>"
        for a, b in [(tokens, columns), (rows, columns), (tokens, rows)]
    )
    offsets = layer.row_offsets[: rows + 1]
    return f"""
    asp.param @w : {w} = #asp.spqr<dim = 1, words = {literal(layer.dense_weights)},
        rowOffsets = {literal(offsets)},
        outliers = {literal(layer.col_vals[: offsets[-1]])}> : {w}
    func.func @main(%x: {x} {{asp.name = "x"}}) -> ({y} {{asp.name = "y"}}) {{
      %init = tensor.empty() : {y}
      %w = asp.read @w : {w}
      %y = asp.masked_matmul ins(%x, %w : {x}, {w}) outs(%init : {y})
          {{indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                            affine_map<(m, n, k) -> (n, k)>,
                            affine_map<(m, n, k) -> (m, n)>]{attribute}}}
      return %y : {y}
    }}"""


@pytest.mark.parametrize(
    ("chip", "tile", "options"),
    [
        ("sm_80", (64, 32, 32, 16, 3), {"splits": 2}),
        ("sm_90a", (128, 8, 32, 8, 3), {"family": "wgmma", "splits": 2}),
        ("sm_90a", (64, 64, 16, 64, 3), {"family": "wgmma", "cluster": 2}),
    ],
    ids=str,
)
def test_tiles_on_ragged_rows(tmp_path, monkeypatch, chip, tile, options):
    # So that a persistent block takes several tiles.
    monkeypatch.setenv("SPARSE_OPT_EMULATOR_MULTIPROCESSORS", "1")
    layer = spqr.draw_layer(144, 656, rng, 0.015, permute=False)
    tokens = tile[1] + 3
    text = get_product(layer, 139, 656, tokens, schedule(False, [tile], **options))
    folder = compile_mlir(text, tmp_path, "--target", chip)
    x = normal(tokens, 656).astype(np.float16)
    expected = x @ layer.decode(144, 656)[:139].T.astype(np.float64)
    assert error(run_model(folder, {"x": x}, "--emulate")["y"], expected) < TOLERANCE
    if chip == "sm_90a":
        assert check_wgmma_operands(folder / "kernels.cubin") >= 2


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])
def test_one_token_reads_the_weight_once(tmp_path, chip):
    shape = (1024, 4096)
    layer = spqr.draw_layer(*shape, rng)
    flags = ["--target", chip, "--precision", "f16"]
    folder, expected = compile_layer(tmp_path, layer, shape, *flags, tokens=(1,))
    x = normal(1, shape[1])
    results, counts = emulate(folder, {"x": x})
    assert error(*results.values(), expected(x)) < TOLERANCE
    # This counts all kernels, and activations and partial sums too.
    packed = (folder / "weights.safetensors").stat().st_size
    assert packed < sum(array.nbytes for array in vars(layer).values())
    assert counts["global_bytes_read"] <= 1.05 * packed


def test_tf32_expands_the_weight(tmp_path):
    flags = ["--target", "sm_80", "--precision", "tf32"]
    layer = spqr.draw_layer(32, 32, rng)
    folder, expected = compile_layer(tmp_path, layer, (32, 32), *flags, tokens=(2,))
    assert "stored as floats" in read_layers(folder)["fc.weight"]["quantization"]
    x = normal(2, 32)
    assert error(run(folder, x, "--emulate"), expected(x)) < TOLERANCE


def test_quantised_ragged_layers_match_the_cpu(tmp_path):
    network, kept = Network(tmp_path), tmp_path / "ir"
    tool(*network.quantize("--keep-ir", kept))
    (quantized,) = kept.glob("*-quantized.mlirbc")
    flags = ["--target", "sm_80", "--precision", "f16"]
    folder = compile_model(quantized, tmp_path / "gpu", *flags)
    assert all("spqr" in layer["kernel"] for layer in read_layers(folder).values())
    x = network.draw(3)
    assert error(run(folder, x, "--emulate"), network.run(x)) < 2 * TOLERANCE
