"""The checks that keep `./dev test` and `./dev bench` from flattering us."""

import numpy as np
import pytest

from benchmark import passes
from benchmark.runners import TOLERANCE, get_error
from conftest import BUILD
from dev.suites import Tally
from harness import tool

PASSED = "<testcase/>"
SKIPPED = "<testcase><skipped/></testcase>"
FAILED = "<testcase><failure/></testcase>"


@pytest.mark.parametrize(
    ("cases", "status", "expected"),
    [
        (PASSED * 2 + SKIPPED, 0, (2, 0, 1)),
        (PASSED + FAILED * 2, 1, (1, 2, 0)),
        pytest.param(PASSED, 66, (1, 1, 0), id="fails after its last test"),
        pytest.param(None, 0, (0, 1, 0), id="writes no report"),
    ],
)
def test_tally(cases, status, expected):
    write = f'echo "<suite>{cases}</suite>" > "$0";' if cases else ""
    tally = Tally()
    tally.run("suite", "", "sh", "-c", f"{write} exit {status}")
    assert (tally.passed, len(tally.failures), tally.skipped) == expected


@pytest.mark.parametrize("wrong", [[1, 2.001], [1, np.nan], [[1, 2]]])
def test_benchmark_rejects_a_wrong_output(wrong):
    oracle = {"a": np.array([5.0]), "b": np.array([1.0, 2.0])}
    assert get_error(oracle, oracle) == 0
    assert not get_error({**oracle, "b": np.array(wrong)}, oracle) <= TOLERANCE


@pytest.mark.long
def test_the_benchmark_gives_every_pass_work():
    tool("ninja", "-C", BUILD, "pass-times")
    busy = {"asp-check-patterns", "asp-verify-masks"}  # These only read.
    for scenario in passes.SCENARIOS:
        busy |= {k for k, v in passes.measure(scenario, 1).items() if v.changed}
    assert passes.list_passes() - busy == set()
