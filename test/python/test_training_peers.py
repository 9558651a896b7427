"""sparse-train against PyTorch and Paddle, and on Fashion-MNIST."""

import json
import re

import numpy as np
import pytest

from demo import fashion_mnist
from harness import read_initializers, tool
from train_harness import Problem, assert_close, read_masks
from training_harness import MODELS

pytestmark = pytest.mark.long

TWENTY_STEPS = ["--no-shuffle", "--batch-size=9", "--epochs=4", "--prune=2:4"]


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam", "adamw"])
@pytest.mark.parametrize("model", ["mlp", "transformer"])
def test_twenty_steps_follow_pytorch(model, optimizer, tmp_path):
    torch = pytest.importorskip("torch")
    problem = Problem(tmp_path, MODELS[model]())
    _, checkpoint = problem.train(
        *(*TWENTY_STEPS, "--method=mask_2d_best", f"--optimizer={optimizer}"),
        *("--lr=0.003", "--weight-decay=0.1", "--clip-norm=0.8"),
    )
    assert checkpoint["asp.step"] == 20

    masks = {k: torch.tensor(v) for k, v in read_masks(checkpoint).items()}
    assert masks
    weights = {
        k: (torch.tensor(v) * masks.get(k, 1)).requires_grad_()
        for k, v in problem.model.weights.items()
    }
    make = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    extra = {"momentum": 0.9} if optimizer == "momentum" else {}
    peer = make.get(optimizer, torch.optim.SGD)(
        weights.values(), lr=0.003, weight_decay=0.1, **extra
    )
    for batch in list(problem.batches(9)) * 4:
        peer.zero_grad()
        masked = {k: v * masks.get(k, 1) for k, v in weights.items()}
        problem.model.torch_loss(torch, masked, batch).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 0.8)
        peer.step()
    assert_close(checkpoint, {k: v.detach() for k, v in weights.items()})


def test_twenty_steps_follow_paddle_asp(tmp_path, monkeypatch):
    # Paddle 3 makes ASP's masks only with its older IR.
    monkeypatch.setenv("FLAGS_enable_pir_api", "0")
    paddle = pytest.importorskip("paddle")
    problem = Problem(tmp_path)
    _, checkpoint = problem.train(*TWENTY_STEPS, "--lr=0.01", "--weight-decay=0.1")

    first, second = paddle.nn.Linear(8, 12), paddle.nn.Linear(12, 4)
    model = paddle.nn.Sequential(first, paddle.nn.ReLU(), second)
    params = dict(zip(("w1", "b1", "w2", "b2"), model.parameters(), strict=True))
    for name, value in problem.model.weights.items():
        params[name].set_value(np.ascontiguousarray(value.T if name == "w2" else value))
    optimizer = paddle.incubate.asp.decorate(
        paddle.optimizer.AdamW(0.01, parameters=model.parameters(), weight_decay=0.1)
    )
    paddle.incubate.asp.prune_model(model, mask_algo="mask_1d")
    for batch in list(problem.batches(9)) * 4:
        logits = model(paddle.to_tensor(batch["x"]))
        labels = paddle.to_tensor(batch["labels"])
        paddle.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        optimizer.clear_grad()
        # Paddle 3.3's masking would leave the weights untrained from now on.
        for param in params.values():
            param.stop_gradient = False

    expected = {k: v.numpy().T if k == "w2" else v.numpy() for k, v in params.items()}
    assert_close(checkpoint, expected)
    for name, mask in read_masks(checkpoint).items():
        np.testing.assert_array_equal(mask, expected[name] != 0)


@pytest.mark.skipif(
    not fashion_mnist.SOURCE.exists(), reason="dataset-fashion-mnist is not installed"
)
@pytest.mark.parametrize(("name", "epochs"), [("mlp", 6), ("cnn", 2)])
def test_fashion_mnist(name, epochs, tmp_path):
    """The commands of the tutorial in docs/training.md."""
    fashion_mnist.prepare(tmp_path)

    def train(source, result, *flags):
        log = tool(
            *("sparse-train", tmp_path / f"{source}.onnx", "-o", tmp_path / result),
            *("--data", tmp_path / "train.safetensors", "--loss=cross-entropy"),
            *("--validation", tmp_path / "test.safetensors", "--batch-size=128"),
            *("--export-onnx", tmp_path / f"{result}.onnx", *flags),
        ).stdout
        print(log)
        return float(re.findall(r"accuracy ([\d.]+)%", log)[-1])

    def cool_down(source, result, epochs, *flags):
        train(source, result, f"--epochs={epochs}", *flags)
        last = [f"--epochs={epochs + 1}", "--lr=0.0001", "--resume"]
        return train(source, result, *last, *flags)

    dense = cool_down(name, "dense", epochs)
    assert dense > 87
    assert cool_down("dense", "sparse", epochs // 2, "--prune=2:4") >= dense - 0.5
    for key, weight in read_initializers(tmp_path / "sparse.onnx").items():
        if weight.ndim > 1 and weight.shape[1] >= 4:
            groups = np.moveaxis(weight, 1, -1).reshape(-1, 4)
            assert (np.count_nonzero(groups, axis=1) == 2).all(), key

    half = epochs // 2
    phases = [{"last_epoch": half, "weight_sparsity": 50}, {"last_epoch": half + 1}]
    schedule = tmp_path / "dsd.json"
    schedule.write_text(json.dumps({"phases": phases}))
    assert cool_down("dense", "dsd", half, f"--schedule={schedule}") >= dense - 0.5
