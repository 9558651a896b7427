"""Local functions, `If` and `Loop` against ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import pytest

from harness import compile_model, error, failure, run_model, run_onnxruntime

HEADER = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def save(folder, text):
    onnx.save(onnx.parser.parse_model(HEADER + text), folder / "model.onnx")
    return folder / "model.onnx"


def check(folder, text):
    """Compares a model of `float[n, 3] x`, and its export, on either sign."""
    model, exported = save(folder, text), folder / "exported.onnx"
    compiled = compile_model(model, folder / "compiled", "--export-onnx", exported)
    for rows, mean in [(1, 2), (4, -2), (5, 0.5)]:
        x = np.random.default_rng(rows).normal(mean, 1, (rows, 3)).astype(np.float32)
        actual = run_model(compiled, {"x": x})
        for oracle in [model, exported]:
            for name, expected in run_onnxruntime(oracle, {"x": x}).items():
                assert error(actual[name], expected) < 1e-6, name


def test_functions(tmp_path):
    check(
        tmp_path,
        f"""
        g (float[n, 3] x) => (float[n, 3] y, float[n, 3] z) {{
          y = local.Twice <slope = 0.5> (x)
          z = local.Leak (y)
        }}
        {FUNCTION} Twice <slope> (x) => (y) {{
          t = local.Leak <slope: float = @slope> (x)
          y = local.Leak (t)
        }}
        {FUNCTION} Leak <slope: float = 0.25> (t) => (x) {{
          shift = Constant <value = float[3] {{1, -2, 3}}> ()
          y = Sub (t, shift)
          x = LeakyRelu <alpha: float = @slope> (y)
        }}""",
    )


BRANCHES_AND_LOOPS = """
g (float[n, 3] x) => (float[n, 3] known, float[n, 3] open, float[n, 3] power,
                      float[3, n, 3] steps, float[n, 3] grown)
  <int64 zero = {0}, int64 one = {1}, int64 three = {3}, float limit = {6}> {
  shape = Shape (x)
  width = Gather (shape, one)
  fits = Equal (width, three)
  known = If (fits) <
    then_branch = a () => (float[n, 3] r) { r = Neg (x) },
    else_branch = b () => (float[n, 3] r) { r = MatMul (x, x) }>

  sum = ReduceSum <keepdims = 0> (x)
  small = Less (sum, limit)
  open = If (small) <
    then_branch = c () => (float[n, 3] r) { r = Exp (x) },
    else_branch = d () => (float[n, 3] r) { r = Mul (x, x) }>

  power, steps = Loop (width, fits, x) <
    body = e (int64 i, bool go, float[n, 3] v)
        => (bool more, float[n, 3] next, float[n, 3] step) {
      w = Constant <value = float[3, 3] {1, 2, 0, -1, 0, 1, 3, 1, -2}> ()
      next = MatMul (v, w)
      count = CastLike (i, v)
      step = Add (v, count)
      more = Identity (go)
    }>

  grown = Loop (three, small, x) <
    body = f (int64 i, bool go, float[n, 3] v)
        => (bool more, float[n, 3] next) {
      next = Add (v, v)
      total = ReduceSum <keepdims = 0> (next)
      more = Less (total, limit)
    }>
}"""


def test_branches_and_loops(tmp_path):
    check(tmp_path, BRANCHES_AND_LOOPS)


BODY = "<body = b (int64 i, bool c, float[2] v) => (bool c, float[2] v) {}>"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (f"y = Loop (count, , x) {BODY}", "the trip count must be known"),
        (f"y = Loop (many, , x) {BODY}", "cannot unroll more than 1024 iterations"),
        (f"y = Loop (many, flag, x) {BODY}", "needs a trip count of at most 1024"),
        (
            """y = If (flag) <
                 then_branch = a () => (float[2] r) { r = Neg (x) },
                 else_branch = b () => (float[4] r) { r = Concat <axis=0> (x, x) }>""",
            "both outcomes must have one type and shape",
        ),
        ("y = local.Again (x)", "the function 'Again' calls itself"),
    ],
)
def test_refusals(tmp_path, nodes, message):
    model = save(
        tmp_path,
        f"""
        g (float[2] x, int64 count, bool flag) => (float[2] y)
          <int64 many = {{5000}}> {{ {nodes} }}
        {FUNCTION} Again (x) => (y) {{ y = local.Again (x) }}""",
    )
    assert message in failure("sparse-translate", "--import-onnx", model)
