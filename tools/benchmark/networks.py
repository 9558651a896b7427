"""Whole models, in each form that the benchmark times."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import save_file

from . import models
from .runners import PEER, Compiled, Tensors, compile_model, compile_pruned, execute

PRUNE = ("--prune=2:4", "--method=mask_1d")


@dataclass(frozen=True)
class Network:
    """A model of `models.REPOSITORIES`, pruned to 2:4 in f32."""

    model: str
    batch: int
    length: int
    past: int = 0
    kind = "f32"
    copies = 1
    flops = 0
    streamed_bytes = 0

    @property
    def name(self) -> str:
        past = f"-after-{self.past}" if self.past else ""
        return f"model-{self.kind}-{self.model}-{self.batch}x{self.length}{past}"

    @property
    def group(self) -> str:
        return f"model-{self.kind}-*"

    @property
    def source(self) -> Path:
        return models.get_model(self.model)

    def make_inputs(self, random: np.random.Generator) -> Tensors:
        sizes = self.batch, self.length, self.past
        return models.make_inputs(self.source, random, *sizes)

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        return compile_pruned(self.source, folder)

    def derive(self, variant: str, write: Callable[[Path], object]) -> Path:
        """Keeps a file that is slow to make beside the model."""
        path = self.source.with_name(f"{variant}.onnx")
        if not path.exists():
            write(partial := path.with_name(f"{variant}.partial.onnx"))
            partial.rename(path)
        return path

    def get_pruned(self, folder: Path, *flags: str) -> Path:
        command = ["sparse-compile", str(self.source), f"-o={folder}/f32", *PRUNE]
        return self.derive(
            f"pruned-{self.kind}",
            lambda path: execute([*command, *flags, "--export-onnx", path]),
        )


@dataclass(frozen=True)
class DenseNetwork(Network):
    """The same, not pruned."""

    kind = "dense"

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        return compile_model(self.source, folder)


@dataclass
class OneSample:
    """What ONNX Runtime's quantiser takes as calibration data."""

    sample: Tensors | None

    def get_next(self) -> Tensors | None:
        sample, self.sample = self.sample, None
        return sample


@dataclass(frozen=True)
class Int8Network(Network):
    """Each side gets the pruned model in the int8 form that it runs best.

    Without VNNI, exact sums need unsigned weights in ONNX Runtime, and 7-bit
    ones in OpenVINO.
    """

    kind = "int8"

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        tools = import_module("onnxruntime.quantization")
        logging.disable(logging.WARNING)
        pruned, sample = self.get_pruned(folder), self.make_inputs(random)
        is_convolutional = self.model.startswith("resnet")
        unsigned, signed = tools.QuantType.QUInt8, tools.QuantType.QInt8
        products = ["MatMul", "Gemm"]

        def write_static(path: Path, weights: object) -> None:
            tools.quantize_static(
                *(pruned, path, OneSample(sample)),
                op_types_to_quantize=None if is_convolutional else products,
                per_channel=weights == signed,
                reduce_range=weights == signed,
                activation_type=unsigned,
                weight_type=weights,
                extra_options={
                    "OpTypesToExcludeOutputQuantization": products,
                    "MatMulConstBOnly": True,
                },
            )

        def write_unsigned(path: Path) -> None:
            if is_convolutional:
                write_static(path, unsigned)
            else:
                tools.quantize_dynamic(pruned, path, products, weight_type=unsigned)

        flags = [*PRUNE, "--quantize=int8"]
        if is_convolutional:
            save_file(sample, folder / "sample.safetensors")
            flags += [f"--calibration={folder}/sample.safetensors"]
        return replace(
            compile_model(self.source, folder, *flags),
            peer=[*PEER, self.derive("u8u8", write_unsigned)],
            for_openvino=self.derive("u8s7", lambda path: write_static(path, signed)),
            oracle=[*PEER, pruned],
            tolerance=0.25,
        )


@dataclass(frozen=True)
class Int4Network(Network):
    """Both sides run one file of `MatMulNBits`: 2:4, but for a dense head."""

    kind = "int4"

    def compile(self, folder: Path, random: np.random.Generator) -> Compiled:
        def write(path: Path) -> None:
            tools = import_module("onnxruntime.quantization.matmul_nbits_quantizer")
            logging.disable(logging.WARNING)
            quantizer = tools.MatMulNBitsQuantizer(
                # The exporter unties the head, which would then be pruned.
                onnx.load(self.get_pruned(folder, "--exclude=*lm_head*")),
                block_size=64,
                is_symmetric=True,
                accuracy_level=4,
            )
            quantizer.process()
            onnx.save(quantizer.model.model, path)

        # The two sides round activations in blocks of different sizes.
        return replace(compile_model(self.derive("int4", write), folder), tolerance=0.1)


ENCODERS = [("minilm", 1, 128), ("bert-base", 1, 128), ("vit", 1, 224)]
CONVOLUTIONAL = [("resnet18", 1, 224), ("resnet50", 1, 224)]
DECODERS = [("distilgpt2", 1, 128), ("smollm2", 1, 64)]


def list_networks() -> list[Network]:
    shapes = [*ENCODERS, *CONVOLUTIONAL, *DECODERS]
    return [
        *(Network(*shape) for shape in [*shapes, ("minilm", 8, 128)]),
        Network("smollm2", 1, 1, past=64),
        *(DenseNetwork(*shape) for shape in shapes),
        DenseNetwork("smollm2", 1, 1, past=64),
        *(Int8Network(*shape) for shape in [*ENCODERS, *CONVOLUTIONAL]),
        Int4Network("smollm2", 1, 1, past=64),
    ]
