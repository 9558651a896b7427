"""A worker that times cuBLAS, cuSPARSELt and BERT through PyTorch.

It times as `ExecutionContext::timeKernels` does: replays of a CUDA graph, whose
calls each read their own copy of the weight. A graph holds only the kernels, so
PyTorch's making of a cuSPARSELt plan is not timed. Beside the emulator it runs
on the CPU, and only checks results.
"""

import functools
import json
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .bert import EPSILON, Bert
from .workers import Record, serve

Tensor = Any

# The types of the operands and the result, and the data of our own trials: the
# multiples of a unit in [-levels, levels) * unit.
TYPES = {
    "f16": (torch.float16, torch.float16, 1024, 2**-10),
    "bf16": (torch.bfloat16, torch.bfloat16, 128, 2**-7),
    "fp8": (torch.float8_e4m3fn, torch.float16, 16, 2**-4),
    "int8": (torch.int8, torch.int32, 128, 1),
}
TOLERANCE = 3e-2
MIN_CALLS, MAX_COPIES, ROUND_SECONDS = 20, 1024, 0.01


def time_calls(call: Callable[[int], Tensor], count: int) -> float:
    """The microseconds that one of `call(0)`, `call(1)`... takes in a graph."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        call(0)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # Unlike `torch.cuda.graph`, this does not collect garbage, which is slow.
    with torch.cuda.stream(side):
        graph.capture_begin()
        for index in range(count):
            call(index)
        graph.capture_end()

    def replay(times: int) -> float:
        start = time.perf_counter()
        for _ in range(times):
            graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / times

    replay(1)
    times = math.ceil(ROUND_SECONDS / replay(1))
    return 1e6 * statistics.median(replay(times) for _ in range(3)) / count


def draw(kind: str, device: str, *shape: int) -> Tensor:
    _, _, levels, unit = TYPES[kind]
    return torch.randint(-levels, levels, shape, device=device).float() * unit


@functools.lru_cache(maxsize=1)
def draw_weight(kind: str, device: str, features: int, depth: int) -> Tensor:
    masks = [[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]]
    masks += [[1 - kept for kept in mask] for mask in masks]
    choices = torch.randint(len(masks), (features, depth // 4), device=device)
    kept = torch.tensor(masks, dtype=torch.bool, device=device)[choices]
    values = draw(kind, device, features, depth)
    # Multiplying by the mask would leave -0.0, which is no zero to a compressor.
    return torch.where(kept.reshape(features, depth), values, 0.0)


def pad(x: Tensor, multiple: int) -> Tensor:
    """The libraries take only some numbers of tokens. Padding is not timed."""
    return torch.nn.functional.pad(x, (0, 0, 0, -len(x) % multiple))


# A weight as the library stores it, and the ways to multiply by it.
Plan = tuple[Tensor, list[Callable[[Tensor], Tensor]]]


def plan_cublas(kind: str, x: Tensor, weight: Tensor) -> Plan:
    operand, result, _, _ = TYPES[kind]
    weight = weight.to(operand)
    x = (pad(x, 32) if kind == "int8" else x).to(operand)
    if kind == "int8":
        return weight, [lambda w: torch._int_mm(x, w.t())]
    if kind == "fp8":
        one = torch.ones((), device=x.device)
        options = {"out_dtype": result, "use_fast_accum": x.is_cuda}
        return weight, [lambda w: torch._scaled_mm(x, w.t(), one, one, **options)]
    return weight, [lambda w: torch.nn.functional.linear(x, w)]


def plan_cusparselt(kind: str, x: Tensor, weight: Tensor) -> Plan:
    operand, result, _, _ = TYPES[kind]
    is_narrow = operand.itemsize == 1
    b = pad(x, 16 if is_narrow else 8).to(operand).t()
    compressed = torch._cslt_compress(weight.to(operand))
    out_dtype = result if is_narrow else None

    def search(transposed: bool) -> Callable[[Tensor], Tensor]:
        arguments = b, None, None, out_dtype, transposed
        algorithm, splits, mode, _ = torch._C._cusparselt.mm_search(
            compressed, *arguments
        )

        def multiply(w: Tensor) -> Tensor:
            y = torch._cslt_sparse_mm(w, *arguments, algorithm, splits, mode)
            return y if transposed else y.t()

        return multiply

    # Only the first has our layout of the result, but the library gets both.
    return compressed, [search(True), search(False)]


def time_layer(case: Record, device: str) -> Record:
    if case["library"] == "cusparselt" and device == "cpu":
        return {"skipped": "it needs a GPU"}
    kind, tokens = case["peer"], case["tokens"]
    weight = draw_weight(kind, device, case["features"], case["depth"])
    x = draw(kind, device, tokens, case["depth"])
    plan = plan_cublas if case["library"] == "cublas" else plan_cusparselt
    stored, ways = plan(kind, x, weight)

    expected = x[:64] @ weight.t()
    error = max(
        float((way(stored)[: len(expected)].float() - expected).abs().max())
        for way in ways
    ) / float(expected.abs().max())
    if not error <= TOLERANCE:
        return {"failure": f"wrong results: the error is {error:.2g}"}
    if device == "cpu":
        return {"error": error}

    cache = torch.cuda.get_device_properties(0).L2_cache_size
    count = min(max(3 * cache // stored.nbytes + 1, 2), MAX_COPIES)
    copies = [stored.clone() for _ in range(count)]
    calls = count * math.ceil(MIN_CALLS / count)

    def measure(way: Callable[[Tensor], Tensor]) -> float:
        return time_calls(lambda index: way(copies[index % count]), calls)

    best = min(map(measure, ways))
    torch.cuda.empty_cache()
    return {"error": error, "microseconds": best}


def time_bert(case: Record, device: str) -> Record:
    bert, functional = Bert(**case["bert"]), torch.nn.functional
    arrays = bert.draw_weights()
    embeddings = {k: torch.tensor(v, device=device) for k, v in arrays.items()}
    for part in ("", ".bias"):
        three = [embeddings[name + part] for name in ("query", "key", "value")]
        embeddings["fused" + part] = torch.cat(three)
    layers = [
        {name: tensor.clone() for name, tensor in embeddings.items() if name != "words"}
        for _ in range(bert.layers)
    ]

    def linear(x: Tensor, w: Record, name: str) -> Tensor:
        return functional.linear(x, w[name], w[name + ".bias"])

    def normalize(x: Tensor, w: Record, name: str) -> Tensor:
        return functional.layer_norm(
            x, x.shape[-1:], w[name], w[name + ".bias"], EPSILON
        )

    def forward(tokens: Tensor) -> Tensor:
        x = functional.embedding(tokens, embeddings["words"]) + embeddings["positions"]
        x = normalize(x, embeddings, "embedded")
        for w in layers:
            heads = linear(x, w, "fused").unflatten(-1, (3, bert.heads, -1))
            q, k, v = heads.permute(2, 0, 3, 1, 4).unbind()
            mixed = functional.scaled_dot_product_attention(q, k, v)
            mixed = mixed.transpose(1, 2).flatten(2)
            x = normalize(x + linear(mixed, w, "output"), w, "attended")
            hidden = functional.gelu(linear(x, w, "up"))
            x = normalize(x + linear(hidden, w, "down"), w, "fed")
        return x

    model = forward
    if case["library"] == "torch.compile":
        backend = "eager" if device == "cpu" else "inductor"
        model = torch.compile(forward, backend=backend, fullgraph=True, dynamic=False)
    tokens = torch.tensor(bert.draw_tokens(), device=device)
    record = bert.check(model(tokens).float().cpu().numpy())
    if device != "cpu":
        record["microseconds"] = time_calls(lambda _: model(tokens), MIN_CALLS)
    return record


def main(arguments: list[str]) -> None:
    device = "cpu" if arguments[0] == "emulator" else "cuda"
    cases = json.loads(Path(arguments[1]).read_text())
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.zeros(1, device=device)

    def work(index: int) -> Record:
        case = cases[index]
        try:
            record = (time_bert if "bert" in case else time_layer)(case, device)
        except Exception as error:
            if device != "cpu":
                # After a fault or in a broken capture this raises, and the worker ends.
                torch.cuda.synchronize()
            record = {"failure": f"{type(error).__name__}: {error}"[:600]}
        return record | {"torch": torch.__version__}

    serve(arguments[2:], work)
