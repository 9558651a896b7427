"""Draws programs with Hypothesis, checks each, and shrinks the first failure."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Flaky, Unsatisfiable
from hypothesis.strategies import SearchStrategy
from onnx import printer

from . import oracles
from .case import Case, ExpectedOps, Pipeline, measure_error
from .program import Arrays, InvalidProgramError, Program, evaluate
from .tools import MiscompileError, Tools, open_tools
from .variants import perturbed


class ScanError(AssertionError):
    """A scan found a miscompile, or ran too few programs to say that it has none."""


@dataclass(frozen=True)
class Ignore:
    """Programs that still run, but neither fail nor count."""

    applies: Callable[[Program], bool]
    reason: str


@dataclass
class Summary:
    passed: int = 0
    invalid: int = 0
    ignored: int = 0
    rounding: int = 0


@dataclass(frozen=True)
class Scan:
    """Checks `pipeline` on `programs`, against `oracle` and, if given, `ops`."""

    name: str
    programs: SearchStrategy[Program]
    pipeline: Pipeline
    oracle: oracles.Oracle = oracles.outputs
    ops: Callable[[Program], ExpectedOps] | None = None
    is_valid: Callable[[Program], bool] = lambda program: True
    ignores: Sequence[Ignore] = ()

    def make_case(self, program: Program) -> Case:
        model = program.build()
        feeds, outputs = self.oracle(program)
        if not all(np.isfinite(x).all() for run in outputs for x in run.values()):
            raise InvalidProgramError("its outputs are not finite")
        ops = self.ops(program) if self.ops else None
        return Case(model, self.pipeline, feeds, outputs, ops)

    def is_rounding(self, program: Program, case: Case, error: float) -> bool:
        """Whether the oracle itself moves about as far for changes of the size of
        rounding errors, as at a tie of a quantiser or where numbers cancel."""
        trials, margin = 8, 3

        def find_alternatives() -> Iterator[list[Arrays]]:
            # That oracle widens `f16`, but the program rounds each of its results.
            if self.oracle is oracles.outputs:
                yield evaluate(case.model, case.feeds)
            for trial in range(trials):
                changed = perturbed(program, self.pipeline.tolerance / 20, trial)
                yield self.oracle(changed)[1]

        return any(
            error <= measure_error(*runs)[0] * margin < np.inf
            for outputs in find_alternatives()
            for runs in zip(outputs, case.outputs, strict=True)
        )

    def run(
        self,
        programs: int = 100,
        seed: int = 0,
        *,
        at_least: int | None = None,
        seconds: float = float("inf"),
        shrink: bool = True,
        folder: Path = Path(),
        seen: set[bytes] | None = None,
    ) -> Summary:
        """Raises a `ScanError` for a failure, which it saves in `folder`, and if
        fewer than `at_least` programs pass; by default, half of `programs`.

        A program that has passed joins `seen`, and is drawn again if it recurs.
        """
        summary = Summary()
        failures: list[tuple[Case, MiscompileError]] = []
        passed = set() if seen is None else seen
        deadline = time.monotonic() + seconds

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=programs,
            phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @hypothesis.given(self.programs.filter(self.is_valid))
        def check(tools: Tools, program: Program) -> None:
            if time.monotonic() > deadline and not failures:
                return
            try:
                case = self.make_case(program)
            except InvalidProgramError:
                summary.invalid += 1
                return
            hypothesis.assume(case.digest() not in passed)
            is_ignored = any(rule.applies(program) for rule in self.ignores)
            summary.ignored += is_ignored
            try:
                case.check(tools)
                passed.add(case.digest())
                summary.passed += not is_ignored
            except MiscompileError as failure:
                if is_ignored:
                    return
                if failure.error and self.is_rounding(program, case, failure.error):
                    summary.rounding += 1
                    return
                failures.append((case, failure))
                raise

        try:
            with open_tools() as tools:
                check(tools)
        except Unsatisfiable:
            pass
        except (MiscompileError, Flaky):
            if not failures:
                raise
            case, failure = failures[-1]
            path = folder / f"{self.name}-{seed}.safetensors"
            case.save(path)
            ops = printer.to_text(case.model.graph)
            raise ScanError(
                f"{self.name}: {failure}\n{abbreviate(ops)}\nSaved as {path}"
            ) from None
        needed = max(1, programs // 2 if at_least is None else at_least)
        if summary.passed < needed:
            raise ScanError(f"{self.name}: {summary}, but {needed} must pass")
        return summary


def abbreviate(text: str) -> str:
    """Leaves out the elements of large weights."""
    return re.sub(r"\{[-\d.,e ]{40,}\}", "{...}", text)
