"""Compiles LLVM's operations for NVPTX and for the host, and compares them.

This keeps the emulator in step with whatever instructions the back end picks.
"""

import ctypes
import itertools
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from emulator import open_emulator

pytestmark = pytest.mark.long

INTEGERS = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
FLOATS = {
    "half": np.float16,
    "bfloat": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}
TYPES = INTEGERS | FLOATS
COUNT = 256


def call(name, arity, extra=""):
    operands = ", ".join(f"$T %{x}" for x in "abc"[:arity])
    return f"%r = call $T @llvm.{name}({operands}{extra})"


def select(compare):
    return f"%p = {compare} $T %a, %b\n%r = select $P %p, $T %b, $T %c"


def integer_operations():
    for op in ("add", "sub", "mul", "and", "or", "xor"):
        yield f"%r = {op} $T %a, %b"
    for op in ("sdiv", "udiv", "srem", "urem"):
        yield "%d = or $T %b, splat ($E 1)\n%e = and $T %d, splat ($E -3)\n" + (
            f"%r = {op} $T %a, %e"
        )
        yield f"%r = {op} $T %a, splat ($E 7)"
    for op in ("shl", "lshr", "ashr"):
        yield f"%n = and $T %b, splat ($E 7)\n%r = {op} $T %a, %n"
        yield f"%n = {op} $T %a, splat ($E 3)\n%r = and $T %n, splat ($E 27)"
    for predicate in ("eq", "ne", "slt", "sge", "ugt", "ule"):
        yield select(f"icmp {predicate}")
    for name in ("smin", "smax", "umin", "umax", "sadd.sat", "usub.sat"):
        yield call(name, 2)
    yield from (call(name, 1, ", i1 0") for name in ("abs", "ctlz", "cttz"))
    yield from (call(name, 1) for name in ("ctpop", "bitreverse"))
    yield from (call(name, 3) for name in ("fshl", "fshr"))


def float_operations():
    for op in ("fadd", "fsub", "fmul", "fdiv"):
        yield f"%r = {op} $T %a, %b"
    yield "%r = fneg $T %a"
    for predicate in ("oeq", "one", "olt", "oge", "ueq", "ugt", "ule", "ord", "uno"):
        yield select(f"fcmp {predicate}")
    for name in (
        "fabs",
        "sqrt",
        "floor",
        "ceil",
        "trunc",
        "rint",
        "round",
        "roundeven",
    ):
        yield call(name, 1)
    for name in ("minnum", "maxnum", "minimum", "maximum", "copysign"):
        yield call(name, 2)
    yield call("fma", 3)


def conversions(source, target):
    grows = np.dtype(TYPES[target]).itemsize - np.dtype(TYPES[source]).itemsize
    if source in FLOATS and target in INTEGERS:
        return [f"%r = call $R @llvm.fpto{s}i.sat($T %a)" for s in "su"]
    if source in FLOATS:
        ops = ["fpext"] if grows > 0 else ["fptrunc"] if grows else []
    elif target in FLOATS:
        ops = ["sitofp", "uitofp"]
    else:
        ops = ["sext", "zext"] if grows > 0 else ["trunc"] if grows else []
    return [f"%r = {op} $T %a to $R" for op in ops]


def list_cases(source):
    operations = float_operations() if source in FLOATS else integer_operations()
    cases = [(body, source) for body in operations]
    cases += [(body, to) for to in TYPES for body in conversions(source, to)]
    return list(itertools.product(cases, (1, 4)))


def build_module(source, on_gpu):
    """Function i computes case i for one index."""
    text = ""
    for i, ((body, target), width) in enumerate(list_cases(source)):
        loads = "".join(
            f"%{x}p = getelementptr $T, ptr %{x}s, i32 %i\n%{x} = load $T, ptr %{x}p\n"
            for x in "abc"
        )
        head = f"void @f{i}(ptr %as, ptr %bs, ptr %cs, ptr %rs"
        if on_gpu:
            head = f"ptx_kernel {head}) {{\n"
            head += "%i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()"
        else:
            head += ", i32 %i) {"
        store = "%rp = getelementptr $R, ptr %rs, i32 %i\nstore $R %r, ptr %rp"
        function = f"define {head}\n{loads}{body}\n{store}\nret void\n}}\n"
        for key, element in {"$T": source, "$R": target, "$P": "i1"}.items():
            function = function.replace(key, f"<{width} x {element}>")
        text += function.replace("$E", source)
    return text.encode()


def find_tool(name):
    return shutil.which(f"{name}-22") or pytest.skip(f"{name}-22 is not installed")


def allocate_aligned(dtype):
    size = COUNT * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype)


def draw(source, rng):
    values = allocate_aligned(TYPES[source])
    if source in INTEGERS:
        bits = np.frombuffer(rng.bytes(values.nbytes), values.dtype)
        values[:] = bits >> rng.integers(0, 8 * values.itemsize, COUNT)
    else:
        values[:] = rng.standard_normal(COUNT) * 10 ** rng.uniform(-5, 4, COUNT)
        values[:32] = rng.choice([0, 1, -2.5, 0.5, np.inf, -np.inf, np.nan], 32)
    return values


@pytest.mark.parametrize("source", TYPES)
def test_operations_match_the_host(source, tmp_path):
    gpu = ["-mtriple=nvptx64-nvidia-cuda", "-mcpu=sm_80", "-mattr=+ptx85"]
    ptx = subprocess.check_output(
        [find_tool("llc"), *gpu], input=build_module(source, on_gpu=True)
    )
    # Older versions of libgcc lack the conversions of bfloat.
    clang = [find_tool("clang"), "--rtlib=compiler-rt"]
    builtins = subprocess.check_output([*clang, "-print-libgcc-file-name"], text=True)
    if not Path(builtins.strip()).exists():
        pytest.skip("clang's compiler-rt is not installed")
    library = tmp_path / "host.so"
    subprocess.run(
        [*clang, "-shared", "-fPIC", "-w", "-o", library, "-x", "ir", "-", "-lm"],
        input=build_module(source, on_gpu=False),
        check=True,
    )
    host = ctypes.CDLL(str(library))

    rng = np.random.default_rng(0)
    inputs = [draw(source, rng) for _ in range(3)]
    with open_emulator() as driver, np.errstate(invalid="ignore"):
        pointers = [driver.upload(x) for x in inputs]
        for i, ((body, target), width) in enumerate(list_cases(source)):
            expected, actual = (allocate_aligned(TYPES[target]) for _ in range(2))
            for index in range(COUNT // width):
                host[f"f{i}"](*(x.ctypes for x in [*inputs, expected]), index)
            result = driver.allocate(actual)
            driver.launch(ptx, f"f{i}", (1, 1), COUNT // width, [*pointers, result])
            driver.download(result, actual)
            if target in FLOATS:
                expected, actual = expected.astype(float), actual.astype(float)
            np.testing.assert_array_equal(actual, expected, f"{body} to {target}")
