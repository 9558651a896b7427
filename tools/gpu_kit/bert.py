"""BERT-base with random 2:4 weights, and a reference for it in NumPy.

The layers have equal values and the vocabulary repeats, so that the kit can store
them once. On the GPU every weight has its own memory.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .driver import Array

# The rows after which the table of words repeats.
PERIOD = 64
EPSILON = 1e-12
# Twelve layers round their activations to f16.
TOLERANCE = 2e-2


@dataclass(frozen=True)
class Bert:
    layers: int = 12
    heads: int = 12
    width: int = 768
    vocabulary: int = 30522
    batch: int = 32
    length: int = 128

    def draw_weights(self) -> dict[str, Array]:
        """The embeddings and one layer, in f16. Matrices are features x depth."""
        # Unlike a Generator, this gives the same numbers in every version.
        random = np.random.RandomState(1)
        width = self.width
        words = random.standard_normal((PERIOD, width))
        weights: dict[str, Array] = {
            "words": np.resize(words.astype(np.float16), (self.vocabulary, width)),
            "positions": random.standard_normal((self.length, width)),
        }
        shapes = dict.fromkeys(["query", "key", "value", "output"], (width, width))
        shapes |= {"up": (4 * width, width), "down": (width, 4 * width)}
        for name, (features, depth) in shapes.items():
            kept = random.rand(features, depth // 4, 4).argsort() < 2
            values = random.standard_normal((features, depth)) / math.sqrt(depth)
            weights[name] = np.where(kept.reshape(features, depth), values, 0)
            weights[f"{name}.bias"] = random.standard_normal(features) / 10
        for name in ("embedded", "attended", "fed"):
            weights[name] = 1 + random.standard_normal(width) / 10
            weights[f"{name}.bias"] = random.standard_normal(width) / 10
        return {name: array.astype(np.float16) for name, array in weights.items()}

    def draw_tokens(self) -> Array:
        shape = (self.batch, self.length)
        return np.random.RandomState(2).randint(0, self.vocabulary, shape, np.int64)

    def compute(self, tokens: Array) -> Array:
        """The last states of one sequence, in f32."""
        w = {k: v.astype(np.float32) for k, v in self.draw_weights().items()}

        def linear(x: Array, name: str) -> Array:
            return np.asarray(x @ w[name].T + w[f"{name}.bias"])

        def normalize(x: Array, name: str) -> Array:
            x = x - x.mean(-1, keepdims=True)
            x = x / np.sqrt(x.var(-1, keepdims=True) + EPSILON)
            return np.asarray(x * w[name] + w[f"{name}.bias"])

        erf = np.vectorize(math.erf, [np.float32])
        x = normalize(w["words"][tokens] + w["positions"], "embedded")
        for _ in range(self.layers):
            q, k, v = (
                linear(x, name).reshape(self.length, self.heads, -1).swapaxes(0, 1)
                for name in ("query", "key", "value")
            )
            scores = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(q.shape[-1]))
            mixed = scores / scores.sum(-1, keepdims=True) @ v
            mixed = mixed.swapaxes(0, 1).reshape(x.shape)
            x = normalize(x + linear(mixed, "output"), "attended")
            hidden = linear(x, "up")
            hidden = hidden * (1 + erf(hidden / math.sqrt(2))) / 2
            x = normalize(x + linear(hidden, "down"), "fed")
        return x

    def check(self, states: Array) -> dict[str, Any]:
        """Compares the last sequence of a batch's results with the reference."""
        expected = self.compute(self.draw_tokens()[-1])
        error = float(np.abs(states[-1] - expected).max() / np.abs(expected).max())
        if error <= TOLERANCE and np.isfinite(states).all():
            return {"error": error}
        return {"failure": f"wrong results: the error is {error:.2g}"}


TINY = Bert(layers=2, heads=2, width=64, vocabulary=200, batch=2, length=16)
