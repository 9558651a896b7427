"""Calls the PTX emulator through the CUDA driver API."""

from conftest import BUILD
from gpu_kit.driver import open_driver

EMULATOR = BUILD / "lib" / "libSparseOptEmulator.so"


def open_emulator():
    return open_driver(EMULATOR)
