"""A small problem for sparse-train, and a model of its training in NumPy."""

import numpy as np
from safetensors.numpy import load_file, save_file

from harness import error, tool
from training_harness import MLP


class Problem:
    def __init__(self, directory, model=None, samples=45):
        self.directory, self.model = directory, model or MLP()
        self.path = self.model.graph.save(directory)
        self.data = self.model.batch(samples)

    def command(self, *flags, output="out", loss="cross-entropy"):
        data = self.directory / "data.safetensors"
        save_file(self.data, data)
        files = [self.path, "--data", data, "-o", self.directory / output]
        return ["sparse-train", *files, "--loss", loss, "--threads=1", *flags]

    def train(self, *flags, **options):
        """Returns the log and the checkpoint."""
        log = tool(*self.command(*flags, **options)).stdout
        return log, load_file(self.checkpoint(options.get("output", "out")))

    def checkpoint(self, output="out"):
        return self.directory / output / "checkpoint.safetensors"

    def batches(self, size):
        """The batches of an epoch under --no-shuffle."""
        for first in range(0, len(self.data["labels"]), size):
            yield {k: v[first : first + size] for k, v in self.data.items()}


def read_masks(checkpoint):
    suffix = ".asp_mask"
    return {k.removesuffix(suffix): v for k, v in checkpoint.items() if suffix in k}


def mlp_gradients(w, x, output_gradient):
    """`output_gradient` gives the gradient of the loss from the MLP's output."""
    hidden = np.maximum(x @ w["w1"] + w["b1"], 0)
    dy = output_gradient(hidden @ w["w2"].T + w["b2"])
    dh = (dy @ w["w2"]) * (hidden > 0)
    return {"w1": x.T @ dh, "b1": dh.sum(0), "w2": dy.T @ hidden, "b2": dy.sum(0)}


def cross_entropy_gradients(w, batch):
    def output_gradient(y):
        shares = np.exp(y) / np.exp(y).sum(1, keepdims=True)
        return (shares - np.eye(y.shape[1])[batch["labels"]]) / len(y)

    return mlp_gradients(w, batch["x"], output_gradient)


def assert_close(checkpoint, weights, tolerance=1e-5):
    for name, value in weights.items():
        found = error(checkpoint[name], np.asarray(value))
        assert found < tolerance, f"{name} is off by {found:.1e}"
