"""Keeps the pinned PyPI packages in `.venv`."""

import re
import sys
from importlib import metadata
from pathlib import Path

from .common import (
    BUILD,
    PYTHON,
    TRANSFORMERS,
    VENV,
    DevError,
    prepend_to_path,
    run,
    say,
    succeeds,
)

REQUIREMENTS = Path(__file__).with_name("requirements")
SITE_PACKAGES = "lib/python3*/site-packages"


def normalize(pin: str) -> str:
    return re.sub(r"[-_.]+", "-", pin).lower()


def find_missing(groups: tuple[str, ...], apart: Path | None = None) -> list[str]:
    folders = [str(path) for path in ([apart] if apart else VENV.glob(SITE_PACKAGES))]
    installed = {
        normalize(f"{package.name}=={package.version}")
        for package in metadata.distributions(path=folders)
        if PYTHON.exists()
    }
    return [
        line
        for group in groups
        for line in (REQUIREMENTS / f"{group}.txt").read_text().splitlines()
        if line and not line.startswith("#") and normalize(line) not in installed
    ]


def install(*groups: str, dependencies: bool = True, apart: Path | None = None) -> None:
    """Installs what is missing of `requirements/<group>.txt`, maybe into `apart`."""
    missing = find_missing(groups, apart)
    if not missing:
        return
    say(f"missing Python packages, installing into .venv: {' '.join(missing)}")
    has_venv = PYTHON.exists() and (VENV / "bin" / "pip").exists()
    flags = ["--quiet", "--disable-pip-version-check", "--no-compile"]
    flags += [] if dependencies else ["--no-deps"]
    flags += ["--upgrade", f"--target={apart}"] if apart else []
    if not (
        (has_venv or succeeds(sys.executable, "-m", "venv", "--clear", VENV))
        and succeeds(PYTHON, "-m", "pip", "install", *flags, *missing)
    ):
        raise DevError(f"cannot install into {VENV}: {' '.join(missing)}")


def install_system(*packages: str) -> None:
    run("bash", Path(__file__).with_name("install-system-packages.sh"), *packages)


def install_peers() -> None:
    """What the long tests and the benchmarks compare with: several gigabytes."""
    install("peers")
    install("openvino", dependencies=False)
    install("transformers", dependencies=False, apart=TRANSFORMERS)


def find_cuda_tool(name: str) -> Path:
    for tool in VENV.glob(f"{SITE_PACKAGES}/nvidia/cu13/bin/{name}"):
        return tool
    raise DevError(f"{VENV} lacks {name}; remove that folder and try again")


def install_cuda_tools(build: Path = BUILD) -> None:
    """Links NVIDIA's tools into `build/bin`, where the compiler looks first."""
    install("cuda", dependencies=False)
    (build / "bin").mkdir(parents=True, exist_ok=True)
    for name in ("ptxas", "nvdisasm"):
        link = build / "bin" / name
        link.unlink(missing_ok=True)
        link.symlink_to(find_cuda_tool(name))


def offer_cuda_tools() -> None:
    try:
        install_cuda_tools()
    except DevError as error:
        say(f"{error}\nGoing on: only GPU targets need ptxas.")


def install_cutlass() -> None:
    """Puts nvcc on the PATH, since it finds its parts beside itself."""
    install("cutlass", dependencies=False)
    prepend_to_path(find_cuda_tool("nvcc").parent)
