"""Public texts and photographs from Debian packages, in splits that share nothing."""

import itertools
import sys
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from tokenizers import Tokenizer

from .runners import Tensors

# Calibration and distillation take from `training`. Settings are chosen on `tuning`.
Split = Literal["training", "tuning", "test"]
Pixels = NDArray[np.float32]

FORTUNES = Path("/usr/share/games/fortunes")
WORDNET = Path("/usr/share/wordnet")

OPENCV = Path("/usr/share/doc/opencv-doc")
# The package's different photographs of scenes and things, by folder.
PHOTOGRAPHS = {
    "examples/data": """
        aero1.jpg aloeL.jpg apple.jpg baboon.jpg basketball1.png blox.jpg board.jpg
        box_in_scene.png building.jpg butterfly.jpg chicky_512.png ela_original.jpg
        fruits.jpg graf1.png home.jpg left.jpg left01.jpg leuvenA.jpg
        licenseplate_motion.jpg messi5.jpg orange.jpg rubberwhale1.png smarties.png
        squirrel_cls.jpg starry_night.jpg stuff.jpg sudoku.png""",
    "examples/text": " ".join(f"scenetext0{i}.jpg" for i in range(1, 7)),
    "examples/alphamat/input_images": "plant.jpg",
    "examples/hfs/data": "000.jpg",
    "opencv4/html": """
        Background_Subtraction_Tutorial_frame.jpg Harris_Detector_Original_Image.jpg
        astra_color.jpg boat.jpg bus_det.jpg cat_det.jpg corridor_fld.jpg
        fusion_mertens.jpg handSrc.jpg motion_original.jpg newspaper.jpg
        person_multi_det.jpg pexels_double_decker_bus.jpg retina_TreeHdr_retina.jpg
        space_shuttle.jpg studentsSample_input.jpg yolo.jpg""",
}
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def get_split(number: int) -> Split:
    """Of eight, two are for the test and one is for tuning."""
    return "test" if number % 4 == 0 else "tuning" if number % 8 == 1 else "training"


def read_all_texts() -> Iterator[str]:
    for index in sorted(FORTUNES.glob("*.dat")):
        if index.stem not in ("art", "ascii-art"):
            yield from index.with_suffix("").read_text("latin-1").split("\n%\n")
    for path in sorted(WORDNET.glob("data.*")):
        for line in path.read_text("latin-1").splitlines():
            yield line.partition(" | ")[2]


@cache
def read_texts(split: Split) -> list[str]:
    """Sayings and dictionary definitions, in an order that mixes them."""
    if not (FORTUNES.exists() and WORDNET.exists()):
        sys.exit("this needs the texts of Debian's fortunes and wordnet-base")
    texts = {" ".join(text.split()) for text in read_all_texts()}
    keyed = sorted((zlib.crc32(text.encode()), text) for text in texts if text)
    return [text for key, text in keyed if get_split(key) == split]


def draw_texts(
    tokenizer: Path, split: Split, count: int, lengths: range, limit: int
) -> list[list[int]]:
    """Up to `count` texts of one of the `lengths`, as at most `limit` tokens."""
    encoder = Tokenizer.from_file(str(tokenizer)).compile()
    texts = read_texts(split)
    found: list[list[int]] = []
    for first in range(0, len(texts), 1024):
        rows = encoder.encode_batch(
            texts[first : first + 1024],
            add_special_tokens=False,
            padding=None,
            truncation=None,
        )
        found += [ids[:limit] for row in rows if len(ids := list(row.ids)) in lengths]
        if len(found) >= count:
            break
    return found[:count]


def pad(rows: list[list[int]]) -> Tensors:
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    mask = np.zeros_like(ids)
    for index, row in enumerate(rows):
        ids[index, : len(row)], mask[index, : len(row)] = row, 1
    return {"input_ids": ids, "attention_mask": mask}


def read_photographs(split: Split, largest: int) -> list[Any]:
    from PIL import Image

    paths = [OPENCV / d / n for d, names in PHOTOGRAPHS.items() for n in names.split()]
    photographs = [
        Image.open(path).convert("RGB")
        for number, path in enumerate(paths)
        if get_split(number) == split
    ]
    for photograph in photographs:
        photograph.thumbnail((largest, largest))
    return photographs


def crop(photograph: Any, share: float, size: int, random: Generator) -> Pixels:
    """A square with that share of the shorter side, mirrored half of the time."""
    from PIL import Image

    side = min(photograph.size) * share
    x, y = (random.uniform(0, extent - side) for extent in photograph.size)
    box = (x, y, x + side, y + side)
    square = photograph.resize((size, size), Image.Resampling.BILINEAR, box)
    pixels = np.asarray(square, np.float32)[:, :: random.choice([1, -1])]
    return pixels.transpose(2, 0, 1) / np.float32(255)


def normalize(images: Pixels) -> Pixels:
    """In place, as an ImageNet model takes them."""
    images -= np.array(IMAGENET_MEAN, np.float32)[:, None, None]
    images /= np.array(IMAGENET_DEVIATION, np.float32)[:, None, None]
    return images


def draw_crops(split: Split, count: int, size: int, seed: int) -> Pixels:
    """Squares from the photographs of a split."""
    photographs = itertools.cycle(read_photographs(split, 4 * size))
    random = np.random.default_rng(seed)
    crops = np.empty((count, 3, size, size), np.float32)
    for image in crops:
        image[:] = crop(next(photographs), random.uniform(0.3, 1), size, random)
    return normalize(crops)


def distort(pixels: Pixels, random: Generator) -> Pixels:
    """Changes the orientation, hue, saturation, brightness and contrast."""
    if random.random() < 0.5:
        pixels = np.rot90(pixels, int(random.integers(4)), axes=(1, 2))
    if random.random() < 0.5:
        pixels = pixels[random.permutation(3)]
    grey, mean = pixels.mean(axis=0), pixels.mean()
    pixels = grey + (pixels - grey) * random.uniform(0.5, 1.8)
    pixels = mean + (pixels - mean) * random.uniform(0.7, 1.5)
    return np.asarray(np.clip(pixels + random.uniform(-0.15, 0.15), 0, 1), np.float32)


def draw_collages(split: Split, count: int, size: int) -> Pixels:
    """Distorted crops, half of them with an oval of another one pasted in. The few
    photographs alone are too alike to train on."""
    photographs = read_photographs(split, 4 * size)
    random = np.random.default_rng(1)

    def draw() -> Pixels:
        photograph = photographs[random.integers(len(photographs))]
        return distort(crop(photograph, 0.15 ** random.random(), size, random), random)

    y, x = np.indices((size, size)) / size
    collages = np.empty((count, 3, size, size), np.float32)
    for image in collages:
        image[:] = draw()
        if random.random() < 0.5:
            centre, radii = random.uniform(0.25, 0.75, 2), random.uniform(0.2, 0.5, 2)
            distance = np.hypot((x - centre[0]) / radii[0], (y - centre[1]) / radii[1])
            np.copyto(image, draw(), where=distance < 1)
    return normalize(collages)
