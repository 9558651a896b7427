"""Loads and calls compiled models."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from ._options import StrPath
from ._runtime import Error, Session


class Layer(TypedDict):
    """What became of one weight."""

    name: str
    shape: list[int]
    pattern: str
    method: str
    kernel: str
    sparse_kernel: bool
    reason: NotRequired[str]
    quantization: NotRequired[str]
    bytes: int
    permuted: NotRequired[bool]
    error: NotRequired[float | None]
    rms_error: NotRequired[float | None]
    calibration: NotRequired[dict[str, Any]]


class Report(TypedDict):
    """The contents of `report.json`."""

    layers: list[Layer]
    held_out_samples: NotRequired[int]
    outputs: NotRequired[list[dict[str, Any]]]
    unfolded: NotRequired[list[dict[str, str]]]


class Model:
    """A compiled model, from `compile`, `train` or `load`. Threads may share it.

    Inputs are NumPy arrays, PyTorch tensors or anything else with DLPack, in host
    memory. They are read in place, unless they are not contiguous. Outputs are
    PyTorch tensors if any input is one, and otherwise NumPy arrays.
    """

    def __init__(self, folder: StrPath, threads: int, emulate: bool) -> None:
        self._folder = Path(folder).absolute()
        self._threads = threads
        self._emulate = emulate

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> dict[str, Any]:
        """Returns the outputs by name, in the model's order."""
        return self._session.run(inputs, named_inputs, "")

    def run(self, inputs: Mapping[str, Any], entry: str = "") -> dict[str, Any]:
        """Calls an entry point: by default the only one, or `main`."""
        return self._session.run((), dict(inputs), entry)

    @property
    def input_names(self) -> list[str]:
        return self._session.list_inputs()

    @property
    def output_names(self) -> list[str]:
        return self._session.list_outputs()

    @cached_property
    def report(self) -> Report:
        """Each weight's pattern and kernel, and the reason if it stayed dense."""
        try:
            report: Report = json.loads((self._folder / "report.json").read_bytes())
        except (OSError, ValueError) as error:
            raise Error(f"cannot read the report: {error}") from error
        return report

    @cached_property
    def _session(self) -> Session:
        return Session(self._folder, self._threads, self._emulate)


def load(folder: StrPath, *, threads: int = 0, emulate: bool = False) -> Model:
    """Loads a compiled model. This needs no LLVM.

    `threads` is for each call, and 0 means one for each processor. `emulate` runs a
    GPU model on the PTX emulator.
    """
    model = Model(folder, threads, emulate)
    _ = model._session
    return model
