"""Writes PyTorch models as torch-mlir's linalg, each with a sample to check.

For each model NAME: NAME.mlir, and NAME.npz with `input`, `output` and `pruned`,
which is the output once the layers are pruned to 2:4 by magnitude.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.ao.quantization.fx import _decomposed  # noqa: F401  Defines the Q/DQ ops.
from torch.nn import functional
from torch_mlir import fx

QDQ = torch.ops.quantized_decomposed


def mlp():
    layers = [nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 48), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(48, 10)), torch.randn(5, 32)


def cnn():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 16, 3, padding=1, groups=16),
        nn.Conv2d(16, 32, 3, stride=2, groups=2),
        nn.ReLU6(),
        nn.Conv2d(32, 24, 1, bias=False),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(24, 10),
    )
    model[1].running_mean.normal_()
    model[1].running_var.uniform_(0.5, 2)
    return model, torch.randn(2, 3, 16, 16)


class Block(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, fused):
        super().__init__()
        self.fused = fused
        self.norms = nn.ModuleList(nn.LayerNorm(64) for _ in range(2))
        self.qkv, self.out = nn.Linear(64, 192), nn.Linear(64, 64)
        self.mlp = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))
        for parameter in self.norms.parameters():
            parameter.data.normal_()

    def forward(self, x):
        heads = self.qkv(self.norms[0](x)).unflatten(-1, (3, 4, 16))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            mixed = (q @ k.transpose(-1, -2) / 4).softmax(-1) @ v
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class Quantized(nn.Module):
    """Two layers as PyTorch's quantiser leaves them."""

    def __init__(self):
        super().__init__()
        for name, shape in {"first": (48, 32), "second": (16, 48)}.items():
            codes = torch.randint(-127, 128, shape, dtype=torch.int8)
            self.register_buffer(name, codes)
        self.register_buffer("scales", torch.rand(48) / 500 + 1e-3)
        self.register_buffer("zeros", torch.zeros(48, dtype=torch.int64))

    def forward(self, x):
        def round_trip(x, *grid):
            return QDQ.dequantize_per_tensor(QDQ.quantize_per_tensor(x, *grid), *grid)

        signed = (-128, 127, torch.int8)
        w = QDQ.dequantize_per_channel(self.first, self.scales, self.zeros, 0, *signed)
        x = functional.linear(round_trip(x, 0.03, 3, *signed), w).relu()
        w = QDQ.dequantize_per_tensor(self.second, 0.002, 0, *signed)
        return functional.linear(round_trip(x, 0.02, 130, 0, 255, torch.uint8), w)


MODELS = {
    "mlp": mlp,
    "cnn": cnn,
    "block": lambda: (Block(fused=False), torch.randn(2, 12, 64)),
    "causal": lambda: (Block(fused=True), torch.randn(2, 12, 64)),
    "dynamic": lambda: (Block(fused=False), torch.randn(3, 12, 64)),
    "quantized": lambda: (Quantized(), torch.randn(5, 32)),
}


def prune(weight):
    groups = weight.movedim(1, -1).unflatten(-1, (-1, 4))
    order = groups.abs().argsort(dim=-1, stable=True)
    groups = groups.scatter(-1, order[..., :2], 0)
    return groups.flatten(-2).movedim(-1, 1).contiguous()


@torch.no_grad()
def export(name, folder):
    torch.manual_seed(0)
    model, x = MODELS[name]()
    shapes = [{0: torch.export.Dim("batch")}] if name == "dynamic" else None
    module = fx.export_and_import(
        model.eval(), x, output_type="linalg-on-tensors", dynamic_shapes=shapes
    )
    (folder / f"{name}.mlir").write_text(str(module))
    output = model(x)
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.weight.shape[1] >= 4:
            layer.weight.copy_(prune(layer.weight))
    if isinstance(model, Quantized):
        model.first, model.second = prune(model.first), prune(model.second)
    np.savez(folder / name, input=x, output=output, pruned=model(x))


if __name__ == "__main__":
    for name in sys.argv[2:] or MODELS:
        export(name, Path(sys.argv[1]))
