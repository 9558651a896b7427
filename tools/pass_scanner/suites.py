"""The scans of sparse-opt's own passes and back ends."""

from collections.abc import Sequence
from fnmatch import fnmatch
from functools import partial
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from . import layers, oracles
from .builder import Layer, networks
from .case import ExpectedOps, Pipeline
from .program import Arrays, Program
from .scan import Scan
from .variants import (
    cast,
    find_layers,
    find_quantized_layers,
    on_spqr_grids,
    pruned,
    quantized,
    round_activations,
    round_weights,
)

Runs = tuple[list[Arrays], list[Arrays]]

RAISE = ["--asp-raise-matmuls", "--asp-raise-layers"]
BACKWARD = "--asp-append-backward=loss=mse"
EVEN = "*[02468].weight"
INT4 = ["--quantize=int4", "--quantize-rule=default=none/group:32"]
# The CPU's int4 kernel rounds activations by up to 1/254 of their range.
ACTIVATION_ERROR = 0.05


def count(program: Program, *types: str) -> int:
    return sum(op.type in types for op in program.ops)


def can_prune(program: Program, **pattern: Any) -> bool:
    return pruned(program, **pattern).weights != program.weights


def pruned_outputs(program: Program, **pattern: Any) -> Runs:
    return oracles.outputs(pruned(program, **pattern))


def int8_outputs(program: Program, per_token: bool) -> Runs:
    return oracles.outputs(round_activations(round_weights(program, 127), per_token))


def int4_outputs(program: Program) -> Runs:
    return oracles.outputs(round_weights(program, 7, group=32))


def has_layers(program: Program) -> bool:
    return bool(find_quantized_layers(program))


def has_only_matrices(program: Program) -> bool:
    ranks = {len(program.weights[name].shape) for _, _, name, _ in find_layers(program)}
    return ranks == {2}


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


def passes(*flags: str, optimize: bool = False, **options: Any) -> Pipeline:
    """Kernels would take most of the time to compile, and have scans of their own."""
    return Pipeline(flags, compile_flags=["--no-optimize"] * (not optimize), **options)


def gpu(target: str, precision: str, *flags: str) -> Pipeline:
    return Pipeline(
        compile_flags=[f"--target={target}", f"--precision={precision}", *flags],
        run_flags=["--emulate"],
        tolerance=1e-2,
    )


def training(name: str, rule: oracles.Training, **options: Any) -> Scan:
    return Scan(
        name,
        TRAINABLE,
        passes(
            *RAISE,
            "--asp-prune",
            f"{BACKWARD} freeze=c*",
            f"--asp-append-optimizer={rule.describe()}",
            "--asp-insert-masks",
            "--asp-verify-masks",
            run_flags=["--entry=train_step", f"--repeat={rule.steps + 1}"],
            tolerance=1e-3,
            **options,
        ),
        lambda program: rule(pruned(program)),
        is_valid=lambda p: can_train(p) and can_prune(p) and has_constant(p),
    )


NEIGHBOURS = [*layers.PRODUCTS, *layers.MOVES, layers.activation, layers.pooling]
TRAINABLE = networks(
    layers.DIFFERENTIABLE,
    always=[layers.linear, layers.shift],
    sizes=(4, 3, 2, 5, 1, 8),
    depth=3,
)
FEW_PRODUCTS = with_products([layers.activation, *layers.MOVES], depth=2)
MATRICES = partial(
    networks,
    [layers.linear, layers.activation, layers.arithmetic, *layers.MOVES],
    always=[layers.linear],
    ranks=[2, 3],
    depth=3,
)
GROUPS = MATRICES(sizes=(32, 64, 8, 96, 40, 3, 128, 50))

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
    Scan("cpu-int8", FEW_PRODUCTS.map(pruned).map(quantized), Pipeline()),
    Scan(
        "cpu-int4",
        GROUPS | GROUPS.map(pruned),
        Pipeline(compile_flags=INT4, tolerance=ACTIVATION_ERROR),
        int4_outputs,
        is_valid=has_layers,
    ),
    Scan("gpu", with_products(layers.ALL).map(pruned), gpu("sm_80", "f16")),
    Scan("gpu-hopper", GROUPS | GROUPS.map(pruned), gpu("sm_90a", "f16")),
    Scan(
        "gpu-tf32",
        with_products(layers.STRAIGHT, depth=2).map(partial(pruned, kept=1, group=2)),
        gpu("sm_89", "tf32"),
    ),
    Scan("gpu-int8", FEW_PRODUCTS.map(pruned).map(quantized), gpu("sm_80", "f16")),
    Scan(
        "gpu-int4",
        GROUPS | GROUPS.map(pruned),
        gpu("sm_80", "f16", *INT4),
        int4_outputs,
        is_valid=has_layers,
    ),
    Scan(
        "raise",
        networks(
            [layers.linear, layers.convolution, layers.norm, layers.activation],
            always=[layers.attention, layers.norm],
            ranks=[3],
            sizes=(4, 8, 3, 16, 5, 12, 17, 32),
            depth=3,
        ),
        passes(*RAISE),
        ops=raised_ops,
    ),
    Scan(
        "reference",
        with_products(layers.STRAIGHT),
        passes(
            *RAISE,
            "--asp-prune=pattern=1:3",
            "--asp-check-patterns",
            "--convert-asp-to-linalg",
        ),
        partial(pruned_outputs, kept=1, group=3),
        ops=lambda program: {"asp.*": 0},
        is_valid=partial(can_prune, group=3),
    ),
    Scan(
        "exclude",
        networks(
            NEIGHBOURS,
            always=[layers.linear] * 3,
            sizes=(8, 16, 12, 5, 32, 19),
            depth=2,
        ),
        passes(*RAISE, f"--asp-exclude=params={EVEN}", "--asp-prune=pattern=4:8"),
        partial(pruned_outputs, kept=4, group=8, exclude=EVEN),
        is_valid=lambda program: (
            can_prune(program, group=8, exclude=EVEN)
            and any(fnmatch(name, EVEN) for _, _, name, _ in find_layers(program))
        ),
    ),
    Scan(
        "permute",
        networks(layers.STRAIGHT, always=[layers.linear] * 2, sizes=(8, 16, 12, 5, 32)),
        passes(*RAISE, "--asp-permute-channels"),
    ),
    Scan(
        "fuse",
        with_products(layers.ALL).map(pruned),
        passes(*RAISE, "--asp-detect-patterns", "--asp-form-kernels"),
        ops=lambda program: {"tensor.pad": 0, "tensor.concat": 0, "linalg.softmax": 0},
    ),
    Scan(
        "fold-qdq",
        with_products(NEIGHBOURS).map(pruned).map(partial(quantized, unsigned=True)),
        passes(*RAISE, "--asp-fold-qdq"),
        is_valid=lambda program: count(program, "QuantizeLinear") > 0,
    ),
    Scan(
        "raise-qdq",
        with_products(NEIGHBOURS).map(partial(quantized, unsigned=True)),
        passes("--convert-asp-to-linalg", *RAISE),
        is_valid=lambda program: count(program, "QuantizeLinear") > 0,
    ),
    Scan(
        "quantize",
        MATRICES() | MATRICES().map(pruned),
        passes(*RAISE, "--asp-quantize=type=int8"),
        partial(int8_outputs, per_token=True),
        is_valid=has_layers,
    ),
    Scan(
        "fake-quant",
        FEW_PRODUCTS,
        passes(
            *RAISE,
            "--asp-insert-fake-quant=activations=abs_max weights=per_channel",
            "--asp-hold-scales=entry=main",
            "--asp-freeze-quant",
        ),
        partial(int8_outputs, per_token=False),
        ops=lambda program: {"asp.fake_quant": 0},
        is_valid=has_layers,
    ),
    Scan(
        "observe",
        with_products(layers.STRAIGHT, depth=2),
        passes(
            *RAISE, "--asp-insert-observers=type=int8", "--asp-record-output-scales"
        ),
        is_valid=has_layers,
    ),
    Scan(
        "spqr",
        MATRICES(sizes=(16, 32, 8, 48, 5, 20, 64, 35)).map(on_spqr_grids),
        passes(*RAISE, "--asp-quantize-spqr=outliers=0", optimize=True, tolerance=1e-2),
        is_valid=has_only_matrices,
    ),
    Scan(
        "backward",
        TRAINABLE,
        passes(*RAISE, BACKWARD, run_flags=["--entry=gradients"], tolerance=1e-3),
        oracles.gradients,
        is_valid=can_train,
    ),
    training("train-step", oracles.Training("sgd", steps=1, rate=0.25), optimize=True),
    training(
        "train-momentum",
        oracles.Training("momentum", 2, 0.125, weight_decay=0.25, clip_norm=1),
    ),
    training("train-adam", oracles.Training("adam", 2, 0.0625, weight_decay=0.25)),
    training("train-adamw", oracles.Training("adamw", 2, 0.0625, weight_decay=0.5)),
]
