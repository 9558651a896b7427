"""Compiled models with each kind of packed weight, and a way to alter their files."""

import ctypes
import json

import numpy as np

from benchmark import spqr_format as spqr
from onnx_graph import Graph

rng = np.random.default_rng(0)


def checksum(data):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype = ctypes.c_uint64
    return f"{xxh3(data, ctypes.c_size_t(len(data))):016x}"


def write_manifest(folder, manifest):
    """Writes it with a checksum that fits."""
    manifest = {key: value for key, value in manifest.items() if key != "checksum"}
    text = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    sealed = manifest | {"checksum": checksum(text.encode())}
    (folder / "manifest.json").write_text(json.dumps(sealed))


def read_manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def replace_file(folder, name, data):
    """Replaces a file of a compiled model so that the checksums do not notice."""
    (folder / name).write_bytes(data)
    manifest = read_manifest(folder)
    manifest["files"][name] = {"size": len(data), "checksum": checksum(data)}
    write_manifest(folder, manifest)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def linear(rows, columns):
    g = Graph()
    x = g.input("x", ["n", columns])
    return g.output(g.Gemm(x, g.weight("fc.weight", normal(rows, columns)), transB=1))


def convolution(folder):
    g = Graph()
    y = g.Conv(g.input("x", ["n", 8, 4, 4]), normal(10, 8, 3, 3), pads=[1] * 4)
    return g.output(y), ["--prune", "2:4"]


def integers(folder):
    g = Graph()
    weight = rng.integers(-128, 128, (40, 12), dtype=np.int8)
    y = g.MatMulInteger(g.input("x", ["n", 40], np.int8), weight)
    return g.output(y), ["--prune", "2:4"]


def checkpoint(folder):
    layer = spqr.draw_layer(32, 48, rng, share=0.05)
    weights = spqr.save(folder / "hf", *spqr.describe({"fc": layer}))
    return linear(32, 48), ["--weights", weights]


def gather(folder):
    g = Graph()
    columns = g.Gather(g.input("x", ["n", 8]), rng.integers(8, size=12), axis=1)
    rows = g.Gather(normal(5, 12), g.input("ids", ["n"], np.int64))
    return g.output(g.Where(normal(12) > 0, columns, rows)), []


# Each takes a folder for its files, and gives a graph and the flags to compile it.
MODELS = {
    "f32": lambda folder: (linear(38, 24), ["--prune", "2:4"]),
    "convolution": convolution,
    "int8": integers,
    "int4": lambda folder: (linear(12, 128), ["--prune", "2:4", "--quantize", "int4"]),
    "spqr": checkpoint,
    "gather": gather,
}
