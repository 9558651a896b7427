"""Runs every test suite, and adds up their results."""

import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from .build import DOCS_TARGET, build, configure, find_stale_docs
from .common import BUILD, NUM_JOBS, PYTHON, VENV, capture, say, succeeds
from .fuzz import TARGETS, fuzz
from .packages import install_cuda_tools

LIT = VENV / "bin" / "lit"
# A report must not pass for a refusal, which exits with 1. Short traces of
# allocations and a short quarantine make the suite faster.
ASAN_OPTIONS = (
    "exitcode=86:allocator_may_return_null=1:malloc_context_size=4"
    ":quarantine_size_mb=32"
)


@dataclass
class Tally:
    passed: int = 0
    skipped: int = 0
    failures: list[str] = field(default_factory=list)

    def run(self, suite: str, report_flag: str, *command: str | Path) -> None:
        """Runs a test runner, whose `report_flag` names a JUnit file to write."""
        say(f"running {suite}")
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder) / "report.xml"
            succeeded = succeeds(*command, f"{report_flag}{report}")
            root = ElementTree.parse(report) if report.exists() else None

        failures_before = len(self.failures)
        for case in root.iter("testcase") if root else ():
            outcomes = {child.tag for child in case}
            if outcomes & {"failure", "error"}:
                name = f"{case.get('classname')}.{case.get('name')}"
                self.failures.append(f"{suite}: {name}")
            elif "skipped" in outcomes or case.get("status") == "notrun":
                self.skipped += 1
            else:
                self.passed += 1
        # A crash or a sanitizer's report shows in the exit status alone.
        if not (succeeded and root) and len(self.failures) == failures_before:
            self.failures.append(f"{suite}: the runner itself failed")

    def run_unit_tests(self, folder: Path, programs: list[str]) -> None:
        for program in programs:
            suite = f"{folder.name}/{program}"
            self.run(suite, "--gtest_output=xml:", folder / program, "--gtest_brief=1")

    def run_suites(self, folder: Path, *flags: str, preload: str = "") -> None:
        """Runs GoogleTest, lit and then pytest, with `flags`, on a build folder."""
        self.run_unit_tests(folder, find_unit_tests())
        lit: list[str | Path] = [
            LIT,
            "-sv",
            "--no-progress-bar",
            f"-j{NUM_JOBS}",
            folder / "test",
        ]
        self.run(f"{folder.name}/lit", "--xunit-xml-output=", *lit)
        settings = [f"SPARSE_OPT_BUILD_DIR={folder}"]
        if preload:
            settings += [f"LD_PRELOAD={preload}", "LSAN_OPTIONS=detect_leaks=0"]
        pytest: list[str | Path] = [
            "env",
            *settings,
            PYTHON,
            "-m",
            "pytest",
            "-q",
            *flags,
        ]
        self.run(f"{folder.name}/pytest", "--junitxml=", *pytest)


def find_unit_tests() -> list[str]:
    """Asks Ninja, since the build folder may hold programs of older commits."""
    targets = capture("ninja", "-C", BUILD, "-t", "targets", "all")
    return sorted(re.findall(r"^(test/unit/\S+Tests): CXX_EXEC", targets, re.MULTILINE))


def run_under_asan(tally: Tally) -> None:
    build("all", preset="asan")
    folder = configure("asan")
    install_cuda_tools(folder)
    os.environ["ASAN_OPTIONS"] = ASAN_OPTIONS
    os.environ["UBSAN_OPTIONS"] = "exitcode=86:print_stacktrace=1"
    libraries = capture("ldd", folder / "bin" / "sparse-run")
    (runtime,) = re.findall(r"=> (\S*libclang_rt\.asan\S*)", libraries)
    tally.run_suites(folder, preload=runtime)


def run_under_tsan(tally: Tally) -> None:
    programs = [program for program in find_unit_tests() if "/Runtime/" in program]
    build(*programs, preset="tsan")
    tally.run_unit_tests(configure("tsan"), programs)


def run_all(long: bool) -> bool:
    build("all", DOCS_TARGET)
    tally = Tally()
    tally.run_suites(BUILD, *(["--long"] if long else []))

    if stale := find_stale_docs():
        names = ", ".join(stale)
        tally.failures.append(f"docs/reference is stale ({names}); run ./dev docs")
    else:
        tally.passed += 1

    if long:
        run_under_asan(tally)
        run_under_tsan(tally)

    for target in TARGETS if long else ():
        if fuzz(target, minutes=0.5):
            tally.passed += 1
        else:
            tally.failures.append(f"the {target} fuzzer")

    for failure in tally.failures:
        print(f"FAILED {failure}")
    failed = len(tally.failures)
    print(f"{tally.passed} passed, {failed} failed, {tally.skipped} skipped")
    return failed == 0
