from collections.abc import Callable

COMPILE_KEYWORDS: list[str]
TRAIN_KEYWORDS: list[str]

def compile(
    options: dict[str, object], log: Callable[[bytes], object], /
) -> tuple[bool, bytes]: ...
def train(
    options: dict[str, object], log: Callable[[bytes], object], /
) -> tuple[bool, bytes]: ...
