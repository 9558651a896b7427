"""Writes ResNet-18 as ONNX, so that the benchmark needs no PyTorch."""

from typing import Any

import onnx
from onnx import helper, numpy_helper

from .runners import Tensors

NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


def build_resnet18(weights: Tensors) -> onnx.ModelProto:
    """`weights` have the names that torchvision and timm give them."""
    nodes: list[onnx.NodeProto] = []

    def add(op: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        weight = f"{conv}.weight"
        pads = [weights[weight].shape[-1] // 2] * 4
        x = add("Conv", conv, x, weight, strides=[stride] * 2, pads=pads)
        return add("BatchNormalization", norm, x, *(f"{norm}.{p}" for p in NORM_PARTS))

    def add_block(x: str, name: str, stride: int) -> str:
        y = convolve(x, f"{name}.conv1", f"{name}.bn1", stride)
        y = convolve(add("Relu", f"{name}.act1", y), f"{name}.conv2", f"{name}.bn2", 1)
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return add("Relu", f"{name}.act2", add("Add", f"{name}.add", y, x))

    x = add("Relu", "act1", convolve("image", "conv1", "bn1", 2))
    x = add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in range(1, 5):
        x = add_block(x, f"layer{layer}.0", 1 if layer == 1 else 2)
        x = add_block(x, f"layer{layer}.1", 1)
    x = add("Flatten", "flatten", add("GlobalAveragePool", "global_pool", x))
    add("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    f32 = onnx.TensorProto.FLOAT
    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", f32, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", f32, ["batch", 1000])],
        [
            numpy_helper.from_array(v, name)
            for name, v in weights.items()
            if name in used
        ],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model_gen_version(graph, opset_imports=opsets)
