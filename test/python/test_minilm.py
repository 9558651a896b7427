"""MiniLM from end to end on the CPU and a GPU, against NumPy and ONNX Runtime."""

import re
import shutil

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

from gpu_harness import emulator_counts, on_each_device
from harness import (
    compile_model,
    error,
    failure,
    prune_by_magnitude,
    read_initializers,
    read_layers,
    run_model,
    run_onnxruntime,
    tool,
)

VOCABULARY = 30522


def draw_batch(batch, length):
    """Random tokens. The first row is full, and the others end in padding."""
    rng = np.random.default_rng([batch, length])
    lengths = np.append(length, rng.integers(1, length + 1, batch - 1))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": rng.integers(0, VOCABULARY, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": rng.integers(0, 2, mask.shape) * mask,
    }


def check_against_onnxruntime(folder, model, inputs, *flags, tolerance=1e-4):
    actual, expected = run_model(folder, inputs, *flags), run_onnxruntime(model, inputs)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert error(actual[name], expected[name]) < tolerance


@pytest.fixture(scope="module")
def original():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="module")
def compiled(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("minilm") / "compiled"
    flags = ["--prune", "2:4", "--export-onnx", folder.parent / "pruned.onnx"]
    return compile_model(original, folder, *flags)


@pytest.fixture(scope="module")
def exported(compiled):
    return compiled.parent / "pruned.onnx"


def test_every_linear_layer_is_sparse(compiled):
    parts = [f"attention.self.{part}" for part in ("query", "key", "value")]
    parts += ["attention.output.dense", "intermediate.dense", "output.dense"]
    layers = read_layers(compiled)
    assert layers.keys() == {
        f"encoder.layer.{i}.{part}.weight" for i in range(6) for part in parts
    }
    for layer in layers.values():
        assert (layer["pattern"], layer["sparse_kernel"]) == ("2:4", True)


def test_exported_weights_equal_numpy_pruning(original, exported):
    expected, actual = read_initializers(original), read_initializers(exported)
    nodes = onnx.load(original).graph.node
    weights = {node.input[1] for node in nodes if node.op_type == "MatMul"}
    weights &= expected.keys()
    assert len(weights) == 36
    expected |= {name: prune_by_magnitude(expected[name], 0) for name in weights}
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert actual[name].tobytes() == tensor.tobytes(), name


@pytest.mark.parametrize(
    ("batch", "length", "threads"),
    [(1, 1, 2), (1, 128, 1), (3, 17, 2), (8, 45, 3), (2, 512, 2)],
)
def test_matches_onnxruntime(compiled, exported, batch, length, threads):
    inputs = draw_batch(batch, length)
    check_against_onnxruntime(compiled, exported, inputs, "--threads", threads)


def test_exclude_attention(original, tmp_path):
    export = tmp_path / "pruned.onnx"
    flags = ["--prune", "2:4", "--exclude", "*attention*", "--export-onnx", export]
    folder = compile_model(original, tmp_path / "compiled", *flags)
    layers = read_layers(folder)
    assert len(layers) == 36
    for name, layer in layers.items():
        assert layer["sparse_kernel"] == ("attention" not in name)
        assert layer["pattern"] == ("dense" if "attention" in name else "2:4")
    before, after = read_initializers(original), read_initializers(export)
    assert sum(not np.array_equal(before[k], after[k]) for k in before) == 12
    check_against_onnxruntime(folder, export, draw_batch(2, 33))


def test_exported_model_is_sparse_with_no_flag(exported, tmp_path):
    folder = compile_model(exported, tmp_path / "compiled")
    layers = read_layers(folder).values()
    assert [(layer["method"], layer["sparse_kernel"]) for layer in layers] == [
        ("detected", True)
    ] * 36
    check_against_onnxruntime(folder, exported, draw_batch(2, 9))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"input_ids": np.full((2, 5), VOCABULARY)}, ["word_embeddings", "range"]),
        ({"input_ids": np.full((2, 5), -(2**40))}, ["word_embeddings", "range"]),
        (draw_batch(1, 513), ["sequence_length", "at most 512"]),
        ({"attention_mask": np.ones((3, 5), np.int64)}, ["batch_size"]),
    ],
)
def test_bad_input(compiled, tmp_path, change, words):
    source, result = tmp_path / "input", tmp_path / "result"
    save_file(draw_batch(2, 5) | change, source)
    message = failure("sparse-run", compiled, "--input", source, "--output", result)
    assert all(word in message for word in words), message
    assert not result.exists()


@pytest.fixture(scope="module")
def compiled_for_gpu(original, tmp_path_factory):
    flags = ["--prune", "2:4", "--target", "sm_80", "--precision", "f16"]
    return compile_model(original, tmp_path_factory.mktemp("gpu") / "compiled", *flags)


@on_each_device
@pytest.mark.parametrize(
    ("batch", "length"),
    [(2, 19), (1, 70), pytest.param(8, 128, marks=pytest.mark.long)],
)
def test_gpu_matches_onnxruntime(compiled_for_gpu, exported, device, batch, length):
    inputs = draw_batch(batch, length)
    check_against_onnxruntime(
        compiled_for_gpu, exported, inputs, *device, tolerance=1e-2
    )


def test_gpu_kernels_are_sparse_and_free_of_bank_conflicts(compiled_for_gpu):
    layers = read_layers(compiled_for_gpu).values()
    assert [layer["sparse_kernel"] for layer in layers] == [True] * 36
    counts = emulator_counts(compiled_for_gpu, draw_batch(1, 64))
    weights = 6 * (4 * 384 * 384 + 2 * 384 * 1536)
    assert counts["mma.sp"] == weights * 64 // (16 * 8 * 32)
    assert counts["shared_bank_conflicts"] == 0


@pytest.mark.skipif(not shutil.which("nvdisasm"), reason="needs nvdisasm")
def test_gpu_machine_code_is_sparse_and_spills_nothing(compiled_for_gpu):
    code = tool("nvdisasm", "--print-code", compiled_for_gpu / "kernels.cubin").stdout
    kernels = re.split(r"^\.text\.", code, flags=re.MULTILINE)[1:]
    products = [kernel for kernel in kernels if kernel.startswith("masked_matmul")]
    assert products
    assert all("HMMA.SP.16832" in kernel for kernel in products)
    # A spill is a store to local memory.
    assert not re.search(r"\b(STL|LDL)\b", code)
