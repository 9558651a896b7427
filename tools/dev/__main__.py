"""Builds, tests and runs sparse-opt. Each command installs what it lacks."""

import argparse
import sys
from pathlib import Path

from . import packages
from .build import build, refresh_docs
from .common import BUILD, DevError, run
from .fuzz import TARGETS, fuzz
from .lint import lint
from .programs import PROGRAMS
from .suites import run_all

LONG_TEST_PACKAGES = ("dataset-fashion-mnist", "dpkg-dev", "file", "qemu-user")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev", description=__doc__)
    add = parser.add_subparsers(dest="command", required=True).add_parser
    add("build", help="build the tools into build/bin")
    test = add("test", help="build and run the tests")
    test.add_argument("--long", action="store_true", help="add slow checks")
    check = add("lint", help="check format, style and types")
    check.add_argument("paths", nargs="*", type=Path, metavar="FILE")
    fuzzing = add("fuzz", help="run the fuzzers under ASan and UBSan")
    fuzzing.add_argument("targets", nargs="*", metavar="TARGET", help=" ".join(TARGETS))
    fuzzing.add_argument(
        "--minutes", type=float, default=20, help="processor time for each (20)"
    )
    add("deb", help="build the Debian package into build")
    add("docs", help="regenerate docs/reference")
    for name, program in PROGRAMS.items():
        add(name, add_help=False, help=program.summary)
    return parser


def main() -> bool:
    parser = make_parser()
    options, rest = parser.parse_known_args()
    if options.command in PROGRAMS:
        PROGRAMS[options.command].run(rest)
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")

    match options.command:
        case "build":
            packages.offer_cuda_tools()
            build("tools/all", "lib/all")
        case "test":
            packages.install("models", "test")
            packages.install_cuda_tools()
            if options.long:
                # PyTorch would replace the CUDA headers that CUTLASS needs.
                packages.install_peers()
                packages.install_cutlass()
                packages.install_system(*LONG_TEST_PACKAGES)
            return run_all(options.long)
        case "lint":
            return lint(options.paths)
        case "fuzz":
            packages.install("models", "test")
            targets = options.targets or TARGETS
            failed = [name for name in targets if not fuzz(name, options.minutes)]
            return not failed
        case "deb":
            packages.install_system("dpkg-dev", "file")
            build("tools/all", "lib/all")
            run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", BUILD)
        case "docs":
            refresh_docs()
    return True


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except (DevError, OSError) as error:
        sys.exit(f"dev: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
