"""sparse-train against NumPy, interrupted, misused and under MPI."""

import json
import os
import re
import shutil
import subprocess
import time

import numpy as np
import pytest
from onnx import helper
from safetensors.numpy import load_file, save_file

from harness import (
    error,
    failure,
    needs_ptxas,
    prune_by_magnitude,
    read_initializers,
    read_layers,
    run_model,
    save_onnx,
    tool,
)
from train_harness import (
    Problem,
    assert_close,
    cross_entropy_gradients,
    mlp_gradients,
    read_masks,
)

IN_ORDER = ["--no-shuffle", "--batch-size=16"]
SGD = [*IN_ORDER, "--prune=2:4", "--optimizer=sgd", "--lr=0.1"]


@pytest.fixture
def problem(tmp_path):
    return Problem(tmp_path)


def follow_sgd(problem, gradients, epochs=1, frozen=()):
    w = dict(problem.model.weights)
    w |= {"w1": prune_by_magnitude(w["w1"], 0), "w2": prune_by_magnitude(w["w2"], 1)}
    masks = {name: value != 0 for name, value in w.items()}
    for _ in range(epochs):
        for batch in problem.batches(16):
            g = gradients(w, batch) | dict.fromkeys(frozen, 0)
            w = {k: (v - 0.1 * g[k]) * masks[k] for k, v in w.items()}
    return w


def test_training_gives_a_sparse_model(problem, tmp_path):
    exported, held_out = tmp_path / "trained.onnx", problem.model.batch(50)
    held_out["labels"] = held_out["labels"].astype(np.uint8)
    save_file(held_out, tmp_path / "validation")
    log, checkpoint = problem.train(
        *(*SGD, "--epochs=2", "--freeze=b1", "--export-onnx", exported),
        *("--validation", tmp_path / "validation"),
    )
    expected = follow_sgd(problem, cross_entropy_gradients, epochs=2, frozen=["b1"])
    assert_close(checkpoint, expected)
    assert checkpoint["asp.step"] == 6
    for name, value in read_initializers(exported).items():
        np.testing.assert_array_equal(value, checkpoint[name])
        np.testing.assert_array_equal(value != 0, expected[name] != 0)

    assert read_layers(tmp_path / "out")["w1"]["sparse_kernel"]
    (y,) = run_model(tmp_path / "out", {"x": held_out["x"]}).values()
    assert error(y, problem.model.forward(expected, held_out)) < 1e-5
    accuracy = np.mean(y.argmax(1) == held_out["labels"])
    assert re.search(f"epoch 2/2: .* validation accuracy {accuracy:.2%}", log)


def test_batch_statistics_are_not_trained(tmp_path):
    rng = np.random.default_rng(0)
    names = ["scale", "bias", "mean", "variance"]
    weights = {name: rng.random(4, np.float32) + 1 for name in names}
    node = helper.make_node("BatchNormalization", ["x", *names], ["y"])
    port = (np.float32, ["batch", 4])
    model = save_onnx(tmp_path / "m.onnx", [node], {"x": port}, {"y": port}, weights)
    x, labels = rng.standard_normal((2, 32, 4), np.float32)
    save_file({"x": x, "labels": labels}, tmp_path / "data")
    tool(
        *("sparse-train", model, "--data", tmp_path / "data", "--loss=mse"),
        *("-o", tmp_path / "out", "--export-onnx", tmp_path / "trained.onnx"),
    )
    trained = read_initializers(tmp_path / "trained.onnx")
    changed = [name for name in names if (trained[name] != weights[name]).any()]
    assert changed == ["scale", "bias"]


@pytest.mark.parametrize("loss", ["mse", "distill"])
def test_squared_errors(loss, problem):
    taught = problem.model.forward(problem.model.weights, problem.data)
    labels = taught if loss == "distill" else taught[::-1].copy()
    problem.data = {"x": problem.data["x"]}
    if loss == "mse":
        problem.data["labels"] = labels
    _, checkpoint = problem.train(*SGD, "--method=mask_1d", loss=loss)

    def gradients(w, batch):
        wanted = batch["labels"]
        return mlp_gradients(w, batch["x"], lambda y: 2 * (y - wanted) / y.size)

    problem.data["labels"] = labels
    assert_close(checkpoint, follow_sgd(problem, gradients))


@needs_ptxas
def test_training_on_a_gpu(problem):
    flags = [*SGD, "--target=sm_80", "--precision=f16", "--emulate"]
    problem.train(*flags)
    _, checkpoint = problem.train(*flags, "--epochs=2", "--resume")
    expected = follow_sgd(problem, cross_entropy_gradients, epochs=2)
    assert_close(checkpoint, expected, 2e-3)
    np.testing.assert_array_equal(checkpoint["w1"] != 0, expected["w1"] != 0)


PHASES = [
    {"last_epoch": 1},
    {"last_epoch": 3, "weight_sparsity": 60, "bias_sparsity": 25},
    {"last_epoch": 4, "weight_threshold": 0.5},
    {"last_epoch": 5},
]


def write_schedule(problem, phases=PHASES):
    path = problem.directory / "schedule.json"
    path.write_text(json.dumps({"phases": phases}))
    return f"--schedule={path}"


def phase_mask(w, phase):
    kind = "bias" if w.ndim == 1 else "weight"
    kept = (100 - phase.get(f"{kind}_sparsity", 0)) * w.size // 100
    ranks = np.abs(w).ravel().argsort(kind="stable").argsort().reshape(w.shape)
    return (ranks >= w.size - kept) & (np.abs(w) >= phase.get(f"{kind}_threshold", 0))


def follow_schedule(problem, size):
    """Yields the weights, velocities and masks after each epoch."""
    w = dict(problem.model.weights)
    v = {name: np.zeros_like(value) for name, value in w.items()}
    current = None
    for epoch in range(1, 7):
        phase = next((p for p in PHASES if epoch <= p["last_epoch"]), PHASES[-1])
        for batch in problem.batches(size):
            g = cross_entropy_gradients(w, batch)
            if phase is not current:
                current, masks = phase, {k: phase_mask(w[k], phase) for k in w}
                w = {k: w[k] * masks[k] for k in w}
            for k, mask in masks.items():
                decay = 0.01 if w[k].ndim > 1 else 0
                step = np.clip(g[k] * mask, -0.1, 0.1)
                v[k] = 0.9 * v[k] * mask - 0.1 * decay * w[k] - 0.1 * step
                w[k] = w[k] + v[k]
        yield w | {f"{k}.velocity": value for k, value in v.items()}, masks


DSD = ["--optimizer=momentum", "--lr=0.1", "--weight-decay=0.01", "--no-decay=b*"]
DSD += ["--clip-value=0.1", "--no-shuffle"]


def test_dense_sparse_dense(problem):
    flags = [*DSD, "--batch-size=16", "--resume", write_schedule(problem)]
    log = ""
    for epoch, (state, masks) in enumerate(follow_schedule(problem, 16), 1):
        if epoch in (2, 6):
            more, checkpoint = problem.train(*flags, f"--epochs={epoch}")
            log += more
            assert_close(checkpoint, state)
            np.testing.assert_equal(read_masks(checkpoint), masks)
    assert re.findall("phase .*", log) == [
        "phase 1 starts at epoch 1: weights dense, biases dense",
        "phase 2 starts at epoch 2: weights 60% sparse, biases 25% sparse",
        "phase 3 starts at epoch 4: weights at least 0.5, biases dense",
        "phase 4 starts at epoch 5: weights dense, biases dense",
    ]


@pytest.mark.long
def test_every_step_of_dense_sparse_dense(problem):
    flags = [*DSD, "--batch-size=45", "--resume", write_schedule(problem)]
    for epoch, (state, masks) in enumerate(follow_schedule(problem, 45), 1):
        _, checkpoint = problem.train(*flags, f"--epochs={epoch}")
        assert_close(checkpoint, state)
        np.testing.assert_equal(read_masks(checkpoint), masks)


def test_resuming_after_a_kill(problem):
    flags = ["--prune=2:4", "--batch-size=1", "--epochs=12", "--seed=7", "--resume"]
    problem.train(*flags, output="whole")
    command = problem.command(*flags, "--checkpoint-every=1")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not problem.checkpoint().exists() and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    log, _ = problem.train(*flags)
    assert "resuming after step" in log
    for file in ("checkpoint.safetensors", "weights.safetensors"):
        whole, resumed = (problem.directory / run / file for run in ("whole", "out"))
        assert whole.read_bytes() == resumed.read_bytes()


def test_failures_leave_the_checkpoint(problem):
    problem.train(*SGD)
    path, again = problem.checkpoint(), [*SGD, "--resume", "--epochs=2"]
    saved = path.read_bytes()
    problem.data["x"][20] = np.nan
    assert "the loss is NaN at step 5" in failure(*problem.command(*again))
    assert path.read_bytes() == saved

    tensors = {k: v for k, v in load_file(path).items() if k != "w2.asp_mask"}
    save_file(tensors, path)
    saved = path.read_bytes()
    assert "lacks the mask 'w2.asp_mask'" in failure(*problem.command(*again))
    assert path.read_bytes() == saved


@pytest.mark.parametrize(
    ("phases", "message"),
    [
        ([], "must have the form"),
        ([{"last_epoch": 2}, {"last_epoch": 2}], "phase 2: 'last_epoch' must increase"),
        ([{"last_epoch": 1, "sparsity": 5}], "unknown key 'sparsity'"),
        ([{"last_epoch": 1, "bias_sparsity": 101}], "is a percentage"),
    ],
)
def test_bad_schedules(phases, message, problem):
    assert message in failure(*problem.command(write_schedule(problem, phases)))


def test_bad_flags(problem, tmp_path):
    assert "--lr must be" in failure(*problem.command("--lr=-1"))
    assert "--batch-size must be" in failure(*problem.command("--batch-size=0"))
    assert "unknown loss" in failure(*problem.command(loss="hinge"))
    assert "it holds the input" in failure(*problem.command(output="."))
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_two_ranks_match_one(tmp_path):
    # The last batch has one sample, so one rank has none.
    problem = Problem(tmp_path, samples=31)
    flags = ["--prune=2:4", "--batch-size=15", "--epochs=2", "--clip-norm=0.5"]
    _, alone = problem.train(*flags, "--lr=0.01", output="alone")
    mpirun = ["mpirun", "-n", "2", "--oversubscribe", "--bind-to", "none"]
    mpirun += ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
    mpirun += ["--mca", "oob_tcp_if_include", "lo", "--mca", "pml", "ob1"]
    # Open MPI never frees what its plugins allocate.
    mpirun += ["-x", "LSAN_OPTIONS=detect_leaks=0"]
    mpirun += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    log = tool(*mpirun, *problem.command(*flags, "--lr=0.01")).stdout
    assert log.count("2 ranks exchange 88 of 160 gradient values") == 2
    floats = {k: v for k, v in alone.items() if v.dtype == np.float32}
    assert_close(load_file(problem.checkpoint()), floats)
