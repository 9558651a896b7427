"""Takes a module from PyTorch, and hands its weights back. PyTorch is optional."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._options import StrPath
from ._runtime import Error, read_torch_tensors

if TYPE_CHECKING:
    import torch

MASK_SUFFIX = ".asp_mask"


def update_state_dict(
    state_dict: Mapping[str, torch.Tensor], weights: StrPath
) -> dict[str, torch.Tensor]:
    """Copies the file that `export_weights` wrote into the tensors of `state_dict`.

    A module shares those with its `state_dict()`, so it changes too. Where
    `torch.nn.utils.prune` has split a weight `W`, both `W_orig` and `W_mask` are
    filled. Returns the boolean mask of each pruned weight, by the weight's name.
    """
    import torch

    tensors = read_torch_tensors(weights)
    masks = {
        name.removesuffix(MASK_SUFFIX): tensors.pop(name)
        for name in list(tensors)
        if name.endswith(MASK_SUFFIX)
    }
    updates = {}
    for name, tensor in tensors.items():
        if name in state_dict:
            updates[name] = tensor
        elif f"{name}_orig" in state_dict:
            updates[f"{name}_orig"] = tensor
            updates[f"{name}_mask"] = masks.get(name, torch.ones_like(tensor))
        elif name in masks:
            raise Error(f"the state_dict lacks the pruned weight '{name}'")
    if not updates:
        raise Error(f"the state_dict has none of the tensors in {weights}")
    for name, tensor in updates.items():
        if state_dict[name].shape != tensor.shape:
            shapes = f"{list(state_dict[name].shape)}, not {list(tensor.shape)}"
            raise Error(f"'{name}' of the state_dict has the shape {shapes}")

    with torch.no_grad():
        for name, tensor in updates.items():
            state_dict[name].copy_(tensor)
    return masks


def export_module(module: Any, example: Any, dynamic_shapes: Any, folder: Path) -> Path:
    """Writes the module as ONNX, with the names of its arguments and weights."""
    if not hasattr(module, "named_parameters"):
        kind = type(module).__name__
        raise TypeError(f"the model must be a path or a torch.nn.Module, not {kind}")
    if example is None:
        raise TypeError("a torch.nn.Module needs an example of its arguments")
    if not find_spec("onnxscript"):
        raise Error("PyTorch needs onnxscript to export: pip install onnxscript")
    import torch

    arguments = _name_arguments(module, example)
    inputs = {k: v for k, v in arguments.items() if isinstance(v, torch.Tensor)}
    axes: dict[str, list[str]] = {}
    if dynamic_shapes is None:
        axes = _name_axes(inputs)
        # PyTorch takes a size of one to be fixed.
        for name, names in axes.items():
            for axis in range(len(names)):
                if inputs[name].shape[axis] == 1:
                    inputs[name] = inputs[name].repeat_interleave(2, axis)
        arguments |= inputs
        auto = torch.export.Dim.AUTO
        dynamic_shapes = {
            name: dict.fromkeys(range(len(axes[name])), auto) if name in axes else None
            for name in arguments
        }

    with _evaluating(module), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", module=r"torch\.onnx")
        # Its optimiser would fold transposes and batch norms into nameless weights.
        program = torch.onnx.export(
            module,
            kwargs=arguments,
            input_names=list(inputs),
            output_names=_name_outputs(module(**arguments)),
            dynamic_shapes=dynamic_shapes or None,
            optimize=False,
            verbose=False,
        )
    assert program
    _fold_constants(program.model)
    for value in program.model.graph.inputs:
        value.shape = value.shape.copy()
        for axis, name in enumerate(axes.get(value.name, ())):
            if not isinstance(value.shape[axis], int):
                value.shape[axis] = name
    path = folder / "model.onnx"
    program.save(path, external_data=True)
    return path


def _fold_constants(model: Any) -> None:
    """Simplifies all but the weights. That turns ONNX's sequences into tensors."""
    from onnxscript import optimizer

    weights = set(model.graph.initializers.values())
    optimizer.fold_constants(
        model,
        onnx_shape_inference=True,
        should_fold=lambda node: None if weights.isdisjoint(node.inputs) else False,
    )
    optimizer.remove_unused_nodes(model)


def _name_arguments(module: torch.nn.Module, example: Any) -> dict[str, Any]:
    import numpy
    import torch

    if not isinstance(example, Mapping):
        values = example if isinstance(example, tuple | list) else (example,)
        example = inspect.signature(module.forward).bind(*values).arguments
    return {
        name: torch.tensor(value) if isinstance(value, numpy.ndarray) else value
        for name, value in example.items()
    }


def _name_axes(inputs: Mapping[str, torch.Tensor]) -> dict[str, list[str]]:
    """Names the leading axes that may vary. Those of one size vary together."""
    symbols: dict[tuple[str, int], str] = {}

    def get_symbol(role: str, size: int) -> str:
        earlier = sum(role == other for other, _ in symbols)
        return symbols.setdefault((role, size), f"{role}{earlier or ''}")

    return {
        name: [
            get_symbol(role, size)
            for role, size in zip(
                ["batch"] if tensor.is_floating_point() else ["batch", "sequence"],
                tensor.shape,
                strict=False,
            )
        ]
        for name, tensor in inputs.items()
    }


def _name_outputs(result: Any, name: str = "") -> list[str]:
    """A tensor is `output`. Those in containers are named by key or position."""
    import torch

    if result is None:
        return []
    if isinstance(result, torch.Tensor):
        return [name or "output"]
    if isinstance(result, Mapping):
        parts = {f"{name}_{k}" if name else str(k): v for k, v in result.items()}
    elif isinstance(result, tuple | list):
        parts = {f"{name or 'output'}_{i}": v for i, v in enumerate(result)}
    else:
        raise Error(
            f"the module returns a {type(result).__name__} as '{name or 'output'}', "
            "but a model can only return tensors. For a Hugging Face decoder, add "
            "use_cache=False to the example"
        )
    return [each for key, part in parts.items() for each in _name_outputs(part, key)]


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode
