"""Checks that raising finds each spelling of a layer and keeps its numbers."""

import numpy as np
import pytest

from harness import error
from ir_runner import affine_maps, literal, optimise, param, run, tensor_type

RAISE = ["--asp-raise-matmuls", "--asp-raise-layers"]
FUSE = ["--linalg-fuse-elementwise-ops"]
SIZES = {"b": 2, "h": 3, "q": 4, "k": 5, "d": 6, "e": 7, "0": 1}


class Tensor:
    """An IR value, with a letter for each dimension and its value in NumPy."""

    def __init__(self, name, axes, array):
        self.name, self.axes, self.array = name, axes, array
        self.type = tensor_type(SIZES[axis] for axis in axes)

    def spread(self, loops):
        """The array with a dimension for each loop, ready to broadcast."""
        own = self.axes.replace("0", "")
        array = self.array.reshape([SIZES[axis] for axis in own])
        array = np.einsum(f"{own}->{''.join(x for x in loops if x in own)}", array)
        return array.reshape([SIZES[x] if x in own else 1 for x in loops])


OPS = {
    "add": ("arith.addf", np.add),
    "sub": ("arith.subf", np.subtract),
    "mul": ("arith.mulf", np.multiply),
    "div": ("arith.divf", np.divide),
    "pow": ("math.powf", np.power),
    "sqrt": ("math.sqrt", np.sqrt),
    "rsqrt": ("math.rsqrt", lambda x: 1 / np.sqrt(x)),
    "tanh": ("math.tanh", np.tanh),
}


class Program:
    """Writes a function in linalg while evaluating it in NumPy."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.params, self.lines, self.arguments = "", [], []

    def draw(self, axes):
        return self.random.normal(size=[SIZES[x] for x in axes]).astype(np.float32)

    def emit(self, text, axes, array):
        """Adds an op; in `text`, OUT stands for an empty tensor of its type."""
        result = Tensor(f"%v{len(self.lines)}", axes, array.astype(np.float64))
        if "OUT" in text:
            self.lines.append(f"{result.name}_init = tensor.empty() : {result.type}")
        text = text.replace("OUT", f"outs({result.name}_init : TYPE)")
        self.lines.append(f"{result.name} = {text.replace('TYPE', result.type)}")
        return result

    def argument(self, axes):
        array = self.draw(axes)
        self.arguments.append(Tensor(f"%arg{len(self.arguments)}", axes, array))
        return self.arguments[-1]

    def weight(self, axes):
        array, name = self.draw(axes), f"w{len(self.lines)}"
        self.params += param(name, array)
        return self.emit(f"asp.read @{name} : TYPE", axes, array)

    def constant(self, axes):
        array = self.draw(axes)
        return self.emit(f"arith.constant {literal(array)}", axes, array)

    def fill(self, axes, value):
        scalar = f"%s{len(self.lines)}"
        self.lines.append(f"{scalar} = arith.constant {value:e} : f32")
        array = np.full([SIZES[axis] for axis in axes], value)
        return self.emit(f"linalg.fill ins({scalar} : f32) OUT -> TYPE", axes, array)

    def generic(self, inputs, axes, payload, evaluate, init=None):
        """`payload` computes %r from %in0, %in1, ... and %out; none copies."""
        letters = axes + "".join(tensor.axes for tensor in inputs)
        loops = "".join(dict.fromkeys(letters.replace("0", "")))
        kinds = ", ".join('"parallel"' if x in axes else '"reduction"' for x in loops)
        array = evaluate(*(tensor.spread(loops) for tensor in inputs))
        array = np.broadcast_to(array, [SIZES[loop] for loop in loops])
        array = array.sum(tuple(i for i, x in enumerate(loops) if x not in axes))
        array = array.reshape([SIZES[axis] for axis in axes])
        text = f"""linalg.generic {{iterator_types = [{kinds}],
            indexing_maps = {affine_maps(loops, *(x.axes for x in inputs), axes)}}}
            ins({", ".join(x.name for x in inputs)}
                : {", ".join(x.type for x in inputs)})
            {f"outs({init.name} : TYPE)" if init else "OUT"} {{
          ^bb0({"".join(f"%in{i}: f32, " for i in range(len(inputs)))} %out: f32):
            {payload}
            linalg.yield {"%r" if payload else "%in0"} : f32
          }} -> TYPE"""
        return self.emit(text, axes, array + init.array if init else array)

    def apply(self, op, *operands):
        """An elementwise op on tensors and numbers."""
        spelling, function = OPS[op]
        tensors = [x for x in operands if isinstance(x, Tensor)]
        names, payload = [], ""
        for operand in operands:
            if isinstance(operand, Tensor):
                names.append(f"%in{tensors.index(operand)}")
            else:
                names.append("%number")
                payload += f"%number = arith.constant {operand:.9e} : f32\n"
        payload += f"%r = {spelling} {', '.join(names)} : f32"

        def evaluate(*arrays):
            return function(
                *(arrays[tensors.index(x)] if x in tensors else x for x in operands)
            )

        axes = max((x.axes for x in tensors), key=lambda x: len(x.replace("0", "")))
        return self.generic(tensors, axes, payload, evaluate)

    def copy(self, tensor, axes):
        """A transpose or a broadcast."""
        return self.generic([tensor], axes, "", lambda x: x)

    def sum(self, tensor, axes, start=0.0):
        payload = "%r = arith.addf %in0, %out : f32"
        return self.generic(
            [tensor], axes, payload, lambda x: x, self.fill(axes, start)
        )

    def product(self, lhs, rhs, axes, init=None):
        payload = "%p = arith.mulf %in1, %in0 : f32 %r = arith.addf %p, %out : f32"
        init = init or self.fill(axes, 0.0)
        return self.generic([lhs, rhs], axes, payload, np.multiply, init)

    def softmax(self, tensor, axis):
        index = tensor.axes.index(axis)
        powers = np.exp(tensor.array)
        text = (
            f"linalg.softmax dimension({index}) ins({tensor.name} : TYPE) OUT -> TYPE"
        )
        return self.emit(text, tensor.axes, powers / powers.sum(index, keepdims=True))

    def raised(self, result, before=()):
        """The raised IR, after checking that it still computes `result`."""
        arguments = ", ".join(f"{x.name}: {x.type}" for x in self.arguments)
        ir = f"{self.params} func.func @f({arguments}) -> {result.type} {{\n"
        ir += "\n".join(self.lines) + f"\nreturn {result.name} : {result.type} }}"
        ir = optimise(ir, *before, *RAISE)
        actual = run(ir, *(x.array for x in self.arguments))
        assert error(actual, result.array) < 1e-5
        return ir


@pytest.fixture
def p():
    return Program()


@pytest.mark.parametrize(
    ("stored", "seen", "weight_first"),
    [
        ("de", "de", True),
        ("ed", "de", False),
        ("ed", "bde", True),
        ("0de", "bde", False),
    ],
)
def test_views_of_a_weight_fold(p, stored, seen, weight_first):
    x, w = p.copy(p.argument("dqb"), "bqd"), p.copy(p.weight(stored), seen)
    ir = p.raised(p.product(*((w, x) if weight_first else (x, w)), "bqe"))
    assert "linalg." not in ir
    assert "2:4" in optimise(ir, "--asp-prune")


def test_initial_value_is_added(p):
    ir = p.raised(p.product(p.argument("qd"), p.constant("de"), "eq", p.argument("eq")))
    assert "asp.masked_matmul" in ir
    assert "asp.param" in ir


def test_broadcast_along_the_reduction_stays(p):
    x = p.copy(p.argument("q"), "qd")
    assert "asp.masked_matmul" in p.raised(p.product(x, p.argument("de"), "qe"))


def test_steps_fused_into_a_factor_are_split_off(p):
    x = p.apply("tanh", p.apply("mul", p.argument("qd"), p.argument("d")))
    ir = p.raised(p.product(p.weight("ed"), x, "qe"), FUSE)
    assert "2:4" in optimise(ir, "--asp-prune")


def test_product_into_a_unit_dimension(p):
    ir = p.raised(p.product(p.argument("0qd"), p.argument("d"), "q0"))
    assert "asp.masked_matmul" in ir


def normalise(p, x, rms=False, style=0, kept="bq0", length=None, start=0.0):
    """One of three spellings of a normalisation along the axis `kept` lacks."""
    length = length or SIZES[next(axis for axis in x.axes if axis not in kept)]

    def mean(tensor):
        if style == 1:
            return p.apply("mul", 1 / length, p.sum(tensor, kept, start))
        if style == 2:
            return p.sum(p.apply("div", tensor, length), kept, start)
        return p.apply("div", p.sum(tensor, kept, start), length)

    centred = x if rms else p.apply("sub", x, mean(x))
    square = p.apply("mul", centred, centred) if style else p.apply("pow", centred, 2)
    if style == 0:
        deviation = p.apply("sqrt", p.apply("add", mean(square), 0.1))
        return p.apply("mul", p.apply("div", centred, deviation), p.weight("d"))
    variance = p.apply("add", 0.1, mean(square))
    if style == 1:
        inverse = p.apply("rsqrt", variance)
        return p.apply("mul", p.weight("d"), p.apply("mul", inverse, centred))
    inverse = p.apply("div", 1, p.apply("sqrt", variance))
    return p.apply("mul", p.apply("mul", centred, p.weight("00d")), inverse)


@pytest.mark.parametrize("before", [[], FUSE], ids=["separate", "fused"])
@pytest.mark.parametrize("rms", [False, True])
@pytest.mark.parametrize(("style", "kept"), [(0, "bq0"), (1, "bq"), (2, "qb")])
def test_norm(p, style, kept, rms, before):
    y = normalise(p, p.argument("bqd"), rms, style, kept)
    ir = p.raised(p.apply("add", p.weight("d"), y), before)
    assert ir.count("asp.norm rms" if rms else "asp.norm ins") == 1
    assert "linalg." not in ir


@pytest.mark.parametrize("before", [[], FUSE], ids=["separate", "fused"])
def test_norms_among_other_steps(p, before):
    x = p.apply("mul", p.argument("bqd"), 3)
    y = normalise(p, normalise(p, x, rms=True, style=1))
    ir = p.raised(p.apply("tanh", p.apply("add", y, x)), before)
    assert ir.count("asp.norm") == 2
    assert "reduction" not in ir


def test_norm_of_a_transposed_input(p):
    x = p.copy(p.argument("dqb"), "bqd")
    assert "asp.norm" in p.raised(normalise(p, x))


@pytest.mark.parametrize(
    "flaw",
    [{"length": 5}, {"start": 1.0}, {"kept": "b0d"}],
    ids=["wrong divisor", "sum starts at one", "other axis"],
)
def test_near_norm_stays(p, flaw):
    assert "asp.norm" not in p.raised(normalise(p, p.argument("bqd"), **flaw))


def attend(p, scaling="div", bias="b00k", key="bhkd", axis="k", scores="bhqk"):
    q, k = p.copy(p.argument("bqhd"), "bhqd"), p.argument(key)
    if scaling == "before":
        q, k = p.apply("mul", q, 0.7), p.copy(p.apply("div", k, 1.5), key[::-1])
    score = p.product(k, q, scores)
    if scaling in ("mul", "div"):
        score = p.apply(scaling, score, 1.7)
    if bias:
        score = p.apply("add", p.argument(bias), score)
    if scaling == "after bias":
        score = p.apply("mul", score, 0.5)
    value = p.copy(p.argument("bkhe"), "bhke")
    return p.copy(p.product(p.softmax(score, axis), value, "bhqe"), "bqhe")


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"scaling": "mul", "bias": "qk", "scores": "bhkq"},
        {"scaling": "before", "bias": None},
        {"scaling": None, "key": "bkd"},
    ],
    ids=str,
)
@pytest.mark.parametrize("before", [[], FUSE], ids=["separate", "fused"])
def test_attention(p, form, before):
    ir = p.raised(attend(p, **form), before)
    assert ir.count("asp.attention") == 1
    assert "linalg." not in ir


@pytest.mark.parametrize("flaw", [{"axis": "q"}, {"scaling": "after bias"}], ids=str)
def test_near_attention_stays(p, flaw):
    assert "asp.attention" not in p.raised(attend(p, **flaw))
