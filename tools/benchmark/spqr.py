"""Linear layers from an SpQR checkpoint, beside their decoded weights in f32."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from . import spqr_format
from .layers import Linear
from .quantized import add_constant
from .runners import PEER, Compiled, compile_model

# The peer needs eight times as much, and an ONNX file holds only 2 GB.
ROTATED_PACKED_BYTES = 80 << 20


@dataclass(frozen=True)
class SpQRLinear(Linear):
    outlier_share = 0.01

    @property
    def kind(self) -> str:
        return "spqr"

    @property
    def flops(self) -> float:
        return 0

    @property
    def stored_bits(self) -> float:
        return 3.75 + 32 * self.outlier_share

    @property
    def copies(self) -> int:
        streamed = self.streamed_bytes
        return math.ceil(ROTATED_PACKED_BYTES / streamed) if streamed else 1

    def add_product(
        self, graph: onnx.GraphProto, layer: str, random: np.random.Generator
    ) -> None:
        zeros = np.zeros((self.outputs, self.inputs), np.float32)
        operands = ["x", add_constant(graph, f"{layer}.weight", zeros)]
        graph.node.append(
            helper.make_node("Gemm", operands, [f"{layer}.product"], transB=1)
        )

    def make_checkpoint(self, folder: Path, random: np.random.Generator) -> Path:
        shape = self.outputs, self.inputs
        layers = {
            f"fc{copy}": spqr_format.draw_layer(*shape, random, self.outlier_share)
            for copy in range(self.copies)
        }
        return spqr_format.save(folder, *spqr_format.describe(layers))

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        decoded = folder / "decoded.onnx"
        compiled = compile_model(
            self.make_model(folder / "layer.onnx", random),
            folder,
            *("--weights", self.make_checkpoint(folder / "checkpoint", random)),
            *("--export-onnx", decoded),
        )
        # The decoded weights are rounded to f16, and those in our kernel are not.
        return replace(compiled, peer=[*PEER, decoded], tolerance=2e-3)
