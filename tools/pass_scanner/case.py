"""One program, what is done to it, and what must come out."""

import hashlib
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import load_file, save_file

from .program import Arrays
from .tools import OUR_OPT, MiscompileError, Tools, call

# What an exact list of ops leaves out.
BOOKKEEPING = {"arith.constant", "asp.read", "func.return", "tensor.empty"}
# An output whose largest element is smaller counts as this large, since what is
# left of numbers that cancel is all rounding.
SMALLEST_SCALE = 0.01

ExpectedOps = Mapping[str, int] | Sequence[str]


@dataclass(frozen=True)
class Pipeline:
    """`opt` runs `passes` on the imported model, and the result is compiled and run.

    `opt` is any command with mlir-opt's interface. Without passes, the compiler
    gets the ONNX file itself. `tolerance` bounds max|a-b| / max|b|.
    """

    passes: Sequence[str] = ()
    opt: Sequence[str] = OUR_OPT
    compile_flags: Sequence[str] = ()
    run_flags: Sequence[str] = ()
    tolerance: float = 1e-4


def check_ops(generic_ir: str, expected: ExpectedOps) -> None:
    """A mapping counts the ops that match each glob. A sequence lists in order
    the ops directly inside functions."""
    found = re.findall(r'^( *)(?:%[^="]+ = )?"([\w.]+)"\(', generic_ir, re.MULTILINE)
    actual: ExpectedOps
    if isinstance(expected, Mapping):
        actual = {g: sum(fnmatch(name, g) for _, name in found) for g in expected}
        expected = dict(expected)
    else:
        actual = [n for pad, n in found if len(pad) == 4 and n not in BOOKKEEPING]
        expected = list(expected)
    if actual != expected:
        raise MiscompileError(f"the passes left {actual}, not {expected}")


def measure_error(actual: Arrays, expected: Arrays) -> tuple[float, str]:
    """The largest error of any output, and its name. A NaN is an infinite error."""
    errors = []
    for name, wanted in expected.items():
        given = actual.get(name)
        if given is None or given.shape != wanted.shape:
            found = "missing" if given is None else f"of shape {given.shape}"
            raise MiscompileError(f"'{name}' is {found}, not of shape {wanted.shape}")
        difference = np.abs(given.astype(np.float64) - wanted).max(initial=0)
        scale = np.abs(wanted.astype(np.float64)).max(initial=SMALLEST_SCALE)
        errors.append((np.nan_to_num(difference / scale, nan=np.inf), name))
    return max(errors)


@dataclass(frozen=True)
class Case:
    """All that it takes to repeat a check."""

    model: onnx.ModelProto
    pipeline: Pipeline
    feeds: Sequence[Arrays]
    outputs: Sequence[Arrays]
    ops: ExpectedOps | None = None

    def compile(self, folder: Path, tools: Tools) -> Path:
        pipeline, source = self.pipeline, folder / "model.onnx"
        onnx.save(self.model, source)
        if pipeline.passes:
            model, source = source, folder / "model.mlir"
            tools.transform(model, source, pipeline.opt, pipeline.passes)
            if self.ops is not None:
                check_ops(source.read_text(), self.ops)
        compiled = folder / "compiled"
        tools.compile(source, "-o", compiled, *pipeline.compile_flags)
        return compiled

    def run(self, compiled: Path, feed: Arrays) -> Arrays:
        source, target = compiled.with_name("input"), compiled.with_name("output")
        save_file(feed, source)
        files: list[str | Path] = ["--input", source, "--output", target]
        call("sparse-run", compiled, *files, *self.pipeline.run_flags)
        return load_file(target)

    def check(self, tools: Tools | None = None) -> None:
        """Raises a `MiscompileError` unless the pipeline keeps its promises."""
        with tempfile.TemporaryDirectory() as folder:
            compiled = self.compile(Path(folder), tools or Tools())
            for feed, expected in zip(self.feeds, self.outputs, strict=True):
                error, name = measure_error(self.run(compiled, feed), expected)
                if error > self.pipeline.tolerance:
                    shapes = {key: value.shape for key, value in feed.items()}
                    raise MiscompileError(
                        f"'{name}' has an error of {error:.3g} for {shapes}", error
                    )

    def digest(self) -> bytes:
        """Equal for equal models on equal inputs."""
        arrays = (value for feed in self.feeds for value in feed.values())
        parts = [self.model.SerializeToString(), *(x.tobytes() for x in arrays)]
        return hashlib.sha256(b"".join(parts)).digest()

    def save(self, path: Path) -> None:
        arrays = {
            f"{kind}/{index}/{name}": value
            for kind, runs in (("feeds", self.feeds), ("outputs", self.outputs))
            for index, run in enumerate(runs)
            for name, value in run.items()
        }
        arrays["model"] = np.frombuffer(self.model.SerializeToString(), np.uint8)
        text = json.dumps([asdict(self.pipeline), self.ops, len(self.feeds)])
        arrays["settings"] = np.frombuffer(text.encode(), np.uint8)
        save_file({k: np.array(v, order="C") for k, v in arrays.items()}, path)

    @staticmethod
    def load(path: Path) -> "Case":
        arrays = load_file(path)
        pipeline, ops, count = json.loads(arrays["settings"].tobytes())

        def select(prefix: str) -> Arrays:
            chosen = (key for key in arrays if key.startswith(prefix))
            return {key.removeprefix(prefix): arrays[key] for key in chosen}

        return Case(
            onnx.load_from_string(arrays["model"].tobytes()),
            Pipeline(**pipeline),
            [select(f"feeds/{index}/") for index in range(count)],
            [select(f"outputs/{index}/") for index in range(count)],
            ops,
        )
