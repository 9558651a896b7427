"""Runs every test suite, and adds up their results."""

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from .build import DOCS_TARGET, build, configure, find_stale_docs
from .common import BUILD, NUM_JOBS, PYTHON, VENV, capture, say, succeeds

LIT = VENV / "bin" / "lit"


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


def find_unit_tests() -> list[str]:
    """Asks Ninja, since the build folder may hold programs of older commits."""
    targets = capture("ninja", "-C", BUILD, "-t", "targets", "all")
    return sorted(re.findall(r"^(test/unit/\S+Tests): CXX_EXEC", targets, re.MULTILINE))


def links_llvm(program: str) -> bool:
    return "libLLVM" in capture("ninja", "-C", BUILD, "-t", "query", program)


def run_sanitized(tally: Tally, preset: str, programs: list[str]) -> None:
    build(*programs, preset=preset)
    tally.run_unit_tests(configure(preset), programs)


def run_all(long: bool) -> bool:
    build("all", DOCS_TARGET)
    tally = Tally()
    programs = find_unit_tests()
    tally.run_unit_tests(BUILD, programs)
    lit_flags = ["-sv", "--no-progress-bar", f"-j{NUM_JOBS}"]
    tally.run("lit", "--xunit-xml-output=", LIT, *lit_flags, BUILD / "test")
    pytest_flags = ["-q", "--long"] if long else ["-q"]
    tally.run("pytest", "--junitxml=", PYTHON, "-m", "pytest", *pytest_flags)

    if stale := find_stale_docs():
        names = ", ".join(stale)
        tally.failures.append(f"docs/reference is stale ({names}); run ./dev docs")
    else:
        tally.passed += 1

    if long:
        run_sanitized(tally, "asan", [p for p in programs if not links_llvm(p)])
        run_sanitized(tally, "tsan", [p for p in programs if "/Runtime/" in p])

    for failure in tally.failures:
        print(f"FAILED {failure}")
    failed = len(tally.failures)
    print(f"{tally.passed} passed, {failed} failed, {tally.skipped} skipped")
    return failed == 0
