from ._transcript import Transcript

COMPILE_KEYWORDS: list[str]
TRAIN_KEYWORDS: list[str]

def compile(options: dict[str, object], transcript: Transcript, /) -> bool: ...
def train(options: dict[str, object], transcript: Transcript, /) -> bool: ...
