"""What a program should give, worked out without any of the code under test."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .program import Arrays, Program, Tensor, evaluate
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
    return [model.feed], [{"loss": model.loss(), **expected}]


def loss_after_step(program: Program, rate: float) -> tuple[list[Arrays], list[Arrays]]:
    """The loss after one step of SGD that leaves the zeros of weights alone."""
    model = SquaredError(program)
    steps = {name: model.gradient(name) for name in trained_weights(program)}
    for name, step in steps.items():
        model.weights[name] -= rate * step * (model.weights[name] != 0)
    feed = {**model.feed, "learning_rate": np.array(rate, np.float32)}
    return [feed], [{"loss": model.loss()}]
