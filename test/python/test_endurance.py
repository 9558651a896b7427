"""Many calls with changing shapes take no more memory than a few."""

import ctypes
import gc
import sys

import numpy as np
import pytest

import sparse_opt
from harness import compile_model, needs_ptxas, tool, without_sanitizer
from onnx_graph import Graph

random = np.random.default_rng(0)
WEIGHT = random.integers(-3, 4, (16, 8)).astype(np.float32)
# More shapes than a context keeps CUDA graphs for.
INPUTS = [random.integers(-3, 4, (n, 16)).astype(np.float32) for n in range(40)]
RESULTS = [np.maximum(x @ WEIGHT, 0).tobytes() for x in INPUTS]


def build(folder, *flags):
    g = Graph()
    g.output(g.Relu(g.MatMul(g.input("x", ["n", 16]), WEIGHT)))
    return compile_model(g.save(folder), folder / "compiled", *flags)


def measure_heaps():
    """The bytes that `malloc` has handed out, and Python's own blocks."""

    class Usage(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Usage
    counts, mapped, in_use = mallinfo2().counts, 4, 7
    return np.array([counts[mapped] + counts[in_use], sys.getallocatedblocks()])


def call(model, count):
    for step in range(count):
        index = step * 7 % len(INPUTS)
        # The second call with a shape is the one that a GPU captures.
        for x in (INPUTS[index], np.asfortranarray(INPUTS[index])):
            (y,) = model(x).values()
            assert y.tobytes() == RESULTS[index]
        if index == 0:
            with pytest.raises(sparse_opt.Error):
                model(x.T)


def measure_growth(model, calls):
    call(model, 2 * len(INPUTS))
    before = measure_heaps()
    call(model, calls // 2)
    return measure_heaps() - before


@without_sanitizer
def test_a_hundred_thousand_calls(tmp_path):
    model = sparse_opt.load(build(tmp_path), threads=2)
    heap, blocks = measure_growth(model, 100_000)
    print(f"grew by {heap} bytes and {blocks} blocks")
    assert heap < 2**14 and blocks < 100


@without_sanitizer
@needs_ptxas
def test_calls_on_a_gpu(tmp_path, monkeypatch):
    """In a process of its own, whose emulator has room for one model only."""
    build(tmp_path, "--target=sm_80", "--precision=f16")
    script = f"""
from test_endurance import *
model = sparse_opt.load("{tmp_path}/compiled", emulate=True)
heap, blocks = measure_growth(model, 800)
print(f"grew by {{heap}} bytes and {{blocks}} blocks")
assert heap < 2**14 and blocks < 100
for _ in range(3):
    del model
    model = sparse_opt.load("{tmp_path}/compiled", emulate=True)
    call(model, 2)
"""
    # A context takes 8 MiB of scratch memory.
    monkeypatch.setenv("SPARSE_OPT_EMULATOR_MEMORY", str(2**23 + 2**14))
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    print(tool(sys.executable, "-c", script).stdout)
