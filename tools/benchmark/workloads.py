"""The models that the benchmark times, and their inputs."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from .layers import DenseLinear, Linear
from .quantized import Int4Linear, Int8Linear
from .resnet import build_resnet18
from .runners import Compiled, Tensors, compile_pruned

MINILM = "Xenova/all-MiniLM-L6-v2"
RESNET18 = "timm/resnet18.a1_in1k"

# Tokens, outputs and inputs.
REAL_LAYERS = {
    "minilm-attention": (128, 384, 384),
    "minilm-up": (128, 1536, 384),
    "minilm-down": (128, 384, 1536),
    "bert-up": (96, 3072, 768),
    "bert-down": (96, 768, 3072),
    "llama-prefill": (384, 4096, 4096),
    "llama-decode": (1, 14336, 4096),
}


def fetch(repository: str, file: str) -> Path:
    try:
        return Path(hf_hub_download(repository, file))
    except OSError as error:
        sys.exit(f"cannot fetch {file} of {repository} from Hugging Face: {error}")


def fetch_minilm(file: str) -> Path:
    return fetch(MINILM, file)


@dataclass(frozen=True)
class MiniLM:
    batch: int
    length: int = 128
    copies = 1
    streamed_bytes = 0

    @property
    def name(self) -> str:
        return f"minilm-{self.batch}x{self.length}"

    @property
    def flops(self) -> float:
        """What the products take, with the pruned half of the weights skipped."""
        layers, width = 6, 384
        per_token = 12 * width * width + 4 * self.length * width
        return layers * self.batch * self.length * per_token

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        return compile_pruned(fetch_minilm("onnx/model.onnx"), folder)

    def make_inputs(self, random: np.random.Generator) -> Tensors:
        ids = random.integers(30522, size=(self.batch, self.length))
        return {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }


@dataclass(frozen=True)
class ResNet18:
    batch: int
    copies = 1
    streamed_bytes = 0

    @property
    def name(self) -> str:
        return f"resnet18-{self.batch}x224"

    @property
    def flops(self) -> float:
        """The first layer has three input channels, and so stays dense."""
        first, others = 118e6, 1696e6
        return self.batch * (2 * first + others)

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        path = folder / "resnet18.onnx"
        onnx.save(build_resnet18(load_file(fetch(RESNET18, "model.safetensors"))), path)
        return compile_pruned(path, folder)

    def make_inputs(self, random: np.random.Generator) -> Tensors:
        return {"image": random.standard_normal((self.batch, 3, 224, 224), np.float32)}


Workload = MiniLM | ResNet18 | Linear


def list_workloads(seed: int, num_random: int) -> Iterator[Workload]:
    yield from (MiniLM(batch) for batch in (1, 8))
    yield from (ResNet18(batch) for batch in (1, 8))
    yield from (Linear(label, *shape) for label, shape in REAL_LAYERS.items())
    yield DenseLinear("llama-decode", *REAL_LAYERS["llama-decode"])
    yield from (Int8Linear(label, *shape) for label, shape in REAL_LAYERS.items())
    yield Int8Linear("bert-up", *REAL_LAYERS["bert-up"], signed_peer=True)
    for label in ("bert-up", "llama-decode"):
        yield Int4Linear(label, *REAL_LAYERS[label])

    random = np.random.default_rng(seed)

    def draw(low: int, high: int) -> int:
        return round(math.exp(random.uniform(math.log(low), math.log(high))))

    for _ in range(num_random):
        yield Linear("random", draw(1, 512), draw(384, 4096), 4 * draw(96, 1024))
