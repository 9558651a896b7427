"""The measuring kit, on tiny shapes under the emulator."""

import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from conftest import PRELOAD, ROOT
from emulator import open_emulator
from gpu_kit import bert, probes, storage, workers, workloads
from gpu_kit.summary import summarize
from harness import needs_ptxas, tool

RECORDINGS = sorted((Path(__file__).parent / "Inputs" / "recordings").glob("*.json"))


def pack(folder, *flags):
    path = f"PYTHONPATH={ROOT / 'tools'}"
    tool("env", path, sys.executable, "-m", "gpu_kit", folder, "--tiny", *flags)
    return folder


def run_kit(kit, output, *flags, status=0):
    """Runs a kit with none of our tools at hand, and returns its results."""
    command = "env", "-i", *PRELOAD, "OMP_NUM_THREADS=1", sys.executable, kit
    tool(*command, "--output", output, *flags, status=status)
    return json.loads((output / "results.json").read_text())


def replay(recording):
    target = recording["target"]
    by_name = {probe.name: probe for probe in probes.list_probes(target)}
    assert recording["probes"]
    with open_emulator() as driver:
        for name, record in recording["probes"].items():
            probe = by_name[name]
            assert probe.get_digest(target) == record["digest"], f"{name} has changed"
            expected = probes.decode(record["output"])
            np.testing.assert_array_equal(probe.run(driver, target), expected, name)


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit") / "kit"
    return pack(folder, "--formats", "f16", "--candidates", "1")


@needs_ptxas
def test_kit_passes_under_emulation(kit, tmp_path):
    results = run_kit(kit, tmp_path, "--emulate", "--no-peers")
    assert {trial["tokens"] for trial in results["trials"]} == {*workloads.TINY_TOKENS}
    for record in [*results["trials"], results["bert"]]:
        assert 0 < record["error"] < 5e-3
        assert "microseconds" not in record
    assert "nothing was timed" in (tmp_path / "summary.txt").read_text()
    recording = json.loads((tmp_path / "recording.json").read_text())
    assert len(recording["probes"]) == len(probes.list_probes("sm_90a"))
    replay(recording)
    assert "LLVM" not in tool("ldd", kit / "bin" / "kit-measure").stdout


@needs_ptxas
def test_later_calls_of_bert_are_replayed_and_allocate_nothing(kit, tmp_path):
    folder = storage.extract(kit / "models" / "bert.zip", tmp_path / "bert")
    source, result = tmp_path / "tokens", tmp_path / "states"
    storage.write_integers(source, "tokens", bert.TINY.draw_tokens())

    def count(calls):
        flags = "--input", source, "--output", result, "--emulate", "--repeat", calls
        text = tool("sparse-run", folder, *flags).stdout
        return {name: int(n) for name, n in re.findall(r"(\S+)=(\d+)", text)}

    once, thrice = count(1), count(3)
    assert "error" in bert.TINY.check(storage.read_halves(result, "states"))
    assert (once["graph_replays"], thrice["graph_replays"]) == (0, 2)
    assert thrice["launches"] == 3 * once["launches"]
    assert thrice["allocations"] == once["allocations"]
    # The one wait of a call is for its results.
    assert thrice["synchronizations"] == once["synchronizations"] + 2


@needs_ptxas
@pytest.mark.long
def test_every_format_and_the_peers_under_emulation(tmp_path):
    pytest.importorskip("torch")
    kit = pack(tmp_path / "kit", "--candidates", "1")
    results = run_kit(kit, tmp_path / "results", "--emulate")
    checked = {trial["format"] for trial in results["trials"] if "error" in trial}
    assert checked == {kind.name for kind in workloads.FORMATS}
    assert {"cublas", "torch", "torch.compile"} == {
        peer["library"] for peer in results["peers"] if "error" in peer
    }
    assert not [peer for peer in results["peers"] if "failure" in peer]


@needs_ptxas
def test_a_wrong_or_failing_candidate_loses_nothing_else(kit, tmp_path):
    kit = Path(shutil.copytree(kit, tmp_path / "kit"))
    [archive] = (kit / "models").glob("f16-*.zip")
    file = storage.extract(archive, tmp_path / "model") / "trials.json"
    description = json.loads(file.read_text())
    description["trials"][0]["layout"]["format"] = 1  # Packs bf16 for f16.
    description["trials"][1]["entryPoint"] = "missing"
    file.write_text(json.dumps(description))
    storage.archive(file.parent, archive)

    results = run_kit(kit, tmp_path / "out", "--emulate", "--no-peers", status=1)
    wrong, failing, *rest = results["trials"]
    assert wrong["failure"] == "wrong results"
    assert "unknown entry point 'missing'" in failing["failure"]
    assert rest
    assert not [record for record in [*rest, results["bert"]] if "failure" in record]


@needs_ptxas
def test_times_become_a_table_that_the_compiler_reads(kit, tmp_path):
    """The emulator poses as NVIDIA's driver, so the times mean nothing."""
    (tmp_path / "libcuda.so.1").symlink_to(kit / "lib" / "libSparseOptEmulator.so")
    command = "env", *PRELOAD, f"LD_LIBRARY_PATH={tmp_path}", sys.executable, kit
    printed = tool(
        *command, "--output", tmp_path, "--no-peers", "--patience=300"
    ).stdout
    assert "cusparselt: not measured" in printed
    entries = json.loads((tmp_path / "tuning.json").read_text())["entries"]
    assert len(entries) == 4
    assert all(entry["microseconds"] > 0 for entry in entries)
    (tmp_path / "empty.mlir").write_text("module {}")
    reading = f"--asp-schedule-gpu=chip=sm_90a tuning={tmp_path / 'tuning.json'}"
    tool("sparse-opt", tmp_path / "empty.mlir", reading)


WORKER = """
import os, sys, time
print('{"ready": true}', flush=True)
for index in map(int, sys.argv[1:]):
    if index == 1:
        time.sleep(60)
    if index == 2:
        sys.exit("broken")
    print('{"pid": %d}' % os.getpid(), flush=True)
"""


def test_a_hang_costs_one_kind_of_item_and_a_crash_one_item():
    command = [sys.executable, "-S", "-c", WORKER]
    records = workers.collect(command, "abcbc", time.monotonic() + 60, patience=2)
    assert records[1:4] == [
        {"failure": "no answer in 2 s"},
        {"failure": "broken"},
        {"skipped": "it hung before"},
    ]
    for record in records[0], records[4]:
        with pytest.raises(ProcessLookupError):
            os.kill(record["pid"], 0)


def test_work_stops_at_the_deadline():
    command = [sys.executable, "-S", "-c", WORKER]
    records = workers.collect(command, "abc", time.monotonic() + 1, patience=60)
    assert records[1:] == [{"skipped": "out of time"}] * 2


def test_summary_takes_geometric_means_of_the_best_right_candidates():
    def case(tokens, **fields):
        sizes = {"features": 4096, "depth": 14336, "tokens": tokens}
        return {"peer": "f16", "weight_bytes": 66e6} | sizes | fields

    trials = [
        case(1, format="f16", microseconds=40),
        case(1, format="f16", microseconds=20),
        case(1, format="f16", microseconds=1, failure="wrong results"),
        case(64, format="f16", microseconds=20),
        case(4096, format="f16", microseconds=100),
    ]
    peers = [
        case(1, library="cublas", microseconds=20),
        case(64, library="cublas", microseconds=80),
        case(4096, library="cusparselt", microseconds=150),
        {"library": "torch.compile", "microseconds": 300},
    ]
    labels = {"version": "", "target": "", "device": "", "emulated": False}
    records = {"problems": [], "trials": trials, "peers": peers}
    text = summarize(labels | records | {"bert": {"microseconds": 200}})
    assert "2.00x cublas (goal 1.5x), worst 1.00x, 2 of 2 cases; untuned 1.41x" in text
    assert "1.50x cusparselt (goal 1x)" in text
    assert "read at 3.30 TB/s" in text
    assert "1.50x torch.compile" in text


@needs_ptxas
@pytest.mark.long
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_probes_assemble(tmp_path, target):
    ptxas = shutil.which("ptxas") or "/usr/local/cuda/bin/ptxas"
    for probe in probes.list_probes(target):
        (tmp_path / "probe.ptx").write_bytes(probe.get_ptx(target))
        files = tmp_path / "probe.ptx", "-o", tmp_path / "probe.cubin"
        tool(ptxas, "--gpu-name", target, *files)


@pytest.mark.skipif(not RECORDINGS, reason="no GPU's outputs have been recorded")
def test_emulator_agrees_with_recordings_from_gpus():
    for file in RECORDINGS:
        recording = json.loads(file.read_text())
        assert "emulator" not in recording["device"]
        replay(recording)
