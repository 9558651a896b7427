"""Makes trained networks sparse, quantised and faster.

model = sparse_opt.compile("model.onnx", prune="2:4")
outputs = model(x=x)
"""

from ._driver import compile, train
from ._model import Layer, Model, Report, load
from ._options import CompileOptions, TrainOptions
from ._runtime import VERSION, Error
from ._torch import update_state_dict

__version__ = VERSION
__all__ = [
    "CompileOptions",
    "Error",
    "Layer",
    "Model",
    "Report",
    "TrainOptions",
    "compile",
    "load",
    "train",
    "update_state_dict",
]
