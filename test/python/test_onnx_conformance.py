"""ONNX's own node tests, for every case that uses only our operators."""

import re
import subprocess
import warnings
from fnmatch import fnmatch

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from conftest import ROOT
from harness import as_port, run_model, tool

pytestmark = pytest.mark.long

# The cases feed shapes and axes as inputs, where real models have constants.
# This is the first such operand of each operator.
FIRST_CONSTANT = {
    "ConstantOfShape": 0,
    "Loop": 0,
    "Range": 0,
    **dict.fromkeys(["Pad", "Tile"], 1),
    **dict.fromkeys(["CumSum", "Dropout", "Expand", "Reshape", "Slice", "Split"], 1),
    **dict.fromkeys(["Squeeze", "Unsqueeze", "ReduceL2", "ReduceMean"], 1),
    **dict.fromkeys(["ReduceMax", "ReduceMin", "ReduceSum"], 1),
}


def read_refusals():
    """The patterns of the refused cases, with their messages, from the manual."""
    page = (ROOT / "docs" / "onnx.md").read_text()
    rows = re.findall(r"(?m)^\| (`test_.*?) \| \d+ \| `(.*)` \|$", page)
    return {glob: why for globs, why in rows for glob in re.findall("`(.*?)`", globs)}


def list_ops(graph):
    nested = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return {node.op_type for node in graph.node}.union(*map(list_ops, nested))


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def prepare(case):
    """The model of a case, with its inputs and expected outputs by name."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for opset in model.opset_import:
        opset.version = max(opset.version, 11)
    graph = model.graph
    inputs, outputs = (
        {port.name: as_array(value) for port, value in zip(ports, values, strict=True)}
        for ports, values in zip(
            [graph.input, graph.output], case.data_sets[0], strict=True
        )
    )
    for node in graph.node:
        for name in node.input[FIRST_CONSTANT.get(node.op_type, len(node.input)) :]:
            if isinstance(inputs.get(name), np.ndarray):
                graph.initializer.append(
                    numpy_helper.from_array(inputs.pop(name), name)
                )
    return model, inputs, outputs


def run_case(case, folder, refusals):
    """Checks a case, and returns whether it was within our limits."""
    model, inputs, outputs = prepare(case)
    onnx.save(model, folder / "model.onnx")
    command = ["sparse-compile", folder / "model.onnx", "-o", folder / "compiled"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    for glob, message in refusals.items():
        if fnmatch(case.name, glob):
            assert result.returncode == 1 and message in result.stderr, result.stderr
            return False
    assert result.returncode == 0, result.stderr

    actual = run_model(folder / "compiled", {k: as_port(v) for k, v in inputs.items()})
    for name, expected in outputs.items():
        port = as_port(expected)
        assert (actual[name].dtype, actual[name].shape) == (port.dtype, port.shape)
        if "int" in expected.dtype.name:
            expected = port
        actual[name] = actual[name].view(expected.dtype)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual[name], expected)
            continue
        # An expanded 16-bit case rounds after each step, unlike its expectation.
        slack = {"float16": 2**-9, "bfloat16": 2**-6}.get(expected.dtype.name, 0)
        expected = expected.astype(np.float64)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(
            actual[name].astype(np.float64),
            expected,
            rtol=case.rtol,
            atol=max(case.atol, 1e-6, slack * scale),
        )
    return True


def test_node_cases(tmp_path):
    supported = set(tool("sparse-translate", "--list-onnx-ops").stdout.split())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")

    refusals = read_refusals()
    passed, refused, failed, covered = 0, 0, {}, set()
    for case in cases:
        ops = list_ops(case.model.graph)
        if not ops <= supported or any(node.domain for node in case.model.graph.node):
            continue
        try:
            if run_case(case, tmp_path, refusals):
                passed += 1
                covered |= ops
            else:
                refused += 1
        except AssertionError as error:
            failed[case.name] = str(error)[:500]
    print(f"node cases: {passed} right, {refused} refused, {len(failed)} wrong")
    assert not failed, "\n".join(f"{name}: {why}" for name, why in failed.items())
    assert passed >= 0.9 * (passed + refused)
    # Operators of other domains have no cases.
    assert covered == {op for op in supported if "." not in op}
