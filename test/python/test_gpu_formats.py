"""Products of i8, fp8, tf32 and 4-bit weights on tensor cores, against NumPy."""

import re
import shutil

import numpy as np
import pytest
from onnx.helper import make_node

from gpu_harness import (
    DTYPES,
    LARGE_DENSE_TILE,
    TILES,
    Function,
    clause,
    emulator_counts,
    maps,
    on_each_device,
    random_mask,
    schedule,
    tensor,
)
from harness import (
    compile_mlir,
    compile_model,
    dense_literal,
    error,
    needs_ptxas,
    prune_by_magnitude,
    read_layers,
    run_model,
    run_onnxruntime,
    save_onnx,
    tool,
)

pytestmark = needs_ptxas

F8 = "f8E4M3FN"
LARGE_DECODING_TILE = (128, 128, 32, 64, 3)
sparse_and_dense = pytest.mark.parametrize(
    "sparse", [True, False], ids=["sparse", "dense"]
)


@pytest.fixture
def rng():
    return np.random.default_rng(89)


def every_tile(sparse):
    """A schedule in which 5, 35 and 131 tokens each choose another tile."""
    return schedule(sparse, [TILES[0] if sparse else LARGE_DENSE_TILE, *TILES[1:]])


def pattern(sparse, name="2:4"):
    return f", pattern = #asp.pattern<{name}>, group_dim = 2" if sparse else ""


def multiply(f, x, w, features, result, attributes, weight_layout="nk"):
    f.body.append(
        f"%y = asp.masked_matmul {clause('ins', x, w)}"
        f" {f.init(['m', features], result)}"
        f" {{indexing_maps = {maps('mnk', 'mk', weight_layout, 'mn')}{attributes}}}"
    )
    return f.text()


def linear(weight, element, attributes):
    """x @ weight.T. A model has no fp8 inputs, so it rounds them from f32."""
    features, depth = weight.shape
    f = Function()
    x = f.input("x", ["m", depth], "f32" if element == F8 else element)
    if element == F8:
        kind = tensor(["m", depth], F8)
        f.body.append(
            f"""%empty = tensor.empty({f.sizes["m"]}) : {kind}
            %codes = linalg.map {{ arith.truncf }} {clause("ins", x)}
                outs(%empty : {kind})"""
        )
        x = "%codes", kind
    w = f.param("w", weight, element)
    return multiply(f, x, w, features, "i32" if element == "i8" else "f32", attributes)


def get_kernel(folder):
    return read_layers(folder)["w"]["kernel"]


def full_range(rng, shape):
    return rng.integers(-128, 128, shape, np.int8)


def round_to_tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def check(folder, device, x, expected, tolerance=0):
    actual = run_model(folder, {"x": x}, *device)["y"]
    if tolerance:
        assert error(actual, expected) < tolerance
    else:
        np.testing.assert_array_equal(actual, expected)


def check_int8(rng, path, device, sparse, shape, tokens, tiles):
    weight = full_range(rng, shape) * (random_mask(rng, shape) if sparse else 1)
    text = linear(weight, "i8", pattern(sparse) + tiles)
    folder = compile_mlir(text, path, "--target", "sm_80")
    assert get_kernel(folder) == ("mma.sp.m16n8k64.s8" if sparse else "mma.m16n8k32.s8")
    for count in tokens:
        x = full_range(rng, (count, shape[1]))
        check(folder, device, x, x.astype(np.int64) @ weight.T)
    return folder


def check_resources(folder, chip, x):
    """No kernel spills registers, and a run on `x` meets no bank conflict."""
    ptxas = shutil.which("ptxas") or "/usr/local/cuda/bin/ptxas"
    files = [folder / "kernels.ptx", "-o", folder.parent / "check.cubin"]
    log = tool(ptxas, "-v", "--gpu-name", chip, *files).stderr
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log
    assert emulator_counts(folder, {"x": x})["shared_bank_conflicts"] == 0


@on_each_device
@sparse_and_dense
def test_int8_is_exact_in_each_tile(rng, tmp_path, device, sparse):
    # Every ring of stages wraps, and no size is a multiple of a tile's.
    shape, tiles = (148, 912), every_tile(sparse)
    folder = check_int8(rng, tmp_path, device, sparse, shape, [5, 35, 131], tiles)
    check_resources(folder, "sm_80", full_range(rng, (131, 912)))


@on_each_device
@pytest.mark.parametrize(
    ("sparse", "shape"),
    [(True, (1, 1)), (False, (7, 130)), (True, (33, 140)), (True, (18, 200))],
    ids=str,
)
def test_int8_with_rows_of_any_alignment(rng, tmp_path, device, sparse, shape):
    check_int8(
        rng, tmp_path, device, sparse, shape, [0, 19], schedule(sparse, TILES[2:])
    )


@on_each_device
def test_int8_sums_beyond_f32_and_requantises(rng, tmp_path, device):
    weight = rng.integers(-128, -120, (20, 2048), np.int8)
    bias = full_range(rng, 20).astype(np.int32)
    f = Function()
    x = f.input("x", [3, 2048], "i8")
    f.body.append(
        f"""%y = asp.masked_matmul {clause("ins", x, f.param("w", weight, "i8"))}
        {clause("extras", f.param("bias", bias, "i32"))} {f.init([3, 20], "i8")}
        {{indexing_maps = {maps("mnk", "mk", "nk", "n", "mn")}}}
        epilogue {{
        ^bb0(%sum: i32, %b: i32):
          %0 = arith.addi %sum, %b : i32
          %1 = arith.trunci %0 : i32 to i8
          asp.yield %1 : i8
        }}"""
    )
    x = rng.integers(-128, -120, (3, 2048), np.int8)
    sums = x.astype(np.int64) @ weight.T + bias
    assert sums.min() > 2**24
    np.testing.assert_array_equal(
        f.compile(tmp_path, device)(x=x), sums.astype(np.int8)
    )


def random_fp8(rng, shape):
    """Any finite code, as f32."""
    codes = rng.integers(0, 127, shape) | rng.integers(0, 2, shape) << 7
    return codes.astype(np.uint8).view(DTYPES[F8]).astype(np.float32)


@sparse_and_dense
def test_fp8_in_each_tile(rng, tmp_path, sparse):
    shape = (148, 400)
    weight = random_fp8(rng, shape) * (random_mask(rng, shape) if sparse else 1)
    text = linear(weight, F8, pattern(sparse) + every_tile(sparse))
    folder = compile_mlir(text, tmp_path, "--target", "sm_89")
    name = "mma.sp.m16n8k64.e4m3" if sparse else "mma.m16n8k32.e4m3"
    assert get_kernel(folder) == name
    for count in [5, 35, 131]:
        x = random_fp8(rng, (count, shape[1]))
        check(folder, ["--emulate"], x, x.astype(np.float64) @ weight.T, 1e-5)
    check_resources(folder, "sm_89", x)


@pytest.mark.parametrize(
    ("chip", "depth", "instruction"),
    [("sm_80", 148, None), ("sm_90a", 160, "wgmma.sp"), ("sm_90a", 148, "mma")],
)
def test_fp8_uses_tensor_cores_where_they_have_it(
    rng, tmp_path, chip, depth, instruction
):
    # Rows of 148 bytes rule out wgmma, and there a sparse mma is the slower one.
    weight = random_fp8(rng, (72, depth)) * random_mask(rng, (72, depth))
    folder = compile_mlir(linear(weight, F8, pattern(True)), tmp_path, "--target", chip)
    x = random_fp8(rng, (600, depth))
    check(folder, ["--emulate"], x, x.astype(np.float64) @ weight.T, 1e-5)
    assert read_layers(folder)["w"]["sparse_kernel"] == (instruction == "wgmma.sp")
    counts = emulator_counts(folder, {"x": x})
    for name in ["mma", "mma.sp", "wgmma", "wgmma.sp"]:
        assert (counts[name] > 0) == (name == instruction)
    check_resources(folder, chip, x)


def tf32_product(x, weight):
    return round_to_tf32(x).astype(np.float64) @ round_to_tf32(weight).T


@on_each_device
@sparse_and_dense
def test_tf32_rounds_both_operands_in_each_tile(rng, tmp_path, device, sparse):
    shape, tiles = (148, 228), schedule(sparse, [LARGE_DENSE_TILE, *TILES[1:]])
    weight = rng.standard_normal(shape, np.float32)
    weight *= random_mask(rng, shape, group=2) if sparse else 1
    text = linear(weight, "f32", pattern(sparse, "1:2") + tiles)
    folder = compile_mlir(text, tmp_path, "--target", "sm_80", "--precision", "tf32")
    name = "mma.sp.m16n8k16.tf32" if sparse else "mma.m16n8k8.tf32"
    assert get_kernel(folder) == name
    for count in [5, 35, 131]:
        x = rng.standard_normal((count, shape[1]), np.float32)
        check(folder, device, x, tf32_product(x, weight), 1e-5)
    check_resources(folder, "sm_80", x)


@on_each_device
def test_tf32_multiplies_two_of_four_densely(rng, tmp_path, device):
    weight = rng.standard_normal((7, 35), np.float32) * random_mask(rng, (7, 35))
    text = linear(weight, "f32", pattern(True))
    folder = compile_mlir(text, tmp_path, "--target", "sm_80", "--precision", "tf32")
    assert read_layers(folder)["w"]["reason"] == "no sparse kernel for 2:4"
    x = rng.standard_normal((3, 35), np.float32)
    check(folder, device, x, tf32_product(x, weight), 1e-5)


@on_each_device
@pytest.mark.parametrize("layout", ["nk", "kn"])
def test_tf32_product_of_two_activations(rng, tmp_path, device, layout):
    f = Function()
    x, w = f.input("x", "mk", "f32"), f.input("w", layout, "f32")
    text = multiply(f, x, w, "n", "f32", schedule(False, TILES[2:]), layout)
    folder = compile_mlir(text, tmp_path, "--target", "sm_80", "--precision", "tf32")
    for m, n, k in [(20, 36, 100), (5, 35, 77)]:
        x, w = (rng.standard_normal((rows, k), np.float32) for rows in (m, n))
        inputs = {"x": x, "w": w if layout == "nk" else w.T}
        actual = run_model(folder, inputs, *device)["y"]
        assert error(actual, tf32_product(x, w)) < 1e-5


@on_each_device
def test_tf32_model_with_attention_pruned_one_of_two(rng, tmp_path, device):
    nodes = [
        make_node("MatMul", ["x", "w"], ["q"]),
        make_node("Transpose", ["x"], ["k"], perm=[0, 2, 1]),
        make_node("MatMul", ["q", "k"], ["scores"]),
        make_node("Softmax", ["scores"], ["p"]),
        make_node("MatMul", ["p", "x"], ["y"]),
    ]
    port = (np.float32, [2, 9, 24])
    weight = rng.standard_normal((24, 24), np.float32) / 16
    model, pruned = (
        save_onnx(tmp_path / name, nodes, {"x": port}, {"y": port}, {"w": w})
        for name, w in [
            ("a.onnx", weight),
            ("b.onnx", prune_by_magnitude(weight, 0, 1, 2)),
        ]
    )
    flags = ["--target", "sm_80", "--precision", "tf32", "--prune", "1:2"]
    folder = compile_model(model, tmp_path / "out", *flags)
    assert get_kernel(folder) == "mma.sp.m16n8k16.tf32"
    x = rng.standard_normal(port[1], np.float32)
    check(folder, device, x, run_onnxruntime(pruned, {"x": x})["y"], 2e-3)


def int4_linear(rng, shape, element, sparse, group, symmetric, tiles):
    """Returns the model, and each weight's steps from zero and its scale."""
    groups = (shape[0], -(-shape[1] // group))

    def spread(per_group):
        return per_group.repeat(group, 1)[:, : shape[1]]

    def component(array, kind):
        return f"{dense_literal(array)} : {tensor(array.shape, kind)}"

    scales = rng.uniform(-1, 1, groups).astype(np.float32)
    zeros = rng.integers(-8, 8, groups, np.int8) * (not symmetric)
    codes = rng.integers(-8, 8, shape, np.int8)
    if sparse:
        codes = np.where(random_mask(rng, shape), codes, spread(zeros))
    kind = tensor(shape, element)
    f = Function()
    f.params.append(
        f"""asp.param @w : {kind} = #asp.group_quantized<bits = 4, dim = 1,
        groupSize = {group}, codes = {component(codes, "i8")},
        scales = {component(scales, "f32")}
        {"" if symmetric else ", zeroPoints = " + component(zeros, "i8")}> : {kind}"""
    )
    f.body.append(f"%w = asp.read @w : {kind}")
    x = f.input("x", ["m", shape[1]], element)
    text = multiply(f, x, ("%w", kind), shape[0], "f32", pattern(sparse) + tiles)
    return text, (codes - spread(zeros)).astype(np.float32), spread(scales)


def check_int4(rng, folder, device, element, steps, scales, count):
    def rounded(array):
        return array.astype(DTYPES[element]).astype(np.float32)

    x = rng.standard_normal((count, steps.shape[1])).astype(DTYPES[element])
    if get_kernel(folder).endswith(".int4"):
        scales = rounded(scales)
    check(folder, device, x, x.astype(np.float64) @ rounded(steps * scales).T, 1e-5)
    return x


@on_each_device
@pytest.mark.parametrize(
    ("element", "sparse", "group"),
    [("f16", True, 128), ("bf16", True, 32), ("f16", False, 32)],
)
def test_int4_in_each_tile(rng, tmp_path, device, element, sparse, group):
    tiles = schedule(sparse, [LARGE_DECODING_TILE, *TILES[1:]])
    text, *weight = int4_linear(rng, (148, 456), element, sparse, group, False, tiles)
    folder = compile_mlir(text, tmp_path, "--target", "sm_80")
    name = "mma.sp.m16n8k32.int4" if sparse else "mma.m16n8k16.int4"
    assert get_kernel(folder) == name
    for count in [5, 35, 131]:
        x = check_int4(rng, folder, device, element, *weight, count)
    check_resources(folder, "sm_80", x)


@on_each_device
@pytest.mark.parametrize(
    ("element", "sparse", "group", "symmetric", "decodes"),
    [
        ("bf16", False, 16, True, True),
        ("f16", True, 96, True, True),
        ("f16", True, 203, False, True),
        ("f16", True, 16, False, False),
        ("f16", False, 24, True, False),
    ],
)
def test_int4_is_decoded_if_groups_hold_whole_fragments(
    rng, tmp_path, device, element, sparse, group, symmetric, decodes
):
    tiles = schedule(sparse, TILES[2:])
    text, *weight = int4_linear(
        rng, (21, 203), element, sparse, group, symmetric, tiles
    )
    folder = compile_mlir(text, tmp_path, "--target", "sm_80")
    assert get_kernel(folder).endswith(".int4") == decodes
    check_int4(rng, folder, device, element, *weight, 3)


@pytest.mark.parametrize(
    ("kind", "kernel"),
    [("int8", "m16n8k64.s8"), ("fp8", "m16n8k64.e4m3"), ("int4", "m16n8k32.int4")],
)
def test_quantised_model_agrees_with_the_cpu(rng, tmp_path, kind, kernel):
    nodes = [make_node("MatMul", ["x", "w"], ["a"]), make_node("Relu", ["a"], ["y"])]
    ports = {"x": (np.float32, [5, 256])}, {"y": (np.float32, [5, 40])}
    weight = rng.standard_normal((256, 40), np.float32)
    model = save_onnx(tmp_path / "model.onnx", nodes, *ports, {"w": weight})
    flags = ["--prune", "2:4", "--quantize", kind]
    cpu = compile_model(model, tmp_path / "cpu", *flags)
    flags += ["--target", "sm_89", "--precision", "f16"]
    gpu = compile_model(model, tmp_path / "gpu", *flags)
    assert [layer["kernel"] for layer in read_layers(gpu).values()] == [
        "mma.sp." + kernel
    ]
    x = rng.standard_normal((5, 256), np.float32)
    expected = run_model(cpu, {"x": x})["y"]
    check(gpu, ["--emulate"], x, expected, 2e-2 if kind == "int4" else 1e-5)
