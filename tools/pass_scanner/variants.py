"""Programs derived from a program: cast, pruned, quantised, rounded or perturbed."""

from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from .program import Array, Op, Program, Tensor, evaluate, map_ops, walk


def is_float(dtype: DTypeLike) -> bool:
    return np.issubdtype(dtype, np.floating)


def cast(program: Program, dtype: DTypeLike, no_cast: Collection[str] = ()) -> Program:
    """Makes the program compute in the floating-point `dtype`.

    The inputs and weights in `no_cast` keep their type and values, and are
    converted by an op instead.
    """
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def convert(name: str, tensor: Tensor) -> Tensor:
        def generate(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
            return np.asarray(tensor.generator(random, shape), tensor.dtype)

        if name in no_cast or not is_float(tensor.dtype):
            return tensor
        return replace(tensor, dtype=dtype, generator=generate)

    def rewrite(op: Op) -> list[Op]:
        attributes = dict(op.attributes)
        if op.type == "Cast" and is_float(
            helper.tensor_dtype_to_np_dtype(attributes["to"])
        ):
            attributes["to"] = element
        inputs = [f"{x}.cast" if x in no_cast else x for x in op.inputs]
        return [replace(op, inputs=inputs, attributes=attributes)]

    casts = [Op("Cast", [x], [f"{x}.cast"], {"to": element}) for x in sorted(no_cast)]
    return replace(
        program,
        ops=casts + map_ops(program.ops, rewrite),
        inputs={k: convert(k, v) for k, v in program.inputs.items()},
        weights={k: convert(k, v) for k, v in program.weights.items()},
    )


def find_layers(program: Program) -> list[tuple[Op, int, str, int]]:
    """Each product with a weight: the op, the weight's position among its inputs,
    the weight, and its dimension that is summed over."""
    transposes = {op.outputs[0]: op for op in program.ops if op.type == "Transpose"}
    layers = []
    for op in walk(program.ops):
        summed = {
            "MatMul": {0: -1, 1: -2},
            "Gemm": {1: op.attributes.get("transB", 0)},
            "Conv": {1: 1},
        }
        for position, axis in summed.get(op.type, {}).items():
            name = op.inputs[position]
            if transpose := transposes.get(name):
                name, axis = transpose.inputs[0], transpose.attributes["perm"][axis]
            if name in program.weights:
                rank = len(program.weights[name].shape)
                layers.append((op, position, name, axis % rank))
    return layers


def find_quantized_layers(program: Program) -> list[tuple[Op, int, str, int]]:
    """Those of `find_layers` that are not depthwise convolutions."""
    return [
        (op, position, name, axis)
        for op, position, name, axis in find_layers(program)
        if op.attributes.get("group", 1) == 1 or program.weights[name].shape[1] != 1
    ]


def prune(weight: Array, axis: int, kept: int, group: int) -> Array:
    """Keeps the largest of each group along `axis`; the last may be short."""
    rows = np.moveaxis(weight, axis, -1).copy()
    for start in range(0, rows.shape[-1], group):
        part = rows[..., start : start + group]
        order = np.argsort(np.abs(part), axis=-1, kind="stable")
        np.put_along_axis(part, order[..., :-kept], 0, axis=-1)
    return np.moveaxis(rows, -1, axis)


def pruned(
    program: Program, kept: int = 2, group: int = 4, exclude: str = ""
) -> Program:
    """Prunes by magnitude each weight whose products all sum along one dimension
    of at least `group`, unless its name matches `exclude`."""
    axes: dict[str, set[int]] = {}
    for _, _, name, axis in find_layers(program):
        axes.setdefault(name, set()).add(axis)
    weights = dict(program.weights)
    for name, (axis, *others) in axes.items():
        value = program.weight(name)
        if not others and value.shape[axis] >= group and not fnmatch(name, exclude):
            weights[name] = Tensor.of(prune(value, axis, kept, group))
    return replace(program, weights=weights)


def quantized(program: Program, unsigned: bool = False) -> Program:
    """Puts Q/DQ ops on both operands of each `f32` product outside blocks.

    Weights become int8 codes with a scale for each output channel. Activations
    are calibrated on the program's own inputs, with a zero point if `unsigned`.
    """
    layers = [each for each in find_layers(program) if each[0] in program.ops]
    observed = sorted({op.inputs[1 - position] for op, position, _, _ in layers})
    if not observed:
        return program
    samples = evaluate(replace(program, outputs=observed).build(), program.feeds())
    weights = dict(program.weights)
    transposes = {op.outputs[0]: op for op in program.ops if op.type == "Transpose"}

    def store(prefix: str, **arrays: Array) -> list[str]:
        weights.update({f"{prefix}.{k}": Tensor.of(v) for k, v in arrays.items()})
        return [f"{prefix}.{name}" for name in arrays]

    def round_input(name: str, result: str) -> list[Op]:
        low = min(float(sample[name].min(initial=0)) for sample in samples)
        high = max(float(sample[name].max(initial=1e-3)) for sample in samples)
        scale = (high - low) / 255 if unsigned else max(high, -low) / 127
        zero = np.array(round(-low / scale) * unsigned, "u1" if unsigned else "i1")
        grid = store(result, scale=np.array(scale, np.float32), zero=zero)
        return [
            Op("QuantizeLinear", [name, *grid], [f"{result}.codes"]),
            Op("DequantizeLinear", [f"{result}.codes", *grid], [result]),
        ]

    def round_weight(name: str, summed: int, is_conv: bool, result: str) -> Op:
        value = program.weight(name)
        axis = 0 if is_conv else 2 * value.ndim - 3 - summed
        others = tuple(i for i in range(value.ndim) if i != axis)
        scale = np.maximum(np.abs(value).max(others, keepdims=True), 1e-6) / 127
        codes = np.rint(value / scale).astype(np.int8)
        operands = store(result, codes=codes, scale=scale.ravel())
        return Op("DequantizeLinear", operands, [result], {"axis": axis})

    ops = []
    for op in program.ops:
        for _, position, name, summed in (each for each in layers if each[0] is op):
            inputs = list(op.inputs)
            x, w = (f"{op.outputs[0]}.{role}" for role in "xw")
            ops += round_input(inputs[1 - position], x)
            ops.append(round_weight(name, summed, op.type == "Conv", w))
            if transpose := transposes.get(inputs[position]):
                ops.append(replace(transpose, inputs=[w], outputs=[f"{w}.t"]))
                w = f"{w}.t"
            inputs[position], inputs[1 - position] = w, x
            op = replace(op, inputs=inputs)
        ops.append(op)
    return without_unused(replace(program, ops=ops, weights=weights))


def round_weights(program: Program, highest: int, group: int = 0) -> Program:
    """Rounds weights to symmetric codes. A scale serves `group` inputs of an output
    feature, or by default all of them."""
    weights = dict(program.weights)
    for op, _, name, axis in find_quantized_layers(program):
        value = program.weight(name)
        summed = tuple(range(1, value.ndim)) if op.type == "Conv" else axis
        ends = range(group, value.shape[axis], group) if group else []
        for part in np.split(value, ends, axis):
            scale = np.maximum(np.abs(part).max(summed, keepdims=True), 1e-30) / highest
            part[...] = np.rint(part / scale) * scale
        weights[name] = Tensor.of(value)
    return replace(program, weights=weights)


def round_activations(program: Program, per_token: bool) -> Program:
    """Rounds the input of each product to int8, with scales found at run time: one
    for the tensor, or for each token of a matrix product."""
    constants = {"highest": np.array(127, "f4"), "tiny": np.array(1e-30, "f4")}
    constants |= {f"axis{i}": np.array([i - 2]) for i in range(2)}
    positions = {
        op.outputs[0]: 1 - at for op, at, _, _ in find_quantized_layers(program)
    }

    def rewrite(op: Op) -> list[Op]:
        if (position := positions.get(op.outputs[0])) is None:
            return [op]
        inputs = list(op.inputs)
        x, axes = inputs[position], [f"axis{1 - position}"] * per_token
        size, bound, step, scale, ratio, codes, inputs[position] = (
            f"{op.outputs[0]}.{index}" for index in range(7)
        )
        return [
            Op("Abs", [x], [size]),
            Op("ReduceMax", [size, *axes], [bound]),
            Op("Div", [bound, "highest"], [step]),
            Op("Max", [step, "tiny"], [scale]),
            Op("Div", [x, scale], [ratio]),
            Op("Round", [ratio], [codes]),
            Op("Mul", [codes, scale], [inputs[position]]),
            replace(op, inputs=inputs),
        ]

    weights = {name: Tensor.of(x) for name, x in constants.items()}
    return replace(
        program,
        ops=map_ops(program.ops, rewrite),
        weights={**program.weights, **weights},
    )


def on_spqr_grids(program: Program) -> Program:
    """Draws weights that SpQR holds all but exactly: each 16 inputs of a feature
    span the same eight levels. There are no outliers, as the quantiser need not
    choose the ones that were planted."""

    def generate(
        axis: int, random: np.random.Generator, shape: tuple[int, ...]
    ) -> Array:
        codes = random.integers(-4, 4, shape)
        rows = np.moveaxis(codes, axis, -1)
        rows[..., 0::16], rows[..., 1::16] = -4, 3
        return codes / 16

    weights = dict(program.weights)
    for _, _, name, axis in find_layers(program):
        weights[name] = replace(weights[name], generator=partial(generate, axis))
    return replace(program, weights=weights)


def without_unused(program: Program) -> Program:
    used, ops = set(program.outputs), []
    for op in reversed(program.ops):
        if used.intersection(op.outputs):
            ops.append(op)
            used.update(name for each in walk([op]) for name in each.inputs)
    weights = {k: v for k, v in program.weights.items() if k in used}
    return replace(program, ops=ops[::-1], weights=weights)


def perturbed(program: Program, amount: float, trial: int) -> Program:
    """Changes each float of the inputs and weights by a share of up to `amount`.
    Exponents stay, as one that is not whole would give NaNs."""
    exponents = {op.inputs[1] for op in walk(program.ops) if op.type == "Pow"}

    def generate(
        tensor: Tensor, random: np.random.Generator, shape: tuple[int, ...]
    ) -> Array:
        value = np.asarray(tensor.generator(random, shape), tensor.dtype)
        noise = random.uniform(-amount, amount, (trial + 1, *shape))[trial]
        return np.asarray(value * (1 + noise))

    inputs, weights = (
        {
            name: replace(t, generator=partial(generate, t))
            if is_float(t.dtype) and name not in exponents
            else t
            for name, t in tensors.items()
        }
        for tensors in (program.inputs, program.weights)
    )
    return replace(program, inputs=inputs, weights=weights)
