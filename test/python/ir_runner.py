"""Runs IR through the reference lowering and upstream's `mlir-runner`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np

ELEMENT_TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i1": np.bool_,
}

TO_LLVM = [
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--convert-linalg-to-loops",
    "--convert-scf-to-cf",
    "--expand-strided-metadata",
    "--lower-affine",
    "--arith-expand=include-bf16",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def llvm_tool(name):
    """Finds a tool of the LLVM that the build uses."""
    build = Path(shutil.which("sparse-opt")).parents[1]
    site_config = (build / "test" / "lit.site.cfg.py").read_text()
    folder = re.search(r'llvm_tools_dir = r?"(.*)"', site_config)[1]
    return Path(os.path.realpath(folder)) / name


def pipe(command, text):
    process = subprocess.run(
        command, input=text, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def optimise(ir, *passes):
    return pipe(["sparse-opt", *passes], ir)


def tensor_type(shape, element="f32"):
    return "tensor<" + "".join(f"{size}x" for size in shape) + element + ">"


def type_of(array):
    element = next(k for k, v in ELEMENT_TYPES.items() if array.dtype == v)
    return tensor_type(array.shape, element)


def literal(array):
    """The attribute that holds exactly `array`."""
    if array.dtype == np.bool_:
        return f"dense<{str(array.tolist()).lower()}> : {type_of(array)}"
    return f'dense<"0x{array.tobytes().hex()}"> : {type_of(array)}'


def param(name, array, mutable=False):
    keyword = "mutable " if mutable else ""
    return f"asp.param {keyword}@{name} : {type_of(array)} = {literal(array)}\n"


def param_value(ir, name, dtype):
    """The elements of a parameter of printed IR that is held in a resource."""
    key = re.search(rf"asp.param @{re.escape(name)} .*?dense_resource<(.*?)>", ir)[1]
    blob = re.search(rf'^\s*{re.escape(key)}: "0x(\w*)"', ir, re.MULTILINE)[1]
    return np.frombuffer(bytes.fromhex(blob), dtype, offset=4)  # After the alignment.


def run(ir, *arguments):
    """Calls `@f` of `ir`, and gives its one result, flattened, as f64."""
    ir = optimise(ir, "--convert-asp-to-linalg")
    signature = re.search(r"func.func @f\((.*)\) -> (tensor<.*?>)", ir)
    types, result = re.findall(r"tensor<.*?>", signature[1]), signature[2]
    *shape, element = result[len("tensor<") : -1].split("x")
    wide, bits = tensor_type(shape, "f64"), tensor_type(shape, "i64")

    lines = ["func.func private @printMemrefI64(tensor<*xi64>)", "func.func @main() {"]
    for i, (array, declared) in enumerate(zip(arguments, types, strict=True)):
        lines.append(f"%c{i} = arith.constant {literal(array)}")
        lines.append(f"%a{i} = tensor.cast %c{i} : {type_of(array)} to {declared}")
    names = ", ".join(f"%a{i}" for i in range(len(types)))
    widen = "tensor.cast" if element == "f64" else "arith.extf"
    lines += [
        f"%result = call @f({names}) : ({', '.join(types)}) -> {result}",
        f"%wide = {widen} %result : {result} to {wide}",
        f"%bits = arith.bitcast %wide : {wide} to {bits}",
        f"%any = tensor.cast %bits : {bits} to tensor<*xi64>",
        "call @printMemrefI64(%any) : (tensor<*xi64>) -> ()",
        "return }",
    ]
    program = ir.replace("module {", "module {\n" + "\n".join(lines), 1)

    # Upstream's tool does not know our dialect, so nothing of it can be left.
    lowered = pipe([llvm_tool("mlir-opt"), *TO_LLVM], program)
    runner = llvm_tool("mlir-runner")
    utilities = runner.parents[1] / "lib" / "libmlir_runner_utils.so"
    options = ["--entry-point-result=void", f"--shared-libs={utilities}"]
    printed = pipe([runner, *options], lowered).split("data =")[1]
    return np.array(re.findall(r"-?\d+", printed), np.int64).view(np.float64)


def error(actual, expected):
    expected = np.ravel(expected).astype(np.float64)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()


def affine_maps(loops, *operands):
    """Indexing maps in the notation of `einsum`, with a 0 for a constant index."""
    head = ", ".join(loops)
    maps = (f"affine_map<({head}) -> ({', '.join(indices)})>" for indices in operands)
    return "[" + ", ".join(maps) + "]"
