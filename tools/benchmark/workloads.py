"""The models that the benchmark times, and their inputs."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from .resnet import build_resnet18
from .runners import Tensors

MINILM = "Xenova/all-MiniLM-L6-v2"
RESNET18 = "timm/resnet18.a1_in1k"

# A layer on this few tokens is bound by memory, and in a real model its weight
# has left the cache by the next call. So we time many copies of it in turn.
MAX_ROTATED_TOKENS = 16
ROTATED_BYTES = 256 << 20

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

    def make_model(self, folder: Path, random: np.random.Generator) -> Path:
        return fetch_minilm("onnx/model.onnx")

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

    def make_model(self, folder: Path, random: np.random.Generator) -> Path:
        path = folder / "resnet18.onnx"
        onnx.save(build_resnet18(load_file(fetch(RESNET18, "model.safetensors"))), path)
        return path

    def make_inputs(self, random: np.random.Generator) -> Tensors:
        return {"image": random.standard_normal((self.batch, 3, 224, 224), np.float32)}


@dataclass(frozen=True)
class Linear:
    """`y = x @ weight + bias`, from row-major input to row-major output."""

    label: str
    tokens: int
    outputs: int
    inputs: int

    @property
    def name(self) -> str:
        return f"layer-{self.label}-{self.tokens}x{self.outputs}x{self.inputs}"

    @property
    def flops(self) -> float:
        return self.tokens * self.outputs * self.inputs

    @property
    def streamed_bytes(self) -> float:
        """Half of the f32 weights, and a bit for each that says which are kept."""
        is_rotated = self.tokens <= MAX_ROTATED_TOKENS
        return self.outputs * self.inputs * (4 / 2 + 1 / 8) if is_rotated else 0

    @property
    def copies(self) -> int:
        dense_bytes = 4 * self.outputs * self.inputs
        return math.ceil(ROTATED_BYTES / dense_bytes) if self.streamed_bytes else 1

    def make_model(self, folder: Path, random: np.random.Generator) -> Path:
        def describe(name: str, width: int) -> onnx.ValueInfoProto:
            shape: list[str | int] = ["tokens", width]
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        graph = helper.make_graph([], self.name, [describe("x", self.inputs)], [])
        for copy in range(self.copies):
            weight, bias, product, y = (
                f"fc{copy}.{part}" for part in ("weight", "bias", "product", "y")
            )
            shapes = {weight: (self.inputs, self.outputs), bias: (self.outputs,)}
            for name, shape in shapes.items():
                values = random.standard_normal(shape, dtype=np.float32)
                graph.initializer.append(numpy_helper.from_array(values, name))
            graph.node.append(helper.make_node("MatMul", ["x", weight], [product]))
            graph.node.append(helper.make_node("Add", [product, bias], [y]))
            graph.output.append(describe(y, self.outputs))

        path = folder / "layer.onnx"
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), path)
        return path

    def make_inputs(self, random: np.random.Generator) -> Tensors:
        shape = (self.tokens, self.inputs)
        return {"x": random.standard_normal(shape, dtype=np.float32)}


Workload = MiniLM | ResNet18 | Linear


def list_workloads(seed: int, num_random: int) -> Iterator[Workload]:
    yield from (MiniLM(batch) for batch in (1, 8))
    yield from (ResNet18(batch) for batch in (1, 8))
    yield from (Linear(label, *shape) for label, shape in REAL_LAYERS.items())

    random = np.random.default_rng(seed)

    def draw(low: int, high: int) -> int:
        return round(math.exp(random.uniform(math.log(low), math.log(high))))

    for _ in range(num_random):
        yield Linear("random", draw(1, 512), draw(384, 4096), 4 * draw(96, 1024))
