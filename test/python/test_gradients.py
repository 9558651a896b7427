"""Compiled gradients against finite differences of NumPy models, and PyTorch."""

import math

import numpy as np
import pytest
from safetensors.numpy import save_file

from gpu_harness import on_each_device
from harness import compile_mlir, error, failure, run_model
from ir_runner import optimise, param
from onnx_graph import Graph
from training_harness import MODELS, differentiate, import_graph, mean_loss, random


def compile_gradients(ir, directory, *flags):
    """A function from inputs by name to the loss and gradients by name."""
    folder = compile_mlir(ir, directory, *flags)
    return lambda inputs, *device: run_model(
        folder, inputs, "--entry", "gradients", *device
    )


def check_by_differences(results, loss, weights, tolerance=2e-4):
    """Compares with central differences of `loss`, which is taken in f64."""
    weights = {name: value.astype(np.float64) for name, value in weights.items()}
    assert set(results) == {"loss", *(f"{name}.grad" for name in weights)}
    assert math.isclose(results["loss"], loss(weights), rel_tol=tolerance)
    step = 1e-6
    for name, value in weights.items():
        expected = np.empty_like(value)
        for index in np.ndindex(value.shape):
            original = value[index]
            value[index] = original + step
            above = loss(weights)
            value[index] = original - step
            expected[index] = (above - loss(weights)) / (2 * step)
            value[index] = original
        # The importer splits a grouped convolution's weight by group.
        assert error(results[f"{name}.grad"].ravel(), expected.ravel()) < tolerance, (
            name
        )


@pytest.mark.parametrize("name", MODELS)
def test_model_against_finite_differences(name, tmp_path):
    model = MODELS[name]()
    ir = differentiate(model, tmp_path)
    if name == "transformer":
        assert all(op in ir for op in ("asp.attention", "asp.norm ins", "asp.norm rms"))
    gradients = compile_gradients(ir, tmp_path)
    for size in (1, 3):
        batch = model.batch(size)
        check_by_differences(
            gradients(batch), lambda w, b=batch: model.loss(w, b), model.weights
        )


@pytest.mark.long
@pytest.mark.parametrize("name", MODELS)
def test_model_against_pytorch(name, tmp_path):
    torch = pytest.importorskip("torch")
    model = MODELS[name]()
    batch = model.batch(37)
    results = compile_gradients(differentiate(model, tmp_path), tmp_path)(batch)
    weights = {k: torch.tensor(v, requires_grad=True) for k, v in model.weights.items()}
    loss = model.torch_loss(torch, weights, batch)
    loss.backward()
    assert math.isclose(results["loss"], loss.item(), rel_tol=1e-5)
    for key, weight in weights.items():
        actual = results[f"{key}.grad"].reshape(weight.shape)
        assert error(actual, weight.grad.numpy()) < 1e-5, key


@pytest.mark.parametrize(
    ("name", "method"),
    [("mlp", "mask_1d"), ("mlp", "mask_2d_best"), ("cnn", "mask_2d_greedy")],
)
def test_masked_weights(name, method, tmp_path):
    model = MODELS[name]()
    ir = differentiate(model, tmp_path, f"--asp-prune=method={method}")
    assert ir.count("asp.sampled_matmul") == 2
    masks = model.read_masks(ir)
    batch = model.batch(5)

    def loss(weights):
        return model.loss({k: v * masks.get(k, 1) for k, v in weights.items()}, batch)

    results = compile_gradients(ir, tmp_path)(batch)
    check_by_differences(results, loss, model.weights)
    for key, mask in masks.items():
        assert not results[f"{key}.grad"][~mask].any()


@on_each_device
@pytest.mark.parametrize(
    "name",
    [
        "mlp",
        pytest.param("transformer", marks=pytest.mark.long),
        pytest.param("cnn", marks=pytest.mark.long),
    ],
)
def test_model_on_a_gpu(name, device, tmp_path):
    model = MODELS[name]()
    ir = differentiate(model, tmp_path, "--asp-prune=method=mask_2d_best")
    batch = model.batch(3)
    expected = compile_gradients(ir, tmp_path)(batch)
    gradients = compile_gradients(ir, tmp_path, "--target=sm_80", "--precision=f16")
    for key, actual in gradients(batch, *device).items():
        assert error(actual, expected[key]) < 2e-2, key


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def flat(graph, values):
    return graph.Concat(*(graph.Reshape(v, [-1]) for v in values), axis=0)


# For each case: ONNX nodes on two 3 x 4 weights, and the same in NumPy.
OPERATORS = {
    "arithmetic": (
        lambda g, a, b: [
            g.Div(g.Neg(a), g.Add(g.Abs(b), 1.0)),
            g.Sub(g.Max(a, b), g.Mul(g.Min(a, b), b)),
            g.Where(g.Less(a, b), g.Exp(a), g.Sqrt(g.Abs(b))),
            g.Pow(g.Add(g.Abs(a), 1.0), b),
            g.Pow(a, 3.0),
            g.Log(g.Add(g.Abs(a), g.Sigmoid(b))),
            g.Tanh(g.Mul(a, a)),
            g.Sigmoid(g.Mul(a, 300.0)),
        ],
        lambda a, b: [
            -a / (abs(b) + 1),
            np.maximum(a, b) - np.minimum(a, b) * b,
            np.where(a < b, np.exp(a), np.sqrt(abs(b))),
            (abs(a) + 1) ** b,
            a**3,
            np.log(abs(a) + sigmoid(b)),
            np.tanh(a * a),
            0.5 + 0.5 * np.tanh(a * 150),
        ],
    ),
    "reductions": (
        lambda g, a, b: [
            g.ReduceMax(a, [0]),
            g.ReduceMin(g.Mul(a, b), [1]),
            g.Mul(g.ReduceMean(a, [1]), b),
            g.ReduceL2(b, [0]),
            g.ReduceSum(b),
            g.Softmax(a, axis=0),
            g.LogSoftmax(b),
            g.CumSum(a, 1),
        ],
        lambda a, b: [
            a.max(0),
            (a * b).min(1),
            a.mean(1, keepdims=True) * b,
            np.linalg.norm(b, axis=0),
            b.sum(),
            np.exp(log_softmax(a.T)).T,
            log_softmax(b),
            a.cumsum(1),
        ],
    ),
    "movement": (
        lambda g, a, b: [
            g.Transpose(a),
            g.Slice(a, [1], [4], [1], [2]),
            g.Slice(b, [2], [-9], [0], [-2]),
            g.Expand(g.Unsqueeze(b, [1]), [3, 2, 4]),
            g.Gather(a, [[2, 0], [2, -1]]),
            g.Gather(b, [3, 3, 1], axis=1),
            g.GatherElements(a, [[0, 0], [3, 1]], axis=1),
            g.MatMul(a, g.Transpose(b)),
        ],
        lambda a, b: [
            a.T,
            a[:, 1:4:2],
            b[::-2],
            np.repeat(b[:, None], 2, 1),
            a[np.array([[2, 0], [2, -1]])],
            b[:, [3, 3, 1]],
            a[[0, 0, 1, 1], [0, 0, 3, 1]],
            a @ b.T,
        ],
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name, tmp_path):
    build, reference = OPERATORS[name]
    rng = np.random.default_rng(1)
    weights = {"a": random(rng, 3, 4), "b": random(rng, 3, 4)}
    graph = Graph()
    operands = [graph.weight(key, value) for key, value in weights.items()]
    graph.output(flat(graph, build(graph, *operands)))

    def forward(w):
        return np.concatenate([np.ravel(y) for y in reference(w["a"], w["b"])])

    labels = random(rng, *forward(weights).shape)
    ir = optimise(import_graph(graph, tmp_path), "--asp-append-backward=loss=mse")
    results = compile_gradients(ir, tmp_path)({"labels": labels})
    check_by_differences(results, lambda w: mean_loss(forward(w), labels), weights)


def test_overlapping_windows_with_padding(tmp_path):
    rng = np.random.default_rng(2)
    weights = {"x": random(rng, 9), "k": random(rng, 3)}
    ir = "".join(param(name, value) for name, value in weights.items())
    ir += """
    func.func @main() -> (tensor<4xf32> {asp.name = "y"}) {
      %x = asp.read @x : tensor<9xf32>
      %k = asp.read @k : tensor<3xf32>
      %zero = arith.constant 0.0 : f32
      %padded = tensor.pad %x low[1] high[2] {
      ^bb0(%i: index):
        tensor.yield %zero : f32
      } : tensor<9xf32> to tensor<12xf32>
      %init = arith.constant dense<0.0> : tensor<4xf32>
      %y = linalg.generic {
          indexing_maps = [affine_map<(o, t) -> (2 * o + 2 * t + 1)>,
                           affine_map<(o, t) -> (t)>, affine_map<(o, t) -> (o)>],
          iterator_types = ["parallel", "reduction"]}
          ins(%padded, %k : tensor<12xf32>, tensor<3xf32>) outs(%init : tensor<4xf32>) {
      ^bb0(%a: f32, %b: f32, %sum: f32):
        %0 = arith.mulf %a, %b : f32
        %1 = arith.addf %sum, %0 : f32
        linalg.yield %1 : f32
      } -> tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    labels = random(rng, 4)

    def loss(w):
        padded = np.pad(w["x"], (1, 2))
        y = [padded[2 * o + 1 : 2 * o + 6 : 2] @ w["k"] for o in range(4)]
        return mean_loss(np.array(y), labels)

    ir = optimise(ir, "--asp-append-backward=loss=mse")
    results = compile_gradients(ir, tmp_path)({"labels": labels})
    check_by_differences(results, loss, weights)


@pytest.mark.parametrize("temperature", [0, 2.5])
def test_distillation(temperature, tmp_path):
    model = MODELS["mlp"]()
    ir = optimise(
        import_graph(model.graph, tmp_path),
        f"--asp-append-backward=loss=distill temperature={temperature}",
    )
    inputs = {"x": model.batch(4)["x"], "teacher": random(model.rng, 4, model.classes)}

    def loss(weights):
        student, teacher = model.forward(weights, inputs), inputs["teacher"]
        if temperature == 0:
            return mean_loss(student, teacher)
        p, q = log_softmax(teacher / temperature), log_softmax(student / temperature)
        return temperature**2 * (np.exp(p) * (p - q)).sum(-1).mean()

    check_by_differences(compile_gradients(ir, tmp_path)(inputs), loss, model.weights)


def test_bad_labels_are_errors(tmp_path):
    model = MODELS["mlp"]()
    folder = compile_mlir(differentiate(model, tmp_path), tmp_path)
    source = tmp_path / "input"
    command = ["sparse-run", folder, "--entry", "gradients", "--input", source]
    command += ["--output", tmp_path / "output"]
    for labels, message in [
        ([0, model.classes], "a label is negative, or not below"),
        ([-1, 0], "a label is negative, or not below"),
        ([0, 0, 0], "dimension 0 of 'labels'"),
    ]:
        save_file({**model.batch(2), "labels": np.array(labels)}, source)
        assert message in failure(*command)


SCATTER = """
func.func @main(%rows: tensor<?x37xf32> {asp.name = "rows", asp.dims = ["n"]},
                %ids: tensor<?xi64> {asp.name = "ids", asp.dims = ["n"]})
    -> (tensor<300x37xf32> {asp.name = "table"}) {
  %init = tensor.empty() : tensor<300x37xf32>
  %table = asp.scatter_add ins(%rows, %ids : tensor<?x37xf32>, tensor<?xi64>)
      outs(%init : tensor<300x37xf32>)
  return %table : tensor<300x37xf32>
}"""


def check_scatter(folder, *flags):
    """The sums are exactly those in the order of the indices."""
    rng = np.random.default_rng(3)
    ids = np.concatenate([[-1, 300, 299, 2**40], rng.integers(0, 12, 60) * 27])
    rows = random(rng, len(ids), 37)
    expected = np.zeros((300, 37), np.float32)
    valid = (ids >= 0) & (ids < 300)
    np.add.at(expected, ids[valid], rows[valid])
    actual = run_model(folder, {"rows": rows, "ids": ids}, *flags)["table"]
    np.testing.assert_array_equal(actual, expected)


def test_scatter_add_on_the_cpu(tmp_path):
    folder = compile_mlir(SCATTER, tmp_path)
    for threads in (1, 3):
        check_scatter(folder, "--threads", threads)
    check_scatter(compile_mlir(optimise(SCATTER, "--convert-asp-to-linalg"), tmp_path))


@on_each_device
def test_scatter_add_on_a_gpu(device, tmp_path):
    check_scatter(compile_mlir(SCATTER, tmp_path, "--target", "sm_80"), *device)


def test_reference_lowering_of_gradients(tmp_path):
    model = MODELS["mlp"]()
    ir = differentiate(model, tmp_path, "--asp-prune")
    batch = model.batch(5)
    expected = compile_gradients(ir, tmp_path)(batch)
    lowered = optimise(ir, "--convert-asp-to-linalg")
    assert "asp.sampled_matmul" not in lowered
    for name, actual in compile_gradients(lowered, tmp_path)(batch).items():
        assert error(actual, expected[name]) < 1e-5, name
