"""SpQR checkpoints in NumPy, sharing nothing with the compiler's reader."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Array = NDArray[Any]
Tensors = dict[str, Array]
Config = dict[str, Any]


@dataclass
class Layer:
    """The four arrays of a linear layer."""

    dense_weights: Array
    row_offsets: Array
    col_vals: Array
    in_perm: Array

    @staticmethod
    def take(tensors: Tensors, module: str) -> "Layer":
        return Layer(*(tensors[f"{module}.{field.name}"] for field in fields(Layer)))

    def decode_codes(self, rows: int, columns: int) -> Array:
        """The matrix as stored, without outliers."""
        words = self.dense_weights.view(np.uint64).reshape(rows // 16, -1, 16, 1)
        codes = (words >> np.arange(0, 54, 3, dtype=np.uint64) & 7).astype(np.float16)
        carried = (words[:, :, ::2, 0] >> 54).astype(np.uint8)
        halves = np.ascontiguousarray(carried).view(np.float16)[:, :, None, :]
        scale, zero = np.split(
            halves[..., :2] * (codes[..., :2] - halves[..., 2:]), 2, axis=-1
        )
        values: Array = scale * (codes[..., 2:] - zero)
        return values.swapaxes(1, 2).reshape(rows, columns)

    def decode_outliers(self, rows: int, columns: int) -> Array:
        counts = np.diff(self.row_offsets)
        row = np.repeat(np.arange(len(counts)), counts)
        if len(counts) != rows:
            row = 16 * row + np.arange(len(row)) % 16
        column, value = self.col_vals.view(np.uint16).reshape(-1, 2).T
        outliers = np.zeros((rows, columns), np.float16)
        np.add.at(outliers, (row, column), value.view(np.float16))
        return outliers

    def decode(self, rows: int, columns: int) -> Array:
        stored = self.decode_codes(rows, columns)
        outliers = self.decode_outliers(rows, columns)
        stored = np.where(outliers != 0, stored + outliers, stored)
        if self.in_perm.size:
            return stored[:, np.argsort(self.in_perm.view(np.uint16))]
        return stored


def pack(
    codes: Array,
    scale_codes: Array,
    zero_codes: Array,
    statistics: Array,
    outliers: Array,
    order: Array,
) -> Layer:
    """`statistics` has (a_s, a_z, b_s, b_z) for each tile."""
    rows = len(codes)
    groups = codes.reshape(rows, -1, 16)
    parts = np.dstack([scale_codes, zero_codes, groups]).astype(np.uint64)
    words = (parts << np.arange(0, 54, 3, dtype=np.uint64)).sum(axis=-1)
    words = words.reshape(rows // 16, 16, -1).swapaxes(1, 2)
    carried = statistics.astype(np.float16).view(np.uint8).repeat(2, axis=-1)
    words = words | carried.astype(np.uint64) << 54

    row, column = np.nonzero(outliers)
    values = outliers[row, column].astype(np.float16).view(np.uint16)
    return Layer(
        words.ravel().view(np.int64),
        np.searchsorted(row, np.arange(rows + 1)).astype(np.int32),
        np.column_stack([column.astype(np.uint16), values]).ravel().view(np.int32),
        order.astype(np.uint16).view(np.int32),
    )


def draw_layer(
    rows: int,
    columns: int,
    random: np.random.Generator,
    share: float = 0.01,
    permute: bool = True,
) -> Layer:
    """Random codes, with statistics like those of a trained layer."""

    def draw_codes(width: int) -> Array:
        return random.integers(8, size=(rows, width), dtype=np.uint8)

    low, high = [5e-4, 0.2, -9, -9], [2e-3, 0.4, -5, -7]
    outliers = np.zeros(rows * columns, np.float16)
    places = random.integers(outliers.size, size=int(share * outliers.size))
    outliers[places] = 0.1 * random.standard_normal(len(places))
    return pack(
        draw_codes(columns),
        draw_codes(columns // 16),
        draw_codes(columns // 16),
        random.uniform(low, high, (rows // 16, columns // 16, 4)),
        outliers.reshape(rows, columns),
        random.permutation(columns) if permute else np.arange(0),
    )


def interleave(layer: Layer) -> Layer:
    """The same layer with its outliers as PTCSR."""
    rows = np.split(layer.col_vals, layer.row_offsets[1:-1])
    bands = []
    for first in range(0, len(rows), 16):
        band = np.zeros((max(map(len, rows[first : first + 16])), 16), np.int32)
        for index, row in enumerate(rows[first : first + 16]):
            band[: len(row), index] = row
        bands.append(band.ravel())
    offsets = np.cumsum([0, *map(len, bands)], dtype=np.int32)
    return Layer(layer.dense_weights, offsets, np.concatenate(bands), layer.in_perm)


def describe(
    layers: dict[str, Layer],
    others: Tensors | None = None,
    excluded: list[str] | None = None,
) -> tuple[Tensors, Config]:
    """The tensors and the configuration of a checkpoint."""
    tensors = {
        f"{module}.{name}": array
        for module, layer in layers.items()
        for name, array in vars(layer).items()
    }
    section = {
        "quant_method": "spqr",
        "modules_to_not_convert": excluded,
        "shapes": {f"{name}.shape": len(array) for name, array in tensors.items()},
    }
    return tensors | (others or {}), {"quantization_config": section}


def save(folder: Path, tensors: Tensors, config: Config, shards: int = 1) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(tensors, folder / "model.safetensors")
        return folder
    files = {name: f"{i % shards}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({k: v for k, v in tensors.items() if files[k] == file}, folder / file)
    index = json.dumps({"weight_map": files})
    (folder / "model.safetensors.index.json").write_text(index)
    return folder


def load(folder: Path) -> tuple[Tensors, Config]:
    config = json.loads((folder / "config.json").read_text())
    return load_file(folder / "model.safetensors"), config
