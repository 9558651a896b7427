"""Builds the projects of docs/examples against an installation that has moved."""

import os
import re
import shutil

import numpy as np
import pytest
from onnx.helper import make_node

import sparse_opt
from conftest import BUILD, CACHE, ROOT
from harness import (
    error,
    prune_by_magnitude,
    run_onnxruntime,
    save_onnx,
    tool,
    without_sanitizer,
)
from train_harness import Problem

EXAMPLES = ROOT / "docs" / "examples"

pytestmark = without_sanitizer


def build_project(source, folder, *flags, target="all"):
    """Builds without optimising, with this build's compilers and its use of ccache."""
    settings = [f"-D{k}={CACHE[k]}" for k in ("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER")]
    settings.append("-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    if CACHE["SPARSE_OPT_CCACHE"] == "ON":
        launcher = f"env;CCACHE_BASEDIR={folder.parent};ccache"
        settings.append(f"-DCMAKE_CXX_COMPILER_LAUNCHER={launcher}")
    tool("cmake", "-GNinja", "-S", source, "-B", folder, *settings, *flags)
    tool("ninja", "-C", folder, f"-j{len(os.sched_getaffinity(0))}", target)
    return folder


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedding")
    tool("cmake", "--install", BUILD, "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved")
    shutil.rmtree(folder)


def build_example(name, prefix):
    source = prefix / "share/doc/sparse-opt/docs/examples" / name
    return build_project(source, prefix.parent / name, f"-DCMAKE_PREFIX_PATH={prefix}")


@pytest.fixture(scope="module")
def host(prefix):
    return build_example("host-compiler", prefix)


def test_the_package_names_no_folder_and_passes_on_no_flag(prefix, host):
    for file in (prefix / "lib/cmake/SparseOpt").iterdir():
        assert not re.search(f"{ROOT}|{BUILD}|{prefix.parent}", file.read_text()), file
    commands = (host / "compile_commands.json").read_text()
    assert set(re.findall(r" (-[^ ]+)", commands)) == {
        "-isystem",
        "-std=gnu++20",
        "-o",
        "-c",
    }


@pytest.mark.parametrize("lowering", ["host-to-linalg", "host-to-cpu"])
def test_a_hosts_optimizer_gets_its_masks(host, lowering, tmp_path):
    source, lowered = EXAMPLES / "host-compiler/step.mlir", tmp_path / "lowered.mlir"
    tool(host / "host-opt", source, "--host-sparsify", f"--{lowering}", "-o", lowered)
    text = lowered.read_text()
    if lowering == "host-to-cpu":
        assert "llvm.func @sparse_opt_run_main" in text
        return
    assert set(re.findall(r"(?:^|  |= )(asp\.\w+) ", text, re.M)) == {
        *("asp.param", "asp.read", "asp.assign")
    }

    weight = np.array([[4, 1], [-1, 2], [2, -3], [-3, 0.5]], np.float32)
    weight = prune_by_magnitude(weight, axis=0)
    mask, total = weight != 0, 0
    model = sparse_opt.compile(lowered)
    for gradient in np.random.default_rng(0).standard_normal((5, 4, 2), np.float32):
        shown = model(np.eye(4, dtype=np.float32), gradient)["y"]
        np.testing.assert_array_equal(shown, weight)
        total = total + gradient
        weight = (weight - np.copysign(0.125, total)) * mask


def test_the_passes_run_from_c(prefix):
    program = build_example("c-passes", prefix) / "prune"
    assert tool(program, ROOT / "test/Embedding/plugin.mlir").stdout == "w 2:4\n"


def check_c_program(program, tools, folder):
    source, pruned = Problem(folder).path, folder / "pruned.onnx"
    flags = ["-o", folder / "compiled", "--prune=2:4", "--export-onnx", pruned]
    tool(tools / "sparse-compile", source, *flags)
    x = np.arange(4, dtype=np.float32).repeat(8).reshape(4, 8)
    (expected,) = run_onnxruntime(pruned, {"x": x}).values()
    printed = np.array(tool(program, folder / "compiled").stdout.split(), float)
    assert error(printed, expected[:, 0]) < 1e-5
    assert "LLVM" not in tool("ldd", program).stdout


def test_the_runtime_runs_from_c_without_llvm(prefix, tmp_path):
    project = build_example("c-runtime", prefix)
    assert "MLIR_DIR" not in (project / "CMakeCache.txt").read_text()
    check_c_program(project / "run-model", prefix / "bin", tmp_path)


def test_the_runtime_guide_is_a_program(prefix, tmp_path):
    page = (ROOT / "docs/runtime.md").read_text()
    head, body = re.search(r"```c\+\+\n(.*?)\n\n(.*?)```", page, re.S).groups()
    ending = "return y.shape != std::vector<int64_t>{8, 3};"
    (tmp_path / "main.cpp").write_text(f"{head}\nint main() {{ {body} {ending} }}")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(Guide LANGUAGES C CXX)
        find_package(SparseOpt REQUIRED COMPONENTS Runtime)
        add_executable(guide main.cpp)
        target_link_libraries(guide SparseOpt::Runtime)""")
    build_project(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    ports = {"x": ("f4", ["n", 384])}, {"y": ("f4", ["n", 3])}
    nodes, weights = (
        [make_node("MatMul", ["x", "w"], ["y"])],
        {"w": np.ones((384, 3), "f4")},
    )
    source = save_onnx(tmp_path / "model.onnx", nodes, *ports, weights)
    sparse_opt.compile(source, output=tmp_path / "compiled")
    tool("env", "-C", tmp_path, "build/guide")


@pytest.mark.long
def test_the_driver_links_from_the_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(Trainer LANGUAGES C CXX)
        find_package(SparseOpt REQUIRED COMPONENTS Driver)
        add_executable(trainer {ROOT}/tools/sparse-train/sparse-train.cpp
          {ROOT}/tools/common/Tool.cpp)
        target_include_directories(trainer PRIVATE {ROOT}/tools/common)
        target_link_libraries(trainer SparseOpt::TrainingDriver)""")
    folder = prefix.parent / "trainer"
    build_project(tmp_path, folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert (
        "epoch 1/1" in tool(folder / "trainer", *Problem(tmp_path).command()[1:]).stdout
    )


@pytest.mark.long
def test_add_subdirectory(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(Host LANGUAGES C CXX)
        add_subdirectory({ROOT} sparse-opt EXCLUDE_FROM_ALL)
        add_executable(host host.cpp)
        target_link_libraries(host SparseOpt::Dialect)""")
    (tmp_path / "host.cpp").write_text("""
        #include "sparse-opt/Dialect/ASP/IR/ASP.h"
        int main() {
          mlir::MLIRContext context;
          context.loadDialect<mlir::asp::ASPDialect>();
          llvm::outs() << mlir::asp::PatternAttr::getGrouped(&context, 2, 4);
        }""")
    folder = build_project(tmp_path, tmp_path / "build")
    assert tool(folder / "host").stdout == "#asp.pattern<2:4>"
    assert "ONNX_DIR" not in (folder / "CMakeCache.txt").read_text()
    command = tool(
        "ninja", "-C", folder, "-t", "commands", "-s", "CMakeFiles/host.dir/host.cpp.o"
    )
    assert not re.search(r" -[WOf]|pch", command.stdout)


@pytest.mark.long
def test_fetch_content(tmp_path):
    commit = tool("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(Host LANGUAGES C CXX)
        include(FetchContent)
        FetchContent_Declare(SparseOpt GIT_REPOSITORY {ROOT.as_uri()} GIT_TAG {commit}
          OVERRIDE_FIND_PACKAGE)
        add_subdirectory({EXAMPLES}/c-runtime example)""")
    folder = build_project(tmp_path, tmp_path / "build", target="run-model")
    check_c_program(folder / "example/run-model", BUILD / "bin", tmp_path)
