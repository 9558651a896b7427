"""What a program should give, worked out without any of the code under test."""

import itertools
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import numpy as np

from .program import Array, Arrays, Program, Tensor, evaluate
from .reference import make_evaluator
from .variants import cast, is_float

# Gives the inputs of each run, and the outputs that are checked.
Oracle = Callable[[Program], tuple[list[Arrays], list[Arrays]]]


def outputs(program: Program) -> tuple[list[Arrays], list[Arrays]]:
    """By ONNX's reference evaluator, in at least `f32`."""
    tensors = (*program.inputs.values(), *program.weights.values())
    is_narrow = any(np.dtype(tensor.dtype) == np.float16 for tensor in tensors)
    wide = cast(program, np.float32) if is_narrow else program
    return program.feeds(), evaluate(wide.build(), wide.feeds())


class SquaredError:
    """The loss of a program's first output, in `f64`, against drawn labels."""

    def __init__(self, program: Program) -> None:
        wide = cast(replace(program, outputs=program.outputs[:1]), np.float64)
        self.evaluator = make_evaluator(wide.build())
        self.inputs = wide.feeds()[-1]
        self.weights = {
            name: wide.weight(name)
            for name, tensor in wide.weights.items()
            if is_float(tensor.dtype)
        }
        labels = program.generate("labels", Tensor(self.predict().shape))
        self.feed = {**program.feeds()[-1], "labels": labels}

    def predict(self) -> np.ndarray:
        (output,) = self.evaluator.run(None, self.inputs | self.weights)
        return np.asarray(output)

    def loss(self) -> np.ndarray:
        return np.asarray(np.mean((self.predict() - self.feed["labels"]) ** 2))

    def gradient(self, name: str, step: float = 1e-7) -> np.ndarray:
        """By finite differences."""
        weight, centre = self.weights[name], self.loss()
        gradient = np.empty_like(weight)
        for index, value in np.ndenumerate(weight):
            weight[index] = value + step
            gradient[index] = (self.loss() - centre) / step
            weight[index] = value
        return gradient


def trained_weights(program: Program) -> list[str]:
    """Those that are named as PyTorch names them; the others are constants."""
    return [name for name in program.weights if name.endswith(".weight")]


def gradients(program: Program) -> tuple[list[Arrays], list[Arrays]]:
    """What `--asp-append-backward=loss=mse` computes."""
    model = SquaredError(program)
    expected = {f"{w}.grad": model.gradient(w) for w in trained_weights(program)}
    # The parameter of a grouped convolution has its groups as a first dimension.
    for op in program.ops:
        if (groups := op.attributes.get("group", 1)) > 1:
            name = f"{op.inputs[1]}.grad"
            expected[name] = np.stack(np.split(expected[name], groups))
    return [model.feed], [{"loss": model.loss(), **expected}]


@dataclass(frozen=True)
class Training:
    """The loss after some steps, by PyTorch's rules, that leave the zeros of weights
    alone. `epsilon` is large, or Adam would magnify the rounding of tiny gradients."""

    optimizer: str
    steps: int
    rate: float
    weight_decay: float = 0
    clip_norm: float = 0
    momentum: float = 0.75
    epsilon: float = 0.01

    def describe(self) -> str:
        """As the options of `--asp-append-optimizer`."""
        options = f"optimizer={self.optimizer} weight-decay={self.weight_decay}"
        options += f" clip-norm={self.clip_norm}"
        return f"{options} momentum={self.momentum} epsilon={self.epsilon}"

    def directions(self, weight: Array) -> Generator[Array, Array, None]:
        """Is sent each gradient, and gives what the rate then multiplies."""
        direction = mean = mean_square = np.zeros_like(weight)
        for step in itertools.count(1):
            gradient = yield direction
            decay = self.weight_decay * weight
            if self.optimizer != "adamw":
                gradient, decay = gradient + decay, np.zeros_like(weight)
            if self.optimizer == "sgd":
                direction = gradient
            elif self.optimizer == "momentum":
                direction = self.momentum * direction + gradient
            else:
                mean = 0.9 * mean + 0.1 * gradient
                mean_square = 0.999 * mean_square + 0.001 * gradient**2
                divisor = np.sqrt(mean_square / (1 - 0.999**step)) + self.epsilon
                direction = mean / (1 - 0.9**step) / divisor + decay

    def __call__(self, program: Program) -> tuple[list[Arrays], list[Arrays]]:
        model = SquaredError(program)
        masks = {name: model.weights[name] != 0 for name in trained_weights(program)}
        rules = {name: self.directions(model.weights[name]) for name in masks}
        for rule in rules.values():
            next(rule)
        for _ in range(self.steps):
            found = {name: model.gradient(name) * masks[name] for name in masks}
            norm = math.hypot(*(np.linalg.norm(each) for each in found.values()))
            scale = min(1, self.clip_norm / (norm + 1e-6)) if self.clip_norm else 1
            for name, rule in rules.items():
                model.weights[name] -= self.rate * rule.send(scale * found[name])
        feed = {**model.feed, "learning_rate": np.array(self.rate, np.float32)}
        return [feed], [{"loss": model.loss()}]
