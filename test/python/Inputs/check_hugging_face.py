"""Compares compiled Hugging Face models with PyTorch. It follows the five lines."""

import torch
import transformers

import sparse_opt


def assert_matches(outputs, expected):
    assert list(outputs) == list(expected)
    for name, output in outputs.items():
        error = (output - expected[name]).abs().max() / expected[name].abs().max()
        assert error < 1e-4, f"{name} is off by {error}"


def check_encoder(model, name):
    net = transformers.AutoModel.from_pretrained(
        name, use_kernels=False
    ).requires_grad_(False)
    linear = {n: m for n, m in net.named_modules() if isinstance(m, torch.nn.Linear)}
    sparse = {each["name"] for each in model.report["layers"] if each["sparse_kernel"]}
    assert sparse == {f"{name}.weight" for name in linear}
    for layer in linear.values():
        groups = layer.weight.view(-1, 4)
        groups.scatter_(1, groups.abs().argsort(stable=True)[:, :2], 0)

    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    for texts in [[""], ["One.", "A longer one, which pads the others.", "Three"]]:
        inputs = tokenize(texts, padding=True, return_tensors="pt")
        assert_matches(model(**inputs), net(**inputs))


def check_decoder():
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 50}
    net = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()
    example = {"input_ids": torch.randint(50, (1, 4)), "use_cache": False}
    ids = torch.randint(50, (3, 9))
    assert_matches(sparse_opt.compile(net, example)(ids), net(ids, use_cache=False))
