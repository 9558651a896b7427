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


def prune_at_random(a, rng):
    """Returns the pruned matrix, its kept values and CUTLASS's operand E."""
    m, k = a.shape
    groups = a.reshape(m, k // 4, 4)
    kept = np.sort(rng.random(groups.shape).argsort()[..., :2])
    values = np.take_along_axis(groups, kept, -1)
    pruned = np.zeros_like(groups)
    np.put_along_axis(pruned, kept, values, -1)

    nibbles = (kept[..., 0] | kept[..., 1] << 2).reshape(m, k // 16, 4)
    words = (nibbles << np.arange(0, 16, 4)).sum(-1).astype(np.uint16)
    # CUTLASS interleaves each 32 rows, transposes each 2x2 block, and stores
    # pairs of columns one after another.
    rows = words.reshape(m // 32, 4, 8, -1).swapaxes(1, 2)
    e = rows.reshape(m // 2, 2, k // 32, 2).transpose(2, 0, 3, 1)
    return pruned.reshape(m, k), values, e


# Whole tiles only: past a ragged edge CUTLASS reads unwritten shared memory.
@pytest.mark.parametrize("m, n, k", [(64, 64, 256), (192, 128, 448)])
@pytest.mark.parametrize(
    "name, dtype, b_is_row_major",
    [
        ("sparse_f16", np.float16, False),
        ("sparse_bf16", ml_dtypes.bfloat16, True),
        ("dense_f16", np.float16, True),
        ("dense_bf16", ml_dtypes.bfloat16, False),
    ],
)
def test_gemm_matches_numpy(ptx, driver, name, dtype, b_is_row_major, m, n, k):
    rng = np.random.default_rng(k)
    a = rng.standard_normal((m, k)).astype(dtype)
    b = rng.standard_normal((k, n)).astype(dtype)
    d = np.empty((m, n), np.float32)
    stored, e = a, np.zeros(1)
    if name.startswith("sparse"):
        a, stored, e = prune_at_random(a, rng)

    result = driver.allocate(d)
    operands = [driver.upload(x) for x in (stored, b if b_is_row_major else b.T)]
    arguments = [*operands, result, driver.upload(e), m, n, k]
    grid = (m // TILE, n // TILE)
    driver.launch(ptx, name, grid, THREADS, arguments, SHARED_BYTES)
    driver.download(result, d)

    assert error(d, a.astype(np.float64) @ b.astype(np.float64)) < 1e-5
