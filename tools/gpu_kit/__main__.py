"""Packs a kit that checks and times the GPU kernels on another host."""

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import bert, storage, workloads
from .bert_onnx import write_onnx
from .workers import Record

MAX_BYTES = 60 << 20
ENTRY = "from gpu_kit.run import main\n\nmain()\n"


class PackError(Exception):
    pass


def call(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        raise PackError(f"failed: {' '.join(map(str, command))}")
    return result.stdout


def pack_product(
    kit: Path,
    options: argparse.Namespace,
    kind: workloads.Format,
    shape: tuple[int, int],
) -> Record:
    name = f"{kind.name}-{shape[0]}x{shape[1]}"
    tokens = workloads.TINY_TOKENS if options.tiny else kind.tokens
    with tempfile.TemporaryDirectory() as folder:
        table = call(
            "kit-compile",
            folder,
            *kind.flags,
            f"--chip={options.target}",
            f"--features={shape[0]}",
            f"--depth={shape[1]}",
            f"--tokens={','.join(map(str, tokens))}",
            f"--candidates={options.candidates}",
        )
        storage.archive(Path(folder), kit / "models" / f"{name}.zip")
    print(f"compiled {name}", flush=True)
    return {
        "name": name,
        "format": kind.name,
        "peer": kind.peer,
        "headline": kind.headline,
        "trials": json.loads(table)["entries"],
    }


def pack_bert(kit: Path, options: argparse.Namespace) -> Record:
    model = bert.TINY if options.tiny else bert.Bert()
    flags = ["--target", options.target, "--precision", "f16"]
    flags += ["--tuning", options.tuning] if options.tuning else []
    with tempfile.TemporaryDirectory() as scratch:
        source, folder = Path(scratch, "bert.onnx"), Path(scratch, "bert")
        write_onnx(model, source)
        call("sparse-compile", source, "-o", folder, *flags)
        period_bytes = bert.PERIOD * model.width * 4
        storage.archive(folder, kit / "models" / "bert.zip", period_bytes)
    print("compiled BERT", flush=True)
    return dataclasses.asdict(model)


def copy_programs(kit: Path) -> None:
    build = Path(shutil.which("kit-measure") or "build/bin/kit-measure").parents[1]
    for path in ("bin/kit-measure", "lib/libSparseOptEmulator.so"):
        (kit / path).parent.mkdir()
        shutil.copy(build / path, kit / path)
    (kit / "gpu_kit").mkdir()
    for source in Path(__file__).parent.glob("*.py"):
        shutil.copy(source, kit / "gpu_kit")
    (kit / "__main__.py").write_text(ENTRY)


def pack(kit: Path, options: argparse.Namespace) -> int:
    """Returns the kit's size in bytes."""
    (kit / "models").mkdir(parents=True)
    copy_programs(kit)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        whole = pool.submit(pack_bert, kit, options)
        products = [
            pool.submit(pack_product, kit, options, kind, shape)
            for kind in workloads.FORMATS
            if kind.name in options.formats
            and (kind.name, options.target) != ("fp8", "sm_80")
            for shape in (workloads.TINY_SHAPES if options.tiny else kind.shapes)
        ]
        plan = {
            "version": call("sparse-compile", "--version").splitlines()[0],
            "target": options.target,
            "bert": whole.result(),
            "products": [product.result() for product in products],
        }
    (kit / "plan.json").write_text(json.dumps(plan))
    return sum(file.stat().st_size for file in kit.rglob("*") if file.is_file())


def main() -> None:
    names = [kind.name for kind in workloads.FORMATS]
    parser = argparse.ArgumentParser(prog="./dev gpu-kit", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="where the kit goes; it must not exist")
    add("--target", default="sm_90a", choices=["sm_80", "sm_89", "sm_90a"])
    add("--formats", nargs="+", default=names, choices=names)
    add("--candidates", type=int, default=4, help="schedules per case (default: 4)")
    add("--tuning", help="compile BERT with this table, from an earlier run")
    add("--tiny", action="store_true", help="use shapes that suit the emulator")
    options = parser.parse_args()
    if options.candidates < 1:
        parser.error("--candidates must be at least 1")
    if options.folder.exists():
        parser.error(f"{options.folder} exists")

    try:
        with tempfile.TemporaryDirectory(dir=options.folder.parent) as scratch:
            size = pack(Path(scratch, "kit"), options)
            if size > MAX_BYTES:
                raise PackError(
                    f"{size >> 20} MiB is too large: use fewer --candidates"
                )
            Path(scratch, "kit").rename(options.folder)
    except (PackError, OSError) as error:
        sys.exit(f"gpu-kit: {error}")
    print(f"The kit has {size / 2**20:.1f} MiB. On the GPU's host, run:")
    print(f"  python3 {options.folder.name} --output results")


if __name__ == "__main__":
    main()
