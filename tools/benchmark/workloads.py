"""The models that the benchmark times, and their inputs."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from .layers import DenseLinear, Linear
from .networks import Network, list_networks
from .quantized import Int4Linear, Int8Linear
from .spqr import SpQRLinear

MINILM = "Xenova/all-MiniLM-L6-v2"


# Tokens, outputs and inputs.
REAL_LAYERS = {
    "minilm-attention": (128, 384, 384),
    "minilm-up": (128, 1536, 384),
    "minilm-down": (128, 384, 1536),
    "bert-up": (96, 3072, 768),
    "bert-down": (96, 768, 3072),
    "llama-prefill": (384, 4096, 4096),
    "llama-decode": (1, 14336, 4096),
    "llama-batch": (8, 4096, 4096),
    "bert-short": (4, 3072, 768),
}


def fetch(repository: str, file: str) -> Path:
    try:
        return Path(hf_hub_download(repository, file))
    except OSError as error:
        sys.exit(f"cannot fetch {file} of {repository} from Hugging Face: {error}")


def fetch_minilm(file: str) -> Path:
    return fetch(MINILM, file)


Workload = Network | Linear


def list_workloads(seed: int, num_random: int) -> Iterator[Workload]:
    yield from list_networks()
    yield from (Linear(label, *shape) for label, shape in REAL_LAYERS.items())
    yield DenseLinear("llama-decode", *REAL_LAYERS["llama-decode"])
    yield from (Int8Linear(label, *shape) for label, shape in REAL_LAYERS.items())
    yield Int8Linear("bert-up", *REAL_LAYERS["bert-up"], signed_peer=True)
    for label in ("bert-up", "llama-decode"):
        yield Int4Linear(label, *REAL_LAYERS[label])
    yield SpQRLinear("llama-decode", *REAL_LAYERS["llama-decode"])
    yield SpQRLinear("llama-prefill", 128, 4096, 4096)

    random = np.random.default_rng(seed)

    def draw(low: int, high: int) -> int:
        return round(math.exp(random.uniform(math.log(low), math.log(high))))

    for _ in range(num_random):
        yield Linear("random", draw(1, 512), draw(384, 4096), 4 * draw(96, 1024))
