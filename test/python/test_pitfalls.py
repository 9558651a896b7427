"""Inputs that have tripped other tools for pruning and quantising."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from safetensors.numpy import load_file, save_file

import sparse_opt
from benchmark.runners import execute
from harness import (
    compile_mlir,
    compile_model,
    dense_literal,
    error,
    needs_ptxas,
    prune_by_magnitude,
    read_initializers,
    read_layers,
    run_model,
    run_onnxruntime,
    tool,
    without_sanitizer,
)
from onnx_graph import Graph

random = np.random.default_rng(0)

on_each_target = pytest.mark.parametrize(
    ("compiling", "running"),
    [
        pytest.param([], [], id="cpu"),
        pytest.param(
            ["--target=sm_80", "--precision=f16"],
            ["--emulate"],
            id="emulated",
            marks=needs_ptxas,
        ),
    ],
)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def integers(*shape):
    """Not zero, and so small that every type multiplies them exactly."""
    return random.choice(np.float32([-3, -2, -1, 1, 2, 3]), shape)


def sparse(*shape):
    return prune_by_magnitude(integers(*shape), 0)


def build(g, folder, *flags):
    return compile_model(g.save(folder), folder / "compiled", *flags)


def run(folder, x, *flags):
    (y,) = run_model(folder, {"x": x}, *flags).values()
    return y


def is_sparse(folder, *names):
    layers = read_layers(folder)
    return all(layers[name]["sparse_kernel"] for name in names)


@on_each_target
def test_distinct_biases_and_a_ragged_depth(compiling, running, tmp_path):
    g, weight, bias = Graph(), sparse(132, 48), np.arange(48, dtype=np.float32)
    g.output(g.Gemm(g.input("x", ["n", 132]), g.weight("fc.w.0", weight), bias))
    folder, x = build(g, tmp_path, "--prune=2:4", *compiling), integers(3, 132)
    assert is_sparse(folder, "fc.w.0")
    np.testing.assert_array_equal(run(folder, x, *running), x @ weight + bias)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_negative_zeros_count_as_pruned(dtype, tmp_path):
    g, weight = Graph(), sparse(16, 8)
    weight[weight == 0] = -0.0
    x = g.input("x", ["n", 16], dtype)
    folder = build(g.output(g.MatMul(x, g.weight("w", weight.astype(dtype)))), tmp_path)
    assert is_sparse(folder, "w")
    x = integers(5, 16)
    np.testing.assert_array_equal(run(folder, x.astype(dtype)).astype("f4"), x @ weight)


@on_each_target
def test_a_nan_reaches_what_keeps_it_and_no_other_token(compiling, running, tmp_path):
    g, weight = Graph(), sparse(20, 24)
    g.output(g.MatMul(g.input("x", ["n", 20]), g.weight("w", weight)))
    folder = build(g, tmp_path, *compiling)
    assert is_sparse(folder, "w")
    for tokens in (3, 40):
        x = integers(tokens, 20)
        expected = x @ weight
        x[0, 19], x[2, 0] = np.nan, np.inf
        y = run(folder, x, *running)
        np.testing.assert_array_equal(
            np.delete(y, [0, 2], 0), np.delete(expected, [0, 2], 0)
        )
        for token, column in [(0, 19), (2, 0)]:
            kept, is_lost = weight[column] != 0, ~np.isfinite(y[token])
            assert is_lost[kept].all()
            assert (is_lost | (y[token] == expected[token])).all()


def test_every_form_of_product_gets_a_sparse_kernel(tmp_path):
    g, inputs = Graph(), {}
    for rank in range(1, 5):
        inputs[f"x{rank}"] = integers(*[2, 3, 5, 16][-rank:])
        x = g.input(f"x{rank}", inputs[f"x{rank}"].shape)
        g.output(g.MatMul(x, g.weight(f"rank{rank}", sparse(16, 8))))
    g.output(g.Gemm("x2", g.weight("gemm", sparse(16, 8))))
    g.output(g.Gemm("x2", g.weight("flipped", sparse(16, 8).T.copy()), transB=1))
    g.output(g.Gemm(g.weight("left", sparse(16, 8)), "x2", transA=1, transB=1))
    folder = build(g, tmp_path)
    assert is_sparse(folder, *g.weights)
    expected = run_onnxruntime(tmp_path / "model.onnx", inputs)
    np.testing.assert_equal(run_model(folder, inputs), expected)


def test_strided_batches_through_a_chain_of_layers(tmp_path):
    g, first, second = Graph(), sparse(24, 40), sparse(40, 12)
    x = g.MatMul(g.input("x", ["a", "b", 24]), g.weight("first", first))
    g.output(g.MatMul(g.Transpose(x, perm=[1, 0, 2]), g.weight("second", second)))
    model = sparse_opt.load(build(g, tmp_path), threads=1)
    assert is_sparse(tmp_path / "compiled", "first", "second")
    for x in (integers(24, 5, 3).T, integers(6, 5, 48)[::-2, 1:, ::2]):
        (y,) = model(x).values()
        np.testing.assert_array_equal(y, (x @ first).swapaxes(0, 1) @ second)


def test_a_generic_with_a_transposed_square_weight(tmp_path):
    weight = integers(16, 16)
    text = f"""
    !X = tensor<?x16xf32>
    !W = tensor<16x16xf32>
    asp.param @w : !W = {dense_literal(weight)} : !W
    func.func @main(%x: !X {{asp.name = "x"}}) -> !X {{
      %w = asp.read @w : !W
      %y = linalg.generic {{
          indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                           affine_map<(m, n, k) -> (n, k)>,
                           affine_map<(m, n, k) -> (m, n)>],
          iterator_types = ["parallel", "parallel", "reduction"]}}
          ins(%x, %w : !X, !W) outs(%x : !X) {{
      ^bb0(%a: f32, %b: f32, %sum: f32):
        %product = arith.mulf %a, %b : f32
        %next = arith.addf %sum, %product : f32
        linalg.yield %next : f32
      }} -> !X
      return %y : !X
    }}"""
    folder = compile_mlir(text, tmp_path, "--prune=2:4")
    assert is_sparse(folder, "w")
    for x in (integers(1, 16), integers(15, 16), integers(17, 16)):
        expected = x + x @ prune_by_magnitude(weight, 1).T
        np.testing.assert_array_equal(run(folder, x), expected)


def train(folder, x, labels, *flags):
    """Returns the checkpoint."""
    save_file({"x": x, "labels": labels}, folder / "data")
    files = [folder / "model.onnx", "--data", folder / "data", "-o", folder / "trained"]
    tool("sparse-train", *files, "--loss=mse", "--threads=1", "--lr=0.05", *flags)
    return load_file(folder / "trained" / "checkpoint.safetensors")


def test_a_late_mask_clears_the_master_copy_and_the_momentum(tmp_path):
    g, schedule = Graph(), tmp_path / "schedule"
    weight = g.weight("w", normal(16, 8).astype(np.float16))
    g.output(g.MatMul(g.input("x", ["n", 16], np.float16), weight)).save(tmp_path)
    schedule.write_text(
        '{"phases": [{"last_epoch": 1}, {"last_epoch": 3, "weight_sparsity": 50}]}'
    )
    data = normal(8, 16).astype(np.float16), normal(8, 8).astype(np.float16)
    flags = ["--optimizer=momentum", "--weight-decay=0.1", "--schedule", schedule]
    for epochs in (1, 2, 3):
        saved = train(tmp_path, *data, *flags, "--resume", f"--epochs={epochs}")
        assert saved["w.asp_mask"].mean() == (1 if epochs == 1 else 0.5)
        for name in ("w", "w.master", "w.velocity"):
            np.testing.assert_array_equal(saved[name] != 0, saved["w.asp_mask"])


def test_an_adapter_stays_apart_and_a_merged_one_is_noticed(tmp_path):
    g, weight = Graph(), sparse(16, 8) / 4
    x = g.input("x", ["n", 16])
    low = g.MatMul(
        g.MatMul(x, g.weight("a", normal(16, 1))), g.weight("b", normal(1, 8))
    )
    g.output(g.Add(g.MatMul(x, g.weight("w", weight)), low)).save(tmp_path)
    x = normal(8, 16)
    saved = train(tmp_path, x, normal(8, 8), "--freeze=w")
    merged = weight + saved["a"] @ saved["b"]
    assert (saved["b"] != g.weights["b"]).all()
    assert is_sparse(tmp_path / "trained", "w")
    assert error(run(tmp_path / "trained", x), x @ merged) < 1e-5

    save_file({"w": merged, "b": 0 * saved["b"]}, tmp_path / "merged")
    folder = build(g, tmp_path, "--weights", tmp_path / "merged")
    assert "no N:M pattern" in read_layers(folder)["w"]["reason"]
    assert error(run(folder, x), x @ merged) < 1e-5


@without_sanitizer
@pytest.mark.parametrize(
    "flags",
    [
        "--quantize=int8 --quantize-rule default=percentile/per_channel",
        "--prune=2:4",
    ],
)
def test_calibration_streams_its_samples(flags, tmp_path):
    g = Graph()
    x = g.Relu(g.MatMul(g.input("x", ["n", "length", 8]), normal(8, 64)))
    source = g.output(g.MatMul(x, normal(64, 8))).save(tmp_path)
    save_file({"x": normal(2, 77, 8)}, tmp_path / "short")

    def find_peak(count):
        save_file({"x": np.tile(normal(1, 1024, 8), (count, 1, 1))}, tmp_path / "long")
        files = [source, "-o", tmp_path / "out", "--held-out", tmp_path / "short"]
        files += [
            "--calibration",
            tmp_path / "long",
            "--calibration",
            tmp_path / "short",
        ]
        return execute(["sparse-compile", *files, *flags.split()])[1]

    # The inputs of the layers grow by 216 MiB.
    small, large = find_peak(256), find_peak(1024)
    print(f"peaks of {small:.0f} and {large:.0f} MiB")
    assert large < small + 25


def test_exporting_twice_and_over_a_source_with_external_data(tmp_path):
    g, weight, bias = Graph(), integers(16, 512), integers(512)
    constant = g.Constant(value=numpy_helper.from_array(bias, "bias"))
    g.output(g.Add(g.MatMul(g.input("x", ["n", 16]), g.weight("w", weight)), constant))
    source = g.save(
        tmp_path,
        save_as_external_data=True,
        location="model.onnx.data",
        convert_attribute=True,
    )
    stored = onnx.load(source, load_external_data=False).graph.node[0].attribute[0].t
    assert stored.external_data

    exports, x = [], integers(3, 16)
    weight = prune_by_magnitude(weight, 0)
    for _ in range(2):
        folder = compile_model(
            source, tmp_path / "out", "--prune=2:4", "--export-onnx", source
        )
        exports.append(source.read_bytes())
        np.testing.assert_array_equal(run(folder, x), x @ weight + bias)
    assert exports[0] == exports[1]
    (tmp_path / "model.onnx.data").unlink()
    np.testing.assert_array_equal(read_initializers(source)["w"], weight)
    (y,) = run_onnxruntime(source, {"x": x}).values()
    np.testing.assert_array_equal(y, x @ weight + bias)
