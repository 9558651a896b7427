"""Builds and runs GPU models, under emulation and on a GPU if there is one."""

import ctypes
import functools
import json
import re
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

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


def get_capability():
    """The major compute capability of the GPU."""
    major = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(ctypes.byref(major), 75, 0)
    return major.value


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


def emulate(folder, inputs):
    """The results of one emulated run, and what the emulator counts, by name."""
    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch, "input"), Path(scratch, "output")
        save_file(inputs, source)
        files = ["--input", source, "--output", result]
        text = tool("sparse-run", folder, *files, "--emulate").stdout
        counts = {name: int(n) for name, n in re.findall(r"(\S+)=(\d+)", text)}
        return load_file(result), counts


def emulator_counts(folder, inputs):
    return emulate(folder, inputs)[1]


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


def schedule(sparse, tiles, min_blocks=1, prefix=", schedule = ", **options):
    """A product's attribute. Every tile gets the `options`."""
    names = ["features", "tokens", "warpFeatures", "warpTokens", "stages"]
    each = [dict(zip(names, tile, strict=True)) | options for tile in tiles]
    each = [", ".join(f"{k} = {v}" for k, v in tile.items()) for tile in each]
    return (
        f"{prefix}#asp.gpu_schedule<sparse = {str(sparse).lower()}, "
        f"minBlocks = {min_blocks}, tiles = [<{'>, <'.join(each)}>]>"
    )


def read_tile(text):
    """The numbers in a schedule of one tile, by name."""
    return {name: int(n) for name, n in re.findall(r"(\w+) = (\d+)", text)}


def list_candidates(text, directory, chip):
    """The entries of the table of candidates for a model."""
    model, table = directory / "listed.mlir", directory / "candidates.json"
    model.write_text(text)
    listing = f"--asp-schedule-gpu=chip={chip} candidates={table}"
    tool("sparse-opt", model, listing, "-o", directory / "scheduled.mlir")
    return json.loads(table.read_text())["entries"]


class Function:
    """An entry point under construction. Operands are (value, type) pairs."""

    def __init__(self):
        self.params, self.arguments, self.body = [], [], []
        self.sizes, self.results = {}, ["y"]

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

    def param(self, name, array, element, encoding=None):
        kind = tensor(array.shape, element)
        if encoding:
            literal = encoding
        elif element == "i1":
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
        ports = [f'{self.result} {{asp.name = "{name}"}}' for name in self.results]
        values = ", ".join(f"%{name}" for name in self.results)
        return "\n".join(
            [
                *self.params,
                f"func.func @main({', '.join(self.arguments)})",
                f"    -> ({', '.join(ports)}) {{",
                *self.body,
                f"return {values} : {', '.join([self.result] * len(ports))}",
                "}",
            ]
        )

    def compile(self, directory, device, chip="sm_80"):
        """Returns a callable from inputs by name to the result."""
        if chip == "sm_90a" and not device and get_capability() != 9:
            pytest.skip("the GPU is not a Hopper")
        folder = compile_mlir(self.text(), directory, "--target", chip)
        return lambda **inputs: run_model(folder, inputs, *device)["y"]


def clause(keyword, *operands):
    values, kinds = zip(*operands, strict=True)
    return f"{keyword}({', '.join(values)} : {', '.join(kinds)})"


class Product:
    """x @ weight.T for a frozen weight, on values whose sums are exact.

    With a `group`, the weight is stored as 4-bit codes.
    """

    def __init__(self, rng, shape, sparse, operands, group=0, symmetric=False):
        self.rng, self.operands = rng, operands
        elements = {"tf32": "f32", "int8": "i8", "fp8": "f8E4M3FN"}
        self.element = elements.get(operands, operands)
        self.attributes = ", tf32" if operands == "tf32" else ""
        kept = True
        if sparse:
            size = 2 if operands == "tf32" else 4
            kept = random_mask(rng, shape, size)
            self.attributes += (
                f", pattern = #asp.pattern<{size // 2}:{size}>, group_dim = 2"
            )
        self.weight = (rng.integers(-8, 8, shape) * kept).astype(np.float32)
        self.encoding = group and self.quantize(kept, group, symmetric)

    def quantize(self, kept, group, symmetric):
        features, depth = self.weight.shape
        groups = (features, -(-depth // group))
        scales = (self.rng.integers(1, 8, groups) / 4).astype(np.float32)
        zeros = self.rng.integers(-8, 8, groups, np.int8) * (not symmetric)
        scale, zero = (each.repeat(group, 1)[:, :depth] for each in (scales, zeros))
        codes = np.where(kept, self.weight, zero).astype(np.int8)
        self.weight = (codes - zero) * scale
        parts = {"codes": (codes, "i8"), "scales": (scales, "f32")}
        if not symmetric:
            parts["zeroPoints"] = zeros, "i8"
        fields = ", ".join(
            f"{name} = {dense_literal(array)} : {tensor(array.shape, element)}"
            for name, (array, element) in parts.items()
        )
        return f"#asp.group_quantized<bits = 4, dim = 1, groupSize = {group}, {fields}>"

    def sample(self, tokens):
        """An input and its result. A model has no fp8 inputs, so those are f32."""
        x = self.rng.integers(-4, 5, (tokens, self.weight.shape[1])).astype(np.float32)
        element = "f32" if self.operands == "fp8" else self.element
        return x.astype(DTYPES[element]), x @ self.weight.T

    def text(self, schedules=("",), tokens="m"):
        """A model with the results y0, y1..., one for each schedule."""
        features, depth = self.weight.shape
        f = Function()
        is_fp8 = self.operands == "fp8"
        x = f.input("x", [tokens, depth], "f32" if is_fp8 else self.element)
        if is_fp8:
            codes = tensor([tokens, depth], self.element)
            f.body.append(
                f"""%empty = tensor.empty({f.sizes.get(tokens, "")}) : {codes}
                %codes = linalg.map {{ arith.truncf }} {clause("ins", x)}
                    outs(%empty : {codes})"""
            )
            x = "%codes", codes
        w = f.param("w", self.weight, self.element, self.encoding)
        init = f.init([tokens, features], "i32" if self.element == "i8" else "f32")
        f.results = [f"y{index}" for index in range(len(schedules))]
        for name, each in zip(f.results, schedules, strict=True):
            f.body.append(
                f"%{name} = asp.masked_matmul {clause('ins', x, w)} {init}"
                f" {{indexing_maps = {maps('mnk', 'mk', 'nk', 'mn')}{self.attributes}"
                f"{each and ', schedule = ' + each}}}"
            )
        return f.text()

    def compile(self, directory, chip, schedules):
        """Returns the folder. ptxas must report no spill and no serialised wgmma."""
        scratch = Path(tempfile.mkdtemp(dir=directory))
        (scratch / "model.mlir").write_text(self.text(schedules))
        files = [scratch / "model.mlir", "-o", scratch / "compiled"]
        flags = ["--target", chip] + ["--precision", "tf32"] * (self.operands == "tf32")
        advice = tool("sparse-compile", *files, *flags).stderr
        assert not advice, advice
        return scratch / "compiled"
