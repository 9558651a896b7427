"""ONNX's reference evaluator, mended where it departs from the specification."""

from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_max_pool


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


def make_evaluator(model: onnx.ModelProto) -> ReferenceEvaluator:
    return ReferenceEvaluator(model, new_ops=[MaxPool])
