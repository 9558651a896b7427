"""Hunts miscompiles: draws programs, runs passes on them, and checks the results."""

from .case import Case, Pipeline
from .program import Block, InvalidProgramError, Op, Program, Size, Tensor
from .scan import Ignore, Scan, ScanError, Summary
from .tools import MiscompileError
from .variants import cast, pruned, quantized

__all__ = [
    "Block",
    "Case",
    "Ignore",
    "InvalidProgramError",
    "MiscompileError",
    "Op",
    "Pipeline",
    "Program",
    "Scan",
    "ScanError",
    "Size",
    "Summary",
    "Tensor",
    "cast",
    "pruned",
    "quantized",
]
