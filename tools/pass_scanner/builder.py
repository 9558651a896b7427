"""Builds a program op by op, from choices that Hypothesis makes and shrinks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from hypothesis import strategies

from .program import Array, Op, Program, Shape, Size, Tensor
from .variants import without_unused

T = TypeVar("T")

# Around the widths of vectors, groups and tiles.
SIZES = (4, 8, 3, 16, 1, 5, 12, 2, 17, 24, 32, 7, 33, 48, 64)
BATCHES: Shape = (2, 1, Size("batch", 1, 2, 3), Size("batch", 1, 5, 9))


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> int:
        """0 for a dimension that is dynamic or missing."""
        size = self.shape[axis] if -self.rank <= axis < self.rank else 0
        return size if isinstance(size, int) else 0

    def resized(self, axis: int, size: int) -> Shape:
        shape = list(self.shape)
        shape[axis] = size
        return tuple(shape)

    def count_elements(self) -> int:
        return math.prod(s.max if isinstance(s, Size) else s for s in self.shape)


class Builder:
    def __init__(self, draw: strategies.DrawFn, sizes: Sequence[int]) -> None:
        self.draw, self.sizes = draw, sizes
        self.ops: list[Op] = []
        self.inputs: dict[str, Tensor] = {}
        self.weights: dict[str, Tensor] = {}
        self.values: list[Value] = []
        self.num_names = 0

    def flip(self) -> bool:
        return self.draw(strategies.booleans())

    def choose(self, choices: Sequence[T]) -> T:
        """Shrinks towards the first. It draws bits, because Hypothesis mixes
        constants from whatever modules are loaded into its integers, and a seed
        would then not fix the programs."""
        bits = (len(choices) - 1).bit_length()
        bits += len(choices) != 1 << bits
        index = sum(self.flip() << bit for bit in reversed(range(bits)))
        return choices[index * len(choices) >> bits]

    def size(self) -> int:
        return self.choose(self.sizes)

    def name(self, prefix: str) -> str:
        self.num_names += 1
        return f"{prefix}{self.num_names}"

    def input(self, tensor: Tensor) -> Value:
        name = self.name("x")
        self.inputs[name] = tensor
        return Value(name, tensor.shape)

    def weight(self, *shape: int, fan_in: int = 1) -> str:
        def generate(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
            return random.standard_normal(shape) / math.sqrt(fan_in)

        name = f"{self.name('w')}.weight"
        self.weights[name] = Tensor(shape, generator=generate)
        return name

    def constant(self, value: Any) -> str:
        """Of `f32`, or of `i64` for integers."""
        array, name = np.asarray(value), self.name("c")
        is_float = array.dtype == np.float64
        self.weights[name] = Tensor.of(array.astype(np.float32) if is_float else array)
        return name

    def add(self, op: str, shape: Shape, *operands: Any, **attributes: Any) -> Value:
        """An operand is a value, a name, or the elements of a constant."""

        def get_name(operand: Any) -> str:
            if isinstance(operand, Value):
                return operand.name
            return operand if isinstance(operand, str) else self.constant(operand)

        inputs, name = [get_name(x) for x in operands], self.name("v")
        self.ops.append(Op(op, inputs, [name], attributes))
        return Value(name, shape)

    def map(self, op: str, x: Value, *operands: Any, **attributes: Any) -> Value:
        """An op whose result has the shape of `x`."""
        return self.add(op, x.shape, x, *operands, **attributes)

    def commute(self, op: str, x: Value, other: Any) -> Value:
        return self.add(op, x.shape, *((other, x) if self.flip() else (x, other)))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        shape = tuple(x.shape[axis] for axis in order)
        return self.add("Transpose", shape, x, perm=list(order))

    def reshape(self, x: Value, kept: int, *sizes: int) -> Value:
        """Replaces the dimensions after the first `kept`."""
        return self.add("Reshape", (*x.shape[:kept], *sizes), x, [0] * kept + [*sizes])


# Adds ops after a value, or gives None if they do not suit it.
Layer = Callable[[Builder, Value], Value | None]


@strategies.composite
def networks(
    draw: strategies.DrawFn,
    layers: Sequence[Layer],
    *,
    always: Sequence[Layer] = (),
    ranks: Sequence[int] = (2, 3, 4),
    sizes: Sequence[int] = SIZES,
    depth: int = 6,
    max_elements: int = 20_000,
) -> Program:
    """Chains of up to `depth` of `layers` and all of `always`, with side outputs."""
    b = Builder(draw, sizes)
    shape: list[int | Size] = [b.size() for _ in range(b.choose(ranks))]
    shape[0] = b.choose(BATCHES)
    if len(shape) == 2 and b.flip():
        shape[0] = b.size() if b.flip() else Size("tokens", 1, 13, 4 * max(sizes) + 1)
    if len(shape) == 3 and b.flip() and b.flip():
        shape[1] = Size("length", 1, 4, max(sizes) // 4 + 3)
    if len(shape) == 4:
        shape[2:] = (b.choose([4, 3, 1, 7, 10]) for _ in range(2))
    x = b.input(Tensor(tuple(shape)))

    chain = [b.choose(layers) for _ in range(b.choose(range(1, depth + 1)))]
    for layer in always:
        chain.insert(b.choose(range(len(chain) + 1)), layer)
    for layer in chain:
        b.values.append(x)
        y = layer(b, x)
        x = y if y and y.count_elements() <= max_elements else x
    outputs = [b.map("Identity", x).name]
    if b.flip() and b.flip():
        outputs.append(b.map("Neg", b.choose(b.values)).name)
    seed = b.choose(range(16))
    return without_unused(Program(b.ops, b.inputs, b.weights, outputs, seed))
