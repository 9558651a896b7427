"""Trains in PyTorch or Paddle from a checkpoint of sparse-train, under its masks.

Prints the mean loss and the median time of a step, as sparse-train does.
"""

import argparse
import importlib
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

from safetensors import safe_open
from safetensors.numpy import load_file

Arrays = dict[str, Any]
Step = Callable[[Arrays], float]
MASK = ".asp_mask"
MLP_LAYERS = 3


def run_mlp(f: Any, w: Arrays, batch: Arrays) -> Any:
    x = batch["x"]
    for i in range(MLP_LAYERS):
        x = f.linear(f.relu(x) if i else x, w[f"fc{i}.weight"], w[f"fc{i}.bias"])
    return x


def run_minilm(f: Any, w: Arrays, batch: Arrays) -> Any:
    def linear(x: Any, name: str) -> Any:
        return f.linear(x, w[f"{name}.weight"].T, w[f"{name}.bias"])

    def normalize(x: Any, name: str) -> Any:
        scale, bias = w[f"{name}.LayerNorm.weight"], w[f"{name}.LayerNorm.bias"]
        return f.layer_norm(x, scale.shape, scale, bias, 1e-12)

    ids = batch["input_ids"]
    x = f.embedding(ids, w["embeddings.word_embeddings.weight"])
    types = w["embeddings.token_type_embeddings.weight"]
    x = x + f.embedding(batch["token_type_ids"], types)
    x = x + w["embeddings.position_embeddings.weight"][: ids.shape[1]]
    x = normalize(x, "embeddings")
    attended = batch["attention_mask"][:, None, None].bool()
    for layer in (f"encoder.layer.{index}" for index in range(6)):
        parts = (f"{layer}.attention.self.{n}" for n in ("query", "key", "value"))
        heads = [linear(x, n).unflatten(2, (12, -1)).transpose(1, 2) for n in parts]
        y = f.scaled_dot_product_attention(*heads, attended).transpose(1, 2).flatten(2)
        y = linear(y, f"{layer}.attention.output.dense")
        x = normalize(x + y, f"{layer}.attention.output")
        y = f.gelu(linear(x, f"{layer}.intermediate.dense"))
        x = normalize(x + linear(y, f"{layer}.output.dense"), f"{layer}.output")
    return x


def prepare_torch(torch: Any, saved: Arrays, options: argparse.Namespace) -> Step:
    torch.set_num_threads(options.threads)
    tensors = {name: torch.from_numpy(value) for name, value in saved.items()}
    weights = {k: v.requires_grad_() for k, v in tensors.items() if MASK not in k}
    masks = {k: tensors[k + MASK].float() for k in weights if k + MASK in tensors}
    optimizer = torch.optim.AdamW(
        weights.values(), options.lr, weight_decay=options.weight_decay, fused=True
    )
    f, model = torch.nn.functional, run_mlp if "fc0.bias" in saved else run_minilm

    def step(arrays: Arrays) -> float:
        batch = {name: torch.from_numpy(value) for name, value in arrays.items()}
        loss = f.mse_loss(model(f, weights, batch), batch["labels"])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            for name, mask in masks.items():
                weights[name].mul_(mask)
        return float(loss.item())

    return step


def prepare_paddle(paddle: Any, saved: Arrays, options: argparse.Namespace) -> Step:
    paddle.base.core.set_num_threads(options.threads)
    weights = {}
    for name in (name for name in saved if MASK not in name):
        value = saved[name].T.copy()
        kind = "w" if value.ndim == 2 else "b"
        own = f"linear_{name.partition('.')[0][2:]}.{kind}_0"
        weights[name] = paddle.create_parameter(
            value.shape, "float32", attr=paddle.ParamAttr(own)
        )
        weights[name].set_value(value)
    optimizer = paddle.incubate.asp.decorate(
        paddle.optimizer.AdamW(
            options.lr,
            parameters=list(weights.values()),
            weight_decay=options.weight_decay,
        )
    )
    state = optimizer.state_dict()
    for name in (name for name in weights if name + MASK in saved):
        mask = saved[name + MASK].T.astype("float32", order="C")
        state[weights[name].name + MASK].set_value(mask)
    f = paddle.nn.functional

    def step(arrays: Arrays) -> float:
        batch = {name: paddle.to_tensor(value) for name, value in arrays.items()}
        loss = f.mse_loss(run_mlp(f, weights, batch), batch["labels"])
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        # Paddle 3.3's masking would leave the weights untrained from now on.
        for weight in weights.values():
            weight.stop_gradient = False
        return float(loss)

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["torch", "paddle"])
    parser.add_argument("checkpoint", nargs="?", help="without it, only import")
    parser.add_argument("--data")
    for name in ("--batch-size", "--threads"):
        parser.add_argument(name, type=int)
    for name in ("--lr", "--weight-decay"):
        parser.add_argument(name, type=float)
    options = parser.parse_args()
    # Paddle 3 makes ASP's masks only with its older IR.
    os.environ.update(FLAGS_enable_pir_api="0")
    framework = importlib.import_module(options.framework)
    if not options.checkpoint:
        return

    with safe_open(options.checkpoint, "numpy") as file:
        names = [k for k in list(file.keys()) if k.endswith((".weight", ".bias", MASK))]
        saved = {name: file.get_tensor(name) for name in names}
    prepare = prepare_torch if options.framework == "torch" else prepare_paddle
    step = prepare(framework, saved, options)
    del saved

    data, losses, seconds = load_file(options.data), [], []
    for first in range(0, len(data["labels"]), options.batch_size):
        batch = {k: v[first : first + options.batch_size] for k, v in data.items()}
        start = time.perf_counter()
        losses.append(step(batch))
        seconds.append(time.perf_counter() - start)
    milliseconds = 1000 * statistics.median(seconds)
    print(f"loss {statistics.mean(losses)}, {milliseconds} ms/step")


if __name__ == "__main__":
    main()
