"""Files, read and written with no more than NumPy."""

import hashlib
import itertools
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .driver import Array


def read_header(data: bytes) -> tuple[dict[str, Any], int]:
    """The tensors of a safetensors file, and where its data start."""
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return header, start


def write_integers(path: Path, name: str, array: Array) -> None:
    entry = {"dtype": "I64", "shape": array.shape, "data_offsets": [0, array.nbytes]}
    header = json.dumps({name: entry}).encode().ljust(256)
    path.write_bytes(len(header).to_bytes(8, "little") + header + array.tobytes())


def read_halves(path: Path, name: str) -> Array:
    data = path.read_bytes()
    header, start = read_header(data)
    begin, end = (start + offset for offset in header[name]["data_offsets"])
    return np.frombuffer(data[begin:end], np.float16).reshape(header[name]["shape"])


def archive(folder: Path, path: Path, chunk_bytes: int = 1 << 20) -> None:
    """Compresses a compiled model, and stores equal chunks of its tensors once."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as output:
        files: dict[str, list[str]] = {}
        for file in sorted(folder.iterdir()):
            data = file.read_bytes()
            cuts = {0, len(data)}
            if file.suffix == ".safetensors":
                header, start = read_header(data)
                for begin, end in (t["data_offsets"] for t in header.values()):
                    cuts.update(range(start + begin, start + end, chunk_bytes))
            for begin, end in itertools.pairwise(sorted(cuts)):
                key = hashlib.sha256(data[begin:end]).hexdigest()
                if key not in output.NameToInfo:
                    output.writestr(key, data[begin:end])
                files.setdefault(file.name, []).append(key)
        output.writestr("files.json", json.dumps(files))


def extract(path: Path, folder: Path) -> Path:
    folder.mkdir()
    with zipfile.ZipFile(path) as source:
        for name, keys in json.loads(source.read("files.json")).items():
            with (folder / name).open("wb") as file:
                file.writelines(map(source.read, keys))
    return folder
