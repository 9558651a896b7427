"""Real models as PyTorch exports them, for the benchmark and the tests."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dev.common import ROOT, TRANSFORMERS

from .runners import Tensors

# PyTorch's two exporters, and the newer one at an opset with fused operators.
Exporter = Literal["script", "dynamo", "dynamo-23"]

CACHE = Path.home() / ".cache" / "sparse-opt" / "models"
# Raise this when a change alters what is exported.
REVISION = 1

REPOSITORIES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert-base": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "distilgpt2": "distilbert/distilgpt2",
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "vit": "google/vit-base-patch16-224",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "microsoft/resnet-50",
}


def locate(label: str) -> Path:
    return CACHE / f"v{REVISION}" / label / "model.onnx"


def get_label(name: str, exporter: Exporter, blocks: int | None = None) -> str:
    return f"{name}.{exporter}.{blocks or 'all'}"


def export_missing(*labels: str) -> None:
    """Exports in one process, since PyTorch is slow to import."""
    if not (missing := [label for label in labels if not locate(label).exists()]):
        return
    if not TRANSFORMERS.exists():
        raise ModuleNotFoundError("needs the exporters: run ./dev test --long")
    folders = os.pathsep.join(map(str, [TRANSFORMERS, ROOT / "tools"]))
    command = [sys.executable, "-P", "-m", "benchmark.exporting", *missing]
    environment = os.environ | {"PYTHONPATH": folders}
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)


def get_model(
    name: str, exporter: Exporter = "script", blocks: int | None = None
) -> Path:
    """The ONNX file of a model, which is exported on first use.

    `name` is a key of REPOSITORIES. With `tiny-` before it, the model has two
    narrow blocks and random weights. `blocks` keeps a transformer's first blocks.
    The result is `output`. A decoder also takes `past.N.key` and `past.N.value`,
    and gives `present.N.key` and `present.N.value`, unless its name starts with
    `uncached-`.
    """
    label = get_label(name, exporter, blocks)
    export_missing(label)
    return locate(label)


def make_inputs(
    model: Path, random: np.random.Generator, batch: int, length: int, past: int = 0
) -> Tensors:
    """Random inputs for a file from `get_model`.

    `length` counts tokens, or the pixels along each side of an image of free size.
    `past` counts the tokens in a decoder's cache.
    """
    description = json.loads(model.with_name("inputs.json").read_text())
    sizes = dict.fromkeys(["sequence", "height", "width"], length)
    sizes |= {"batch": batch, "past": past, "total": past + length}

    def draw(name: str, dims: list[int | str]) -> Any:
        shape = [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
        match name:
            case "input_ids":
                # The first tokens are special ones, such as padding.
                return random.integers(3, description["vocabulary"], shape)
            case "attention_mask":
                return np.ones(shape, np.int64)
            case "position_ids":
                return np.tile(past + np.arange(length), (batch, 1))
        return random.standard_normal(shape, np.float32)

    return {name: draw(name, dims) for name, dims in description["shapes"].items()}
