"""usage: seeds.py TARGET FOLDER TOOLS

Writes the inputs that a fuzzer starts from into FOLDER/seeds. TOOLS is the folder
with sparse-compile. It imports from tools and test/python.
"""

import ctypes
import hashlib
import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx.parser
from onnx.backend.test.loader import load_model_tests
from onnx.external_data_helper import set_external_data
from safetensors.numpy import save

from benchmark import spqr_format as spqr
from damaged_models import MODELS, normal, read_manifest, replace_file, rng
from onnx_graph import Graph
from test_onnx_conformance import list_ops, prepare
from test_onnx_control_flow import BRANCHES_AND_LOOPS, HEADER


def run(*command, text=None):
    return subprocess.run(
        command, input=text, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def bundle(documents, tensors):
    texts = [json.dumps(document) if document else "" for document in documents]
    return "".join(text + "\0" for text in texts).encode() + tensors


def safetensors_seeds(folder, tools):
    types = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
    for dtype in [*types, ml_dtypes.bfloat16]:
        yield save({"a": np.ones((2, 3), dtype)})
    shapes = {"scalar": (), "empty": (0, 4), "é\n": (1,) * 31, "__filler__.0": (3,)}
    tensors = {name: np.zeros(shape, "f2") for name, shape in shapes.items()}
    yield save(tensors, metadata={"format": "pt"})
    yield save({})


def spqr_seeds(folder, tools):
    """The names and shapes are those of the model in SpQRFuzzer.cpp."""
    for index in range(12):
        shapes = {"fc": (32, 48), "model.head": (16, 32)}
        others = {"fc.bias": normal(32), "steps": np.arange(2), "spare": normal(1)}
        others["odd.weight"] = normal(1, 5).astype(["f2", "f4", "f8"][index % 3])
        excluded = None
        if index % 4 == 0:
            others["head.weight"] = normal(*shapes.pop("model.head"))
            excluded = ["head.weight"]
        layers = {
            name: spqr.draw_layer(*shape, rng, index % 3 / 50, permute=index < 8)
            for name, shape in shapes.items()
        }
        if index % 2:
            layers["fc"] = spqr.interleave(layers["fc"])
        tensors, config = spqr.describe(layers, others, excluded)
        config["quantization_config"] |= {"bits": 3, "beta1": 16, "beta2": 16}
        shards = {"weight_map": {"fc.bias": "shard"}} if index % 5 == 0 else None
        yield bundle([config, shards], save(tensors))


def instrument(compiled, stages, libraries):
    """Compiles a model's kernels again under ASan, and names the new library."""
    (lowered,) = stages.glob("*-lowered.mlir")
    code = re.sub(r"(?m)^  asp\.param .*|^\{-#[\s\S]*", "", lowered.read_text())
    code = re.sub(r"(?m)^module attributes .*", "module {", code)
    code = run("mlir-translate-22", "--mlir-to-llvmir", text=code)
    code = re.sub(r"(?m)^(define .*) \{$", r"\1 sanitize_address {", code)
    symbol = "sparse_opt_interface"
    interface = ctypes.c_int64.in_dll(ctypes.CDLL(compiled / "model.so"), symbol)
    code += f"@{symbol} = constant i64 {interface.value}\n"

    library = libraries / hashlib.sha256(code.encode()).hexdigest()[:8]
    if not library.exists():
        flags = ["-O1", "-march=native", "-fsanitize=address", "-shared", "-fPIC", "-w"]
        run("clang-22", *flags, "-x", "ir", "-", "-o", library, text=code)
    return library


def model_seeds(folder, tools):
    libraries = folder / "libraries"
    libraries.mkdir(exist_ok=True)
    stale = set(libraries.iterdir())
    for build in MODELS.values():
        with tempfile.TemporaryDirectory() as scratch:
            scratch = Path(scratch)
            graph, flags = build(scratch)
            compiled, stages = scratch / "compiled", scratch / "stages"
            flags += ["-o", compiled, "--keep-ir", stages]
            run(tools / "sparse-compile", graph.save(scratch), *flags)
            library = instrument(compiled, stages, libraries)
            stale.discard(library)
            replace_file(compiled, "model.so", library.read_bytes())
            manifest = read_manifest(compiled) | {"library": library.name}
            yield bundle([manifest], (compiled / "weights.safetensors").read_bytes())
    for library in stale:
        library.unlink()


# What ONNX's node tests lack: computed shapes, and functions.
SHAPES = """
<ir_version: 10, opset_import: ["": 18, "local": 1]>
g (float[a, b, 8] x, float[c, 8] t) => (float[] y, int64[] r, float[] s)
  <int64[1] zero = {0}, int64[1] one = {1}, int64[2] rest = {-1, 2}, int64 i = {1}> {
  shape = Shape (x)
  b = Gather (shape, one)
  twice = Add (b, b)
  half = Div (twice, b)
  least = Min (half, b)
  table = Slice (t, zero, b)
  sum = Add (x, table)
  target = Concat <axis = 0> (b, rest)
  rows = Reshape (sum, target)
  y = local.Twice <slope = 0.5> (rows)
  size = Size (y)
  r = Range (i, size, i)
  small = LessOrEqual (b, twice)
  chosen = Where (small, least, twice)
  s = ConstantOfShape (chosen)
}
<domain: "local", opset_import: ["": 18, "local": 1]> Twice <slope> (x) => (y) {
  t = local.Leak <slope: float = @slope> (x)
  yes = Constant <value = bool {1}> ()
  y = If (yes) <then_branch = a () => (float[] u) { u = local.Leak (t) },
                else_branch = b () => (float[] v) { v = Neg (t) }>
}
<domain: "local", opset_import: ["": 18]> Leak <slope: float = 0.25> (t) => (x) {
  x = LeakyRelu <alpha: float = @slope> (t)
}"""


def microsoft_models():
    grid = [np.float32(0.5), np.uint8(3)]
    x, weight = ["x", *grid], [np.ones((8, 4), np.uint8), *grid]
    packed = [np.ones((4, 1, 4), np.uint8), normal(4), np.ones(4, np.uint8), ""]
    nodes = [
        ("QLinearAdd", [*x, *x, *grid], {}),
        ("QLinearAveragePool", [*x, *grid], {"kernel_shape": [2], "channels_last": 0}),
        ("QLinearConcat", [*grid, *x, *x], {"axis": 1}),
        ("QLinearGlobalAveragePool", [*x, *grid], {}),
        ("QLinearLeakyRelu", [*x, *grid], {"alpha": 0.5}),
        ("QLinearSoftmax", [*x, *grid], {"opset": 13}),
        ("QLinearWhere", [True, *x, *x, *grid], {}),
        ("QGemm", ["m", *grid, *weight, np.ones(4, np.int32), *grid], {"alpha": 2.0}),
        ("MatMulNBits", ["f", *packed, normal(4)], {"K": 8, "N": 4, "block_size": 8}),
    ]
    for op, operands, attributes in nodes:
        g = Graph()
        g.input("x", ["n", 3, 4], np.uint8)
        g.input("m", ["n", 8], np.uint8)
        g.input("f", ["n", 8])
        node = getattr(g, op)(*operands, domain="com.microsoft", **attributes)
        yield g.output(node).model()


def exported_models():
    """Weights whose names are recovered, one of them from external data."""
    g = Graph()
    weight = g.Identity(g.weight("val_1", normal(4, 4)))
    y = g.MatMul(g.input("x", ["n", 4]), weight, name="/fc/fc.0/MatMul")
    model = g.output(g.Add(y, g.weight("fc.0.bias", normal(4)))).model()
    yield model
    set_external_data(model.graph.initializer[0], "data", offset=8, length=64)
    model.graph.initializer[0].ClearField("raw_data")
    yield model


def make_dynamic(model):
    """Names each dimension of the inputs after its size, unless that is one."""
    for port in model.graph.input:
        for dim in port.type.tensor_type.shape.dim:
            if dim.dim_value > 1:
                dim.dim_param = f"n{dim.dim_value}"
    return model


def node_test_models(tools):
    """Small cases, and a few dozen at most of any one operator."""
    supported = set(run(tools / "sparse-translate", "--list-onnx-ops").split())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    taken = Counter()
    for index in rng.permutation(len(cases)):
        graph = cases[index].model.graph
        ops = frozenset(list_ops(graph))
        if ops <= supported and len(graph.node) <= 12 and taken[ops] < 30:
            taken[ops] += 1
            model = prepare(cases[index])[0]
            yield model
            if taken[ops] <= 5:
                yield make_dynamic(model)


def onnx_seeds(folder, tools):
    for models in [
        map(onnx.parser.parse_model, [SHAPES, HEADER + BRANCHES_AND_LOOPS]),
        microsoft_models(),
        exported_models(),
        node_test_models(tools),
    ]:
        for model in models:
            # Otherwise most changes of type would be refused at the outputs.
            for output in model.graph.output:
                output.ClearField("type")
            yield model.SerializeToString()


def main(target, folder, tools):
    seeds = Path(folder, "seeds")
    seeds.mkdir(parents=True)
    generate = globals()[f"{target}_seeds"]
    for index, seed in enumerate(generate(Path(folder), Path(tools))):
        (seeds / str(index)).write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
