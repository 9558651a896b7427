"""Compiles and trains: writes the arguments to files, and calls the C++ driver."""

from __future__ import annotations

import json
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from ._model import Model, load
from ._options import CompileOptions, StrPath, Tensors, TrainOptions
from ._runtime import Error, write_tensors
from ._tools import explain_missing_library
from ._torch import export_module
from ._transcript import Transcript

if TYPE_CHECKING:
    import torch


def compile(
    model: StrPath | torch.nn.Module,
    example: Any = None,
    *,
    output: StrPath | None = None,
    dynamic_shapes: Any = None,
    threads: int = 0,
    emulate: bool = False,
    verbose: bool = False,
    **options: Unpack[CompileOptions],
) -> Model:
    """Prunes, quantises and compiles a model, as `sparse-compile` does.

    Args:
        model: An `.onnx`, `.mlir` or `.mlirbc` file, or a module, which is not changed.
        example: For a module, its arguments: a tensor, a tuple or a mapping.
        output: The folder in which to keep the compiled model, if any.
        dynamic_shapes: As for `torch.export.export`. By default the first axis of each
            input may vary, as may the second of an integer or boolean one.
        threads, emulate: As for `load`.
        verbose: Prints progress, and the report as a table.

    Raises:
        Error: With the cause. Earlier output stays as it was, as it does after Ctrl-C.
    """
    keywords = {**options, "model": model, "output": output}
    return _run("compile", keywords, example, dynamic_shapes, threads, emulate, verbose)


def train(
    model: StrPath | torch.nn.Module,
    example: Any = None,
    *,
    data: Tensors,
    loss: Literal["cross-entropy", "mse", "distill"],
    output: StrPath | None = None,
    dynamic_shapes: Any = None,
    threads: int = 0,
    emulate: bool = False,
    verbose: bool = True,
    **options: Unpack[TrainOptions],
) -> Model:
    """Prunes, trains and compiles a model, as `sparse-train` does.

    `data` has samples of each input, and `labels`. For a module, its first samples are
    the default `example`. `verbose` prints each epoch's results, and the report. After
    Ctrl-C, `resume=True` goes on from the last checkpoint in `output`. The other
    arguments are as for `compile`.
    """
    if example is None and isinstance(data, Mapping) and not _is_path(model):
        example = {name: array[:2] for name, array in data.items() if name != "labels"}
    if options.get("resume") and output is None:
        raise TypeError("resume needs the output folder that holds the checkpoint")
    keywords = {**options, "model": model, "output": output, "data": data, "loss": loss}
    keywords |= {"threads": threads, "emulate": emulate}
    return _run("train", keywords, example, dynamic_shapes, threads, emulate, verbose)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _as_files(value: object, path: Path) -> object:
    """Replaces arrays by name, or a schedule, with a file that holds them."""
    if isinstance(value, Mapping):
        if path.name == "schedule":
            path.write_text(json.dumps(value))
        else:
            write_tensors(path, dict(value))
        return path
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_as_files(each, Path(f"{path}-{i}")) for i, each in enumerate(value)]
    return value


def _run(
    job: Literal["compile", "train"],
    keywords: dict[str, Any],
    example: Any,
    dynamic_shapes: Any,
    threads: int,
    emulate: bool,
    verbose: bool,
) -> Model:
    try:
        from . import _compiler
    except ImportError as error:
        raise Error(explain_missing_library(str(error))) from error

    # Exporting a module takes a while, so a misspelling should show before that.
    known = _compiler.TRAIN_KEYWORDS if job == "train" else _compiler.COMPILE_KEYWORDS
    if unknown := sorted(keywords.keys() - known):
        names = ", ".join(known)
        raise TypeError(f"unknown option '{unknown[0]}'; the options are {names}")

    with tempfile.TemporaryDirectory(prefix="sparse-opt-") as name:
        scratch = Path(name)
        source, output = keywords.pop("model"), keywords["output"]
        files = {key: _as_files(each, scratch / key) for key, each in keywords.items()}
        if not _is_path(source):
            source = export_module(source, example, dynamic_shapes, scratch)
        elif example is not None or dynamic_shapes is not None:
            raise TypeError("only a torch.nn.Module takes an example or dynamic_shapes")
        folder = scratch / "compiled" if output is None else output
        files |= {"model": source, "output": folder}

        run = _compiler.train if job == "train" else _compiler.compile
        transcript = Transcript(verbose)
        if not run(files, transcript):
            raise Error("\n".join(transcript.errors))
        for warning in transcript.warnings:
            warnings.warn(warning, stacklevel=3)

        # A GPU model is loaded by its first call, so any machine may compile it.
        if output is not None and keywords.get("target") not in (None, "cpu"):
            model = Model(folder, threads, emulate)
        else:
            model = load(folder, threads=threads, emulate=emulate)
        _ = model.report
        return model
