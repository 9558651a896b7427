"""ONNX's own node tests, for every case that uses only our operators."""

import re
import subprocess
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from harness import run_model, tool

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

# The limits for which any case may be refused.
LIMITS = re.compile(
    "unsupported element type|tensor of known rank|training_mode|erf on 'f64'"
    "|training mode|'Indices'"
)

# Cases that meet another limit, and the message that each must be refused with.
REFUSED = {
    "test_(affine_grid|center_crop_pad)_.*_expanded": "depends on data",
    "test_(blackman|hamming|hann)window.*_expanded": "range of floats must be constant",
    "test_range_.*_delta_expanded": "trip count must be known",
    "test_constant_pad_negative_pads": "to crop",
}

# This case counts what a window overhangs. ONNX Runtime and PyTorch do not.
DISPUTED = (
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)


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


def run_case(case, folder):
    """Checks a case, and returns whether it was within our limits."""
    model, inputs, outputs = prepare(case)
    onnx.save(model, folder / "model.onnx")
    command = ["sparse-compile", folder / "model.onnx", "-o", folder / "compiled"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    listed = any(
        re.fullmatch(name, case.name) and message in result.stderr
        for name, message in REFUSED.items()
    )
    if result.returncode == 1 and (listed or LIMITS.search(result.stderr)):
        return False
    assert result.returncode == 0, result.stderr

    actual = run_model(folder / "compiled", inputs)
    for name, expected in outputs.items():
        assert (actual[name].dtype, actual[name].shape) == (
            expected.dtype,
            expected.shape,
        )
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
        cases = collect_testcases(None)

    passed, refused, failed, covered = 0, 0, {}, set()
    for case in cases:
        ops = list_ops(case.model.graph)
        if not ops <= supported or any(node.domain for node in case.model.graph.node):
            continue
        if case.name == DISPUTED:
            continue
        try:
            if run_case(case, tmp_path):
                passed += 1
                covered |= ops
            else:
                refused += 1
        except AssertionError as error:
            failed[case.name] = str(error)[:500]
    print(f"node cases: {passed} right, {refused} refused, {len(failed)} wrong")
    assert not failed, "\n".join(f"{name}: {why}" for name, why in failed.items())
    # Operators of other domains have no cases.
    assert covered == {op for op in supported if "." not in op}
