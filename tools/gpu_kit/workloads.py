"""What the kit measures."""

from dataclasses import dataclass

# Features and depth. Llama is Llama-3-8B, with Q, K and V, and gate and up, fused.
BERT = ((2304, 768), (768, 768), (3072, 768), (768, 3072))
LLAMA = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))
SOME = ((3072, 768), (4096, 4096), (4096, 14336))

TINY_SHAPES = ((80, 256),)
TINY_TOKENS = (3, 136)


@dataclass(frozen=True)
class Format:
    name: str
    # The flags of kit-compile that describe the operands and the weight.
    flags: tuple[str, ...]
    # The type in which cuBLAS and cuSPARSELt compute the same layer.
    peer: str
    shapes: tuple[tuple[int, int], ...]
    tokens: tuple[int, ...]
    # Whether the goals rest on it, so that it is measured first.
    headline: bool = False


FORMATS = (
    Format(
        "f16",
        ("--operands=f16", "--sparse"),
        "f16",
        BERT + LLAMA,
        (1, 16, 32, 64, 512, 2048, 4096),
        headline=True,
    ),
    Format(
        "int4",
        ("--operands=f16", "--sparse", "--group=128", "--symmetric"),
        "f16",
        LLAMA,
        (1, 16, 32, 64),
        headline=True,
    ),
    Format("spqr", ("--operands=f16", "--spqr"), "f16", LLAMA[2:], (1, 16)),
    Format("bf16", ("--operands=bf16", "--sparse"), "bf16", SOME, (16, 4096)),
    Format("fp8", ("--operands=fp8", "--sparse"), "fp8", SOME, (16, 4096)),
    Format("int8", ("--operands=int8", "--sparse"), "int8", SOME, (32, 4096)),
)
