"""Quantisation-aware training: simulation, gradients and freezing."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from conftest import ROOT
from harness import error, read_initializers, read_layers, run_model
from ir_runner import affine_maps, literal, optimise, param, param_value, run, type_of
from train_harness import Problem, read_masks

GOLDEN = ROOT.parent / "shared" / "golden"

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def simulate(x, bound, highest=127):
    scale = np.float32(bound) / np.float32(highest)
    return np.rint(x / scale).clip(-highest, highest) * scale


def layer(weight, name):
    """A product with a weight that has its output features first."""
    t = type_of(weight)
    return f"""{param("w", weight)}
    func.func @{name}(%x: {t} {{asp.name = "x"}}) -> ({t} {{asp.name = "y"}}) {{
      %w = asp.read @w : {t}
      %y = asp.masked_matmul ins(%x, %w : {t}, {t}) outs(%x : {t})
          {{indexing_maps = {affine_maps("mnk", "mk", "nk", "mn")}}}
      return %y : {t}
    }}"""


def call_in_turn(ir, batches, then=None):
    """Calls `@step` on each batch, and gives its last result or a parameter."""
    t = type_of(batches[0])
    result = "tensor<1xf32>" if then else t
    lines = [f"func.func @f(%unused: {t}) -> {result} {{"]
    for i, batch in enumerate(batches):
        lines.append(f"%x{i} = arith.constant {literal(batch)}")
        lines.append(f"%y{i} = call @step(%x{i}) : ({t}) -> {t}")
    if then:
        lines.append(f"%p = asp.read @{then} : tensor<f32>")
        lines.append(
            "%r = tensor.expand_shape %p [] output_shape [1]"
            f" : tensor<f32> into {result}"
        )
    lines.append(f"return {'%r' if then else f'%y{len(batches) - 1}'} : {result} }}")
    return run(ir.replace("module {", "module {\n" + "\n".join(lines), 1), batches[0])


def moving_average(maxima):
    return np.average(maxima, weights=0.9 ** np.arange(len(maxima))[::-1])


@pytest.mark.parametrize(
    ("options", "bound", "axis"),
    [
        ("activations=abs_max weights=abs_max", lambda maxima: maxima[-1], None),
        ("activations=moving_average", moving_average, 1),
        ("activations=range window=3", lambda maxima: max(maxima[-3:]), 1),
    ],
)
def test_scales_follow_the_data(options, bound, axis):
    weight, batches = normal(8, 8), [normal(8, 8) * size for size in (9, 3, 1, 2)]
    ir = optimise(layer(weight, "step"), f"--asp-insert-fake-quant={options}")
    x = simulate(batches[-1], bound([np.abs(batch).max() for batch in batches]))
    expected = x @ simulate(weight, np.abs(weight).max(axis, keepdims=True)).T
    assert error(call_in_turn(ir, batches), expected) < 1e-5


def test_output_scales():
    weight, batches = normal(8, 8), [normal(8, 8) * size for size in (10, 1)]
    ir = optimise(layer(weight, "step"), "--asp-record-output-scales")
    assert error(call_in_turn(ir, batches), batches[-1] @ weight.T) < 1e-6
    expected = moving_average([np.abs(x @ weight.T).max() for x in batches]) / 127
    np.testing.assert_allclose(
        call_in_turn(ir, batches, "w.output.scale"), expected, 1e-5
    )

    trained = re.sub(r"(@w.output.scale : .*? = dense<).*?>", r"\g<1>0.5>", ir)
    frozen = optimise(trained, "--asp-freeze-quant")
    assert "asp.output_scale = 5.000000e-01" in frozen
    assert "w.output" not in frozen


def test_freezing_keeps_what_was_simulated():
    weight, x = normal(8, 8), normal(8, 8)
    ir = optimise(layer(weight, "step"), "--asp-insert-fake-quant=weight-bits=4")
    trained = re.sub(r"(@w.input.scale : .*? = dense<).*?>", r"\g<1>0.0078125>", ir)
    frozen = optimise(trained, "--asp-freeze-quant", "--asp-fold-qdq")
    assert "mutable" not in frozen
    assert "tensor<8x8xi8>, tensor<8x8xi8>" in frozen
    rounded = simulate(weight, np.abs(weight).max(1, keepdims=True), 7)
    assert error(call_in_turn(frozen, [x]), simulate(x, 127 / 128) @ rounded.T) < 1e-5


def test_gradient_passes_straight_through_unless_clipped():
    weight, labels = normal(16) * 2, normal(16)
    t = type_of(weight)
    ir = f"""{param("w", weight)}
    func.func @main() -> ({t} {{asp.name = "y"}}) {{
      %w = asp.read @w : {t}
      %s = arith.constant dense<0.25> : tensor<f32>
      %y = asp.fake_quant %w as i4 scale(%s : tensor<f32>) {{narrow}} : {t} -> {t}
      return %y : {t}
    }}"""
    caller = f"""module {{ func.func @f(%labels: {t}) -> {t} {{
      %loss, %gradient = call @gradients(%labels) : ({t}) -> (tensor<f32>, {t})
      return %gradient : {t}
    }}"""
    ir = optimise(ir, "--asp-append-backward=loss=mse").replace("@main", "@model")
    passes = np.abs(np.rint(weight / 0.25)) <= 7
    assert 0 < passes.sum() < 16
    expected = 2 * (simulate(weight, 1.75, 7) - labels) / 16 * passes
    assert error(run(ir.replace("module {", caller, 1), labels), expected) < 1e-6


def fake_quantiser(name, weight, scale, bits, axis, narrow):
    loops = "ijkl"[: weight.ndim]
    attributes = ["narrow"] if narrow else []
    if axis >= 0:
        attributes.append(f"map = {affine_maps(loops, loops[axis])[1:-1]}")
    t = type_of(weight)
    return f"""{param(name, weight)}
    func.func @use_{name}() -> {t} {{
      %w = asp.read @{name} : {t}
      %s = arith.constant {literal(scale)}
      %y = asp.fake_quant %w as i{bits} scale(%s : {type_of(scale)})
          {{{", ".join(attributes)}}} : {t} -> {t}
      return %y : {t}
    }}"""


def test_scale_of_zero_is_taken_from_the_weight():
    ir = fake_quantiser(
        "w", np.float32([0.3, -0.01]), np.zeros((), np.float32), 8, -1, True
    )
    assert param_value(optimise(ir, "--asp-freeze-quant"), "w", np.int8).tolist() == [
        127,
        -4,
    ]


@pytest.mark.skipif(
    not (GOLDEN / "freeze.safetensors").exists(), reason="the golden data is absent"
)
@pytest.mark.parametrize(("expected", "narrow"), [("q_v1", True), ("q_v2", False)])
def test_golden_freeze_cases(expected, narrow):
    """Paddle's scale is the bound, and it puts 1e-8 in the place of zero."""
    tensors = load_file(GOLDEN / "freeze.safetensors")
    cases = json.loads((GOLDEN / "manifest.json").read_text())["cases"]
    cases = [case for case in cases if case["op"] == "quantize_weight"]
    assert cases
    ir = ""
    for case in cases:
        name, bits, axis = case["id"], case["bits"], case["axis"]
        bound = tensors[f"{name}.scale"]
        scale = np.where(bound == 0, np.float32(1e-8), bound) / np.float32(
            2 ** (bits - 1) - 1
        )
        scale = np.reshape(scale, -1 if axis >= 0 else ())
        ir += fake_quantiser(name, tensors[f"{name}.weight"], scale, bits, axis, narrow)
    frozen = optimise(ir, "--asp-freeze-quant")
    for case in cases:
        codes = param_value(frozen, case["id"], np.int8)
        np.testing.assert_array_equal(
            codes, tensors[f"{case['id']}.{expected}"].ravel()
        )


def test_sparse_train(tmp_path):
    problem, exported = Problem(tmp_path), tmp_path / "exported.onnx"
    flags = ["--prune=2:4", "--quantize=int8", "--epochs=8", "--lr=0.02"]
    log, checkpoint = problem.train(*flags, "--batch-size=9", "--export-onnx", exported)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.e-]+),", log)]
    assert losses[-1] < 0.8 * losses[0]
    # Five steps in each epoch move the averages, and evaluation does not.
    assert checkpoint["w1.input.count"] == pytest.approx((1 - 0.9**40) / 0.1, 1e-5)

    def multiply(x, name, weight):
        x = simulate(x, checkpoint[f"{name}.input.scale"] * 127)
        return x @ simulate(weight, np.abs(weight).max(0))

    x = problem.data["x"]
    hidden = np.maximum(multiply(x, "w1", checkpoint["w1"]) + checkpoint["b1"], 0)
    expected = multiply(hidden, "w2", checkpoint["w2"].T) + checkpoint["b2"]
    (actual,) = run_model(tmp_path / "out", {"x": x}).values()
    assert error(actual, expected) < 1e-2

    codes, layers = read_initializers(exported), read_layers(tmp_path / "out")
    assert read_masks(checkpoint).keys() == {"w1", "w2"}
    for name, mask in read_masks(checkpoint).items():
        assert not codes[f"{name}_quantized"][~mask].any()
        assert "sparse int8" in layers[name]["kernel"]
