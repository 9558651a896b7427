"""Linear layers whose 2:4 weights are already quantised, as ONNX Runtime likes them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from .layers import Linear
from .runners import PEER, Compiled, compile_model


def draw_sparse_codes(
    rows: int, columns: int, bits: int, random: np.random.Generator
) -> NDArray[np.int8]:
    """Signed codes from the whole range, with a random 2:4 mask along each row."""
    masks = np.array([[m >> i & 1 for i in range(4)] for m in (3, 5, 6, 9, 10, 12)])
    choices = random.integers(len(masks), size=rows * columns // 4, dtype=np.uint8)
    mask = masks.astype(np.int8)[choices].reshape(rows, columns)
    bound = 1 << (bits - 1)
    return random.integers(-bound, bound, (rows, columns), dtype=np.int8) * mask


def add_constant(graph: onnx.GraphProto, name: str, values: NDArray[Any]) -> str:
    graph.initializer.append(numpy_helper.from_array(values, name))
    return name


@dataclass(frozen=True)
class Int8Linear(Linear):
    """Quantises `x` with a fixed scale, multiplies integers, and scales back.

    The peer gets unsigned weights, its only exact form without VNNI. With
    `signed_peer` it is timed on signed ones instead, whatever it makes of them.
    """

    signed_peer: bool = False
    weight_bits = 8

    @property
    def kind(self) -> str:
        return "int8-vs-u8s8" if self.signed_peer else "int8"

    @property
    def flops(self) -> float:
        return 0

    def add_product(
        self, graph: onnx.GraphProto, layer: str, random: np.random.Generator
    ) -> None:
        def constant(part: str, values: NDArray[Any]) -> str:
            return add_constant(graph, f"{layer}.{part}", values)

        codes = draw_sparse_codes(self.outputs, self.inputs, 8, random).T
        middle = np.array(128, np.uint8)
        weight = codes if self.signed_peer else codes.view(np.uint8) ^ middle
        zero = np.array(0, np.int8) if self.signed_peer else middle
        step = constant("step", np.array(1 / 32, np.float32))
        scales = constant("scales", random.random(self.outputs, np.float32) / 4096)
        zeros = [constant("x_zero", middle), constant("weight_zero", zero)]
        x, sums, floats = (f"{layer}.{part}" for part in ("x", "sums", "floats"))
        operands = [x, constant("weight", weight), *zeros]
        graph.node.extend(
            [
                helper.make_node("QuantizeLinear", ["x", step, zeros[0]], [x]),
                helper.make_node("MatMulInteger", operands, [sums]),
                helper.make_node("Cast", [sums], [floats], to=onnx.TensorProto.FLOAT),
                helper.make_node("Mul", [floats, scales], [f"{layer}.product"]),
            ]
        )

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        seed = random.integers(1 << 32)
        exact = replace(self, signed_peer=False)
        model = exact.make_model(folder / "exact.onnx", np.random.default_rng(seed))
        compiled = compile_model(model, folder)
        if self.signed_peer:
            other = self.make_model(folder / "signed.onnx", np.random.default_rng(seed))
            compiled.oracle, compiled.peer = compiled.peer, [*PEER, other]
        return compiled


@dataclass(frozen=True)
class Int4Linear(Linear):
    """`MatMulNBits` on groups of 128, with activations rounded to 8 bits."""

    weight_bits = 4
    block_size = 128

    @property
    def kind(self) -> str:
        return "int4"

    @property
    def flops(self) -> float:
        return 0

    def add_product(
        self, graph: onnx.GraphProto, layer: str, random: np.random.Generator
    ) -> None:
        codes = (draw_sparse_codes(self.outputs, self.inputs, 4, random) + 8).view("u1")
        pairs = codes[:, ::2] | codes[:, 1::2] << 4
        blocks = pairs.reshape(self.outputs, -1, self.block_size // 2)
        scales = random.random(blocks.shape[:2], np.float32).ravel()
        operands = [
            "x",
            add_constant(graph, f"{layer}.weight", blocks),
            add_constant(graph, f"{layer}.scales", scales),
        ]
        graph.node.append(
            helper.make_node(
                "MatMulNBits",
                operands,
                [f"{layer}.product"],
                domain="com.microsoft",
                K=self.inputs,
                N=self.outputs,
                bits=4,
                block_size=self.block_size,
                accuracy_level=4,
            )
        )

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        model = self.make_model(folder / "layer.onnx", random)
        # The two sides round activations in blocks of different sizes.
        return replace(compile_model(model, folder), tolerance=2e-2)
