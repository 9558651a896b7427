"""The part of `models` that needs PyTorch: exports the labels in its arguments."""

import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from .models import REPOSITORIES, locate

# An example of each input, and the names of its dynamic dimensions.
Examples = dict[str, tuple[torch.Tensor, dict[int, str]]]

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {"vocab_size": 96, "max_position_embeddings": 64, **SIZES}
DECODER = {"bos_token_id": 0, "eos_token_id": 0, **TEXT}
WIDER = {"intermediate_size": 64}
GROUPED_HEADS = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}

# The architecture and the sizes of each model's tiny form.
TINY: dict[str, tuple[str, dict[str, Any]]] = {
    **dict.fromkeys(["minilm", "bert-base"], ("bert", TEXT | WIDER)),
    "distilbert": ("distilbert", TEXT | {"hidden_dim": 64}),
    "roberta": ("roberta", TEXT | WIDER),
    **dict.fromkeys(["distilgpt2", "gpt2"], ("gpt2", DECODER)),
    "smollm2": ("llama", DECODER | WIDER | GROUPED_HEADS),
    "vit": ("vit", SIZES | WIDER | {"image_size": 32, "patch_size": 8}),
    "resnet18": ("resnet", RESNET | {"layer_type": "basic", "num_labels": 10}),
    "resnet50": ("resnet", RESNET | {"layer_type": "bottleneck", "num_labels": 10}),
}


def get_class(name: str) -> Any:
    match TINY[name][0]:
        case "gpt2" | "llama":
            return hf.AutoModelForCausalLM
        case "vit" | "resnet":
            return hf.AutoModelForImageClassification
    return hf.AutoModel


def create_tiny(name: str) -> Any:
    architecture, sizes = TINY[name]
    model = get_class(name).from_config(hf.AutoConfig.for_model(architecture, **sizes))
    # Fresh biases, scales and statistics are all equal, which would hide faults.
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noise = 0.1 * torch.randn_like(tensor)
            tensor += noise.abs() if key.endswith("running_var") else noise
    return model


def create(name: str, blocks: int | None) -> Any:
    if blocks and name.startswith(("tiny-", "resnet")):
        raise ValueError(f"the number of blocks of {name} is fixed")
    if name.startswith("tiny-"):
        return create_tiny(name.removeprefix("tiny-"))
    config = hf.AutoConfig.from_pretrained(REPOSITORIES[name])
    if blocks:
        config.num_hidden_layers = blocks
    return get_class(name).from_pretrained(
        REPOSITORIES[name], config=config, dtype=torch.float32, use_kernels=False
    )


class Wrapper(torch.nn.Module):
    """Takes and gives plain tensors, with a decoder's cache last."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        named = dict(zip(self.names, inputs, strict=True))
        past = [named.pop(name) for name in self.names if name.startswith("past")]
        if not past:
            return self.model(**named)[0]
        cache = hf.DynamicCache(zip(past[::2], past[1::2], strict=True))
        result = self.model(**named, past_key_values=cache, use_cache=True)
        layers = result.past_key_values.layers
        return result.logits, *(t for x in layers for t in (x.keys, x.values))


def make_examples(model: Any, has_cache: bool) -> Examples:
    config = model.config
    if model.main_input_name == "pixel_values":
        size = getattr(config, "image_size", None)
        axes = {0: "batch"} if size else {0: "batch", 2: "height", 3: "width"}
        return {"pixel_values": (torch.randn(2, 3, size or 96, size or 128), axes)}

    ids, axes = torch.randint(3, 90, (2, 5)), {0: "batch", 1: "sequence"}
    mask = torch.ones(2, 8, dtype=torch.long)
    mask[1, 1] = 0
    if not (has_cache and model.can_generate()):
        return {"input_ids": (ids, axes), "attention_mask": (mask[:, :5], axes)}
    examples = {
        "input_ids": (ids, axes),
        "attention_mask": (mask, {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(3, 8).repeat(2, 1), axes),
    }
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = (2, heads, 3, config.hidden_size // config.num_attention_heads)
    for layer in range(config.num_hidden_layers):
        for part in ("key", "value"):
            example = torch.randn(shape)
            examples[f"past.{layer}.{part}"] = (example, {0: "batch", 2: "past"})
    return examples


def export(label: str, path: Path) -> None:
    """Writes a model to `path`, and a description of its inputs beside it."""
    name, exporter, blocks = label.split(".")
    has_cache, name = not name.startswith("uncached-"), name.removeprefix("uncached-")
    torch.manual_seed(0)
    model = create(name, None if blocks == "all" else int(blocks)).eval()
    examples = make_examples(model, has_cache)
    axes = {key: dynamic for key, (_, dynamic) in examples.items()}
    caches = [key.replace("past", "present") for key in examples if "past" in key]
    options: dict[str, Any]
    if exporter.startswith("dynamo"):
        options = {"dynamo": True, "dynamic_shapes": (tuple(axes.values()),)}
        if opset := exporter.partition("-")[2]:
            options["opset_version"] = int(opset)
        # Its optimiser mixes up the biases of convolutions that share an input.
        options["optimize"] = not name.endswith("resnet50")
    else:
        options = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Wrapper(model, list(examples)).eval(),
            tuple(example for example, _ in examples.values()),
            path,
            input_names=list(examples),
            output_names=["output", *caches],
            verbose=False,
            **options,
        )
    shapes = {
        key: [dynamic.get(axis, size) for axis, size in enumerate(example.shape)]
        for key, (example, dynamic) in examples.items()
    }
    vocabulary = getattr(model.config, "vocab_size", None)
    description = {"shapes": shapes, "vocabulary": vocabulary}
    path.with_name("inputs.json").write_text(json.dumps(description))


def main() -> None:
    torch.set_num_threads(1)
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    for label in sys.argv[1:]:
        path = locate(label)
        path.parents[1].mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parents[1]) as scratch:
            staged = Path(scratch, label)
            staged.mkdir()
            export(label, staged / path.name)
            # Another process may have been faster.
            if not path.exists():
                staged.rename(path.parent)


if __name__ == "__main__":
    main()
