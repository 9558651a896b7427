"""Checks and times sparse-opt's GPU kernels beside cuBLAS and cuSPARSELt."""

import argparse
import json
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from . import probes, storage
from .bert import Bert
from .summary import list_failures, summarize
from .workers import Record, collect, python_worker

KIT = Path(__file__).resolve().parents[1]
PEERS = ("cublas", "cusparselt")


class Session:
    """The steps. Each stops at its deadline, and keeps what it has by then."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.plan = json.loads((KIT / "plan.json").read_text())
        self.device = "emulator" if options.emulate else "gpu"
        self.measure: list[str | Path] = [KIT / "bin" / "kit-measure", self.device]
        self.recording: Record = {}
        self.results: Record = {
            "version": self.plan["version"],
            "target": self.plan["target"],
            "emulated": options.emulate,
            "device": "an unknown device",
            "problems": [],
            "trials": [],
            "peers": [],
            "bert": {},
        }

    def record_instructions(self, deadline: float) -> None:
        emulator = KIT / "lib" / "libSparseOptEmulator.so"
        library = emulator if self.options.emulate else "libcuda.so.1"
        target = self.plan["target"]
        names = [probe.name for probe in probes.list_probes(target)]
        command = python_worker("probes", library, target)
        records = collect(command, names, deadline, self.options.patience)
        for name, record in zip(names, records, strict=True):
            if "output" in record:
                self.results["device"] = record.pop("device")
                self.recording[name] = record
            else:
                self.results["problems"].append({"name": name} | record)

    def select(self, headline: bool) -> list[Record]:
        return [p for p in self.plan["products"] if p["headline"] == headline]

    def try_schedules(self, products: list[Record], deadline: float) -> None:
        def get_cost(product: Record) -> float:
            """Roughly in seconds: for making the weight, and for the trials."""
            first = product["trials"][0]
            weights = first["features"] * first["depth"]
            return float(2 + weights / 1e7 + len(product["trials"]) / 10)

        for position, product in enumerate(products):
            name, trials = product["name"], product["trials"]
            # A product may take twice its share, as most leave time over.
            share = min(
                2 * get_cost(product) / sum(map(get_cost, products[position:])), 1
            )
            limit = time.monotonic() + share * (deadline - time.monotonic())
            folder = storage.extract(
                KIT / "models" / f"{name}.zip", self.scratch / name
            )
            command = [*self.measure, "trials", folder]
            schedules = [trial["schedule"] for trial in trials]
            records = collect(command, schedules, limit, self.options.patience)
            labels = {"format": product["format"], "peer": product["peer"]}
            self.results["trials"] += [
                labels | trial | record
                for trial, record in zip(trials, records, strict=True)
            ]
            self.save()

    def time_peers(self, products: list[Record], deadline: float) -> None:
        if self.options.no_peers:
            return
        keys = ("library", "peer", "features", "depth", "tokens")
        known = {tuple(map(case.get, keys)) for case in self.results["peers"]}
        wanted = dict.fromkeys(
            (library, product["peer"], *(trial[key] for key in keys[2:]))
            for library in PEERS
            for product in products
            for trial in product["trials"]
        )
        cases = [dict(zip(keys, w, strict=True)) for w in wanted if w not in known]
        self.run_peers(cases, deadline, self.options.patience)

    def run_peers(self, cases: list[Record], deadline: float, patience: float) -> None:
        file = self.scratch / "cases.json"
        file.write_text(json.dumps(cases))
        command = python_worker("peers", self.device, file)
        kinds = [str(case | {"tokens": 0}) for case in cases]
        records = collect(command, kinds, deadline, patience)
        self.results["peers"] += [c | r for c, r in zip(cases, records, strict=True)]

    def time_bert(self, deadline: float) -> None:
        model = Bert(**self.plan["bert"])
        folder = storage.extract(KIT / "models" / "bert.zip", self.scratch / "bert")
        source, result = self.scratch / "tokens", self.scratch / "states"
        storage.write_integers(source, "tokens", model.draw_tokens())
        command = [*self.measure, "model", folder, source, result]
        [record] = collect(command, ["bert"], deadline, self.options.patience)
        if not {"failure", "skipped"} & record.keys():
            record |= model.check(storage.read_halves(result, "states"))
        self.results["bert"] = record

    def time_bert_peers(self, deadline: float) -> None:
        if not self.options.no_peers:
            names = ("torch", "torch.compile")
            cases = [{"library": name, "bert": self.plan["bert"]} for name in names]
            self.run_peers(cases, deadline, patience=self.options.budget)

    def save(self) -> None:
        entries = [
            trial
            for trial in self.results["trials"]
            if "microseconds" in trial and "failure" not in trial
        ]
        recording = {key: self.results[key] for key in ("device", "emulated", "target")}
        for name, text in {
            "results.json": json.dumps(self.results, indent=1),
            "tuning.json": json.dumps({"version": 1, "entries": entries}, indent=1),
            "recording.json": json.dumps(
                recording | {"probes": self.recording}, indent=1
            ),
            "summary.txt": summarize(self.results),
        }.items():
            staged = self.options.output / f".{name}"
            staged.write_text(text + "\n")
            staged.replace(self.options.output / name)

    def run(self) -> None:
        main, rest = self.select(headline=True), self.select(headline=False)
        # Each step ends by this share of the budget, and passes on what it leaves.
        steps: list[tuple[str, float, Callable[[float], None]]] = [
            ("instructions", 0.06, self.record_instructions),
            ("f16 and int4", 0.42, lambda end: self.try_schedules(main, end)),
            ("their peers", 0.62, lambda end: self.time_peers(main, end)),
            ("BERT", 0.66, self.time_bert),
            ("its peers", 0.86, self.time_bert_peers),
            ("other formats", 0.95, lambda end: self.try_schedules(rest, end)),
            ("their peers", 1.0, lambda end: self.time_peers(rest, end)),
        ]
        start = time.monotonic()
        for name, share, step in steps:
            print(f"{time.monotonic() - start:4.0f} s: {name}", flush=True)
            try:
                step(start + share * self.options.budget)
            except Exception:
                # Time on a GPU is scarce, so the other steps still run.
                failure = {"name": name, "failure": traceback.format_exc()}
                self.results["problems"].append(failure)
            self.save()


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python3 {KIT.name}", description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, required=True, help="the folder for the results")
    add("--budget", type=float, default=450, help="seconds in all (default: 450)")
    add("--patience", type=float, default=20, help="seconds until a case has hung")
    add("--no-peers", action="store_true", help="leave out what needs PyTorch")
    add("--emulate", action="store_true", help="check on the emulator; time nothing")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(options, Path(scratch))
        session.run()
    print(summarize(session.results))
    sys.exit(1 if list_failures(session.results) else 0)
