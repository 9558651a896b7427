"""Builds ONNX models from Python expressions."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def data_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """`graph.Add(x, 1.0)` adds a node and gives the name of its output.

    An operand that is not a name becomes an initialiser, of type float32 or
    int64 unless it is NumPy's.
    """

    def __init__(self, opset=18):
        self.opset = opset
        self.nodes, self.inputs, self.outputs, self.weights = [], {}, [], {}

    def input(self, name, shape, dtype=np.float32):
        self.inputs[name] = (np.dtype(dtype), shape)
        return name

    def weight(self, name, value):
        array = np.asarray(value)
        if array.dtype == np.float64 and not hasattr(value, "dtype"):
            array = array.astype(np.float32)
        self.weights[name] = array
        return name

    def output(self, *names):
        self.outputs += names
        return self

    def __getattr__(self, op):
        def add(*operands, outputs=1, name=None, **attributes):
            inputs = [
                x if isinstance(x, str) else self.weight(f"c{len(self.weights)}", x)
                for x in operands
            ]
            results = [f"{op}{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(op, inputs, results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def size(self, tensor, axis):
        """A dimension as a one-element tensor, as exporters compute it."""
        return self.Gather(self.Shape(tensor), [axis])

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, data_type(dtype), shape)
            for name, (dtype, shape) in self.inputs.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        weights = [numpy_helper.from_array(v, k) for k, v in self.weights.items()]
        graph = helper.make_graph(self.nodes, "graph", inputs, outputs, weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def save(self, folder, **options):
        path = folder / "model.onnx"
        onnx.save(self.model(), path, **options)
        return path
