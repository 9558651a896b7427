"""Writes Fashion-MNIST as safetensors, and an untrained MLP and CNN as ONNX."""

import argparse
import gzip
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

SOURCE = Path("/usr/share/datasets/fashion-mnist")


def write_samples(prefix: str, path: Path) -> None:
    def read(name: str, header_bytes: int) -> np.typing.NDArray[np.uint8]:
        data = gzip.decompress((SOURCE / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28) / np.float32(255)
    save_file({"image": images, "labels": read("labels-idx1", 8)}, path)


class Network:
    """Chains layers from `image` to `logits`."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.graph = helper.make_graph([], "network", [], [])
        self.last = "image"

    def add(self, op: str, *weights: str, **attributes: Any) -> None:
        result = f"{op}{len(self.graph.node)}"
        node = helper.make_node(op, [self.last, *weights], [result], **attributes)
        self.graph.node.append(node)
        self.last = result

    def add_weighted(self, op: str, name: str, *shape: int, **attributes: Any) -> None:
        scale = math.sqrt(2 / math.prod(shape[1:]))
        values = {
            f"{name}.weight": self.random.standard_normal(shape, np.float32) * scale,
            f"{name}.bias": np.zeros(shape[0], np.float32),
        }
        for key, value in values.items():
            self.graph.initializer.append(numpy_helper.from_array(value, key))
        self.add(op, *values, **attributes)

    def save_classifier(self, widths: list[int], path: Path) -> None:
        self.add("Flatten")
        for index in range(1, len(widths)):
            if index > 1:
                self.add("Relu")
            shape = widths[index], widths[index - 1]
            self.add_weighted("Gemm", f"fc{index}", *shape, transB=1)
        self.graph.node[-1].output[0] = "logits"
        describe, f32 = helper.make_tensor_value_info, onnx.TensorProto.FLOAT
        self.graph.input.append(describe("image", f32, ["batch", 1, 28, 28]))
        self.graph.output.append(describe("logits", f32, ["batch", widths[-1]]))
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model_gen_version(self.graph, opset_imports=opsets), path)


def prepare(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_samples("train", folder / "train.safetensors")
    write_samples("t10k", folder / "test.safetensors")
    Network().save_classifier([784, 256, 128, 10], folder / "mlp.onnx")

    cnn = Network()
    for name, shape in {"conv1": (16, 1, 4, 4), "conv2": (32, 16, 4, 4)}.items():
        cnn.add_weighted("Conv", name, *shape, strides=[2, 2], pads=[1] * 4)
        cnn.add("Relu")
    cnn.save_classifier([32 * 7 * 7, 64, 10], folder / "cnn.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="./dev fashion-mnist", description=__doc__)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    if not SOURCE.exists():
        sys.exit(f"{SOURCE} is missing; install Debian's dataset-fashion-mnist")
    prepare(options.folder)
