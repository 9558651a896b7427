"""The emulator notices when a kernel loses a barrier, a fence or a wait.

Each test damages a compiled model that gives the right answer, and runs it again.
"""

import json
import re
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from damaged_models import replace_file
from gpu_harness import Product, schedule
from harness import needs_ptxas

pytestmark = needs_ptxas

SYNCHRONISATION = re.compile(
    r"^\s*((?:bar|barrier|membar|fence|mbarrier\.(?:try_wait|arrive)"
    r"|cp\.async\.(?:commit|wait)|wgmma\.(?:fence|commit|wait))[._][^;]*);",
    re.MULTILINE,
)


class Subject:
    """A compiled product whose files can be replaced."""

    def __init__(self, path, chip, tile, tokens, operands="f16", **options):
        # The last slice is in the first of three stages, where the sums go next.
        product = Product(np.random.default_rng(1), (136, 1200), True, operands)
        forced = schedule(True, [tile], prefix="", **options)
        self.folder = product.compile(path, chip, [forced])
        x, self.expected = product.sample(tokens)
        self.input, self.output = path / "input", path / "output"
        save_file({"x": x}, self.input)
        assert self.is_right()

    def replace(self, name, data):
        replace_file(self.folder, name, data)

    def is_right(self):
        """A fault has to come from running a kernel, not from loading it."""
        files = ["--input", self.input, "--output", self.output]
        command = ["sparse-run", self.folder, *files, "--emulate"]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode:
            assert re.search("cannot (launch the kernel|run the model)", run.stderr)
            return False
        return np.array_equal(load_file(self.output)["y0"], self.expected)

    def list_survivors(self):
        """The synchronising instructions whose removal goes unnoticed."""
        ptx = (self.folder / "kernels.ptx").read_text()
        matches = list(SYNCHRONISATION.finditer(ptx))
        assert len(matches) >= 8
        survivors = []
        for match in matches:
            # A wait that is gone succeeds at once.
            waits = re.match(r"mbarrier.try_wait\S*\s+(%\w+)", match[1])
            other = f"setp.eq.u32 {waits[1]}, 0, 0;" if waits else ""
            mutant = ptx[: match.start(1)] + other + ptx[match.end() :]
            self.replace("kernels.ptx", mutant.encode())
            if self.is_right():
                survivors.append(match[1].split()[0])
        return survivors


# Each role waits at a cluster's last barrier, and one suffices to keep the block.
LAST_WAITS = ["barrier.cluster.wait"] * 2
# The fence after initialising barriers matters only to other blocks.
LOCAL_FENCE = ["fence.mbarrier_init.release.cluster"]
WGMMA = {"family": "wgmma"}


@pytest.mark.parametrize(
    ("chip", "tile", "options", "redundant"),
    [
        ("sm_80", (64, 32, 32, 16, 3), {}, []),
        ("sm_80", (64, 32, 32, 16, 3), {"splits": 2}, []),
        ("sm_90a", (64, 32, 32, 16, 3), {"splits": 2}, []),
        ("sm_90a", (128, 64, 16, 64, 3), WGMMA, LOCAL_FENCE),
        ("sm_90a", (64, 64, 16, 64, 3), WGMMA | {"cluster": 2}, LAST_WAITS),
        (
            "sm_90a",
            (128, 16, 16, 16, 3),
            WGMMA | {"splits": 2},
            LOCAL_FENCE + LAST_WAITS,
        ),
    ],
    ids=["mma", "scratch", "mma-splits", "wgmma", "multicast", "wgmma-splits"],
)
def test_each_synchronisation_is_needed(
    tmp_path, monkeypatch, chip, tile, options, redundant
):
    # A persistent block then takes several tiles.
    monkeypatch.setenv("SPARSE_OPT_EMULATOR_MULTIPROCESSORS", "1")
    subject = Subject(tmp_path, chip, tile, tile[1] + 20, **options)
    assert subject.list_survivors() == redundant


@pytest.mark.parametrize(
    ("chip", "operands", "options"),
    [("sm_80", "f16", {}), ("sm_90a", "int8", WGMMA)],
    ids=str,
)
def test_swapped_metadata_nibbles_are_noticed(tmp_path, chip, operands, options):
    subject = Subject(tmp_path, chip, (64, 16, 16, 16, 3), 5, operands, **options)
    name = "weights.safetensors"
    data = np.fromfile(subject.folder / name, np.uint8)
    header = 8 + int(data[:8].view(np.uint64)[0])
    tensors = json.loads(data[8:header].tobytes())
    [start] = [v["data_offsets"][0] for k, v in tensors.items() if "packed" in k]
    # The first panel has 1024 bytes of values, and then its metadata.
    metadata = data[header + start + 1024 :][:4]
    assert set(metadata & 15) | set(metadata >> 4) <= {4, 8, 9, 12, 13, 14}
    metadata[:] = metadata << 4 | metadata >> 4
    subject.replace(name, data.tobytes())
    assert not subject.is_right()
