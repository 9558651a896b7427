"""Calls the PTX emulator through the CUDA driver API."""

import contextlib
import ctypes

from conftest import BUILD


class DriverError(Exception):
    pass


class Driver:
    def __init__(self):
        # Global, so that libraries loaded later find the driver's functions.
        path = BUILD / "lib" / "libSparseOptEmulator.so"
        self.library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)

    def call(self, name, *arguments):
        self.check(getattr(self.library, name)(*arguments))

    def check(self, status):
        if status:
            message = ctypes.c_char_p()
            self.library.cuGetErrorString(status, ctypes.byref(message))
            raise DriverError(message.value.decode())

    def create(self, name, *arguments):
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def allocate(self, array):
        return self.create("cuMemAlloc_v2", ctypes.c_size_t(array.nbytes))

    def upload(self, array):
        pointer = self.allocate(array)
        size = ctypes.c_size_t(array.nbytes)
        self.call("cuMemcpyHtoD_v2", pointer, array.tobytes(), size)
        return pointer

    def download(self, pointer, array):
        size = ctypes.c_size_t(array.nbytes)
        self.call("cuMemcpyDtoH_v2", array.ctypes, pointer, size)

    def launch(self, ptx, name, grid, threads, arguments, shared_bytes=0):
        """Runs a kernel on a 2-D grid. Arguments are device pointers and ints."""
        module = self.create("cuModuleLoadData", ptx)
        kernel = self.create("cuModuleGetFunction", module, name.encode())
        values = [ctypes.c_int(x) if isinstance(x, int) else x for x in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        shape = (*grid, 1, threads, 1, 1, shared_bytes)
        self.call("cuLaunchKernel", kernel, *shape, None, pointers, None)
        self.call("cuModuleUnload", module)


@contextlib.contextmanager
def open_emulator():
    driver = Driver()
    driver.call("cuInit", 0)
    driver.call("cuCtxSetCurrent", driver.create("cuDevicePrimaryCtxRetain", 0))
    try:
        yield driver
    finally:
        driver.call("cuDevicePrimaryCtxRelease_v2", 0)
