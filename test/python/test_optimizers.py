"""The optimizer ops and mask updates against NumPy, and against PyTorch."""

import numpy as np
import pytest

from harness import compile_mlir, error, prune_by_magnitude, run_model
from ir_runner import optimise
from training_harness import random

T = "tensor<6x44xf32>"
DECAY, LIMIT, MAX_NORM = 0.1, 0.1, 15.0


def compile_function(directory, inputs, outputs, body):
    """Compiles `body`, whose inputs and outputs are given as names and types."""
    arguments = ", ".join(f'%{k}: {v} {{asp.name = "{k}"}}' for k, v in inputs.items())
    results = ", ".join(f'{v} {{asp.name = "{k}"}}' for k, v in outputs.items())
    ir = f"""func.func @main({arguments}) -> ({results}) {{
      {body}
      return {", ".join("%" + k for k in outputs)} : {", ".join(outputs.values())}
    }}"""
    return ir, compile_mlir(ir, directory)


def sgd(w, g, rate, step):
    return [w - rate * (g + DECAY * w)]


def momentum(w, g, rate, step, v):
    v = 0.9 * v + g + DECAY * w
    return [w - rate * v, v]


def mxnet_momentum(w, g, rate, step, v):
    v = 0.9 * v - rate * DECAY * w - rate * g
    return [w + v, v]


def adam(w, g, rate, step, m, v, decay=DECAY):
    g = g + decay * w
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    divisor = np.sqrt(v / (1 - 0.999**step)) + 1e-8
    return [w - rate * m / (1 - 0.9**step) / divisor, m, v]


def adamw(w, g, rate, step, m, v):
    return adam(w * (1 - rate * DECAY), g, rate, step, m, v, decay=0)


# For each rule: the op, its state and its further attributes.
RULES = {
    sgd: ("sgd", [], ""),
    momentum: ("momentum", ["v"], ""),
    mxnet_momentum: ("momentum", ["v"], ", rate_in_velocity"),
    adam: ("adam", ["m", "v"], ""),
    adamw: ("adamw", ["m", "v"], ""),
}


class MaskedOptimizer:
    """A compiled step that clips the gradient and masks every result."""

    def __init__(self, rule, directory):
        op, state, attributes = RULES[rule]
        self.rng = np.random.default_rng(0)
        self.names = ["w", *state]
        self.mask = self.rng.random((6, 44)) < 0.5
        self.values = [random(self.rng, 6, 44) * self.mask]
        self.values += [np.zeros((6, 44), np.float32) for _ in state]

        clauses = f"state({', '.join('%' + name for name in state)})" if state else ""
        clauses += " step(%step)" if "adam" in op else ""
        body = f"""
          %scale = asp.clip_scale %g, %other {{max_norm = {MAX_NORM}}}
              : {T}, tensor<f32>
          {", ".join(f"%new_{name}" for name in self.names)} = asp.{op} %w, %g {clauses}
              rate(%rate) scale(%scale)
              {{weight_decay = {DECAY}, clip_value = {LIMIT}{attributes}}} : {T}"""
        for name in self.names:
            body += f"\n%next_{name} = asp.elementwise_mul %new_{name}, %mask : {T}"
        inputs = dict.fromkeys([*self.names, "g"], T)
        inputs |= {"mask": "tensor<6x44xi1>", "step": "tensor<i64>"}
        inputs |= {"rate": "tensor<f32>", "other": "tensor<f32>"}
        outputs = {f"next_{name}": T for name in self.names}
        self.ir, self.folder = compile_function(directory, inputs, outputs, body)

    def step(self, step):
        """Takes a step, and returns its gradient, a second one, and its rate."""
        gradient = random(self.rng, 6, 44) * np.float32(0.1 if step % 2 else 9)
        other, rate = np.float32(step), np.float32(0.1 / step)
        inputs = dict(zip(self.names, self.values, strict=True))
        inputs |= {"g": gradient, "other": other, "mask": self.mask}
        results = run_model(self.folder, inputs | {"rate": rate, "step": step})
        self.values = [results[f"next_{name}"] for name in self.names]
        return gradient, other, float(rate)


@pytest.mark.parametrize("rule", RULES)
def test_against_numpy(rule, tmp_path):
    optimizer = MaskedOptimizer(rule, tmp_path)
    expected = [value.astype(np.float64) for value in optimizer.values]
    for step in range(1, 21):
        gradient, other, rate = optimizer.step(step)
        norm = np.sqrt(np.sum(gradient.astype(np.float64) ** 2) + other**2)
        gradient = np.clip(gradient * min(1, MAX_NORM / (norm + 1e-6)), -LIMIT, LIMIT)
        expected = rule(expected[0], gradient, rate, step, *expected[1:])
        expected = [value * optimizer.mask for value in expected]
        for actual, value in zip(optimizer.values, expected, strict=True):
            assert error(actual, value) < 1e-5
            assert not actual[~optimizer.mask].view(np.uint32).any()

    # The update and its masks are one pass over memory.
    kernels = optimise(optimizer.ir, "--asp-form-kernels").split("linalg.generic")
    assert sum(f"-> {T}" in text or f"-> ({T}" in text for text in kernels[1:]) == 1


@pytest.mark.long
@pytest.mark.parametrize("rule", [sgd, momentum, adam, adamw])
def test_against_pytorch(rule, tmp_path):
    torch = pytest.importorskip("torch")
    optimizer = MaskedOptimizer(rule, tmp_path)
    weight, second = torch.tensor(optimizer.values[0]), torch.zeros(())
    kind = {adam: torch.optim.Adam, adamw: torch.optim.AdamW}.get(rule, torch.optim.SGD)
    options = {"momentum": 0.9} if rule is momentum else {}
    oracle = kind([weight], weight_decay=DECAY, **options)
    for step in range(1, 21):
        gradient, other, oracle.param_groups[0]["lr"] = optimizer.step(step)
        weight.grad, second.grad = torch.tensor(gradient), torch.tensor(other)
        torch.nn.utils.clip_grad_norm_([weight, second], MAX_NORM)
        torch.nn.utils.clip_grad_value_([weight], LIMIT)
        oracle.step()
        weight *= torch.tensor(optimizer.mask)
        assert error(optimizer.values[0], weight.numpy()) < 1e-5


def test_update_mask(tmp_path):
    mask = "tensor<6x44xi1>"
    _, folder = compile_function(
        tmp_path,
        {"w": T, "limit": "tensor<f32>"},
        {"large": mask, "rows": mask, "columns": mask},
        f"""
        %large = asp.update_mask %w threshold(%limit) : {T}
        %rows = asp.update_mask %w {{pattern = #asp.pattern<1:4>, axis = 1}} : {T}
        %columns = asp.update_mask %w threshold(%limit)
            {{pattern = #asp.pattern<2:4>, axis = 0}} : {T}""",
    )
    # Few distinct values make ties.
    w = np.random.default_rng(0).choice(np.float32([-3, -2, -1, 1, 2, 3]), (6, 44))
    masks = run_model(folder, {"w": w, "limit": np.float32(2)})
    columns = prune_by_magnitude(np.pad(w, [(0, 2), (0, 0)]), 0)[:6]
    np.testing.assert_array_equal(masks["large"], abs(w) >= 2)
    np.testing.assert_array_equal(masks["rows"], prune_by_magnitude(w, 1, 1) != 0)
    np.testing.assert_array_equal(masks["columns"], abs(columns) >= 2)
