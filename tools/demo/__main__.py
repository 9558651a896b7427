"""Prunes MiniLM to 2:4 with calibration, compiles it and searches sentences."""

import argparse
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file
from tokenizers import Padding, Tokenizer, Truncation

from benchmark.corpora import read_texts
from benchmark.runners import PEER, Tensors, compare, compile_pruned, run
from benchmark.workloads import MINILM, fetch_minilm

FOLDER = Path(__file__).resolve().parents[2] / "build" / "demo"
MAX_TOKENS = 512
NUM_SAMPLES, SAMPLE_TOKENS = 384, 40
SENTENCES = [
    "A man is playing a guitar on the stage.",
    "Someone performs music in front of a crowd.",
    "The central bank raised interest rates again.",
    "Borrowing money has become more expensive.",
    "A cat is sleeping in the afternoon sun.",
    "The kitten naps by a warm window.",
]

Embeddings = NDArray[np.float64]


def tokenize(sentences: list[str], limit: int = MAX_TOKENS) -> Tensors:
    tokenizer = Tokenizer.from_file(str(fetch_minilm("tokenizer.json")))
    batch = tokenizer.compile().encode_batch(
        sentences, padding=Padding(), truncation=Truncation(limit)
    )
    return {
        "input_ids": np.array([row.ids for row in batch], np.int64),
        "attention_mask": np.array([row.attention_mask for row in batch], np.int64),
        "token_type_ids": np.array([row.type_ids for row in batch], np.int64),
    }


def pool(inputs: Tensors, outputs: Tensors) -> Embeddings:
    """The mean over each sentence's tokens, scaled to unit length."""
    states, mask = outputs["last_hidden_state"], inputs["attention_mask"]
    sums: Embeddings = np.einsum("btf,bt->bf", states, mask)
    sums /= np.linalg.norm(sums, axis=1, keepdims=True)
    return sums


def find_nearest(embeddings: Embeddings) -> list[int]:
    similarity = embeddings @ embeddings.T
    np.fill_diagonal(similarity, -np.inf)
    return [int(row.argmax()) + 1 for row in similarity]


def print_drift(sentences: list[str], original: Embeddings, pruned: Embeddings) -> None:
    cosines = (original * pruned).sum(axis=1)
    before, after = find_nearest(original), find_nearest(pruned)
    print("   cosine with    nearest sentence")
    print("   the original   before   after")
    for i, sentence in enumerate(sentences):
        print(f"{i + 1:<3}{cosines[i]:<15.3f}{before[i]:<9}{after[i]:<7}{sentence}")
    kept = sum(a == b for a, b in zip(before, after, strict=True))
    print(
        f"\nThe mean cosine is {cosines.mean():.3f}, where 1 means unchanged, and"
        f" {kept} of {len(sentences)} sentences keep\ntheir nearest neighbour."
        " `sparse-train --loss distill` recovers more."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, metavar="SENTENCE")
    sentences = parser.parse_args().sentences
    if len(sentences) < 2:
        parser.error("give at least two sentences, so that they can be compared")

    print(f"== Fetching {MINILM}")
    source, inputs = fetch_minilm("onnx/model.onnx"), tokenize(sentences)

    print("\n== sparse-compile model.onnx --prune 2:4 --calibration samples")
    FOLDER.mkdir(parents=True, exist_ok=True)
    texts = [text for text in read_texts("training") if len(text.split()) >= 20]
    samples = FOLDER / "samples.safetensors"
    save_file(tokenize(texts[:NUM_SAMPLES], SAMPLE_TOKENS), samples)
    model = compile_pruned(source, FOLDER, "--calibration", samples)
    print(f"{model.report}Compiling took {model.seconds:.1f} s.")

    batch, length = inputs["input_ids"].shape
    threads = len(os.sched_getaffinity(0))
    print(f"\n== Embedding {batch} sentences of {length} tokens, threads: {threads}")
    result = compare(model, inputs, threads, rounds=3, turn_seconds=0.3)
    print(f"sparse-opt    {result.ours.milliseconds:8.2f} ms")
    print(f"ONNX Runtime  {result.peer.milliseconds:8.2f} ms, same pruned weights")
    print(f"Speed-up      {result.speedup:8.2f}x")
    print(f"The outputs agree within an error of {result.error:.0e}.")

    print("\n== How far pruning moved the embeddings")
    original = run([*PEER, source], inputs, threads).outputs
    print_drift(sentences, pool(inputs, original), pool(inputs, result.ours.outputs))

    save_file(inputs, FOLDER / "inputs.safetensors")
    folder = os.path.relpath(FOLDER)
    print(
        f"\nThe report is also at {folder}/compiled/report.html."
        f"\nTo run it again:\n  {os.path.relpath(FOLDER.parent / 'bin')}/sparse-run"
        f" {folder}/compiled --input {folder}/inputs.safetensors \\\n"
        f"    --output {folder}/outputs.safetensors --repeat 100"
    )


if __name__ == "__main__":
    main()
