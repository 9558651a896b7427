"""Scans sparse-opt's passes and back ends for miscompiles."""

import argparse
import sys
from fnmatch import fnmatch
from pathlib import Path

from .case import Case
from .scan import ScanError
from .suites import SCANS
from .tools import MiscompileError


def main() -> bool:
    parser = argparse.ArgumentParser(prog="./dev scan", description=__doc__)
    add = parser.add_argument
    add("globs", nargs="*", default=["*"], metavar="GLOB", help="the scans to run")
    add("--list", action="store_true", help="list the scans")
    add("--programs", type=int, default=100, help="how many for each scan and seed")
    add("--seed", type=int, action="append", help="repeatable; 0 by default")
    add("--no-shrink", action="store_true", help="save a failure as it was drawn")
    add("--folder", type=Path, default=Path(), help="where failures are saved")
    add("--replay", type=Path, metavar="FILE", help="check a saved failure again")
    options = parser.parse_args()

    if options.replay:
        Case.load(options.replay).check()
        print("passed")
        return True
    scans = [s for s in SCANS if any(fnmatch(s.name, g) for g in options.globs)]
    if not scans:
        parser.error(f"no scan matches {' '.join(options.globs)}; see --list")

    passed = True
    for scan in scans:
        if options.list:
            print(scan.name)
            continue
        seen: set[bytes] = set()
        for seed in options.seed or [0]:
            try:
                summary = scan.run(
                    options.programs,
                    seed,
                    shrink=not options.no_shrink,
                    folder=options.folder,
                    seen=seen,
                )
                print(f"{scan.name}, seed {seed}: {summary}")
            except ScanError as error:
                print(error)
                passed = False
    return passed


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except (MiscompileError, OSError) as error:
        sys.exit(str(error))
