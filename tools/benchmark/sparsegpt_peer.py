"""Prunes a BERT to 2:4 with llmcompressor's SparseGPT, and prints what that cost.

Usage: sparsegpt_peer.py REPOSITORY SAMPLES WEIGHTS

The statistics and the solver are llmcompressor's. The rest of that package needs
an older PyTorch, so the loop here stands in for its sequential pipeline: one pass
through each block for the statistics, and one through the pruned block.
"""

import json
import os
import resource
import runpy
import sys
import time
from importlib import metadata
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

SOLVER = "llmcompressor/modifiers/pruning/sparsegpt/sgpt_sparsify.py"
# The defaults of its SparseGPTModifier.
SETTINGS = {"block_size": 128, "dampening_frac": 0.01, "preserve_sparsity_mask": False}


def prune_block(solver: dict[str, Any], block: Any, states: list[Any]) -> None:
    layers = [m for m in block.modules() if isinstance(m, torch.nn.Linear)]
    hessians = {layer: solver["make_empty_hessian"](layer) for layer in layers}
    counts = dict.fromkeys(layers, 0)

    def observe(layer: Any, inputs: Any, _: Any) -> None:
        hessians[layer], counts[layer] = solver["accumulate_hessian"](
            inputs[0], layer, hessians[layer], counts[layer]
        )

    hooks = [layer.register_forward_hook(observe) for layer in layers]
    for state in states:
        block(state)
    for hook, layer in zip(hooks, layers, strict=True):
        hook.remove()
        _, weight = solver["sparsify_weight"](layer, hessians, 0.5, 2, 4, **SETTINGS)
        layer.weight.copy_(weight)


def main() -> None:
    repository, source, target = sys.argv[1:]
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    package = metadata.distribution("llmcompressor")
    solver = runpy.run_path(str(package.locate_file(SOLVER)))
    model = transformers.AutoModel.from_pretrained(
        repository, dtype=torch.float32, use_kernels=False
    )
    samples = load_file(source)

    start, start_cpu = time.perf_counter(), time.process_time()
    states = [
        model.embeddings(ids[mask == 1][None])
        for ids, mask in zip(
            samples["input_ids"], samples["attention_mask"], strict=True
        )
    ]
    for block in model.encoder.layer:
        prune_block(solver, block, states)
        if block is not model.encoder.layer[-1]:
            states = [block(state) for state in states]
    cost = {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - start_cpu,
        "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    save_file(model.encoder.state_dict(prefix="encoder."), target)
    print(json.dumps(cost))


if __name__ == "__main__":
    main()
