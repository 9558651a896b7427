"""Runs an ONNX model on ONNX Runtime or OpenVINO, with sparse-run's interface."""

import argparse
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import onnxruntime
from safetensors.numpy import load_file, save_file

Model = Callable[[dict[str, Any]], dict[str, Any]]


def load_onnxruntime(path: str, threads: int) -> Model:
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    )
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        path, settings, providers=["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def load_openvino(path: str, threads: int) -> Model:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Where the processor has bf16, OpenVINO would otherwise round to it.
        "INFERENCE_PRECISION_HINT": "f32",
    }
    model = import_module("openvino").Core().compile_model(path, "CPU", settings)
    request = model.create_infer_request()
    names = [output.any_name for output in model.outputs]

    def call(inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = request.infer(inputs, share_inputs=True, share_outputs=True)
        return dict(zip(names, outputs.values(), strict=True))

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--openvino", action="store_true")
    parser.add_argument("--input", required=True)
    parser.add_argument("--output", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--repeat", type=int, default=1)
    options = parser.parse_args()

    load = load_openvino if options.openvino else load_onnxruntime
    model, inputs = load(options.model, options.threads), load_file(options.input)
    seconds = []
    for _ in range(options.repeat):
        start = time.perf_counter()
        outputs = model(inputs)
        seconds.append(time.perf_counter() - start)
    save_file(outputs, options.output)
    print(f"median time: {1000 * statistics.median(seconds):.4f} ms")


if __name__ == "__main__":
    main()
