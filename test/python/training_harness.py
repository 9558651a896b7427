"""Small networks to train, each as an ONNX graph, in NumPy and in PyTorch."""

import math

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from harness import tool
from ir_runner import optimise, param_value
from onnx_graph import Graph


def random(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def mean_loss(output, labels):
    """Cross-entropy for integer labels, and otherwise the mean squared error."""
    if labels.dtype != np.int64:
        return np.mean((output - labels) ** 2)
    chosen = np.take_along_axis(output, labels[..., None], -1)[..., 0]
    return np.mean(np.log(np.exp(output).sum(-1)) - chosen)


def import_graph(graph, directory):
    """The raised IR of an ONNX graph."""
    onnx.save(graph.model(), directory / "model.onnx")
    ir = tool("sparse-translate", "--import-onnx", directory / "model.onnx").stdout
    return optimise(ir, "--asp-raise-matmuls", "--asp-raise-layers")


def differentiate(model, directory, *passes):
    """The IR of a model after `passes`, with the gradients of cross-entropy."""
    ir = import_graph(model.graph, directory)
    return optimise(ir, *passes, "--asp-append-backward")


class Classifier:
    classes = 4

    def __init__(self, **shapes):
        self.rng = np.random.default_rng(0)
        self.weights = {k: random(self.rng, *s) / 2 for k, s in shapes.items()}
        self.graph = Graph()
        for name, value in self.weights.items():
            self.graph.weight(name, value)

    def labels(self, *shape):
        return self.rng.integers(0, self.classes, shape)

    def loss(self, weights, batch):
        return mean_loss(self.forward(weights, batch), batch["labels"])

    def torch_loss(self, torch, weights, batch):
        batch = {name: torch.tensor(value) for name, value in batch.items()}
        logits = self.torch_forward(torch.nn.functional, weights, batch)
        return torch.nn.functional.cross_entropy(
            logits.flatten(0, -2), batch["labels"].flatten()
        )

    def read_masks(self, ir):
        return {
            name: param_value(ir, f"{name}.asp_mask", np.bool_).reshape(value.shape)
            for name, value in self.weights.items()
            if f"@{name}.asp_mask " in ir
        }


class MLP(Classifier):
    def __init__(self):
        super().__init__(w1=(8, 12), b1=(12,), w2=(4, 12), b2=(4,))
        g = self.graph
        hidden = g.Relu(g.Add(g.MatMul(g.input("x", ["batch", 8]), "w1"), "b1"))
        g.output(g.Gemm(hidden, "w2", "b2", transB=1))

    def batch(self, size):
        return {"x": random(self.rng, size, 8), "labels": self.labels(size)}

    def forward(self, w, batch):
        return np.maximum(batch["x"] @ w["w1"] + w["b1"], 0) @ w["w2"].T + w["b2"]

    def torch_forward(self, f, w, batch):
        return f.linear(f.relu(batch["x"] @ w["w1"] + w["b1"]), w["w2"], w["b2"])


class Transformer(Classifier):
    """One block with a padding mask, whose classifier is tied to its embedding."""

    classes = 7

    def __init__(self):
        shapes = dict.fromkeys(("wq", "wk", "wv", "up", "down"), (8, 8))
        super().__init__(words=(7, 8), places=(6, 8), gain=(8,), shift=(8,), **shapes)
        g = self.graph
        ids = g.input("ids", ["batch", "length"], np.int64)
        padding = g.Unsqueeze(g.input("padding", ["batch", "length"]), [1, 2])
        x = g.Add(g.Gather("words", ids), g.Slice("places", [0], g.size(ids, 1)))

        def heads(weight, order):
            return g.Transpose(g.Reshape(g.MatMul(x, weight), [0, 0, 2, 4]), perm=order)

        scores = g.MatMul(heads("wq", [0, 2, 1, 3]), heads("wk", [0, 2, 3, 1]))
        shares = g.Softmax(g.Add(g.Mul(scores, 0.5), padding))
        mixed = g.MatMul(shares, heads("wv", [0, 2, 1, 3]))
        mixed = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 8])
        x = g.LayerNormalization(g.Add(x, mixed), "gain", "shift")
        up = g.MatMul(x, "up")
        gelu = g.Mul(g.Mul(up, g.Add(g.Erf(g.Div(up, math.sqrt(2))), 1.0)), 0.5)
        x = g.Add(x, g.MatMul(gelu, "down"))
        squares = g.ReduceMean(g.Mul(x, x), [-1])
        x = g.Mul(g.Div(x, g.Sqrt(g.Add(squares, 1e-5))), "gain")
        g.output(g.MatMul(x, g.Transpose("words")))

    def batch(self, size):
        shape = (size, 5 - size % 3)
        padding = np.zeros(shape, np.float32)
        padding[::2, -1] = -1e4
        ids, labels = self.labels(*shape), self.labels(*shape)
        return {"ids": ids, "padding": padding, "labels": labels}

    def forward(self, w, batch):
        x = w["words"][batch["ids"]] + w["places"][: batch["ids"].shape[1]]
        q, k, v = ((x @ w[n]).reshape(*x.shape[:2], 2, 4) for n in ("wq", "wk", "wv"))
        scores = np.einsum("bqhd,bkhd->bhqk", q, k) / 2
        powers = np.exp(scores + batch["padding"][:, None, None])
        shares = powers / powers.sum(-1, keepdims=True)
        x = x + np.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape)
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        x = x * w["gain"] + w["shift"]
        up = x @ w["up"]
        x = x + (up * (1 + np.vectorize(math.erf)(up / math.sqrt(2))) / 2) @ w["down"]
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w["gain"]
        return x @ w["words"].T

    def torch_forward(self, f, w, batch):
        x = f.embedding(batch["ids"], w["words"]) + w["places"][: batch["ids"].shape[1]]
        heads = (
            (x @ w[n]).unflatten(2, (2, 4)).transpose(1, 2) for n in ("wq", "wk", "wv")
        )
        mixed = f.scaled_dot_product_attention(*heads, batch["padding"][:, None, None])
        x = f.layer_norm(
            x + mixed.transpose(1, 2).flatten(2), [8], w["gain"], w["shift"]
        )
        x = x + f.gelu(x @ w["up"]) @ w["down"]
        return f.rms_norm(x, [8], w["gain"], 1e-5) @ w["words"].T


def windows(image, size, stride):
    return sliding_window_view(image, (size, size), (2, 3))[:, :, ::stride, ::stride]


class CNN(Classifier):
    def __init__(self):
        super().__init__(
            k1=(4, 1, 3, 3), b1=(4,), k2=(4, 2, 3, 3), k3=(4, 4, 2, 2), w=(16, 4)
        )
        g = self.graph
        x = g.Conv(g.input("x", ["batch", 1, 14, 14]), "k1", "b1", pads=[1] * 4)
        x = g.MaxPool(g.Relu(x), kernel_shape=[2, 2], strides=[2, 2])
        x = g.Conv(x, "k2", pads=[1] * 4, strides=[2, 2], group=2)
        x = g.Conv(g.AveragePool(g.Tanh(x), kernel_shape=[2, 2]), "k3")
        g.output(g.MatMul(g.Flatten(x), "w"))

    def batch(self, size):
        return {"x": random(self.rng, size, 1, 14, 14), "labels": self.labels(size)}

    def forward(self, w, batch):
        def convolve(x, kernel, stride):
            padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
            return np.einsum("nchwij,ocij->nohw", windows(padded, 3, stride), kernel)

        x = convolve(batch["x"], w["k1"], 1) + w["b1"][:, None, None]
        x = windows(np.maximum(x, 0), 2, 2).max((4, 5))
        groups = zip(np.split(x, 2, 1), np.split(w["k2"], 2), strict=True)
        x = np.concatenate([convolve(part, kernel, 2) for part, kernel in groups], 1)
        x = windows(np.tanh(x), 2, 1).mean((4, 5))
        x = np.einsum("nchwij,ocij->nohw", windows(x, 2, 1), w["k3"])
        return x.reshape(len(x), -1) @ w["w"]

    def torch_forward(self, f, w, batch):
        x = f.max_pool2d(f.relu(f.conv2d(batch["x"], w["k1"], w["b1"], padding=1)), 2)
        x = f.conv2d(x, w["k2"], stride=2, padding=1, groups=2)
        return f.conv2d(f.avg_pool2d(x.tanh(), 2, 1), w["k3"]).flatten(1) @ w["w"]


MODELS = {"mlp": MLP, "transformer": Transformer, "cnn": CNN}
