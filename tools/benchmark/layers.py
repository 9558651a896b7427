"""Single linear layers."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .runners import Compiled, Tensors, compile_model, compile_pruned

# A layer on this few tokens is bound by memory, and in a real model its weight
# has left the cache by the next call. So we time many copies of it in turn.
MAX_ROTATED_TOKENS = 16
ROTATED_BYTES = 256 << 20


@dataclass(frozen=True)
class Linear:
    """`y = x @ weight + bias`, from row-major input to row-major output."""

    label: str
    tokens: int
    outputs: int
    inputs: int
    weight_bits = 32

    @property
    def kind(self) -> str:
        return "layer"

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.label}-{self.tokens}x{self.outputs}x{self.inputs}"

    @property
    def group(self) -> str:
        """The workloads whose speed-ups are averaged."""
        tokens = "at most" if self.tokens <= MAX_ROTATED_TOKENS else "over"
        return f"{self.kind}-*, {tokens} {MAX_ROTATED_TOKENS} tokens"

    @property
    def flops(self) -> float:
        """The f32 operations."""
        return self.tokens * self.outputs * self.inputs

    @property
    def stored_bits(self) -> float:
        """Half of each weight, and a bit for each that says which are kept."""
        return self.weight_bits / 2 + 1

    @property
    def streamed_bytes(self) -> float:
        is_rotated = self.tokens <= MAX_ROTATED_TOKENS
        return self.outputs * self.inputs * self.stored_bits / 8 if is_rotated else 0

    @property
    def copies(self) -> int:
        dense_bytes = self.outputs * self.inputs * self.weight_bits / 8
        return math.ceil(ROTATED_BYTES / dense_bytes) if self.streamed_bytes else 1

    def add_product(
        self, graph: onnx.GraphProto, layer: str, random: np.random.Generator
    ) -> None:
        """Adds the nodes that compute `{layer}.product` from `x`."""
        weight = f"{layer}.weight"
        values = random.standard_normal((self.inputs, self.outputs), dtype=np.float32)
        graph.initializer.append(numpy_helper.from_array(values, weight))
        graph.node.append(
            helper.make_node("MatMul", ["x", weight], [f"{layer}.product"])
        )

    def make_model(self, path: Path, random: np.random.Generator) -> Path:
        def describe(name: str, width: int) -> onnx.ValueInfoProto:
            shape: list[str | int] = ["tokens", width]
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        graph = helper.make_graph([], self.name, [describe("x", self.inputs)], [])
        for copy in range(self.copies):
            self.add_product(graph, f"fc{copy}", random)
            bias, product, y = (f"fc{copy}.{part}" for part in ("bias", "product", "y"))
            values = random.standard_normal(self.outputs, dtype=np.float32)
            graph.initializer.append(numpy_helper.from_array(values, bias))
            graph.node.append(helper.make_node("Add", [product, bias], [y]))
            graph.output.append(describe(y, self.outputs))

        domains = {node.domain for node in graph.node}
        opsets = [helper.make_opsetid(name, 1 if name else 17) for name in domains]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return path

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        return compile_pruned(self.make_model(folder / "layer.onnx", random), folder)

    def make_inputs(self, random: np.random.Generator) -> Tensors:
        shape = (self.tokens, self.inputs)
        return {"x": random.standard_normal(shape, dtype=np.float32)}


@dataclass(frozen=True)
class DenseLinear(Linear):
    """The same, not pruned."""

    @property
    def kind(self) -> str:
        return "dense"

    @property
    def flops(self) -> float:
        return 2 * super().flops

    @property
    def stored_bits(self) -> float:
        return self.weight_bits

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        return compile_model(self.make_model(folder / "layer.onnx", random), folder)
