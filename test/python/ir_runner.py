"""Runs IR through the reference lowering and upstream's `mlir-runner`."""

import json
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np

from conftest import BUILD
from harness import dense_literal

ELEMENT_TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i1": np.bool_,
}

# Upstream offers the decomposition of `linalg.softmax` only as a transform op.
DECOMPOSE_SOFTMAX = """
module @script attributes {transform.with_named_sequence, sym_visibility = "private"} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %ops = transform.structured.match ops{["linalg.softmax"]} in %root
        : (!transform.any_op) -> !transform.any_op
    transform.structured.decompose_interface %ops
        : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}"""

TO_LLVM = [
    "--transform-interpreter",
    "--symbol-dce",
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--convert-linalg-to-loops",
    "--convert-scf-to-cf",
    "--expand-strided-metadata",
    "--lower-affine",
    "--arith-expand=include-bf16",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def llvm_tool(name):
    """Finds a tool of the LLVM that the build uses."""
    site_config = (BUILD / "test" / "lit.site.cfg.py").read_text()
    folder = re.search(r'llvm_tools_dir = r?"(.*)"', site_config)[1]
    return Path(folder).resolve() / name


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
    return f"{dense_literal(array)} : {type_of(array)}"


def param(name, array, mutable=False):
    keyword = "mutable " if mutable else ""
    return f"asp.param {keyword}@{name} : {type_of(array)} = {literal(array)}\n"


def param_value(ir, name, dtype):
    """The elements of a parameter of printed IR that is held in a resource."""
    key = re.search(rf"asp.param @{re.escape(name)} .*?dense_resource<(.*?)>", ir)[1]
    blob = re.search(rf'^\s*{re.escape(key)}: "0x(\w*)"', ir, re.MULTILINE)[1]
    return np.frombuffer(bytes.fromhex(blob), dtype, offset=4)  # After the alignment.


def run(ir, *arguments):
    """Calls `@f` of `ir`, and gives its one result as f64."""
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
        DECOMPOSE_SOFTMAX,
    ]
    program = ir.replace("module {", "module {\n" + "\n".join(lines), 1)

    # Upstream's tool does not know our dialect, so nothing of it can be left.
    lowered = pipe([llvm_tool("mlir-opt"), *TO_LLVM], program)
    runner = llvm_tool("mlir-runner")
    options = ["--entry-point-result=void"] + [
        f"--shared-libs={runner.parents[1] / 'lib' / library}"
        for library in ("libmlir_runner_utils.so", "libmlir_c_runner_utils.so")
    ]
    header, data = pipe([runner, *options], lowered).split("data =")
    sizes = json.loads(re.search(r"sizes = (\[.*?\])", header)[1])
    return (
        np.array(re.findall(r"-?\d+", data), np.int64).view(np.float64).reshape(sizes)
    )


def affine_maps(loops, *operands):
    """Indexing maps in the notation of `einsum`, with a 0 for a constant index."""
    head = ", ".join(loops)
    maps = (f"affine_map<({head}) -> ({', '.join(indices)})>" for indices in operands)
    return "[" + ", ".join(maps) + "]"
