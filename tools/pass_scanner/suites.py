"""The scans of sparse-opt's own passes and back ends."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from . import layers, oracles
from .builder import Layer, networks
from .case import ExpectedOps, Pipeline
from .program import Arrays, Program
from .scan import Scan
from .variants import cast, find_layers, pruned, quantized

Runs = tuple[list[Arrays], list[Arrays]]

RAISE = ["--asp-raise-matmuls", "--asp-raise-layers"]
BACKWARD = "--asp-append-backward=loss=mse"
RATE = 0.25
# int8 rounds each operand of each product by up to 1/254 of its range.
QUANTIZATION_ERROR = 0.06


def count(program: Program, *types: str) -> int:
    return sum(op.type in types for op in program.ops)


def can_prune(program: Program, group: int = 4) -> bool:
    return pruned(program, group=group).weights != program.weights


def pruned_outputs(program: Program, kept: int = 2, group: int = 4) -> Runs:
    return oracles.outputs(pruned(program, kept, group))


def raised_ops(program: Program) -> ExpectedOps:
    attention = count(program, "Softmax", "Exp")
    return {
        "asp.attention": attention,
        "asp.norm": count(program, "LayerNormalization", "Sqrt"),
        "asp.masked_matmul": count(program, "MatMul", "Gemm", "Conv") - 2 * attention,
    }


def can_train(program: Program) -> bool:
    """Finite differences take an evaluation for each element."""
    weights = map(program.weight, oracles.trained_weights(program))
    return len(program.outputs) == 1 and 0 < sum(w.size for w in weights) <= 250


def has_constant(program: Program) -> bool:
    """Whether `freeze=c*` has a parameter to match."""
    constants = (program.weight(c) for c in program.weights if c.startswith("c"))
    return any(c.dtype == np.float32 and c.size > 1 for c in constants)


def with_products(choices: Sequence[Layer], **options: Any) -> SearchStrategy[Program]:
    return networks(choices, always=layers.PRODUCTS, **options)


def gpu(precision: str, *flags: str) -> Pipeline:
    return Pipeline(
        compile_flags=["--target=sm_80", f"--precision={precision}", *flags],
        run_flags=["--emulate"],
        tolerance=1e-2,
    )


NEIGHBOURS = [*layers.PRODUCTS, *layers.MOVES, layers.activation, layers.pooling]
TRAINABLE = networks(
    layers.DIFFERENTIABLE,
    always=[layers.linear, layers.shift],
    sizes=(4, 3, 2, 5, 1, 8),
    depth=3,
)
FEW_PRODUCTS = with_products([layers.activation, *layers.MOVES], depth=2)

SCANS = [
    Scan("cpu", networks(layers.ALL, depth=8), Pipeline()),
    Scan(
        "cpu-sparse",
        with_products(layers.STRAIGHT),
        Pipeline(compile_flags=["--prune=2:4"]),
        pruned_outputs,
        is_valid=can_prune,
    ),
    Scan(
        "cpu-f16",
        networks(layers.STRAIGHT).map(lambda p: cast(pruned(p), np.float16, ["x1"])),
        Pipeline(tolerance=1e-2),
    ),
    Scan("gpu", with_products(layers.ALL).map(pruned), gpu("f16")),
    Scan("gpu-int8", FEW_PRODUCTS.map(pruned).map(quantized), gpu("f16")),
    Scan(
        "raise",
        networks(
            [layers.linear, layers.convolution, layers.norm, layers.activation],
            always=[layers.attention, layers.norm],
            ranks=[3],
            sizes=(4, 8, 3, 16, 5, 12, 17, 32),
            depth=3,
        ),
        Pipeline(RAISE),
        ops=raised_ops,
    ),
    Scan(
        "reference",
        with_products(layers.STRAIGHT),
        Pipeline(
            [
                *RAISE,
                "--asp-prune=pattern=1:3",
                "--asp-check-patterns",
                "--convert-asp-to-linalg",
            ]
        ),
        partial(pruned_outputs, kept=1, group=3),
        ops=lambda program: {"asp.*": 0},
        is_valid=partial(can_prune, group=3),
    ),
    Scan(
        "permute",
        networks(layers.STRAIGHT, always=[layers.linear] * 2, sizes=(8, 16, 12, 5, 32)),
        Pipeline([*RAISE, "--asp-permute-channels"]),
    ),
    Scan(
        "fuse",
        with_products(layers.ALL).map(pruned),
        Pipeline([*RAISE, "--asp-detect-patterns", "--asp-form-kernels"]),
        ops=lambda program: {"tensor.pad": 0, "tensor.concat": 0, "linalg.softmax": 0},
    ),
    Scan(
        "fold-qdq",
        with_products(NEIGHBOURS).map(pruned).map(partial(quantized, unsigned=True)),
        Pipeline([*RAISE, "--asp-fold-qdq"]),
        is_valid=lambda program: count(program, "QuantizeLinear") > 0,
    ),
    Scan(
        "raise-qdq",
        with_products(NEIGHBOURS).map(partial(quantized, unsigned=True)),
        Pipeline(["--convert-asp-to-linalg", *RAISE]),
        is_valid=lambda program: count(program, "QuantizeLinear") > 0,
    ),
    Scan(
        "quantize",
        FEW_PRODUCTS,
        Pipeline([*RAISE, "--asp-quantize=type=int8"], tolerance=QUANTIZATION_ERROR),
        is_valid=lambda program: bool(find_layers(program)),
    ),
    Scan(
        "fake-quant",
        FEW_PRODUCTS,
        Pipeline(
            [
                *RAISE,
                "--asp-insert-fake-quant=activations=abs_max",
                "--asp-hold-scales=entry=main",
                "--asp-freeze-quant",
            ],
            tolerance=QUANTIZATION_ERROR,
        ),
        ops=lambda program: {"asp.fake_quant": 0},
        is_valid=lambda program: bool(find_layers(program)),
    ),
    Scan(
        "backward",
        TRAINABLE,
        Pipeline([*RAISE, BACKWARD], run_flags=["--entry=gradients"], tolerance=1e-3),
        oracles.gradients,
        is_valid=can_train,
    ),
    Scan(
        "train-step",
        TRAINABLE,
        Pipeline(
            [
                *RAISE,
                "--asp-prune",
                f"{BACKWARD} freeze=c*",
                "--asp-append-optimizer=optimizer=sgd",
                "--asp-insert-masks",
                "--asp-verify-masks",
            ],
            run_flags=["--entry=train_step", "--repeat=2"],
            tolerance=1e-3,
        ),
        lambda program: oracles.loss_after_step(pruned(program), RATE),
        is_valid=lambda p: can_train(p) and can_prune(p) and has_constant(p),
    ),
]
