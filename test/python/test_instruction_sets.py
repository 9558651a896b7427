"""Kernels for processors that are not at hand, against NumPy.

NEON code runs under QEMU. QEMU has no AVX-512 or VNNI, so those kernels run on
this machine, with other instructions in the place of the ones that it lacks.
"""

import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from conftest import ROOT
from harness import error, tool
from ir_runner import llvm_tool
from test_cpu_strips import (
    codes,
    exact_in_bytes,
    int4_product,
    multiply,
    normal,
    plain_product,
    random_mask,
    transform,
)

pytestmark = pytest.mark.long

FEATURES, COLUMNS = 37, 900
TOKENS = [1, 3, 12, 29, 110]
HAS_AVX2 = " avx2 " in Path("/proc/cpuinfo").read_text()

# The architecture, the extensions, and instructions for each type of weight.
SETS = {
    "neon": ("aarch64", "+neon", {"f32": "fmla", "int": r"[su]m(ull|lal)"}),
    "neon_dot": ("aarch64", "+dotprod", {"f32": "fmla", "int": "sdot"}),
    "avx_vnni": (
        "x86_64",
        "+avxvnni,+fma",
        {"f32": "vfmadd.*ymm", "int": r"\{vex\}\s+vpdpbusd.*ymm"},
    ),
    "avx512": (
        "x86_64",
        "+avx512bw,+avx512dq,+avx512vl",
        {"f32": "vfmadd.*zmm", "int": "vpmaddubsw.*zmm"},
    ),
    "avx512_vnni": (
        "x86_64",
        "+avx512bw,+avx512dq,+avx512vl,+avx512vnni",
        {"f32": "vfmadd.*zmm", "int": "vpdpbusd.*zmm"},
    ),
}

# These do to each 256 bits what their AVX2 forms do.
HALVES = {
    "avx512.pshuf.b.512": "avx2.pshuf.b",
    "avx512.pmaddubs.w.512": "avx2.pmadd.ub.sw",
    "avx512.pmaddw.d.512": "avx2.pmadd.wd",
    "avx512.vpermilvar.ps.512": "avx.vpermilvar.ps.256",
}


def shuffle(kind, lhs, rhs, indices):
    mask = ", ".join(f"i32 {index}" for index in indices)
    return f"shufflevector {kind} {lhs}, {kind} {rhs}, <{len(indices)} x i32> <{mask}>"


def count_lanes(kind):
    return int(re.search(r"\d+", kind)[0])


def halve(kind):
    return kind.replace(str(count_lanes(kind)), str(count_lanes(kind) // 2), 1)


def apply_to_halves(intrinsic, result, operands):
    for half in (0, 1):
        for index, kind in enumerate(operands):
            lanes = count_lanes(kind) // 2
            part = range(half * lanes, (half + 1) * lanes)
            yield f"%x{index}.{half} = " + shuffle(kind, f"%x{index}", "poison", part)
        parts = ", ".join(f"{halve(k)} %x{i}.{half}" for i, k in enumerate(operands))
        yield f"%y{half} = call {halve(result)} @llvm.x86.{intrinsic}({parts})"
    yield "%y = " + shuffle(halve(result), "%y0", "%y1", range(count_lanes(result)))


def add_byte_products(result, operands):
    """vpdpbusd adds four products of unsigned by signed bytes to each lane."""
    count = count_lanes(operands[1])
    wide = f"<{count} x i32>"
    yield f"%lhs = zext {operands[1]} %x1 to {wide}"
    yield f"%rhs = sext {operands[2]} %x2 to {wide}"
    yield f"%terms = mul {wide} %lhs, %rhs"
    for byte, (old, new) in enumerate(pairwise(["x0", "a", "b", "c", "y"])):
        yield f"%t{byte} = " + shuffle(wide, "%terms", "poison", range(byte, count, 4))
        yield f"%{new} = add {result} %{old}, %t{byte}"


def replace_missing_instructions(ir):
    def define(match):
        result, name, operands = match[1], match[2], match[3].split(", ")
        body = (
            add_byte_products(result, operands)
            if "vpdpbusd" in name
            else apply_to_halves(HALVES[name], result, operands)
        )
        arguments = ", ".join(f"{kind} %x{i}" for i, kind in enumerate(operands))
        head = f"define {result} @{name}({arguments}) {{"
        return "\n".join([head, *body, f"ret {result} %y", "}"])

    ir = re.sub(r"declare (<.*?>) @llvm\.x86\.(avx512[\w.]+)\((.*)\).*", define, ir)
    return ir.replace("@llvm.x86.avx512", "@avx512")


def lower(text, instructions, folder):
    """Gives a model's LLVM IR and its packed weight."""
    lowered = transform(text, folder, f"--asp-lower-to-cpu=instructions={instructions}")
    # A blob starts with its alignment.
    packed = bytes.fromhex(re.search(r'w\.packed"?: "0x.{8}(\w*)"', lowered)[1])
    code = re.sub(r"(?m)^  asp\.param .*", "", lowered.partition("{-#")[0])
    (folder / "code.mlir").write_text(code)
    flags = ["--allow-unregistered-dialect", "--mlir-to-llvmir"]
    ir = tool(llvm_tool("mlir-translate"), folder / "code.mlir", *flags).stdout
    return ir, packed


def assemble(ir, architecture, extensions, path):
    """Optimises as `sparse-compile` does."""
    path.write_text(ir)
    target = [f"-mtriple={architecture}-linux-gnu", f"-mattr={extensions}"]
    kept = ["-vectorize-loops=0", "-vectorize-slp=0", "-disable-loop-unrolling"]
    tool(llvm_tool("opt"), "-O2", *kept, *target, path, "-o", path.with_suffix(".bc"))
    tool(llvm_tool("llc"), "-O2", *target, "-filetype=obj", path.with_suffix(".bc"))
    return path.with_suffix(".o")


def link(model, architecture, folder):
    (folder / "cstdint").write_text("#include <stdint.h>\n")
    tool(
        *(llvm_tool("clang++"), f"--target={architecture}-linux-gnu", "-std=c++20"),
        *("-ffreestanding", "-nostdinc++", "-nostdlib", "-static", "-fuse-ld=lld"),
        *("-w", "-I", folder, "-I", ROOT / "include", "-o", folder / "runner"),
        *(Path(__file__).parent / "Inputs" / "bare_runner.cpp", model),
    )
    return folder / "runner"


def make_product(kind, pattern):
    """The IR, the weight, and a function that draws activations."""
    if kind.startswith("int4"):
        text, weight = int4_product(FEATURES, COLUMNS, 128, pattern)
        if kind == "int4":
            return text, weight, exact_in_bytes
        marked = text.replace("func.func", "{asp.exact_activations} func.func")
        return marked, weight, normal
    draw = codes if kind == "int8" else normal
    weight = draw(FEATURES, COLUMNS) * random_mask(FEATURES, COLUMNS, pattern)
    return plain_product(weight, pattern), weight, draw


@pytest.mark.parametrize(
    ("instructions", "kind", "pattern"),
    [
        (instructions, kind, pattern)
        for instructions in SETS
        for kind in ["f32", "int8", "int4", "int4-exact"]
        for pattern in ["2:4", "dense"]
        # Floats do not use the extensions for dot products.
        if kind in ["int8", "int4"] or instructions in ["neon", "avx512"]
    ],
)
def test_product(tmp_path, instructions, kind, pattern):
    architecture, extensions, expected_instructions = SETS[instructions]
    if architecture == "aarch64" and not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-aarch64")
    if architecture == "x86_64" and not HAS_AVX2:
        pytest.skip("needs AVX2")
    text, weight, draw = make_product(kind, pattern)
    ir, packed = lower(text, instructions, tmp_path)
    model = assemble(ir, architecture, extensions, tmp_path / "own.ll")
    listing = tool(llvm_tool("llvm-objdump"), "-d", "--mattr=+dotprod", model).stdout
    wanted = expected_instructions["int" if kind in ["int8", "int4"] else "f32"]
    assert re.search(wanted, listing)

    # The first of these has no dot products, and the second has.
    processor = "cortex-a53" if instructions == "neon" else "neoverse-n1"
    command = ["qemu-aarch64", "-cpu", processor]
    if architecture == "x86_64":
        ir, command = replace_missing_instructions(ir), []
        model = assemble(ir, architecture, "+avx2,+fma", tmp_path / "host.ll")
    command.append(link(model, architecture, tmp_path))

    for tokens in TOKENS:
        x = draw(tokens, COLUMNS)
        expected = multiply(x, weight)
        header = np.int64([tokens, len(packed), 4 * expected.size])
        data = header.tobytes() + packed + x.tobytes()
        result = subprocess.run(command, input=data, capture_output=True, check=True)
        y = np.frombuffer(result.stdout, np.int32 if kind == "int8" else np.float32)
        assert error(y.reshape(expected.shape), expected) <= 1e-5 * (kind != "int8")
