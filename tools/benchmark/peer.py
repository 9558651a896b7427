"""Runs an ONNX model on ONNX Runtime, with the interface of sparse-run."""

import argparse
import statistics
import time

import onnxruntime
from safetensors.numpy import load_file, save_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--input", required=True)
    parser.add_argument("--output", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--repeat", type=int, default=1)
    options = parser.parse_args()

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    )
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(
        options.model, settings, providers=["CPUExecutionProvider"]
    )
    inputs = load_file(options.input)
    names = [output.name for output in session.get_outputs()]

    seconds = []
    for _ in range(options.repeat):
        start = time.perf_counter()
        outputs = session.run(names, inputs)
        seconds.append(time.perf_counter() - start)
    save_file(dict(zip(names, outputs, strict=True)), options.output)
    print(f"median time: {1000 * statistics.median(seconds):.4f} ms")


if __name__ == "__main__":
    main()
