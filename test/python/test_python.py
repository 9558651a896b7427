"""The Python package: compiling, training and calling, without PyTorch."""

import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from safetensors.numpy import load_file, save_file

import sparse_opt
from harness import (
    error,
    needs_ptxas,
    prune_by_magnitude,
    run_onnxruntime,
    save_onnx,
    tool,
)
from sparse_opt import _compiler
from train_harness import Problem

RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.standard_normal(shape, np.float32)


def save_chain(path, depth, width):
    """`y` is `x` through `depth` layers that share a weight; `b` is `x` plus `bias`."""
    names = ["x", *(f"h{i}" for i in range(depth - 1)), "y"]
    nodes = [
        helper.make_node("MatMul", [names[i], "w"], [names[i + 1]])
        for i in range(depth)
    ]
    nodes.append(helper.make_node("Add", ["x", "bias"], ["b"]))
    port = (np.float32, ["batch", width])
    inputs = {"x": port, "bias": (np.float32, [width])}
    weights = {"w": random(width, width) / np.float32(width**0.5)}
    return save_onnx(path, nodes, inputs, {"y": port, "b": port}, weights)


def compile_text(folder, text):
    (folder / "model.mlir").write_text(text)
    return sparse_opt.compile(folder / "model.mlir", threads=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    sparse_opt.compile(
        save_chain(folder / "model.onnx", 2, 16),
        output=folder / "compiled",
        prune="2:4",
        export_onnx=folder / "pruned.onnx",
    )
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return sparse_opt.load(folder / "compiled", threads=2)


def check(model, folder, x):
    inputs = {"x": x, "bias": random(16)}
    expected = run_onnxruntime(folder / "pruned.onnx", inputs)
    outputs = model(**inputs)
    assert list(outputs) == ["y", "b"]
    assert all(error(outputs[name], expected[name]) < 1e-5 for name in expected)


def test_calls_match_onnxruntime(model, folder):
    check(model, folder, random(5, 16))
    check(model, folder, random(16, 7).T)
    check(model, folder, random(9, 16)[::-2])
    check(model, folder, np.broadcast_to(random(16), (3, 16)))
    assert model(random(0, 16), random(16))["y"].shape == (0, 16)
    assert (model.input_names, model.output_names) == (["x", "bias"], ["y", "b"])
    (layer,) = model.report["layers"]
    assert (layer["pattern"], layer["sparse_kernel"]) == ("2:4", True)


def test_the_tool_and_the_package_give_the_same_bytes(folder, tmp_path):
    tool("sparse-compile", folder / "model.onnx", "-o", tmp_path, "--prune=2:4")
    for file in tmp_path.iterdir():
        assert file.read_bytes() == (folder / "compiled" / file.name).read_bytes()
    assert sparse_opt.__version__ in tool("sparse-run", "--version").stdout


def test_any_dlpack_producer_is_read_and_outputs_outlive_the_model(folder):
    class Foreign:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

    x, bias = random(3, 16), random(16)
    model = sparse_opt.load(folder / "compiled")
    kept = model(Foreign(), bias=bias)["b"]
    assert not kept.flags.owndata and kept.flags.writeable
    model.run({"x": random(3, 16), "bias": bias})
    del model
    gc.collect()
    np.testing.assert_array_equal(np.from_dlpack(kept), x + bias)


def test_every_element_type_passes_through(tmp_path):
    types = {"i1": bool, "i8": np.int8, "i64": np.int64, "f16": np.float16}
    types |= {"bf16": ml_dtypes.bfloat16, "f64": np.float64}

    def each(template):
        return ", ".join(template.replace("T", name) for name in types)

    port = 'tensor<?xT> {asp.name = "T"}'
    model = compile_text(
        tmp_path,
        f"""func.func @main({each("%T: " + port)}) -> ({each(port)}) {{
          return {each("%T")} : {each("tensor<?xT>")}
        }}""",
    )
    inputs = {name: np.arange(5).astype(dtype) for name, dtype in types.items()}
    for name, output in model(**inputs).items():
        np.testing.assert_array_equal(output, inputs[name], strict=True)


def test_bad_calls_raise(model, folder):
    x, bias = random(2, 16), random(16)
    for kind, message, arguments, keywords in [
        (sparse_opt.Error, "missing input 'bias'", [x], {}),
        (sparse_opt.Error, "unknown input 'z'", [x, bias], {"z": x}),
        (sparse_opt.Error, "'x' has type F64", [x.astype(float), bias], {}),
        (sparse_opt.Error, "unsupported element type", [x.astype(complex), bias], {}),
        (sparse_opt.Error, r"expects \[batch, 16\]", [x[:, :3], bias], {}),
        (TypeError, "'x' must be a NumPy or DLPack array", [x.tolist(), bias], {}),
        (TypeError, "this NoneType is not", [x, None], {}),
        (TypeError, "'x' is given twice", [x, bias], {"x": x}),
        (TypeError, "takes 2 inputs, but got 3", [x, bias, x], {}),
    ]:
        with pytest.raises(kind, match=message):
            model(*arguments, **keywords)
    with pytest.raises(sparse_opt.Error, match="unknown entry point 'other'"):
        model.run({}, "other")
    with pytest.raises(sparse_opt.Error, match=r"manifest\.json"):
        sparse_opt.load(folder)
    check(model, folder, x)


def test_bad_options_raise_and_write_nothing(folder, tmp_path):
    source, junk = folder / "model.onnx", tmp_path / "junk.onnx"
    junk.write_bytes(b"\xff" * 99)
    for kind, message, path, options in [
        (TypeError, "unknown option 'prnue'", source, {"prnue": "2:4"}),
        (TypeError, "unknown option 'lr'", source, {"lr": 0.1}),
        (TypeError, "'prune' cannot be 24", source, {"prune": 24}),
        (TypeError, "must be a path or a torch.nn.Module", 3, {}),
        (sparse_opt.Error, "5:4", source, {"prune": "5:4"}),
        (sparse_opt.Error, "nothing", source, {"prune": "2:4", "exclude": "nothing"}),
        (sparse_opt.Error, "--target cannot be '--help'", source, {"target": "--help"}),
        (sparse_opt.Error, "junk.onnx", junk, {}),
    ]:
        with pytest.raises(kind, match=message):
            sparse_opt.compile(path, output=tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == [junk]


def test_every_flag_has_a_type():
    named = {"model", "output"}
    compiling = sparse_opt.CompileOptions.__annotations__.keys() | named
    assert compiling == set(_compiler.COMPILE_KEYWORDS)
    named |= {"data", "loss", "threads", "emulate"}
    training = sparse_opt.TrainOptions.__annotations__.keys() | named
    assert training == set(_compiler.TRAIN_KEYWORDS)


def test_arrays_stand_for_files(folder, capsys):
    weights, x = {"w": np.eye(16, dtype=np.float32)}, random(4, 16)
    model = sparse_opt.compile(folder / "model.onnx", weights=weights, verbose=True)
    np.testing.assert_array_equal(model(x, random(16))["y"], x)
    assert "layers run on sparse kernels" in capsys.readouterr().out


def test_exported_weights_have_the_authors_names_and_shapes(tmp_path):
    weights = {"conv.weight": random(8, 4, 1, 1), "onnx::MatMul_1": random(8, 4)}
    nodes = [
        helper.make_node("Conv", ["x", "conv.weight"], ["a"], group=2),
        helper.make_node("MatMul", ["a", "onnx::MatMul_1"], ["y"], "/fc/MatMul"),
    ]
    ports = {"x": (np.float32, [1, 8, 2, 8])}, {"y": (np.float32, [1, 8, 2, 4])}
    source, file = (
        save_onnx(tmp_path / "m.onnx", nodes, *ports, weights),
        tmp_path / "w",
    )
    model = sparse_opt.compile(source, prune="2:4", export_weights=file)

    weights["fc.weight"] = weights.pop("onnx::MatMul_1").T
    expected = {name: prune_by_magnitude(w, axis=1) for name, w in weights.items()}
    masks = {f"{name}.asp_mask": w != 0 for name, w in expected.items()}
    np.testing.assert_equal(load_file(file), expected | masks)
    x = random(1, 8, 2, 8)
    assert (
        error(sparse_opt.compile(source, weights=expected)(x)["y"], model(x)["y"])
        < 1e-6
    )
    with pytest.raises(sparse_opt.Error, match="cannot go with --quantize"):
        sparse_opt.compile(source, quantize="int8", export_weights=file)


@pytest.mark.filterwarnings("error")
def test_calibration_shows_progress_and_fills_the_typed_report(tmp_path, capsys):
    problem = Problem(tmp_path, samples=200)
    samples = [{"x": problem.data["x"][:99]}, {"x": problem.data["x"][99:]}]
    options = {"prune": "2:4", "calibration": samples, "verbose": True}
    report = sparse_opt.compile(problem.path, **options).report
    assert "calibrating 1/2" in capsys.readouterr().out
    assert report["outputs"][0]["rms_error"] > 0
    assert report.keys() <= sparse_opt.Report.__annotations__.keys()
    assert report["layers"][0].keys() <= sparse_opt.Layer.__annotations__.keys()


def test_warnings_are_pythons(folder, tmp_path):
    save_file({"w": random(16, 16), "spare": random(3)}, tmp_path / "model.safetensors")
    with pytest.warns(UserWarning, match="does not use 'spare'"):
        sparse_opt.compile(folder / "model.onnx", weights=tmp_path)


@needs_ptxas
def test_a_gpu_model_compiles_anywhere_and_runs_on_the_emulator(folder, tmp_path):
    options = {"prune": "2:4", "target": "sm_80", "precision": "f16"}
    compiled = sparse_opt.compile(folder / "model.onnx", output=tmp_path, **options)
    assert compiled.report["layers"][0]["pattern"] == "2:4"
    inputs = {"x": random(3, 16), "bias": random(16)}
    expected = run_onnxruntime(folder / "pruned.onnx", inputs)["y"]
    assert (
        error(sparse_opt.load(tmp_path, emulate=True)(**inputs)["y"], expected) < 5e-3
    )


def test_training_matches_the_tool(tmp_path, capsys, monkeypatch):
    problem = Problem(tmp_path)
    (tmp_path / "phases").write_text('{"phases": [{"last_epoch": 2}]}')
    flags = ["--prune=2:4", "--lr=0.01", "--no-shuffle", "--freeze=b1", "--freeze=b2"]
    _, expected = problem.train(*flags, "--schedule", tmp_path / "phases")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")  # Python trains alone even so.
    model = sparse_opt.train(
        problem.path,
        data=problem.data,
        loss="cross-entropy",
        output=tmp_path / "ours",
        prune="2:4",
        lr=0.01,
        shuffle=False,
        freeze=("b1", "b2"),
        schedule={"phases": [{"last_epoch": 2}]},
        threads=1,
    )
    assert "epoch 2/2: loss" in capsys.readouterr().out
    np.testing.assert_equal(load_file(problem.checkpoint("ours")), expected)
    (output,) = model(problem.data["x"]).values()
    assert error(output, problem.model.forward(expected, problem.data)) < 1e-5


COUNTER = """
asp.param mutable @count : tensor<i64> = dense<0> : tensor<i64>
func.func @main() -> (tensor<i64> {asp.name = "count"}) {
  %one = arith.constant dense<1> : tensor<i64>
  %old = asp.read @count : tensor<i64>
  %new = arith.addi %old, %one : tensor<i64>
  asp.assign @count = %new : tensor<i64>
  return %new : tensor<i64>
}"""


def test_threads_share_a_model_and_its_state(model, folder, tmp_path):
    counter = compile_text(tmp_path, COUNTER)
    bias = random(16)
    batches = [random(1 + index % 40, 16) for index in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: model(x, bias)["y"], batches))
        counts = list(pool.map(lambda _: int(counter()["count"]), range(200)))
    np.testing.assert_equal(results, [model(x, bias)["y"] for x in batches])
    assert sorted(counts) == list(range(1, 201))


def test_a_forked_child_goes_on(tmp_path):
    counter = compile_text(tmp_path, COUNTER)
    counter()
    time.sleep(0.02)  # Its workers fall asleep.
    if not (child := os.fork()):
        signal.alarm(20)
        count = int(counter()["count"])
        del counter
        os._exit(count)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


@contextmanager
def interrupted_once(is_under_way):
    """Presses Ctrl-C from another thread, which runs only if the lock is released."""

    def press():
        while not is_under_way():
            time.sleep(0.005)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        yield
    signal.signal(signal.SIGINT, handler)


def test_ctrl_c_stops_compiling_and_leaves_nothing(tmp_path):
    source, out = save_chain(tmp_path / "model.onnx", 3000, 16), tmp_path / "out"
    out.mkdir()
    with interrupted_once(lambda: any(out.iterdir())):
        sparse_opt.compile(source, output=out / "model", export_onnx=out / "p.onnx")
    assert not any(out.iterdir())


def test_ctrl_c_stops_training_at_a_checkpoint(tmp_path):
    problem = Problem(tmp_path)
    options = {"data": problem.data, "loss": "cross-entropy", "threads": 1}
    options |= {"output": tmp_path / "out", "verbose": False}
    with interrupted_once(problem.checkpoint().exists):
        sparse_opt.train(problem.path, epochs=10**9, **options)
    assert list((tmp_path / "out").iterdir()) == [problem.checkpoint()]
    steps = int(load_file(problem.checkpoint())["asp.step"])
    sparse_opt.train(problem.path, epochs=steps // 2 + 1, resume=True, **options)
    assert load_file(problem.checkpoint())["asp.step"] == steps + 2


def test_ctrl_c_stops_a_call_between_kernels(tmp_path):
    model = sparse_opt.compile(save_chain(tmp_path / "m.onnx", 200, 1024), threads=1)
    x, bias = random(4096, 1024), random(1024)
    main = threading.main_thread().ident

    def is_calling():
        return sys._current_frames()[main].f_code.co_name == "__call__"

    # All 200 layers are 1.7 TFLOP: many seconds on any core.
    start = time.thread_time()
    with interrupted_once(is_calling):
        model(x, bias)
    assert time.thread_time() - start < 3
    assert error(model(x[:1], bias)["b"], x[:1] + bias) == 0
