"""Runs the scans, and checks that the scanner finds what it is meant to."""

import os
import re
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import strategies

from conftest import ROOT
from harness import needs_ptxas, tool
from pass_scanner import (
    Block,
    Case,
    Ignore,
    InvalidProgramError,
    MiscompileError,
    Op,
    Pipeline,
    Program,
    Scan,
    ScanError,
    Size,
    Tensor,
    cast,
    oracles,
    quantized,
)
from pass_scanner.case import measure_error
from pass_scanner.program import evaluate
from pass_scanner.suites import SCANS

SHORT, LONG = 5, 150
BY_NAME = {scan.name: scan for scan in SCANS}
NAMES = [pytest.param(n, marks=[needs_ptxas] * n.startswith("gpu")) for n in BY_NAME]


@pytest.mark.parametrize("name", NAMES)
def test_short_scan(name, tmp_path):
    BY_NAME[name].run(SHORT, folder=tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_long_scan(name, tmp_path):
    BY_NAME[name].run(LONG, seed=1, folder=tmp_path)


def test_every_pass_is_in_a_scan():
    def find_passes(text):
        return set(re.findall(r"[\w-]*asp-[\w-]+", text))

    flags = set()
    for pipeline in (scan.pipeline for scan in SCANS):
        given = dict(f[2:].split("=", 1) for f in pipeline.compile_flags if "=" in f)
        back_end = "gpu" if "target" in given else "cpu"
        flags |= find_passes(" ".join(pipeline.passes))
        flags.add(f"--asp-lower-to-{back_end}=precision={given.get('precision', '')}")
    # This expands the pipelines. Whether they then accept no model does not matter.
    command = ["sparse-opt", os.devnull, "--dump-pass-pipeline", *flags]
    scanned = subprocess.run(command, capture_output=True, text=True, check=False)
    listing = tool("sparse-opt", "--list-passes").stdout.split("Pipelines")[0]
    registered = {name.lstrip("-") for name in find_passes(listing)}
    assert len(registered) > 30
    assert registered - find_passes(scanned.stderr) == set()


def planted(name, edit):
    """The scan `name`, with a last pass that makes the sed `edit` to the IR."""
    opt = ["sh", "-c", 'sparse-opt "$@" | sed -E "$0"', edit]
    scan = BY_NAME[name]
    return replace(scan, pipeline=replace(scan.pipeline, opt=opt))


MISCOMPILES = {
    "attention loses its scale": ("raise", r"s/scale = [^ ]+ : f32/scale = 1.0 : f32/"),
    "a norm loses its epsilon": ("raise", r"s/epsilon = [^ ]+/epsilon = 0.0/"),
    "a sum starts from one": (
        "reference",
        r"s/value = 0.0+e\+00 : f32/value = 1. : f32/",
    ),
    "a maximum is a minimum": ("fuse", "s/arith.maximumf/arith.minimumf/"),
    "an epilogue subtracts its bias": (
        "fuse",
        "/asp.masked_matmul/,/asp.yield/s/arith.addf/arith.subf/",
    ),
    "a quantiser rounds down": ("fold-qdq", "s/math.roundeven/math.floor/"),
    "a zero point has the wrong sign": ("fold-qdq", "s/arith.subi/arith.addi/"),
    "unsigned codes are read as signed": ("raise-qdq", "s/= ui8/= i8/"),
    "a gradient adds the labels": ("backward", "s/arith.subf/arith.addf/"),
    "an update decays weights unasked": (
        "train-step",
        "s/weight_decay = [^ ]+/weight_decay = 0.1/",
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("fault", MISCOMPILES)
def test_a_short_scan_catches(fault, tmp_path):
    with pytest.raises(ScanError, match="has an error of"):
        planted(*MISCOMPILES[fault]).run(SHORT, shrink=False, folder=tmp_path)


def layer(width=4, **weights):
    inputs = {"x": Tensor((Size("rows", 1, 2, 5), width))}
    ops = [Op("MatMul", ["x", "w"], ["h"]), Op("Relu", ["h"], ["y"])]
    return Program(ops, inputs, {"w": Tensor((width, 3)), **weights}, ["y"])


def test_a_failure_shrinks_to_a_file_that_replays(tmp_path):
    programs = strategies.lists(strategies.booleans(), max_size=3).map(
        lambda bits: layer(2 + sum(bits))
    )
    scan = Scan(
        "wide",
        programs,
        Pipeline(["--asp-raise-matmuls"]),
        ops=lambda program: {"asp.masked_matmul": int(len(program.weight("w")) < 3)},
    )
    with pytest.raises(ScanError, match="the passes left"):
        scan.run(10, folder=tmp_path)
    case = Case.load(tmp_path / "wide-0.safetensors")
    assert case.feeds[0]["x"].shape == (1, 3)
    with pytest.raises(MiscompileError, match="the passes left"):
        case.check()
    replace(case, ops=["tensor.dim", "asp.masked_matmul", "linalg.generic"]).check()


@pytest.mark.parametrize(
    "settings",
    [
        {"is_valid": lambda program: False},
        {"ignores": [Ignore(lambda program: True, "no such pass")]},
    ],
)
def test_a_scan_that_checks_nothing_fails(settings):
    scan = Scan("empty", strategies.just(layer()), Pipeline(["--no-pass"]), **settings)
    with pytest.raises(ScanError, match="must pass"):
        scan.run(1)


def test_a_program_counts_once():
    scan = Scan("same", strategies.booleans().map(lambda _: layer()), Pipeline())
    seen = set()
    assert scan.run(2, seen=seen).passed == 1
    with pytest.raises(ScanError, match="passed=0"):
        scan.run(2, seed=1, seen=seen)


def test_a_crash_of_the_worker_fails_the_scan(tmp_path, monkeypatch):
    worker = tmp_path / "scan-worker"
    worker.write_text("#!/bin/sh\nread job; kill -KILL $$")
    worker.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(ScanError, match="crashed with signal 9"):
        Scan("crash", strategies.just(layer()), Pipeline()).run(1, folder=tmp_path)


def test_flags_that_are_not_passes_reach_the_tool():
    pipeline = Pipeline(["--pass-pipeline=builtin.module(asp-raise-matmuls)"])
    scan = Scan("flags", strategies.just(layer()), pipeline)
    assert replace(scan, ops=lambda p: {"asp.masked_matmul": 1}).run(1).passed == 1


def test_rounding_does_not_excuse_an_error_in_a_power():
    ops = [Op("Pow", ["x", "two"], ["y"])]
    two = Tensor.of(np.array(2, np.float32))
    program = Program(ops, {"x": Tensor((16,))}, {"two": two}, ["y"])
    scan = Scan("power", strategies.just(program), Pipeline())
    for error in (0.01, np.inf):
        assert not scan.is_rounding(program, scan.make_case(program), error)


def test_what_f16_itself_loses_is_rounding():
    ops = [Op("Add", ["x", "far"], ["h"]), Op("Sub", ["h", "far"], ["y"])]
    far = Tensor.of(np.array(500, np.float16))
    program = Program(ops, {"x": Tensor((16,), np.float16)}, {"far": far}, ["y"])
    scan = Scan("narrow", strategies.just(program), Pipeline(tolerance=1e-2))
    assert scan.is_rounding(program, scan.make_case(program), 0.05)
    assert not scan.is_rounding(program, scan.make_case(program), 1)


def test_finite_differences_pass_through_a_norm():
    """Scaling the weight before a norm changes nothing."""
    norm = Op("LayerNormalization", ["h", "scale"], ["y"], {"epsilon": 0.0})
    program = layer(scale=Tensor((3,)))
    model = oracles.SquaredError(replace(program, ops=[program.ops[0], norm]))
    terms = model.gradient("w") * model.weights["w"]
    assert abs(terms.sum()) < 1e-4 * np.abs(terms).sum()


def test_errors_are_relative_to_the_oracle_and_nan_fails():
    one = {"y": np.ones(1)}
    assert measure_error({"y": np.full(1, 101.0)}, one)[0] == 100
    assert measure_error({"y": np.full(1, np.nan)}, one)[0] == np.inf


def test_types_are_inferred_and_checked():
    model = layer(z=Tensor((1,), np.int32)).build()
    assert model.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    with pytest.raises(InvalidProgramError):
        layer(w=Tensor((5, 3))).build()


def test_sizes():
    assert [feed["x"].shape[0] for feed in layer().feeds()] == [1, 2, 5]
    fixed = replace(layer(), inputs={"x": Tensor((Size("rows", 2, 2, 2), 4))})
    assert len(fixed.feeds()) == 1
    assert fixed.build().graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2


def test_cast_spares_the_no_cast_list():
    large = Tensor((2, 4), generator=lambda random, shape: np.full(shape, 1e5))
    program = cast(replace(layer(), inputs={"x": large}), np.float16, ["x"])
    assert program.weight("w").dtype == np.float16
    assert (program.feeds()[0]["x"] == 1e5).all()
    output = program.build().graph.output[0]
    assert output.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16


@pytest.mark.parametrize("unsigned", [False, True])
def test_the_quantized_variant_stays_close(unsigned):
    program = layer(32)
    variant = quantized(program, unsigned)
    assert variant.weight("h.w.codes").dtype == np.int8
    results = (evaluate(p.build(), p.feeds())[-1] for p in (variant, program))
    assert 0 < measure_error(*results)[0] < 0.03


def test_a_loop_over_ragged_sequences():
    """Stacks the first row of each sequence."""
    body = Block(
        ["i", "going"],
        [
            Op("Identity", ["going"], ["going on"]),
            Op("Gather", ["x.offsets", "i"], ["start"]),
            Op("Gather", ["x", "start"], ["row"]),
        ],
        ["going on", "row"],
    )
    program = Program(
        [Op("Loop", ["count", "true"], ["firsts"], {"body": body})],
        {"x": Tensor((4,), offsets=[0, 2, 3, 7])},
        {"count": Tensor.of(np.array(3)), "true": Tensor.of(np.array(True))},
        ["firsts"],
    )
    (feed,) = program.feeds()
    Case(
        program.build(), Pipeline(), [feed], [{"firsts": feed["x"][[0, 2, 3]]}]
    ).check()


def test_the_documented_example():
    page = (ROOT / "docs/scanner.md").read_text()
    exec(page.split("```python")[1].split("```")[0], {})
