"""Configures lit for the tests that are written as IR."""

import os
import sys

import lit.formats

config.name = "sparse-opt"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.sparse_opt_build_dir, "test")
config.environment["PATH"] = os.pathsep.join(
    [
        os.path.join(config.sparse_opt_build_dir, "bin"),
        config.llvm_tools_dir,
        os.environ["PATH"],
    ]
)
config.substitutions += [
    ("%plugin", os.path.join(config.sparse_opt_build_dir, "lib/SparseOptPlugin.so")),
    # A program that is not ours needs this to load a sanitised plugin.
    ("%preload", f"env LD_PRELOAD={config.asan_runtime}"),
    ("%python", sys.executable),
    ("%llvm_lib_dir", config.llvm_lib_dir),
]
