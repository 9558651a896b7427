"""The models whose accuracy is measured, with their data and their metrics."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from . import corpora
from .corpora import Split
from .models import REPOSITORIES, get_model
from .runners import Tensors
from .workloads import fetch

Answers = NDArray[Any]
BATCH_SIZE = 64


class Task(ABC):
    metric: str
    # Flags for every method.
    flags: tuple[str, ...] = ()
    # How many samples distillation sees unless the user says.
    distilled: int

    def __init__(self, name: str, distilled: int) -> None:
        self.name, self.distilled = name, distilled

    def prepare_model(self, folder: Path) -> Path:
        return get_model(self.name)

    @abstractmethod
    def draw_calibration(self, split: Split, count: int) -> Tensors: ...

    @abstractmethod
    def draw_training(self, count: int) -> Tensors: ...

    @abstractmethod
    def draw_batches(self, split: Split, count: int) -> Iterator[Tensors]: ...

    @abstractmethod
    def answer(self, inputs: Tensors, output: NDArray[np.float32]) -> Answers:
        """What the metric needs of a batch's output."""

    @abstractmethod
    def score(self, answers: Answers, dense: Answers) -> tuple[float, float]:
        """The metric, and the loss against the dense model."""


class TextTask(Task):
    """Long texts calibrate, and short ones train and test."""

    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    calibration_length = 64

    def draw(self, split: Split, count: int, lengths: range, limit: int) -> Any:
        tokenizer = fetch(REPOSITORIES[self.name], "tokenizer.json")
        limit -= len(self.prefix + self.suffix)
        rows = corpora.draw_texts(tokenizer, split, count, lengths, limit)
        return [[*self.prefix, *row, *self.suffix] for row in rows]

    def draw_calibration(self, split: Split, count: int) -> Tensors:
        length = self.calibration_length
        return corpora.pad(self.draw(split, count, range(length * 3 // 4, 999), length))

    def draw_training(self, count: int) -> Tensors:
        return corpora.pad(self.draw("training", count, range(19, 999), 20))

    def draw_batches(self, split: Split, count: int) -> Iterator[Tensors]:
        rows = sorted(self.draw(split, count, range(10, 25), 32), key=len)
        for _, group in itertools.groupby(rows, len):
            while batch := list(itertools.islice(group, BATCH_SIZE)):
                yield corpora.pad(batch)


class Embedding(TextTask):
    metric = "cosine"
    prefix, suffix = (101,), (102,)

    def answer(self, inputs: Tensors, output: NDArray[np.float32]) -> Answers:
        sums = output.sum(axis=1, dtype=np.float64)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    def score(self, answers: Answers, dense: Answers) -> tuple[float, float]:
        cosine = float((answers * dense).sum(axis=1).mean())
        return cosine, 1 - cosine


class Language(TextTask):
    metric = "perplexity"
    prefix = (50256,)
    # The head is the table of embeddings, which no method prunes.
    flags = ("--exclude", "*lm_head*")

    def prepare_model(self, folder: Path) -> Path:
        return get_model(f"uncached-{self.name}")

    def answer(self, inputs: Tensors, output: NDArray[np.float32]) -> Answers:
        """The negative log-likelihood of each token after the first."""
        surprises = []
        for logits, ids in zip(output[:, :-1], inputs["input_ids"][:, 1:], strict=True):
            logits = logits - logits.max(axis=1, keepdims=True)
            chosen = logits[np.arange(len(ids)), ids]
            surprises.append(np.log(np.exp(logits).sum(axis=1)) - chosen)
        return np.concatenate(surprises, dtype=np.float64)

    def score(self, answers: Answers, dense: Answers) -> tuple[float, float]:
        return math.exp(answers.mean()), float(answers.mean() - dense.mean())


class Classification(Task):
    metric = "agreement"
    size = 160

    def prepare_model(self, folder: Path) -> Path:
        """Fixes the size of the images."""
        model = onnx.load(get_model(self.name))
        for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
            dim.dim_value = self.size
        onnx.save(model, folder / "model.onnx")
        return folder / "model.onnx"

    def draw(self, split: Split, count: int, seed: int) -> Tensors:
        return {"pixel_values": corpora.draw_crops(split, count, self.size, seed)}

    def draw_calibration(self, split: Split, count: int) -> Tensors:
        return self.draw(split, count, seed=0)

    def draw_training(self, count: int) -> Tensors:
        return {"pixel_values": corpora.draw_collages("training", count, self.size)}

    def draw_batches(self, split: Split, count: int) -> Iterator[Tensors]:
        crops = self.draw(split, count, seed=2)["pixel_values"]
        for first in range(0, count, BATCH_SIZE):
            yield {"pixel_values": crops[first : first + BATCH_SIZE]}

    def answer(self, inputs: Tensors, output: NDArray[np.float32]) -> Answers:
        return np.asarray(output.argmax(axis=1))

    def score(self, answers: Answers, dense: Answers) -> tuple[float, float]:
        agreement = float((answers == dense).mean())
        return agreement, 1 - agreement


class LongEmbedding(Embedding):
    calibration_length = 128


TASKS: dict[str, Task] = {
    task.name: task
    for task in (
        Embedding("minilm", distilled=4000),
        Language("distilgpt2", distilled=2000),
        Classification("resnet18", distilled=5000),
        LongEmbedding("bert-base", distilled=2000),
    )
}
