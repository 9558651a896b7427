"""A declarative description of a program, which builds an ONNX model."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from .reference import make_evaluator

Array = NDArray[Any]
Arrays = dict[str, Array]
Generator = Callable[[np.random.Generator, tuple[int, ...]], Array]

OPSET, IR_VERSION = 21, 10


class InvalidProgramError(Exception):
    """The program breaks ONNX's rules, or has no result to compare with."""


@dataclass(frozen=True)
class Size:
    """A dimension that is run at three sizes. It is static if they agree."""

    name: str
    min: int
    opt: int
    max: int


Shape = tuple[int | Size, ...]


def normal(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return random.standard_normal(shape)


@dataclass(frozen=True)
class Tensor:
    """An input or a weight, whose elements come from `generator`.

    A ragged input has `offsets`. Its sequences lie end to end along a new first
    dimension, and the offsets become the input `NAME.offsets`.
    """

    shape: Shape
    dtype: DTypeLike = np.float32
    generator: Generator = normal
    offsets: Sequence[int] | None = None

    @staticmethod
    def of(value: Array) -> "Tensor":
        return Tensor(value.shape, value.dtype, lambda random, shape: value)


@dataclass(frozen=True)
class Op:
    """An ONNX operator. An attribute may be a `Block` or an array."""

    type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def build(self) -> onnx.NodeProto:
        def convert(name: str, value: Any) -> Any:
            if isinstance(value, Block):
                return value.build(f"{self.outputs[0]}.{name}")
            is_array = isinstance(value, np.ndarray)
            return numpy_helper.from_array(value) if is_array else value

        attributes = {k: convert(k, v) for k, v in self.attributes.items()}
        name = f"{self.type}.{self.outputs[0]}"
        return helper.make_node(
            self.type, self.inputs, self.outputs, name, **attributes
        )


@dataclass(frozen=True)
class Block:
    """The body of an `If` or a `Loop`, which sees the names around it.

    A loop's outputs beyond its condition and carried values are stacked, one
    from each iteration.
    """

    inputs: Sequence[str]
    ops: Sequence[Op]
    outputs: Sequence[str]

    def build(self, name: str) -> onnx.GraphProto:
        inputs, outputs = (
            [onnx.ValueInfoProto(name=each) for each in names]
            for names in (self.inputs, self.outputs)
        )
        return helper.make_graph([op.build() for op in self.ops], name, inputs, outputs)


def walk(ops: Sequence[Op]) -> Iterator[Op]:
    """The ops, and those of their blocks."""
    for op in ops:
        yield op
        for value in op.attributes.values():
            if isinstance(value, Block):
                yield from walk(value.ops)


def map_ops(ops: Sequence[Op], rewrite: Callable[[Op], Sequence[Op]]) -> list[Op]:
    """Replaces each op, in blocks too, by what `rewrite` gives."""

    def descend(value: Any) -> Any:
        if not isinstance(value, Block):
            return value
        return replace(value, ops=map_ops(value.ops, rewrite))

    return [
        result
        for op in ops
        for result in rewrite(
            replace(op, attributes={k: descend(v) for k, v in op.attributes.items()})
        )
    ]


@dataclass(frozen=True)
class Program:
    """Ops in order. The types of their outputs are inferred."""

    ops: Sequence[Op]
    inputs: Mapping[str, Tensor]
    weights: Mapping[str, Tensor]
    outputs: Sequence[str]
    seed: int = 0

    def generate(self, name: str, tensor: Tensor, profile: str = "opt") -> Array:
        shape = tuple(
            getattr(size, profile) if isinstance(size, Size) else size
            for size in tensor.shape
        )
        if tensor.offsets is not None:
            shape = (tensor.offsets[-1], *shape)
        random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        return np.array(tensor.generator(random, shape), tensor.dtype, order="C")

    def weight(self, name: str) -> Array:
        return self.generate(name, self.weights[name])

    def feeds(self) -> list[Arrays]:
        """Inputs at the smallest, usual and largest sizes, as far as those differ."""
        distinct: dict[object, Arrays] = {}
        for profile in ("min", "opt", "max"):
            feed = {}
            for name, tensor in self.inputs.items():
                feed[name] = self.generate(name, tensor, profile)
                if tensor.offsets is not None:
                    feed[f"{name}.offsets"] = np.array(tensor.offsets, np.int64)
            distinct[tuple(array.shape for array in feed.values())] = feed
        return list(distinct.values())

    def describe_inputs(self) -> Iterator[onnx.ValueInfoProto]:
        def dimension(size: int | Size) -> int | str:
            if not isinstance(size, Size):
                return size
            return size.opt if size.min == size.opt == size.max else size.name

        for name, tensor in self.inputs.items():
            shape = [dimension(size) for size in tensor.shape]
            element = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
            if tensor.offsets is not None:
                shape.insert(0, f"{name}.rows")
            yield helper.make_tensor_value_info(name, element, shape)
            if tensor.offsets is not None:
                yield helper.make_tensor_value_info(
                    f"{name}.offsets", onnx.TensorProto.INT64, [len(tensor.offsets)]
                )

    def build(self) -> onnx.ModelProto:
        """The model, which has passed ONNX's checks of types and attributes."""
        graph = helper.make_graph(
            [op.build() for op in self.ops],
            "program",
            list(self.describe_inputs()),
            [onnx.ValueInfoProto(name=name) for name in self.outputs],
            [numpy_helper.from_array(self.weight(w), w) for w in sorted(self.weights)],
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
        )
        try:
            model = onnx.shape_inference.infer_shapes(
                model, check_type=True, strict_mode=True
            )
            # Inference gives up on the rank of what a loop carries.
            if any(
                not o.type.tensor_type.HasField("shape") for o in model.graph.output
            ):
                self.declare_ranks(model)
            onnx.checker.check_model(model)
        except (
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ) as error:
            raise InvalidProgramError(str(error)) from error
        return model

    def declare_ranks(self, model: onnx.ModelProto) -> None:
        (results,) = evaluate(model, self.feeds()[:1])
        for output in model.graph.output:
            value = results[output.name]
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            shape = [None] * value.ndim
            output.type.CopyFrom(helper.make_tensor_type_proto(element, shape))


def evaluate(model: onnx.ModelProto, feeds: Sequence[Arrays]) -> list[Arrays]:
    """The outputs for each feed, by ONNX's reference evaluator."""
    evaluator = make_evaluator(model)
    names = [output.name for output in model.graph.output]
    with np.errstate(all="ignore"):
        return [
            dict(zip(names, map(np.asarray, evaluator.run(None, feed)), strict=True))
            for feed in feeds
        ]
