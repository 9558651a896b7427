"""Calls the CUDA driver API, in NVIDIA's library or the emulator."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Handle = ctypes.c_void_p


class DriverError(Exception):
    pass


class Driver:
    def __init__(self, library: str | Path) -> None:
        # Global, so that libraries loaded later find the driver's functions.
        self.library = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)

    def call(self, name: str, *arguments: object) -> None:
        self.check(getattr(self.library, name)(*arguments))

    def check(self, status: int) -> None:
        if status:
            message = ctypes.c_char_p()
            self.library.cuGetErrorString(status, ctypes.byref(message))
            raise DriverError((message.value or b"unknown error").decode())

    def create(self, name: str, *arguments: object) -> Handle:
        handle = Handle()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def get_name(self) -> str:
        name = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), 0)
        return name.value.decode()

    def allocate(self, array: Array) -> Handle:
        return self.create("cuMemAlloc_v2", ctypes.c_size_t(array.nbytes))

    def upload(self, array: Array) -> Handle:
        pointer = self.allocate(array)
        size = ctypes.c_size_t(array.nbytes)
        self.call("cuMemcpyHtoD_v2", pointer, array.tobytes(), size)
        return pointer

    def download(self, pointer: Handle, array: Array) -> None:
        size = ctypes.c_size_t(array.nbytes)
        self.call("cuMemcpyDtoH_v2", array.ctypes, pointer, size)

    def launch(
        self,
        ptx: bytes,
        name: str,
        grid: tuple[int, int],
        threads: int,
        arguments: Sequence[Any],
        shared_bytes: int = 0,
    ) -> None:
        """Runs a kernel on a 2-D grid. Arguments are ints and ctypes objects."""
        module = self.create("cuModuleLoadData", ptx)
        kernel = self.create("cuModuleGetFunction", module, name.encode())
        values = [ctypes.c_int(x) if isinstance(x, int) else x for x in arguments]
        pointers = (Handle * len(values))(*map(ctypes.addressof, values))
        shape = (*grid, 1, threads, 1, 1, shared_bytes)
        self.call("cuLaunchKernel", kernel, *shape, None, pointers, None)
        self.call("cuCtxSynchronize")
        self.call("cuModuleUnload", module)


@contextlib.contextmanager
def open_driver(library: str | Path) -> Iterator[Driver]:
    driver = Driver(library)
    driver.call("cuInit", 0)
    driver.call("cuCtxSetCurrent", driver.create("cuDevicePrimaryCtxRetain", 0))
    try:
        yield driver
    finally:
        driver.call("cuDevicePrimaryCtxRelease_v2", 0)
