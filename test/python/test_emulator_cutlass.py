"""Runs CUTLASS's sm_80 GEMMs on the emulator.

CUTLASS is tested on hardware and owes nothing to this project, so it checks the
emulator's reading of the fragment and metadata layouts.
"""

import importlib.metadata
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from emulator import open_emulator
from harness import error

pytestmark = pytest.mark.long

TILE, THREADS, SHARED_BYTES = 64, 128, 48 * 1024


def find_in_package(package, path):
    try:
        return importlib.metadata.distribution(package).locate_file(path)
    except importlib.metadata.PackageNotFoundError:
        return None


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    nvcc = find_in_package("nvidia-cuda-nvcc", "nvidia/cu13/bin/nvcc")
    nvcc = nvcc or shutil.which("nvcc")
    headers = find_in_package("nvidia-cutlass", "cutlass_library/source/include")
    if not nvcc or not headers:
        pytest.skip("needs nvcc and CUTLASS, which ./dev test --long installs")
    source = Path(__file__).parent / "Inputs" / "cutlass_gemm.cu"
    output = tmp_path_factory.mktemp("cutlass") / "gemm.ptx"
    flags = ["-ptx", "-arch=sm_80", "-std=c++17", "--expt-relaxed-constexpr"]
    subprocess.run(
        [nvcc, *flags, "-DNDEBUG", f"-I{headers}", source, "-o", output], check=True
    )
    return output.read_bytes()


@pytest.fixture
def driver():
    with open_emulator() as driver:
        yield driver


def draw(rng, shape, dtype):
    if dtype == np.int8:
        return rng.integers(-128, 128, shape, dtype)
    # What f16 holds, tf32 holds too.
    return rng.standard_normal(shape).astype(np.float16).astype(dtype)


def prune_at_random(a, rng):
    """Returns the pruned matrix, its kept values and CUTLASS's operand E."""
    m, k = a.shape
    size = 2 if a.itemsize == 4 else 4
    groups = a.reshape(m, k // size, size)
    kept = np.sort(rng.random(groups.shape).argsort()[..., : size // 2])
    values = np.take_along_axis(groups, kept, -1)
    pruned = np.zeros_like(groups)
    np.put_along_axis(pruned, kept, values, -1)

    if size == 2:
        nibbles = np.where(kept[..., 0], 0xE, 0x4)
    else:
        nibbles = kept[..., 0] | kept[..., 1] << 2
    word = np.dtype(np.uint32 if a.itemsize == 1 else np.uint16)
    shifts = np.arange(0, 8 * word.itemsize, 4)
    words = (nibbles.reshape(m, -1, len(shifts)) << shifts).sum(-1).astype(word)
    # CUTLASS interleaves each 32 or 16 rows, transposes each 2x2 block, and
    # stores pairs of columns one after another.
    rows = words.reshape(-1, 8 // word.itemsize, 8, words.shape[1]).swapaxes(1, 2)
    e = rows.reshape(m // 2, 2, -1, 2).transpose(2, 0, 3, 1)
    return pruned.reshape(m, k), values, e


# Whole tiles that fill all three stages, or CUTLASS reads unwritten shared memory.
@pytest.mark.parametrize("m, n, k", [(64, 64, 384), (192, 128, 640)])
@pytest.mark.parametrize(
    "name, dtype, b_is_row_major",
    [
        ("sparse_f16", np.float16, False),
        ("sparse_bf16", ml_dtypes.bfloat16, True),
        ("sparse_i8", np.int8, False),
        ("sparse_tf32", np.float32, False),
        ("dense_i8", np.int8, False),
        ("dense_tf32", np.float32, False),
        ("dense_f16", np.float16, True),
        ("dense_bf16", ml_dtypes.bfloat16, False),
    ],
)
def test_gemm_matches_numpy(ptx, driver, name, dtype, b_is_row_major, m, n, k):
    rng = np.random.default_rng(k)
    a, b = draw(rng, (m, k), dtype), draw(rng, (k, n), dtype)
    d = np.empty((m, n), np.int32 if dtype == np.int8 else np.float32)
    stored, e = a, np.zeros(1)
    if name.startswith("sparse"):
        a, stored, e = prune_at_random(a, rng)

    result = driver.allocate(d)
    operands = [driver.upload(x) for x in (stored, b if b_is_row_major else b.T)]
    arguments = [*operands, result, driver.upload(e), m, n, k]
    grid = (m // TILE, n // TILE)
    driver.launch(ptx, name, grid, THREADS, arguments, SHARED_BYTES)
    driver.download(result, d)

    tolerance = 0 if dtype == np.int8 else 1e-5
    assert error(d, a.astype(np.float64) @ b.astype(np.float64)) <= tolerance
