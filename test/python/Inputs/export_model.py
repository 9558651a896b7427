"""Exports models from transformers with either of PyTorch's ONNX exporters.

Usage: export_model.py FOLDER NAME-EXPORTER...

NAME is a key of SMALL, for two blocks with random weights, or of PRETRAINED.
EXPORTER is `script` or `dynamo`.
"""

import sys
import warnings
from pathlib import Path

import torch
import transformers as hf

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {"vocab_size": 96, "max_position_embeddings": 64, **SIZES}
DECODER = {"bos_token_id": 0, "eos_token_id": 0, **TEXT}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}

SMALL = {
    "bert": (hf.AutoModel, hf.BertConfig(intermediate_size=64, **TEXT)),
    "distilbert": (hf.AutoModel, hf.DistilBertConfig(hidden_dim=64, **TEXT)),
    "roberta": (hf.AutoModel, hf.RobertaConfig(intermediate_size=64, **TEXT)),
    "gpt2": (hf.AutoModelForCausalLM, hf.GPT2Config(**DECODER)),
    "llama": (
        hf.AutoModelForCausalLM,
        hf.LlamaConfig(
            intermediate_size=64,
            num_key_value_heads=2,
            **DECODER | {"hidden_size": 64, "num_attention_heads": 4},
        ),
    ),
    "vit": (
        hf.AutoModelForImageClassification,
        hf.ViTConfig(intermediate_size=64, image_size=32, patch_size=8, **SIZES),
    ),
    "resnet_basic": (
        hf.AutoModelForImageClassification,
        hf.ResNetConfig(layer_type="basic", num_labels=10, **RESNET),
    ),
    "resnet_bottleneck": (
        hf.AutoModelForImageClassification,
        hf.ResNetConfig(layer_type="bottleneck", num_labels=10, **RESNET),
    ),
}
PRETRAINED = {
    "resnet50": (hf.AutoModelForImageClassification, "microsoft/resnet-50"),
    "smollm2": (hf.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct"),
}


def create(name):
    if name in PRETRAINED:
        kind, repository = PRETRAINED[name]
        return kind.from_pretrained(repository, dtype=torch.float32)
    kind, config = SMALL[name]
    torch.manual_seed(0)
    model = kind.from_config(config)
    # Fresh biases, scales and statistics are all equal, which would hide faults.
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noise = 0.1 * torch.randn_like(tensor)
            tensor += noise.abs() if key.endswith("running_var") else noise
    return model


class Wrapper(torch.nn.Module):
    """Takes and gives plain tensors, with a decoder's cache last."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        named = dict(zip(self.names, inputs, strict=True))
        past = [named.pop(name) for name in self.names if name.startswith("past")]
        if not past:
            return self.model(**named)[0]
        cache = hf.DynamicCache(zip(past[::2], past[1::2], strict=True))
        result = self.model(**named, past_key_values=cache, use_cache=True)
        layers = result.past_key_values.layers
        return result.logits, *(t for x in layers for t in (x.keys, x.values))


def describe_inputs(model):
    """The example and the dynamic dimensions of each input, by name."""
    config = model.config
    if model.main_input_name == "pixel_values":
        size = getattr(config, "image_size", None)
        axes = {0: "batch"} if size else {0: "batch", 2: "height", 3: "width"}
        return {"pixel_values": (torch.randn(2, 3, size or 96, size or 128), axes)}

    ids, axes = torch.randint(3, 90, (2, 5)), {0: "batch", 1: "sequence"}
    mask = torch.ones(2, 8, dtype=torch.long)
    mask[1, 1] = 0
    if not model.can_generate():
        return {"input_ids": (ids, axes), "attention_mask": (mask[:, :5], axes)}
    inputs = {
        "input_ids": (ids, axes),
        "attention_mask": (mask, {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(3, 8).repeat(2, 1), axes),
    }
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = (2, heads, 3, config.hidden_size // config.num_attention_heads)
    for layer in range(config.num_hidden_layers):
        for part in ("key", "value"):
            example = torch.randn(shape)
            inputs[f"past.{layer}.{part}"] = (example, {0: "batch", 2: "past"})
    return inputs


def export(name, exporter, path):
    model = create(name).eval()
    inputs = describe_inputs(model)
    axes = {key: dynamic for key, (_, dynamic) in inputs.items()}
    caches = [key.replace("past", "present") for key in inputs if "past" in key]
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (tuple(axes.values()),)}
        # Its optimiser mixes up the biases of convolutions that share an input.
        options["optimize"] = name != "resnet_bottleneck"
    else:
        options = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    torch.onnx.export(
        Wrapper(model, list(inputs)).eval(),
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["output", *caches],
        verbose=False,
        **options,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for model in sys.argv[2:]:
        export(*model.split("-"), Path(sys.argv[1], f"{model}.onnx"))
