"""Ops that are rewritten before they become kernels, against NumPy."""

import numpy as np
import pytest

from harness import (
    compile_mlir,
    dense_literal,
    error,
    needs_ptxas,
    prune_by_magnitude,
    read_layers,
    run_model,
)

SIZES = {"b": 2, "m": 5, "t": 3, "n": 6, "o": 2, "h": 3, "k": 8}


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def tensor(loops):
    return f"tensor<{''.join(f'{SIZES[loop]}x' for loop in loops)}f32>"


@pytest.mark.parametrize(
    ("formula", "sparse"),
    [
        ("km,nk->nm", True),
        ("mtk,kn->tmn", True),
        ("mbk,knb->nmb", True),
        ("mk,k->m", True),
        ("mk,kno->onm", True),
        ("kmh,hkn->mn", True),
        ("mk,nko->mno", False),
    ],
)
def test_product_layouts(tmp_path, formula, sparse):
    operands = formula.replace("->", ",").split(",")
    loops = ", ".join(sorted(set("".join(operands))))
    maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(o)})>" for o in operands)
    x_type, w_type, y_type = map(tensor, operands)
    x, w, residual = (draw(*(SIZES[loop] for loop in o)) for o in operands)
    text = f"""
    asp.param @w : {w_type} = {dense_literal(w)} : {w_type}
    func.func @main(%x: {x_type} {{asp.name = "x"}}, %r: {y_type} {{asp.name = "r"}})
        -> ({y_type} {{asp.name = "y"}}) {{
      %w = asp.read @w : {w_type}
      %y = linalg.contract indexing_maps = [{maps}]
          ins(%x, %w : {x_type}, {w_type}) outs(%r : {y_type}) -> {y_type}
      return %y : {y_type}
    }}"""
    folder = compile_mlir(text, tmp_path, "--prune", "2:4")
    w = prune_by_magnitude(w, operands[1].index("k"))
    y = run_model(folder, {"x": x, "r": residual})["y"]
    assert error(y, np.einsum(formula, x, w) + residual) < 1e-5
    layer = read_layers(folder)["w"]
    assert (layer["sparse_kernel"], "reason" in layer) == (sparse, not sparse)


DATA_MOVEMENT = """
!rows = tensor<?x6xf32>
func.func @main(%x: !rows {asp.name = "x", asp.dims = ["rows"]},
                %past: !rows {asp.name = "past", asp.dims = ["past"]})
    -> (tensor<?x2xf32> {asp.name = "slice"}, !rows {asp.name = "insert"},
        !rows {asp.name = "concat"}, tensor<?x9xf32> {asp.name = "pad"},
        tensor<2x2xf32> {asp.name = "elements"}, !rows {asp.name = "softmax"},
        tensor<3x?xf32> {asp.name = "reshape"}) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %seven = arith.constant 7.0 : f32
  %rows = tensor.dim %x, %c0 : !rows
  %slice = tensor.extract_slice %x[0, 1] [%rows, 2] [1, 3] : !rows to tensor<?x2xf32>
  %insert = tensor.insert_slice %slice into %x[0, 3] [%rows, 2] [1, 2]
      : tensor<?x2xf32> into !rows
  %concat = tensor.concat dim(0) %past, %x, %past : (!rows, !rows, !rows) -> !rows
  %pad = tensor.pad %past low[%rows, 1] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %seven : f32
  } : !rows to tensor<?x9xf32>
  %first = tensor.extract %x[%c0, %c2] : !rows
  %exp = math.exp %first : f32
  %elements = tensor.from_elements %seven, %first, %exp, %seven : tensor<2x2xf32>
  %softmax = linalg.softmax dimension(0) ins(%x : !rows) outs(%x : !rows) -> !rows
  %columns = arith.muli %rows, %c2 : index
  %shape = tensor.from_elements %c3, %columns : tensor<2xindex>
  %reshape = tensor.reshape %x(%shape) : (!rows, tensor<2xindex>) -> tensor<3x?xf32>
  return %slice, %insert, %concat, %pad, %elements, %softmax, %reshape
      : tensor<?x2xf32>, !rows, !rows, tensor<?x9xf32>, tensor<2x2xf32>, !rows,
        tensor<3x?xf32>
}"""


@pytest.fixture(
    scope="module", params=["cpu", pytest.param("sm_80", marks=needs_ptxas)]
)
def move_data(request, tmp_path_factory):
    """The emulator also reports any read outside a tensor."""
    directory = tmp_path_factory.mktemp(request.param)
    folder = compile_mlir(DATA_MOVEMENT, directory, "--target", request.param)
    flags = [] if request.param == "cpu" else ["--emulate"]
    return lambda **inputs: run_model(folder, inputs, *flags)


@pytest.mark.parametrize(("rows", "past_rows"), [(1, 4), (19, 1), (3, 0)])
def test_data_movement(move_data, rows, past_rows):
    x, past = draw(rows, 6), draw(past_rows, 6)
    inserted = x.copy()
    inserted[:, 3::2] = x[:, 1::3]
    expected = {
        "slice": x[:, 1::3],
        "insert": inserted,
        "concat": np.concatenate([past, x, past]),
        "pad": np.pad(past, [(rows, 0), (1, 2)], constant_values=7),
        "elements": np.array([[7, x[0, 2]], [np.exp(x[0, 2]), 7]]),
        "softmax": np.exp(x) / np.exp(x).sum(0),
        "reshape": x.reshape(3, -1),
    }
    actual = move_data(x=x, past=past)
    for name, array in expected.items():
        assert error(actual[name], array) < 1e-6, name
