"""Builds and runs GPU models, under emulation and on a GPU if there is one."""

import ctypes
import functools
import re
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import compile_mlir, dense_literal, run_model, tool

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i1": np.bool_,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
}

# The features and tokens of a block and of a warp, and the stages.
TILES = [(128, 128, 64, 64, 3), (64, 64, 32, 32, 4), (32, 16, 16, 16, 6)]
LARGE_DENSE_TILE = (128, 128, 64, 32, 3)


@functools.cache
def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return (
        driver.cuInit(0) == 0
        and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
        and count.value > 0
    )


# Gives a test the flags of `sparse-run` for each device.
on_each_device = pytest.mark.parametrize(
    "device",
    [
        pytest.param(["--emulate"], id="emulated"),
        pytest.param(
            [], id="gpu", marks=pytest.mark.skipif(not has_gpu(), reason="no GPU")
        ),
    ],
)


def emulator_counts(folder, inputs):
    """What the emulator counts in one run of a compiled model, by name."""
    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch, "input"), Path(scratch, "output")
        save_file(inputs, source)
        files = ["--input", source, "--output", result]
        text = tool("sparse-run", folder, *files, "--emulate").stdout
    return {name: int(count) for name, count in re.findall(r"(\S+)=(\d+)", text)}


def tensor(shape, element):
    """The type of a tensor. A size that is a name is dynamic."""
    sizes = ["?" if isinstance(size, str) else str(size) for size in shape]
    return f"tensor<{'x'.join([*sizes, element])}>"


def maps(loops, *operands):
    """Indexing maps, with a letter for each loop and 0 for the constant."""
    source = ", ".join(loops)
    each = [f"affine_map<({source}) -> ({', '.join(o)})>" for o in operands]
    return f"[{', '.join(each)}]"


def random_mask(rng, shape, group=4):
    """Keeps half of each group along the last axis, and sometimes fewer."""
    groups = (*shape[:-1], -(-shape[-1] // group), group)
    mask = (rng.random(groups).argsort(-1) < group // 2) & (rng.random(groups) < 0.85)
    return mask.reshape(*shape[:-1], -1)[..., : shape[-1]]


def schedule(sparse, tiles, min_blocks=1):
    names = ["features", "tokens", "warpFeatures", "warpTokens", "stages"]
    each = [
        ", ".join(f"{name} = {size}" for name, size in zip(names, tile, strict=True))
        for tile in tiles
    ]
    return (
        f", schedule = #asp.gpu_schedule<sparse = {str(sparse).lower()}, "
        f"minBlocks = {min_blocks}, tiles = [<{'>, <'.join(each)}>]>"
    )


class Function:
    """An entry point under construction. Operands are (value, type) pairs."""

    def __init__(self):
        self.params, self.arguments, self.body = [], [], []
        self.sizes = {}

    def input(self, name, shape, element):
        kind = tensor(shape, element)
        dynamic = [(i, s) for i, s in enumerate(shape) if isinstance(s, str)]
        names = ", ".join(f'"{size}"' for _, size in dynamic)
        dims = f", asp.dims = [{names}]" if dynamic else ""
        self.arguments.append(f'%{name}: {kind} {{asp.name = "{name}"{dims}}}')
        for axis, size in dynamic:
            self.sizes[size] = value = f"%{name}_{size}{axis}"
            self.body.append(f"{value}_axis = arith.constant {axis} : index")
            self.body.append(f"{value} = tensor.dim %{name}, {value}_axis : {kind}")
        return f"%{name}", kind

    def param(self, name, array, element):
        kind = tensor(array.shape, element)
        if element == "i1":
            literal = f"dense<{str(array.tolist()).lower()}>"
        else:
            literal = dense_literal(array.astype(DTYPES[element]))
        self.params.append(f"asp.param @{name} : {kind} = {literal} : {kind}")
        self.body.append(f"%{name} = asp.read @{name} : {kind}")
        return f"%{name}", kind

    def init(self, shape, element):
        """The `outs` clause of the op that defines the result `%y`."""
        self.result = tensor(shape, element)
        sizes = ", ".join(self.sizes[s] for s in shape if isinstance(s, str))
        self.body.append(f"%init = tensor.empty({sizes}) : {self.result}")
        return f"outs(%init : {self.result})"

    def text(self):
        return "\n".join(
            [
                *self.params,
                f"func.func @main({', '.join(self.arguments)})",
                f'    -> ({self.result} {{asp.name = "y"}}) {{',
                *self.body,
                f"return %y : {self.result}",
                "}",
            ]
        )

    def compile(self, directory, device):
        """Returns a callable from inputs by name to the result."""
        folder = compile_mlir(self.text(), directory, "--target", "sm_80")
        return lambda **inputs: run_model(folder, inputs, *device)["y"]


def clause(keyword, *operands):
    values, kinds = zip(*operands, strict=True)
    return f"{keyword}({', '.join(values)} : {', '.join(kinds)})"
