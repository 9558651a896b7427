"""ONNX's reference evaluator, mended where it is wrong or too coarse."""

from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_layer_normalization, op_max_pool


class MaxPool(op_max_pool.MaxPool):
    """Upstream's misplaces the padding when all strides are 1."""

    op_domain = ""

    def _run(self, x: np.ndarray, **given: Any) -> Any:  # type: ignore[override]
        kernel, pads = given["kernel_shape"], given["pads"]
        steps = [*(given["strides"] or []), *(given["dilations"] or [])]
        if not pads or set(steps) - {1} or len(self.output) > 1:
            return super()._run(x, **given)  # type: ignore[no-untyped-call]
        rank = len(kernel)
        widths = [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]
        padded = np.pad(x, widths, constant_values=-np.inf)
        windows = sliding_window_view(padded, kernel, tuple(range(2, x.ndim)))
        return (windows.max(tuple(range(-rank, 0))),)


class LayerNormalization(op_layer_normalization.LayerNormalization):
    """Upstream's computes in `f32`, which leaves finite differences only noise."""

    op_domain = ""

    def _run(self, x: np.ndarray, *affine: Any, **given: Any) -> Any:  # type: ignore[override]
        if x.dtype != np.float64 or len(self.output) > 1:
            return super()._run(x, *affine, **given)  # type: ignore[no-untyped-call]
        axes = tuple(range(given["axis"] % x.ndim, x.ndim))
        deviation = np.sqrt(x.var(axes, keepdims=True) + given["epsilon"])
        scale, *bias = affine
        return ((x - x.mean(axes, keepdims=True)) / deviation * scale + sum(bias),)


def make_evaluator(model: onnx.ModelProto) -> ReferenceEvaluator:
    return ReferenceEvaluator(model, new_ops=[LayerNormalization, MaxPool])
