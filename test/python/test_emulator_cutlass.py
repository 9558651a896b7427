"""Runs CUTLASS's sm_80 and sm_90a GEMMs on the emulator.

CUTLASS is tested on hardware and owes nothing to this project, so it checks the
emulator's reading of the fragment and metadata layouts.
"""

import ctypes
import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from emulator import open_emulator
from gpu_kit.driver import DriverError
from harness import error

pytestmark = pytest.mark.long

TILE, THREADS, SHARED_BYTES = 64, 128, 48 * 1024


def find_in_package(package, path):
    try:
        return importlib.metadata.distribution(package).locate_file(path)
    except importlib.metadata.PackageNotFoundError:
        return None


def build(name, *flags):
    """Returns a folder with `Inputs/<name>.cu` as `kernels.ptx` and `output`.

    nvcc takes minutes, so the folder is cached by content.
    """
    nvcc = find_in_package("nvidia-cuda-nvcc", "nvidia/cu13/bin/nvcc")
    nvcc = nvcc or shutil.which("nvcc")
    cutlass = find_in_package("nvidia-cutlass", "cutlass_library/source")
    if not nvcc or not cutlass:
        pytest.skip("needs nvcc and CUTLASS, which ./dev test --long installs")
    source = Path(__file__).parent / "Inputs" / f"{name}.cu"
    flags += ("-std=c++17", "--expt-relaxed-constexpr", "-DNDEBUG")
    versions = [
        subprocess.check_output([nvcc, "--version"]),
        importlib.metadata.version("nvidia-cutlass"),
    ]
    key = hashlib.sha256(repr([source.read_text(), flags, versions]).encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    folder = cache / "sparse-opt" / "cutlass" / key.hexdigest()
    if (folder / "kernels.ptx").exists():
        return folder

    folder.mkdir(parents=True, exist_ok=True)
    paths = [f"-I{cutlass}/include", f"-I{cutlass}/tools/util/include"]
    paths.append(f"-L{Path(nvcc).parents[1] / 'lib'}")
    with tempfile.TemporaryDirectory(dir=folder) as steps:
        outputs = ["--keep", "--keep-dir", steps, "-o", folder / "output"]
        subprocess.run([nvcc, *flags, *paths, source, *outputs], check=True)
        ptx = folder / "output" if "-ptx" in flags else Path(steps, f"{name}.ptx")
        ptx.rename(folder / "kernels.ptx")
    return folder


@pytest.fixture(scope="module")
def ptx():
    return (build("cutlass_gemm", "-ptx", "-arch=sm_80") / "kernels.ptx").read_bytes()


@pytest.fixture(scope="module")
def hopper():
    """The folder of the sm_90a kernels, and of the library that launches them."""
    return build(
        "cutlass_sparse_sm90",
        "-shared",
        "-Xcompiler=-fPIC",
        "-gencode=arch=compute_90a,code=compute_90a",
        "-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL",
    )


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
    """Returns the pruned matrix, and its kept values and their positions."""
    m, k = a.shape
    size = 2 if a.itemsize == 4 else 4
    groups = a.reshape(m, k // size, size)
    kept = np.sort(rng.random(groups.shape).argsort()[..., : size // 2])
    values = np.take_along_axis(groups, kept, -1)
    pruned = np.zeros_like(groups)
    np.put_along_axis(pruned, kept, values, -1)
    return pruned.reshape(m, k), values, kept


def encode_for_sm80(a, kept):
    """Returns CUTLASS's operand E."""
    m = len(a)
    if a.itemsize == 4:
        nibbles = np.where(kept[..., 0], 0xE, 0x4)
    else:
        nibbles = kept[..., 0] | kept[..., 1] << 2
    word = np.dtype(np.uint32 if a.itemsize == 1 else np.uint16)
    shifts = np.arange(0, 8 * word.itemsize, 4)
    words = (nibbles.reshape(m, -1, len(shifts)) << shifts).sum(-1).astype(word)
    # CUTLASS interleaves each 32 or 16 rows, transposes each 2x2 block, and
    # stores pairs of columns one after another.
    rows = words.reshape(-1, 8 // word.itemsize, 8, words.shape[1]).swapaxes(1, 2)
    return rows.reshape(m // 2, 2, -1, 2).transpose(2, 0, 3, 1)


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
        a, stored, kept = prune_at_random(a, rng)
        e = encode_for_sm80(a, kept)

    result = driver.allocate(d)
    operands = [driver.upload(x) for x in (stored, b if b_is_row_major else b.T)]
    arguments = [*operands, result, driver.upload(e), m, n, k]
    grid = (m // TILE, n // TILE)
    driver.launch(ptx, name, grid, THREADS, arguments, SHARED_BYTES)
    driver.download(result, d)

    tolerance = 0 if dtype == np.int8 else 1e-5
    assert error(d, a.astype(np.float64) @ b.astype(np.float64)) <= tolerance


# The types of the operands and of the result, and the error allowed.
HOPPER = {
    "f16": (np.float16, np.float16, 1e-3),
    "bf16": (ml_dtypes.bfloat16, np.float32, 1e-5),
    "i8": (np.int8, np.int32, 0),
    "e4m3": (ml_dtypes.float8_e4m3fn, np.float32, 1e-5),
    "tf32": (np.float32, np.float32, 1e-5),
}


def multiply_on_hopper(driver, folder, name, m, n, k, edit=lambda ptx: ptx):
    """Returns the error of CUTLASS's compressor and GEMM on a random mask."""
    dtype, result_type, _ = HOPPER[name]
    rng = np.random.default_rng(k)
    a, b = prune_at_random(draw(rng, (m, k), dtype), rng)[0], draw(rng, (k, n), dtype)
    d = np.empty((m, n), result_type)
    operands = [driver.upload(x) for x in ((a.T, b) if name == "bf16" else (a, b.T))]
    result = driver.allocate(d)
    ptx = edit((folder / "kernels.ptx").read_text())
    module = driver.create("cuModuleLoadData", ptx.encode())
    run = getattr(ctypes.CDLL(str(folder / "output")), f"run_{name}")
    driver.check(run(module, *operands, result, m, n, k))
    driver.download(result, d)
    return error(d.astype(np.float64), a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize("m, n, k", [(64, 32, 128), (400, 328, 672)])
@pytest.mark.parametrize("name", HOPPER)
def test_hopper_gemm_matches_numpy(hopper, driver, name, m, n, k):
    assert multiply_on_hopper(driver, hopper, name, m, n, k) <= HOPPER[name][2]


@pytest.mark.parametrize(
    "instruction, replacement, fault",
    [
        (r"wgmma\.fence[^;]*;", "", "no wgmma.fence"),
        (r"wgmma\.wait_group[^;]*;", "", "wgmma .*in flight"),
        (r"wgmma\.commit_group[^;]*;", "", "wgmma .*in flight"),
        (r"fence\.proxy\.async[^;]*;", "", "no fence.proxy.async"),
        (r"fence\.mbarrier_init[^;]*;", "", "from its initialisation"),
        (r"barrier\.cluster[^;]*;", "", "no mbarrier|from its initialisation"),
        (r"cp\.async\.bulk\.wait_group[^;]*;", "", "cp.async.bulk .*in flight"),
        (r"bar\.sync %r\d+, %r\d+;", "", "race|unwritten"),
        (r"mbarrier\.try_wait\S* (\w+)[^;]*;", r"mov.pred \1, 1;", "race|arrivals"),
        (r"(@\w+ )?mbarrier\.arrive\.shared::cluster[^;]*;", "", "deadlock"),
        (r"setmaxnreg\.dec[^;]*;", "", "waits for registers"),
    ],
)
def test_hopper_gemm_needs_its_synchronisation(
    hopper, driver, instruction, replacement, fault
):
    def edit(ptx):
        edited, count = re.subn(instruction, replacement, ptx)
        assert count
        return edited

    with pytest.raises(DriverError, match=fault):
        multiply_on_hopper(driver, hopper, "f16", 256, 192, 320, edit)
