"""The limits of docs/limits.md, and files that try to reach beyond their folder."""

import json
import os
import re
import struct
import subprocess

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper
from safetensors.numpy import save_file

from damaged_models import (
    MODELS,
    linear,
    normal,
    read_manifest,
    replace_file,
    rng,
    write_manifest,
)
from harness import compile_model, error, failure, needs_ptxas, run_model, tool
from onnx_graph import Graph

DEEP = "[" * 100_000 + "]" * 100_000
TOO_DEEP = "nested deeper than the limit of 64 levels"


def save(folder, model):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def refusal(folder, model):
    return failure("sparse-translate", "--import-onnx", save(folder, model))


def accept(folder, model):
    return tool("sparse-translate", "--import-onnx", save(folder, model)).stdout


@pytest.fixture
def g():
    graph = Graph()
    graph.input("x", ["n", 4])
    return graph


# ONNX: shapes


@pytest.mark.parametrize(
    "build",
    [
        lambda g, rank: g.input("y", [1] * rank),
        lambda g, rank: g.weight("w", np.ones([1] * rank, np.float32)),
        lambda g, rank: g.Unsqueeze("x", list(range(rank - 2))),
        lambda g, rank: g.Reshape("x", [-1] + [1] * (rank - 1)),
        lambda g, rank: g.Gather("x", g.input("i", [1] * (rank - 1), np.int64)),
    ],
)
def test_rank(tmp_path, g, build):
    accept(tmp_path, g.output(build(g, 32)).model())
    message = refusal(tmp_path, g.output(build(g, 33)).model())
    assert "rank 33 is above the limit of 32" in message


def repeat(count, step, value):
    for _ in range(count):
        value = step(value)
    return value


def square(g, x):
    """A vector whose length is that of the vector `x`, squared."""
    return g.Reshape(g.Mul(g.Unsqueeze(x, [0]), g.Unsqueeze(x, [1])), [-1])


def sum_of_lengths(g):
    return g.Concat(*(g.input(name, [name]) for name in "abcdefgh"), axis=0)


def negative_once_known(g):
    a, b = g.input("a", ["a"]), g.input("b", ["b"])
    rest = g.ConstantOfShape(g.Sub(g.Shape(a), g.Shape(b)))
    g.output(g.Add(a, normal(2)), g.Add(b, normal(5)))
    return g.Relu(rest)


def wide_window(g):
    image, weight = g.input("a", [1, 1, 4]), g.input("b", [1, 1, 2**40])
    return g.Conv(image, weight, dilations=[2**30], auto_pad="SAME_UPPER")


def padded_on_the_way(g):
    window = {"kernel_shape": [2**30] * 2, "auto_pad": "SAME_UPPER"}
    return g.MaxPool(g.input("a", [1, 1, 4, 4]), **window)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g: g.input("y", [2**24, 2**24]), "the limit is 2^48 elements"),
        (lambda g: g.Tile("x", [2**40, 2**40]), "the limit is 2^48 elements"),
        (padded_on_the_way, "the limit is 2^48 elements"),
        # These three wrap around to a size that would fit.
        (lambda g: g.Tile("x", [1, 2**62]), "the limit is 2^48"),
        (lambda g: g.Pad("x", [0, 2**63 - 1] * 2), "the limit is 2^48"),
        (
            lambda g: g.Reshape(normal(0, 4), [2**32, 2**32], allowzero=1),
            "the limit is 2^48 elements",
        ),
        (wide_window, "a window spans more than the limit of 2147483647"),
        (negative_once_known, "shape [-3] has a negative size"),
        (
            lambda g: repeat(30, lambda x: square(g, x), g.input("y", ["m"])),
            "limit of 1024 terms of 64 factors",
        ),
        (
            lambda g: repeat(5, lambda x: square(g, x), sum_of_lengths(g)),
            "limit of 1024 terms of 64 factors",
        ),
        (lambda g: g.Sum(*["x"] * 16385), "limit of 16384 inputs or outputs"),
    ],
)
def test_sizes(tmp_path, g, build, cause):
    assert cause in refusal(tmp_path, g.output(build(g)).model())


def test_derived_sizes_keep_short_names(tmp_path, g):
    size = repeat(100, lambda n: g.Max(n, g.Sub([7], g.Mul(n, n))), g.size("x", 0))
    ir = accept(tmp_path, g.output(g.Add(g.ConstantOfShape(size), normal(3))).model())
    assert max(map(len, ir.splitlines())) < 1000


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.ConstantOfShape([2**22, 2**22]),
        lambda g: g.Tile(normal(2, 2), [2**21, 2**21]),
        lambda g: g.Expand(g.Range(0.0, 2.0**22, 1.0), [2**22, 1]),
    ],
)
def test_huge_constants_are_not_computed(tmp_path, g, build):
    """Folding any of these would take 64 TiB."""
    folder = compile_model(g.output(build(g)).save(tmp_path), tmp_path / "out")
    save_file({"x": normal(1, 4)}, tmp_path / "in")
    files = ["--input", tmp_path / "in", "--output", tmp_path / "result"]
    assert "out of memory" in failure("sparse-run", folder, *files)


# ONNX: calls, subgraphs and files


def parse(graph, functions=()):
    opsets = 'opset_import: ["": 18, "local": 1]'
    return onnx.parser.parse_model(
        f"<ir_version: 10, {opsets}> g (float[2] x) => (float[2] y) {graph}"
        + "".join(f'<domain: "local", {opsets}> {text}' for text in functions)
    )


def chain(depth, calls, leaf="y = Neg (x)"):
    """Each function has `calls` to the next, written with `$` for its name."""
    functions = [
        f"F{i} <a> (x) => (y) {{ {calls.replace('$', f'local.F{i + 1}')} }}"
        for i in range(depth - 1)
    ]
    last = f"F{depth - 1} <a> (x) => (y) {{ {leaf} }}"
    return parse("{ y = local.F0 (x) }", [*functions, last])


def branch(body):
    return f"""yes = Constant <value = bool {{1}}> ()
      y = If (yes) <then_branch = t () => (float[2] y) {{ {body} }},
                    else_branch = e () => (float[2] x) {{}}>"""


def test_calls_nest(tmp_path):
    accept(tmp_path, chain(64, "y = $ (x)"))
    for model in chain(65, "y = $ (x)"), chain(40, branch("y = $ (x)")):
        assert "nest deeper than the limit of 64" in refusal(tmp_path, model)


def test_subgraphs_nest(tmp_path):
    def nest(depth):
        model = parse(f"{{ {branch('y = Neg (x)')} }}")
        graph = model.graph
        nodes = parse(f"{{ {branch('y = Neg (x)')} }}").graph.node
        for _ in range(depth - 1):
            graph = graph.node[1].attribute[0].g
            graph.ClearField("node")
            graph.node.extend(nodes)
        return model

    accept(tmp_path, nest(30))
    assert "protobuf's limit of 100 levels" in refusal(tmp_path, nest(40))


def test_calls_multiply(tmp_path):
    twice = "t = $ (x) y = $ (t)"
    assert "limit of 262144 nodes" in refusal(tmp_path, chain(40, twice))
    model = chain(12, twice, "y = Constant <value = float {0}> ()")
    model.functions[-1].node[0].attribute[0].t.raw_data = bytes(2**20)
    assert "limit of 268435456 bytes" in refusal(tmp_path, model)


def loop(name, body):
    return f"""{name} = Loop (n, "", x) <body = b (int64 i, bool c, float[2] x)
      => (bool c, float[2] {name}_) {{ {body} }}>"""


def test_loops_multiply(tmp_path):
    def refuse(count, body):
        return refusal(tmp_path, parse(f"<int64 n = {{{count}}}> {{ {body} }}"))

    assert "more than 1024 iterations" in refuse(1025, loop("y", "y_ = Identity (x)"))
    nested = loop("y", loop("y_", "y__ = Identity (x)"))
    assert "more than 16384 iterations in all" in refuse(200, nested)
    long = "".join(f"t{i} = Identity (x) " for i in range(300)) + "y_ = Identity (x)"
    assert "limit of 262144 nodes" in refuse(1000, loop("y", long))


def test_file_size(tmp_path):
    path = tmp_path / "model.onnx"
    path.touch()
    os.truncate(path, 2**31)  # A hole, which takes no space.
    assert "limit of 2 GiB" in failure("sparse-translate", "--import-onnx", path)


def test_an_operator_has_one_spelling(tmp_path, g):
    codes = [g.input("q", [2], np.uint8), 0.5, np.uint8(0)]
    y = getattr(g, "microsoft.QLinearSigmoid")(*codes, *codes[1:], domain="com")
    assert "unsupported operators" in refusal(tmp_path, g.output(y).model())


# JSON and safetensors


def write_safetensors(path, header, data=b""):
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + data)
    return path


@pytest.fixture
def load_weights(tmp_path):
    """The command that reads `--weights` into a model of `fc.weight`."""
    model = linear(2, 2).save(tmp_path)
    return ["sparse-compile", model, "-o", tmp_path / "out", "--weights"]


def test_safetensors_limits(tmp_path, load_weights):
    def refuse(header, data=b""):
        return failure(*load_weights, write_safetensors(tmp_path / "w", header, data))

    def describe(shape, size):
        entry = {"dtype": "U8", "shape": shape, "data_offsets": [0, size]}
        return json.dumps({"a": entry})

    assert TOO_DEEP in refuse(f'{{"__metadata__": {DEEP}}}')
    assert "rank 33; the limit is 32" in refuse(describe([1] * 33, 1), b"x")
    assert "too large" in refuse(describe([0, 2**40, 2**40], 0))
    # Brackets in a string, even after an escaped quote, are no nesting.
    assert "none of the model's" in refuse(json.dumps({"__metadata__": '"' + DEEP}))

    path = tmp_path / "long"
    path.write_bytes(struct.pack("<Q", 10**8 + 1))
    os.truncate(path, 10**8 + 9)
    assert "limit of 100000000 bytes" in failure(*load_weights, path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors.index.json"])
def test_json_in_a_model_folder(tmp_path, load_weights, name):
    folder = tmp_path / "hf"
    folder.mkdir()
    if name == "config.json":
        save_file({"fc.weight": normal(2, 2)}, folder / "model.safetensors")
    (folder / name).write_text(DEEP)
    assert TOO_DEEP in failure(*load_weights, folder)
    (folder / name).unlink()
    os.mkfifo(folder / name)
    assert "not a regular file" in failure(*load_weights, folder)


def test_other_json_files(tmp_path, load_weights):
    path = tmp_path / "manifest.json"
    path.write_text(DEEP)
    save_file({"x": normal(4, 2), "labels": normal(4, 2)}, tmp_path / "data")
    files = ["--input", tmp_path / "data", "--output", tmp_path / "result"]
    assert TOO_DEEP in failure("sparse-run", tmp_path, *files)
    gpu = ["--target", "sm_80", "--precision", "f16"]
    assert TOO_DEEP in failure(*load_weights[:-1], *gpu, "--tuning", path)
    flags = ["--data", tmp_path / "data", "--loss", "mse", "--schedule", path]
    assert TOO_DEEP in failure("sparse-train", *load_weights[1:-1], *flags)


# Paths and names


def test_shards_stay_in_their_folder(tmp_path, load_weights):
    folder, blobs = tmp_path / "snapshot", tmp_path / "blobs"
    folder.mkdir()
    blobs.mkdir()
    weight = normal(2, 2)
    save_file({"fc.weight": weight}, blobs / "a1")
    (folder / "shard").symlink_to("../blobs/a1")
    (folder / "model.safetensors.index.json").symlink_to("../blobs/b2")

    def name_shard(name):
        (blobs / "b2").write_text(json.dumps({"weight_map": {"fc.weight": name}}))

    for name in ["../blobs/a1", str(blobs / "a1")]:
        name_shard(name)
        assert "outside the model's folder" in failure(*load_weights, folder)
    name_shard("shard")
    tool(*load_weights, folder)
    (y,) = run_model(tmp_path / "out", {"x": np.eye(2, dtype=np.float32)}).values()
    np.testing.assert_array_equal(y, weight.T)


def test_a_linked_model_reaches_only_the_files_beside_its_target(tmp_path, g):
    model = g.output("w").model()
    tensor = model.graph.initializer.add(name="w", dims=[4], data_type=TensorProto.INT8)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="data")
    for folder in "snapshot", "blobs", "other":
        (tmp_path / folder).mkdir()
    (tmp_path / "other" / "data").write_bytes(b"1234")
    path = tmp_path / "snapshot" / "model.onnx"
    path.symlink_to(save(tmp_path / "blobs", model))
    (path.parent / "data").symlink_to(tmp_path / "other" / "data")
    message = failure("sparse-translate", "--import-onnx", path)
    assert "outside the model's folder" in message


def list_files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("target", "running"),
    [
        pytest.param([], [], id="cpu"),
        pytest.param(
            ["--target=sm_80", "--precision=tf32"],
            ["--emulate"],
            id="gpu",
            marks=needs_ptxas,
        ),
    ],
)
def test_names_are_only_data(tmp_path, target, running):
    def compile_with(folder, odd):
        g = Graph()
        x = g.input(f"{odd}x", [f"{odd}n", 16])
        y = g.MatMul(x, g.weight(f"{odd}w", weight), name=f"{odd}node")
        g.nodes.append(helper.make_node("Relu", [y], [f"{odd}y"], f"{odd}relu"))
        work = folder / "a" / "b"
        work.mkdir(parents=True)
        flags = ["-o", "out", "--keep-ir", "ir", "--export-onnx", "e.onnx", *target]
        command = ["sparse-compile", g.output(f"{odd}y").save(work), *flags]
        subprocess.run(command, cwd=work, capture_output=True, check=True)
        return work / "out"

    weight, x = normal(16, 16), normal(3, 16)
    odd = "../../$(touch made)`touch made`;\"'\\\n -o @made </script><b>"
    plain = compile_with(tmp_path / "plain", "")
    folder = compile_with(tmp_path / "odd", odd)
    assert list_files(tmp_path / "odd") == list_files(tmp_path / "plain")
    y = run_model(folder, {f"{odd}x": x}, *running)[f"{odd}y"]
    assert error(y, np.maximum(x @ weight, 0)) < 2e-3

    def list_symbols(folder):
        return tool("llvm-nm-22", "--just-symbol-name", folder / "model.so").stdout

    assert list_symbols(folder) == list_symbols(plain)
    assert "</script><b>" not in (folder / "report.html").read_text()
    if target:
        ptx = (folder / "kernels.ptx").read_text()
        assert ptx == (plain / "kernels.ptx").read_text()


# Compiled models whose checksums fit


def make_inputs(folder, tokens=19):
    (entry,) = read_manifest(folder)["entryPoints"]
    types = {"F32": np.float32, "I8": np.int8, "I64": np.int64}
    return {
        port["name"]: np.zeros(
            [tokens if isinstance(size, str) else size for size in port["dims"]],
            types[port["dtype"]],
        )
        for port in entry["inputs"]
    }


def compile_named(name, folder):
    graph, flags = MODELS[name](folder)
    return compile_model(graph.save(folder), folder / "out", *flags)


@pytest.mark.parametrize("name", ["f32", "spqr"])
def test_indices_in_packed_weights_stay_in_bounds(tmp_path, name):
    folder = compile_named(name, tmp_path)
    file = (folder / "weights.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", file)[0]
    size = len(file) - start
    for data in b"\xff" * size, rng.bytes(size), rng.bytes(size):
        replace_file(folder, "weights.safetensors", file[:start] + data)
        (y,) = run_model(folder, make_inputs(folder), "--threads", 1).values()
        assert len(y) == 19


def test_manifest_and_weights_must_fit_the_code(tmp_path):
    folder = compile_named("gather", tmp_path)
    save_file(make_inputs(folder), tmp_path / "in")
    command = ["sparse-run", folder, "--input", tmp_path / "in"]
    command += ["--output", tmp_path / "result"]
    cause = "not those that model.so was compiled for"
    for damage in [
        lambda m: m["parameters"].pop(),
        lambda m: m["parameters"].reverse(),
        lambda m: m["entryPoints"][0]["symbols"].clear(),
        lambda m: m["entryPoints"][0]["outputs"][0].update(rank=1),
        lambda m: m["entryPoints"][0]["outputs"][0].update(dtype="U8"),
    ]:
        original, manifest = read_manifest(folder), read_manifest(folder)
        damage(manifest)
        write_manifest(folder, manifest)
        assert cause in failure(*command)
        write_manifest(folder, original)

    for version, size in (1e300, 0), (2, 1e300):
        files = {"model.so": {"size": size}}
        write_manifest(folder, original | {"formatVersion": version, "files": files})
        assert re.search("format version 1e|no integer", failure(*command))

    # The manifest's list of files is never a list of paths to open.
    write_manifest(folder, original | {"files": original["files"] | {"../absent": {}}})
    tool(*command)

    file = (folder / "weights.safetensors").read_bytes()
    replace_file(folder, "weights.safetensors", re.sub(rb"\[5,12]", b"[12,5]", file))
    assert cause in failure(*command)
