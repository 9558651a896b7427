"""The Python package with PyTorch's modules and tensors."""

import copy

import pytest

import sparse_opt
from harness import error

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def torch():
    pytest.importorskip("onnxscript")
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    module.set_num_threads(1)
    return module


def assert_matches(actual, expected):
    assert error(actual.numpy(), expected.detach().numpy()) < 1e-5


def test_a_cnn_is_pruned_and_written_back(torch, tmp_path):
    from torch import nn
    from torch.nn.utils import prune

    net = nn.Sequential(
        *(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Dropout()),
        *(nn.Flatten(), nn.Linear(16 * 16, 12), nn.Linear(12, 4)),
    )
    net(torch.randn(9, 8, 6, 6))
    original, weights = copy.deepcopy(net), tmp_path / "weights"
    model = sparse_opt.compile(
        net, torch.randn(1, 8, 6, 6), prune="2:4", exclude="6.*", export_weights=weights
    )
    assert net.training
    torch.testing.assert_close(net.state_dict(), original.state_dict())

    masks = sparse_opt.update_state_dict(net.state_dict(), weights)
    assert masks.keys() == {"0.weight", "5.weight"}
    for name, mask in masks.items():
        assert torch.equal(net.state_dict()[name], original.state_dict()[name] * mask)
        assert (mask.movedim(1, -1).reshape(-1, 4).sum(1) == 2).all()
    x = torch.randn(5, 8, 6, 6, requires_grad=True)
    expected = net.eval()(x)
    assert_matches(model(x)["output"], expected)
    assert_matches(model(x.to(memory_format=torch.channels_last))["output"], expected)
    with pytest.raises(sparse_opt.Error, match=r"expects \[batch, 8, 6, 6\]"):
        model(x[:, :2])

    prune.identity(original[5], "weight")
    sparse_opt.update_state_dict(original.state_dict(), weights)
    assert torch.equal(original[5].weight_mask.bool(), masks["5.weight"])
    assert torch.equal(original.eval()(x), expected)
    with pytest.raises(sparse_opt.Error, match=r"lacks the pruned weight '5\.weight'"):
        sparse_opt.update_state_dict(net[:2].state_dict(), weights)


def test_a_module_is_trained_and_written_back(torch, tmp_path):
    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
            self.second.weight = self.first.weight

        def forward(self, x):
            hidden = self.first(x).tanh()
            return self.second(hidden), hidden

    net, x, weights = Tied(), torch.randn(64, 3, 8), tmp_path / "weights"
    options = {"prune": "2:4", "lr": 0.03, "epochs": 20, "export_weights": weights}
    before = (net(x)[0] - x).square().mean()
    model = sparse_opt.train(net, data={"x": x, "labels": x}, loss="mse", **options)
    sparse_opt.update_state_dict(net.state_dict(), weights)
    assert (net.first.weight == 0).sum() == 32
    assert (net(x)[0] - x).square().mean() < before / 2
    assert model.output_names == ["output_0", "output_1"]
    for actual, expected in zip(model(x).values(), net(x), strict=True):
        assert_matches(actual, expected)


def test_calibrated_and_reordered_weights_are_written_back(torch, tmp_path):
    nn, x, weights = torch.nn, torch.randn(256, 16), tmp_path / "weights"
    net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8))
    options = {"prune": "2:4", "calibration": {"input": x}, "export_weights": weights}
    model = sparse_opt.compile(net, x, **options)
    assert model.report["layers"][1]["permuted"]
    sparse_opt.update_state_dict(net.state_dict(), weights)
    assert_matches(model(x)["output"], net(x))
