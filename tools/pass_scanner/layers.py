"""The layers that programs are drawn from, each in several spellings."""

import itertools
import math

import numpy as np

from .builder import Builder, Layer, Value
from .program import Block, Op, Shape, Tensor


def static_axis(b: Builder, x: Value, at_least: int = 1) -> int | None:
    axes = [axis for axis in range(x.rank) if x.size(axis) >= at_least]
    return b.choose(axes[::-1]) if axes else None


def with_bias(b: Builder, y: Value) -> Value:
    return b.commute("Add", y, b.weight(y.size(-1))) if b.flip() else y


def linear(b: Builder, x: Value) -> Value | None:
    k, n = x.size(-1), b.size()
    if not k or x.rank < 2:
        return None
    shape = x.resized(-1, n)
    form = b.choose(["plain", "transposed", "gemm", "left", "batched", "tied"])
    if form == "gemm" and x.rank == 2:
        flag = int(b.flip())
        w = b.weight(*((n, k) if flag else (k, n)), fan_in=k)
        alpha, beta = b.choose([(1.0, 1.0), (0.5, -2.0)])
        operands = [x, w, b.weight(n)][: b.choose([2, 3])]
        return b.add("Gemm", shape, *operands, transB=flag, alpha=alpha, beta=beta)
    if form == "left" and (rows := x.size(-2)):
        return b.add("MatMul", x.resized(-2, n), b.weight(n, rows, fan_in=rows), x)
    if form == "tied":
        w = b.weight(k, k, fan_in=k)
        return b.map("MatMul", b.map("Tanh", b.map("MatMul", x, w)), w)
    weight: Value | str
    if form == "transposed":
        weight = b.transpose(Value(b.weight(n, k, fan_in=k), (n, k)), [1, 0])
    elif form == "batched" and x.size(-3):
        weight = b.weight(b.choose([x.size(-3), 1]), k, n, fan_in=k)
    else:
        weight = b.weight(k, n, fan_in=k)
    return with_bias(b, b.add("MatMul", shape, x, weight))


def draw_windows(
    b: Builder, x: Value, channels: int, dilate: bool
) -> tuple[Shape, dict[str, list[int]]] | None:
    if x.rank not in (3, 4) or not all(map(x.size, range(1, x.rank))):
        return None
    sizes, kernel, strides, dilations, before, after = [], [], [], [], [], []
    for size in map(x.size, range(2, x.rank)):
        kernel.append(b.choose([3, 1, 2]))
        strides.append(b.choose([1, 2]))
        dilations.append(b.choose([1, 1, 2]) if dilate else 1)
        before.append(b.choose(range(kernel[-1])))
        after.append(b.choose(range(kernel[-1])))
        room = size + before[-1] + after[-1] - dilations[-1] * (kernel[-1] - 1) - 1
        sizes.append(room // strides[-1] + 1)
    attributes = {"kernel_shape": kernel, "strides": strides, "pads": before + after}
    if dilate:
        attributes["dilations"] = dilations
    return ((x.shape[0], channels, *sizes), attributes) if min(sizes) > 0 else None


def convolution(b: Builder, x: Value) -> Value | None:
    channels = x.size(1)
    groups = math.gcd(channels, b.choose([1, 1, 2, channels])) or 1
    filters = b.size() if groups == 1 else groups * b.choose([1, 2, 4])
    if not (windows := draw_windows(b, x, filters, dilate=True)):
        return None
    shape, attributes = windows
    filter_shape = (channels // groups, *attributes["kernel_shape"])
    w = b.weight(filters, *filter_shape, fan_in=math.prod(filter_shape))
    operands = [x, w, b.weight(filters)][: b.choose([2, 3])]
    y = b.add("Conv", shape, *operands, group=groups, **attributes)
    return batch_norm(b, y) if b.flip() else y


def batch_norm(b: Builder, x: Value) -> Value | None:
    if not (channels := x.size(1)):
        return None
    mean, variance = np.linspace(-1, 1, channels), np.linspace(0.5, 2, channels)
    scale, shift = b.weight(channels), b.weight(channels)
    return b.map("BatchNormalization", x, scale, shift, mean, variance)


def pooling(b: Builder, x: Value) -> Value | None:
    if not (windows := draw_windows(b, x, x.size(1), dilate=False)):
        return None
    shape, attributes = windows
    if b.flip():
        return b.add("MaxPool", shape, x, **attributes)
    return b.add("AveragePool", shape, x, count_include_pad=int(b.flip()), **attributes)


def smooth(b: Builder, x: Value) -> Value:
    return b.map(b.choose(["Tanh", "Sigmoid", "Sin", "Neg", "Cos"]), x)


def activation(b: Builder, x: Value) -> Value:
    ops = ["Relu", "Clip", "Gelu", "LeakyRelu", "Abs", "HardSwish", "Erf", "Where"]
    match op := b.choose(ops):
        case "Clip":
            return b.map(op, x, b.choose([0.0, -0.5]), b.choose([6.0, 0.75]))
        case "Gelu":
            return b.map(op, x, approximate=b.choose(["none", "tanh"]))
        case "Where":
            return b.map(op, b.map("Less", x, 0.0), b.map("Mul", x, x), x)
    return b.map(op, x)


def arithmetic(b: Builder, x: Value) -> Value:
    """With an earlier value, a scalar, or a weight that is broadcast."""
    other: Value | str | float
    kind = b.choose(["earlier", "weight", "scalar"])
    if kind == "earlier":
        other = b.choose([y for y in [x, *b.values] if y.shape == x.shape][::-1])
    elif kind == "weight":
        axes = range(b.choose(range(x.rank)), x.rank)
        other = b.weight(*((x.size(axis) or 1) if b.flip() else 1 for axis in axes))
    else:
        other = b.choose([2.0, -0.5, 1.0, 0.125])
    return b.commute(b.choose(["Add", "Mul", "Add", "Sub"]), x, other)


def shift(b: Builder, x: Value) -> Value:
    return b.map("Sub", x, np.linspace(-1, 1, x.size(-1) or 1))


def softmax(b: Builder, x: Value) -> Value:
    axis = b.choose(range(x.rank)[::-1])
    return b.map(b.choose(["Softmax", "LogSoftmax"]), x, axis=axis)


def norm(b: Builder, x: Value) -> Value | None:
    if (width := x.size(-1)) < 3:
        return None
    epsilon = b.choose([1e-5, 0.25])
    form = b.choose(["op", "layer", "rms"])
    if form == "op":
        operands = [b.weight(width), b.weight(width)][: b.choose([2, 1])]
        return b.map("LayerNormalization", x, *operands, epsilon=epsilon)

    def mean(y: Value) -> Value:
        return b.add("ReduceMean", y.resized(-1, 1), y, [-1])

    centred = x if form == "rms" else b.map("Sub", x, mean(x))
    square = b.map("Mul", centred, centred) if b.flip() else b.map("Pow", centred, 2.0)
    deviation = b.map("Sqrt", b.commute("Add", mean(square), epsilon))
    if b.flip():
        y = b.map("Div", centred, deviation)
    else:
        y = b.commute("Mul", centred, b.map("Reciprocal", deviation))
    return with_bias(b, b.commute("Mul", y, b.weight(width)) if b.flip() else y)


def attention(b: Builder, x: Value) -> Value | None:
    if x.rank != 3 or not (width := x.size(-1)):
        return None
    heads, depth = b.choose([2, 1, 3]), b.choose(b.sizes[:4])

    def project(order: list[int]) -> Value:
        w = b.weight(width, heads * depth, fan_in=width)
        y = b.add("MatMul", x.resized(-1, heads * depth), x, w)
        return b.transpose(b.reshape(y, 2, heads, depth), order)

    q, k, v = project([0, 2, 1, 3]), project([0, 2, 3, 1]), project([0, 2, 1, 3])
    if b.flip():
        q = b.commute("Mul", q, 0.5)
    scores = b.add("MatMul", (*q.shape[:3], k.shape[3]), q, k)
    scores = b.map(b.choose(["Div", "Mul"]), scores, b.choose([3.0, 0.25]))
    mask = b.choose(["none", "padding", "causal"])
    if mask == "padding":
        padding = b.input(Tensor((x.shape[0], 1, 1, x.shape[1])))
        scores = b.commute("Add", scores, padding)
    elif mask == "causal" and (length := x.size(1)):
        scores = b.map("Add", scores, np.triu(np.full((length, length), -np.inf), 1))
    if b.flip():
        shares = b.map("Softmax", scores)
    else:
        rows = scores.resized(-1, 1)
        largest = b.add("ReduceMax", rows, scores, [-1])
        powers = b.map("Exp", b.map("Sub", scores, largest))
        shares = b.map("Div", powers, b.add("ReduceSum", rows, powers, [-1]))
    mixed = b.transpose(b.add("MatMul", v.shape, shares, v), [0, 2, 1, 3])
    return b.reshape(mixed, 2, heads * depth)


def transpose(b: Builder, x: Value) -> Value:
    return b.transpose(x, b.choose(list(itertools.permutations(range(x.rank)))[::-1]))


def reshape(b: Builder, x: Value) -> Value | None:
    last, second = x.size(-1), x.size(-2)
    if x.rank > 2 and last and second and b.flip():
        return b.reshape(x, x.rank - 2, second * last)
    if x.rank > 3 or not last:
        return None
    parts = math.gcd(last, b.choose([2, 4, 3, 1]))
    return b.reshape(x, x.rank - 1, parts, last // parts)


def resize(b: Builder, x: Value) -> Value | None:
    """Slices, pads, joins or gathers along one axis."""
    if (axis := static_axis(b, x)) is None:
        return None
    size = x.size(axis)
    match b.choose(["Slice", "Pad", "Concat", "Gather"]):
        case "Slice":
            start, step = b.choose(range(min(size, 3))), b.choose([1, 2])
            shape = x.resized(axis, len(range(start, size, step)))
            return b.add("Slice", shape, x, [start], [size], [axis], [step])
        case "Pad":
            pads = [b.choose([1, 0, 3]), b.choose([0, 2])]
            shape = x.resized(axis, size + sum(pads))
            return b.add("Pad", shape, x, pads, b.choose([0.0, 1.5]), [axis])
        case "Concat":
            shape = x.resized(axis, 2 * size)
            return b.add("Concat", shape, x, smooth(b, x), axis=axis)
    indices = [b.choose(range(-size, size)) for _ in range(b.choose([2, 4, 1]))]
    return b.add("Gather", x.resized(axis, len(indices)), x, indices, axis=axis)


def reduction(b: Builder, x: Value) -> Value:
    axis = b.choose(range(x.rank)[::-1])
    op = b.choose(["ReduceMean", "ReduceMax", "ReduceSum", "ReduceMin"])
    if x.rank > 2 and b.flip():
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        return b.add(op, shape, x, [axis], keepdims=0)
    return b.map("Sub", x, b.add(op, x.resized(axis, 1), x, [axis]))


def embedding(b: Builder, x: Value) -> Value | None:
    if not (width := x.size(-1)):
        return None
    rows = b.size()
    ids = Tensor(x.shape[:-1], np.int64, lambda r, shape: r.integers(0, rows, shape))
    return b.map(
        "Add", x, b.add("Gather", x.shape, b.weight(rows, width), b.input(ids))
    )


def ragged_sums(b: Builder, x: Value) -> Value | None:
    """Adds to each row of `x` the sum of one sequence of a ragged input."""
    rows, width = x.size(-2), x.size(-1)
    if not 0 < rows <= 8 or not width:
        return None
    offsets = [0, *itertools.accumulate(b.choose([1, 0, 3]) for _ in range(rows))]
    offsets[-1] += 1
    data = b.input(Tensor((width,), offsets=offsets))
    totals = b.map("Pad", b.map("CumSum", data, 0), [1, 0, 0, 0])
    ends, starts = (
        b.map(
            "Gather",
            totals,
            b.add("Slice", (), f"{data.name}.offsets", [i], [i + rows]),
        )
        for i in (1, 0)
    )
    return b.map("Add", x, b.map("Sub", ends, starts))


def draw_block(b: Builder, x: Value) -> tuple[list[Op], Value]:
    """Ops that keep the shape of `x`."""
    outer, b.ops = b.ops, []
    y = arithmetic(b, smooth(b, x))
    if (width := x.size(-1)) and b.flip():
        y = b.map("MatMul", y, b.weight(width, width, fan_in=width))
    inner, b.ops = b.ops, outer
    return inner, y


def branch(b: Builder, x: Value) -> Value:
    total = b.add("ReduceSum", (), x, keepdims=0)
    blocks = {}
    for name in ("then_branch", "else_branch"):
        ops, y = draw_block(b, x)
        blocks[name] = Block([], ops, [y.name])
    return b.add("If", x.shape, b.map("Greater", total, 0.0), **blocks)


def loop(b: Builder, x: Value) -> Value:
    """Gives the last value, or the mean of those of all iterations."""
    count, going, going_on, each, last, stacked = (b.name("v") for _ in range(6))
    carried = Value(b.name("v"), x.shape)
    ops, y = draw_block(b, carried)
    # The reference evaluator joins the iterations along the first dimension.
    ops += [
        Op("Identity", [going], [going_on]),
        Op("Unsqueeze", [y.name, b.constant([0])], [each]),
    ]
    body = Block([count, going, carried.name], ops, [going_on, y.name, each])
    operands = [b.constant(b.choose([2, 1, 3])), b.constant(True), x.name]
    b.ops.append(Op("Loop", operands, [last, stacked], {"body": body}))
    if b.flip():
        return Value(last, x.shape)
    shape = b.add("Concat", (), [-1], b.add("Shape", (), x), axis=0)
    steps = b.add("Reshape", (), stacked, shape)
    return b.add("ReduceMean", x.shape, steps, [0], keepdims=0)


PRODUCTS: list[Layer] = [linear, convolution]
MOVES: list[Layer] = [transpose, reshape, resize]
DIFFERENTIABLE: list[Layer] = [
    *PRODUCTS,
    *MOVES,
    *(smooth, arithmetic, softmax, norm, attention, reduction, embedding, pooling),
]
STRAIGHT: list[Layer] = [*DIFFERENTIABLE, *PRODUCTS, activation, activation, batch_norm]
ALL: list[Layer] = [*STRAIGHT, ragged_sums, branch, loop]
