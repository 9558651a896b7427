"""Checks `--convert-asp-to-linalg` against NumPy."""

import numpy as np
import pytest

from harness import error, prune_by_magnitude
from ir_runner import (
    ELEMENT_TYPES,
    affine_maps,
    optimise,
    param,
    run,
    tensor_type,
    type_of,
)

TOLERANCES = {"f16": 1e-3, "bf16": 8e-3, "f32": 1e-6, "f64": 1e-14}


@pytest.fixture
def draw():
    generator = np.random.default_rng(0)
    return lambda *shape, element="f32": generator.normal(size=shape).astype(
        ELEMENT_TYPES[element]
    )


def test_mask_selects_positive_zero():
    values = np.array([np.nan, np.inf, -1, -2, np.inf], np.float32)
    mask = np.array([False, False, False, True, True])
    ir = """func.func @f(%x: tensor<?xf32>, %m: tensor<?xi1>) -> tensor<?xf32> {
      %y = asp.elementwise_mul %x, %m : tensor<?xf32>
      return %y : tensor<?xf32>
    }"""
    assert run(ir, values, mask).tobytes() == np.array([0, 0, 0, -2, np.inf]).tobytes()


@pytest.mark.parametrize("element", TOLERANCES)
def test_product_sums_in_a_wide_type(draw, element):
    x, w = draw(3, 300, element=element), draw(5, 300, element=element)
    result = tensor_type([5, 3], element)
    ir = f"""func.func @f(%x: {type_of(x)}, %w: {type_of(w)}) -> {result} {{
      %init = tensor.empty() : {result}
      %y = asp.masked_matmul ins(%x, %w : {type_of(x)}, {type_of(w)})
          outs(%init : {result})
          {{indexing_maps = {affine_maps("mnk", "mk", "nk", "nm")}}}
      return %y : {result}
    }}"""
    expected = w.astype(np.float64) @ x.astype(np.float64).T
    assert error(run(ir, x, w), expected) < TOLERANCES[element]


def test_product_with_mask_and_epilogue(draw):
    x, w, bias, residual = draw(2, 3, 7), draw(7, 5), draw(1, 5), draw(2, 3, 5)
    mask = draw(7, 5) > 0
    w[~mask] = np.nan
    maps = affine_maps("bmnk", "bmk", "kn", "kn", "0n", "bmn", "bmn")
    ir = f"""{param("w", w)} {param("m", mask)} {param("b", bias)}
    func.func @f(%x: tensor<2x?x7xf32>, %r: tensor<2x?x5xf32>) -> tensor<2x?x5xf32> {{
      %w = asp.read @w : tensor<7x5xf32>
      %m = asp.read @m : tensor<7x5xi1>
      %b = asp.read @b : tensor<1x5xf32>
      %zero = arith.constant 0.0 : f32
      %y = asp.masked_matmul ins(%x, %w : tensor<2x?x7xf32>, tensor<7x5xf32>)
          mask(%m : tensor<7x5xi1>)
          extras(%b, %r : tensor<1x5xf32>, tensor<2x?x5xf32>)
          outs(%r : tensor<2x?x5xf32>) {{indexing_maps = {maps}}}
          epilogue {{
          ^bb0(%sum: f32, %bias: f32, %residual: f32):
            %0 = arith.addf %sum, %bias : f32
            %1 = arith.maximumf %0, %zero : f32
            %2 = arith.subf %1, %residual : f32
            asp.yield %2 : f32
          }}
      return %y : tensor<2x?x5xf32>
    }}"""
    expected = np.maximum(x @ np.where(mask, w, 0) + bias, 0) - residual
    assert error(run(ir, x, residual), expected) < 1e-6


@pytest.mark.parametrize("element", ["f32", "f16"])
def test_pruned_weight_and_mask_are_runnable(draw, element):
    x, w = draw(3, 8, element=element), draw(5, 8, element=element)
    result = tensor_type([3, 5], element)
    ir = f"""{param("w", w)}
    func.func @f(%x: {type_of(x)}) -> {result} {{
      %w = asp.read @w : {type_of(w)}
      %init = tensor.empty() : {result}
      %y = asp.masked_matmul ins(%x, %w : {type_of(x)}, {type_of(w)})
          outs(%init : {result})
          {{indexing_maps = {affine_maps("mnk", "mk", "nk", "mn")}}}
      return %y : {result}
    }}"""
    expected = x @ prune_by_magnitude(w.astype(np.float64), axis=1).T
    actual = run(optimise(ir, "--asp-prune"), x)
    assert error(actual, expected) < TOLERANCES[element]


@pytest.mark.parametrize(
    ("rms", "scaled", "biased", "element"),
    [
        (False, True, True, "f32"),
        (False, False, True, "f16"),
        (True, True, False, "f32"),
        (True, False, False, "f64"),
    ],
)
def test_norm(draw, rms, scaled, biased, element):
    x, scale, bias = draw(3, 9, element=element) + 2, draw(9), draw(9)
    rows, vector = tensor_type("??", element), "tensor<?xf32>"
    ir = f"""func.func @f(%x: {rows}, %g: {vector}, %b: {vector}) -> {rows} {{
      %y = asp.norm {"rms" * rms} ins(%x : {rows})
          {f"scale(%g : {vector})" * scaled} {f"bias(%b : {vector})" * biased}
          outs(%x : {rows}) {{epsilon = 0.25 : f32}}
      return %y : {rows}
    }}"""
    wide = x.astype(np.float64)
    centred = wide if rms else wide - wide.mean(-1, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 0.25)
    expected = expected * (scale if scaled else 1) + (bias if biased else 0)
    assert error(run(ir, x, scale, bias), expected) < TOLERANCES[element]


@pytest.mark.parametrize("element", ["f32", "f16"])
def test_attention_with_shared_keys_and_large_bias(draw, element):
    q, k = draw(3, 2, 4, element=element), draw(4, 5, element=element)
    v, bias = draw(2, 5, 6, element=element), draw(1, 5) + 100
    queries, keys = tensor_type("?24", element), tensor_type("4?", element)
    values, result = tensor_type("2?6", element), tensor_type("326", element)
    maps = affine_maps("hqkde", "qhd", "dk", "hke", "0k", "qhe")
    ir = f"""
    func.func @f(%q: {queries}, %k: {keys}, %v: {values}, %b: tensor<1x?xf32>)
        -> {result} {{
      %init = tensor.empty() : {result}
      %y = asp.attention ins(%q, %k, %v : {queries}, {keys}, {values})
          bias(%b : tensor<1x?xf32>) outs(%init : {result})
          {{indexing_maps = {maps}, scale = 0.5 : f32}}
      return %y : {result}
    }}"""
    powers = np.exp(0.5 * np.einsum("qhd,dk->hqk", q, k, dtype=np.float64) + bias)
    expected = np.einsum("hqk,hke->qhe", powers / powers.sum(-1, keepdims=True), v)
    assert error(run(ir, q, k, v, bias), expected) < max(TOLERANCES[element], 1e-5)


def test_read_is_a_snapshot(draw):
    old, new = draw(4), draw(4)
    ir = f"""{param("state", old, mutable=True)}
    func.func @f(%new: tensor<4xf32>) -> tensor<4xf32> {{
      %before = asp.read @state : tensor<4xf32>
      asp.assign @state = %new : tensor<4xf32>
      %after = asp.read @state : tensor<4xf32>
      %change = arith.subf %after, %before : tensor<4xf32>
      return %change : tensor<4xf32>
    }}"""
    assert error(run(ir, new), new - old) == 0
