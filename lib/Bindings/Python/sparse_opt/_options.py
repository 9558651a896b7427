"""The types of the options. Each is a flag of the tools, with `_` for `-`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

StrPath = str | PathLike[str]
Globs = str | Sequence[str]
Tensors = StrPath | Mapping[str, Any]
"""A safetensors file, or arrays by name."""


class CompileOptions(TypedDict, total=False):
    """The flags of `sparse-compile`. `None` is the same as leaving one out."""

    prune: str | None
    method: str | None
    exclude: Globs | None
    quantize: str | None
    quantize_rule: str | Sequence[str] | None
    calibration: Tensors | Sequence[Tensors] | None
    calibration_samples: int | None
    held_out: Tensors | Sequence[Tensors] | None
    spqr_outliers: float | None
    max_error: float | None
    permute: Literal["on", "off"] | None
    precision: Literal["f32", "tf32", "f16", "bf16"] | None
    target: str | None
    tune: bool | None
    tuning: StrPath | None
    weights: Tensors | None
    export_onnx: StrPath | None
    export_spqr: StrPath | None
    export_weights: StrPath | None
    optimize: bool | None
    keep_ir: StrPath | None


class TrainOptions(CompileOptions, total=False):
    """The flags of `sparse-train`."""

    validation: Tensors | None
    teacher: StrPath | None
    temperature: float | None
    optimizer: Literal["sgd", "momentum", "adam", "adamw"] | None
    lr: float | None
    momentum: float | None
    weight_decay: float | None
    no_decay: Globs | None
    clip_norm: float | None
    clip_value: float | None
    freeze: Globs | None
    schedule: StrPath | Mapping[str, Any] | None
    batch_size: int | None
    epochs: int | None
    seed: int | None
    shuffle: bool | None
    resume: bool | None
    checkpoint_every: int | None
