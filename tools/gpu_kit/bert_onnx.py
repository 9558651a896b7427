"""Writes the kit's BERT as an ONNX model in f16."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .bert import EPSILON, Bert
from .driver import Array


class Graph:
    def __init__(self, bert: Bert) -> None:
        self.bert, self.weights = bert, bert.draw_weights()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, array: Array, name: str = "constant") -> str:
        name = f"{name}.{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, name: str) -> str:
        return self.constant(self.weights[name], name)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        result = f"result.{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [result], **attributes))
        return result

    def linear(self, x: str, name: str) -> str:
        product = self.add("MatMul", x, self.constant(self.weights[name].T, name))
        return self.add("Add", product, self.weight(f"{name}.bias"))

    def normalize(self, x: str, residual: str, name: str) -> str:
        affine = self.weight(name), self.weight(f"{name}.bias")
        x = self.add("Add", x, residual)
        return self.add("LayerNormalization", x, *affine, epsilon=EPSILON)

    def attend(self, x: str) -> str:
        bert, depth = self.bert, self.bert.width // self.bert.heads

        def reshape(x: str, *sizes: int) -> str:
            shape = np.array([bert.batch, bert.length, *sizes], np.int64)
            return self.add("Reshape", x, self.constant(shape))

        def split(name: str, *order: int) -> str:
            heads = reshape(self.linear(x, name), bert.heads, depth)
            return self.add("Transpose", heads, perm=order)

        scores = self.add(
            "MatMul", split("query", 0, 2, 1, 3), split("key", 0, 2, 3, 1)
        )
        scale = self.constant(np.array(1 / math.sqrt(depth), np.float16))
        shares = self.add("Softmax", self.add("Mul", scores, scale))
        mixed = self.add("MatMul", shares, split("value", 0, 2, 1, 3))
        return reshape(self.add("Transpose", mixed, perm=[0, 2, 1, 3]), bert.width)


def write_onnx(bert: Bert, path: Path) -> None:
    g = Graph(bert)
    words = g.add("Gather", g.weight("words"), "tokens")
    x = g.normalize(words, g.weight("positions"), "embedded")
    for _ in range(bert.layers):
        x = g.normalize(g.linear(g.attend(x), "output"), x, "attended")
        x = g.normalize(g.linear(g.add("Gelu", g.linear(x, "up")), "down"), x, "fed")
    g.nodes[-1].output[0] = "states"

    port, shape = helper.make_tensor_value_info, [bert.batch, bert.length]
    tokens = port("tokens", onnx.TensorProto.INT64, shape)
    states = port("states", onnx.TensorProto.FLOAT16, [*shape, bert.width])
    graph = helper.make_graph(g.nodes, "bert", [tokens], [states], g.constants)
    opsets = [helper.make_opsetid("", 20)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
