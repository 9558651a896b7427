"""The IR, the errors and the exported files of `sparse-translate`."""

import re
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from harness import failure, read_initializers, tool
from onnx_graph import Graph

EXTERNAL = {"save_as_external_data": True, "location": "data", "size_threshold": 0}


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def import_file(path, *flags):
    return tool("sparse-translate", "--import-onnx", path, *flags).stdout


def refusal(path):
    message = failure("sparse-translate", "--import-onnx", path)
    assert message.count("error:") == 1, message
    return message


@pytest.fixture
def translate(tmp_path):
    def run(graph, *flags):
        return import_file(graph.save(tmp_path), "--mlir-print-local-scope", *flags)

    return run


@pytest.fixture
def g():
    """A graph with the input `x`."""
    graph = Graph()
    graph.input("x", ["batch", "seq", 8])
    return graph


def params(ir):
    return re.findall(r'asp.param @"?([^\s"]+)', ir)


def assertions(ir):
    """The messages of the checks at function level."""
    return re.findall(r'^    cf.assert %\w+, "(.*)"', ir, re.MULTILINE)


def linear(g, x, source, node=None, bias=None):
    y = g.MatMul(x, g.weight(source, random(8, 8)), name=node)
    return g.Add(g.weight(bias, random(8)), y) if bias else y


# The IR


def test_signature(translate):
    g = Graph()
    g.input("a", ["n", None, 3], np.uint8)
    g.input("b", [None, "a_dim1"], np.bool_)
    g.input("w", [2])
    g.weight("w", random(2))
    ir = translate(g.output("a", "w"))
    assert (
        '@main(%arg0: tensor<?x?x3xi8> {asp.dims = ["n", "a_dim1_"], asp.name = "a", '
        'asp.unsigned}, %arg1: tensor<?x?xi1> {asp.dims = ["b_dim0", "a_dim1"], '
        'asp.name = "b"}) -> (tensor<?x?x3xi8> {asp.name = "a", asp.unsigned}, '
        'tensor<2xf32> {asp.name = "w"})'
    ) in ir


def test_shape_computations_leave_no_tensors(translate, g):
    shape = g.Concat(g.size("x", 0), g.size("x", 1), [-1], [4], axis=0)
    ir = translate(g.output(g.Reshape("x", shape)))
    assert "tensor<?x?x8xf32> into tensor<?x?x2x4xf32>" in ir
    assert "i64" not in ir and "collapse_shape" not in ir
    assert not assertions(ir)


def test_products_of_dimensions_divide(translate, g):
    rows = g.Reshape("x", [-1, 8])
    ir = translate(g.output(g.Reshape(rows, g.Concat(g.size("x", 0), [-1, 2], axis=0))))
    assert "into tensor<?x?x2xf32>" in ir
    assert "arith.divsi" not in ir


def test_expand_as_pytorch_writes_it(translate, g):
    shape = g.Concat(g.size("x", 0), [-1], axis=0)
    one = numpy_helper.from_array(np.array([1]))
    ones = g.ConstantOfShape(g.Shape(shape), value=one)
    shape = g.Where(g.Equal(shape, g.Mul(ones, -1)), ones, shape)
    ir = translate(g.output(g.Expand(random(1, 5), shape)))
    assert "(d0, d1) -> (0, d1)" in ir and "tensor<?x5xf32>" in ir
    assert ir.count("linalg.generic") == 1


def test_attention_scale_folds_to_a_constant(translate, g):
    depth = g.Cast(g.Slice(g.Shape("x"), [-1], [2**63 - 1]), to=TensorProto.FLOAT)
    ir = translate(g.output(g.Mul("x", g.Div([1.0], g.Sqrt(g.Mul(depth, 2.0))))))
    assert "arith.constant 2.500000e-01 : f32" in ir
    assert ir.count("linalg.generic") == 1


def test_only_scalars_and_splat_constants_enter_payloads(translate, g):
    splat = g.Constant(value=numpy_helper.from_array(np.full(8, 3, np.float32)))
    table = g.Constant(value_floats=random(8).tolist())
    zeros = g.weight("norm.bias", np.zeros(8, np.float32))
    ir = translate(g.output(g.Sum("x", splat, table, zeros, 2.0)))
    assert params(ir) == [table, "norm.bias"]
    assert "constant 3.0" in ir and "constant 2.0" in ir


def test_open_facts_become_assertions(translate, g):
    positions = g.Slice(random(512, 8), [0], g.size("x", 1), name="cut")
    other = g.input("y", ["rows", "seq", 8])
    ir = translate(g.output(g.Add(g.Add("x", positions), other), g.Mul("x", other)))
    limit, equality = assertions(ir)
    assert "Slice node 'cut': seq must be at most 512" in limit
    assert "batch must equal rows" in equality


def test_matmul_keeps_its_dimensions(translate, g):
    weight = g.Transpose(g.weight("fc.weight", random(4, 8)))
    ir = translate(g.output(g.MatMul("x", weight)))
    assert re.search(r"contract.*\(d0, d1, d3\).*\(d2, d3\).*\(d0, d1, d2\)", ir)
    assert "transpose" not in ir and "collapse_shape" not in ir


def test_whole_ops(translate, g):
    y = g.LayerNormalization("x", random(8), random(8))
    ir = translate(g.output(g.Softmax(g.Pow(y, 3.0))))
    assert "asp.norm" in ir and "linalg.softmax dimension(2)" in ir
    assert "powf" not in ir


def test_locations_are_node_names(translate, g):
    ir = translate(g.output(g.Tanh("x", name="/act/Tanh")), "--mlir-print-debuginfo")
    assert re.search(r'math.tanh .* loc\("/act/Tanh"\)', ir)


def test_documented_operators():
    page = tool("sparse-translate", "--document-onnx-ops").stdout
    documented = re.findall(r"`([\w.]+)`", page)
    listed = tool("sparse-translate", "--list-onnx-ops").stdout.split()
    assert sorted(documented) == listed


# Names


@pytest.mark.parametrize(
    ("source", "node", "bias", "expected"),
    [
        ("onnx::MatMul_7", "/layer.0/fc/MatMul", None, "layer.0.fc.weight"),
        ("onnx::MatMul_7", "/head/head.2/MatMul", None, "head.2.weight"),
        ("onnx::MatMul_7", "/fc/MatMul", "bert.fc.bias", "bert.fc.weight"),
        ("val_7", "node_MatMul_3", "fc.bias", "fc.weight"),
        ("onnx::MatMul_7", "/fc/MatMul", "other.bias", "onnx::MatMul_7"),
        ("onnx::MatMul_7", "MatMul_3", None, "onnx::MatMul_7"),
        ("projection", "/fc/MatMul", "fc.bias", "projection"),
    ],
)
def test_weight_names(translate, g, source, node, bias, expected):
    ir = translate(g.output(linear(g, "x", source, node, bias)))
    assert params(ir)[0] == expected
    recovered = f'layout = array<i64: 1, 0>, source_name = "{source}"'
    assert (recovered in ir) == (expected != source)


def test_contested_names_are_not_given(translate, g):
    y = linear(g, "x", "val_1", "/fc/MatMul")
    y = linear(g, y, "val_2", "/fc/MatMul_1")
    y = linear(g, linear(g, y, "val_3", bias="a.bias"), "val_4", bias="a.bias")
    ir = translate(g.output(y))
    assert params(ir) == ["val_1", "val_2", "val_3", "a.bias", "val_4"]


def test_tied_weights_stay_one_param(translate, g):
    weight = g.weight("main", random(8, 8))
    ir = translate(g.output(g.MatMul(g.MatMul("x", weight), g.Identity(weight))))
    assert len(params(ir)) == 1 and 'source_name = "main"' in ir


# Errors


def test_one_error_lists_every_missing_operator(tmp_path, g):
    branch = helper.make_graph([helper.make_node("Sinh", ["x"], ["y"])], "b", [], [])
    y = g.Gelu(g.Cosh(g.Cosh("x")), domain="com.microsoft")
    g.output(g.If(y, then_branch=branch, else_branch=branch))
    assert (
        "Cosh (ai.onnx, 2 nodes), Sinh (ai.onnx, 2 nodes), Gelu (com.microsoft, 1 node)"
    ) in refusal(g.save(tmp_path))


BAD_NODES = [
    ("Add", ["x"], {}, "input 1 is missing"),
    ("Add", ["x", ""], {}, "input 1 is missing"),
    ("Relu", ["x", "x"], {}, "takes at most 1"),
    ("Relu", ["x"], {"outputs": 2}, "cannot have 2 outputs"),
    ("Relu", ["y"], {}, "'y' is not an input"),
    ("Relu", ["x"], {"slope": 1}, "unsupported attribute 'slope'"),
    ("Softmax", ["x"], {"axis": 1.0}, "unsupported attribute 'axis' of type FLOAT"),
    ("Softmax", ["x"], {"axis": 3}, "axis 3 is out of range for rank 3"),
    ("Add", ["x", 1], {}, "must have one type"),
    ("Add", ["x", random(5)], {}, "8 must equal 5 to broadcast"),
    ("Not", ["x"], {}, "does not take elements of type 'f32'"),
    ("Cast", ["x"], {"to": TensorProto.STRING}, "STRING"),
    ("Gelu", ["x"], {"approximate": "fast"}, "unknown approximation"),
    ("Dropout", ["x", 0.5, True], {}, "training_mode"),
    ("MatMul", ["x", random(4, 4)], {}, "to multiply [batch, seq, 8] by [4, 4]"),
    ("Gemm", ["x", "x"], {}, "needs matrices"),
    ("Reshape", ["x", "indices"], {}, "depends on data"),
    ("Reshape", ["x", [0, 0, 3, 3]], {}, "8 must equal 9 to reshape"),
    ("Reshape", ["x", [0, 0, -1, 3]], {}, "to reshape"),
    ("Reshape", ["x", [-1, -1]], {}, "to reshape"),
    ("Transpose", ["x"], {"perm": [0, 1, 1]}, "does not permute"),
    ("Squeeze", ["x", [2]], {}, "8 must equal 1"),
    ("Unsqueeze", ["x", [1, -4]], {}, "axis 1 is given twice"),
    ("Concat", ["x", random(8)], {"axis": 0}, "cannot concatenate"),
    ("Split", ["x", [3, 3]], {"axis": 2, "outputs": 2}, "to split into [3, 3]"),
    ("Slice", ["x", [0], [1], [0], [0]], {}, "must not be zero"),
    ("Slice", ["x", [0, 0], [1]], {}, "equally long"),
    ("Gather", ["x", 8], {"axis": 2}, "index 8 to be in range"),
    ("Gather", ["x", "x"], {}, "indices must be"),
    ("Expand", ["x", [2**40, 2**40, 1, 1, 1]], {}, "too large"),
    ("ConstantOfShape", [[-2]], {}, "to be a size"),
    ("Range", [0, 5, 0], {}, "must not be zero"),
    ("Constant", [], {"value_string": "a"}, "dense value of numbers"),
]


@pytest.mark.parametrize(("op", "operands", "attributes", "cause"), BAD_NODES)
def test_bad_node(tmp_path, g, op, operands, attributes, cause):
    g.input("indices", [2], np.int64)
    getattr(g, op)(*operands, name="culprit", **attributes)
    message = refusal(g.output("x").save(tmp_path))
    assert f"{op} node 'culprit'" in message and cause in message


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda m: m.graph.initializer[0].dims.append(2), "needs 512 bytes"),
        (lambda m: m.graph.initializer[0].dims.append(-1), "impossible shape"),
        (lambda m: m.graph.initializer[0].dims.append(2**62), "impossible shape"),
        (lambda m: m.graph.initializer.append(m.graph.initializer[0]), "twice"),
        (lambda m: m.graph.node.append(m.graph.node[0]), "defined twice"),
        (lambda m: m.graph.input[0].ClearField("type"), "known rank"),
        (lambda m: m.graph.ClearField("node"), "output 'MatMul0_0'"),
        (lambda m: m.graph.ClearField("output"), "no outputs"),
        (lambda m: m.ClearField("graph"), "no ONNX graph"),
        (lambda m: m.ClearField("opset_import"), "no opset"),
        (lambda m: setattr(m.opset_import[0], "version", 9), "opset 9"),
    ],
)
def test_malformed_model(tmp_path, g, damage, cause):
    model = g.output(linear(g, "x", "w")).model()
    damage(model)
    onnx.save(model, tmp_path / "model.onnx")
    assert cause in refusal(tmp_path / "model.onnx")


def test_unreadable_file(tmp_path, g):
    path = g.output(linear(g, "x", "w")).save(tmp_path)
    assert "No such file" in refusal(tmp_path / "absent.onnx")
    assert "not a file" in refusal(tmp_path)
    path.write_bytes(path.read_bytes()[:100])
    assert "damaged" in refusal(path)
    path.write_bytes(b"")
    assert "empty" in refusal(path)


def test_failure_keeps_earlier_output(tmp_path):
    output = tmp_path / "out.mlir"
    output.write_text("earlier")
    failure("sparse-translate", "--import-onnx", tmp_path / "absent", "-o", output)
    assert output.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.long
def test_corrupted_bytes_never_crash(tmp_path, g):
    shape = g.Concat(g.size("x", 0), [-1, 2, 4], axis=0)
    y = g.Transpose(g.Reshape(g.MatMul("x", random(8, 8)), shape), perm=[0, 2, 1, 3])
    y, z = g.Split(g.Slice(y, [1], [-1], [2], [2]), axis=3, num_outputs=2, outputs=2)
    y = g.ReduceMean(g.Gather(g.Softmax(y, axis=1), [1, 0], axis=1), [1])
    original = g.output(y, g.Unsqueeze(z, [1])).model().SerializeToString()
    rng = np.random.default_rng(0)
    path = tmp_path / "model.onnx"
    for position in rng.choice(len(original), 400, replace=False):
        damaged = bytearray(original)
        damaged[position] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        command = ["sparse-translate", "--import-onnx", path]
        result = subprocess.run(command, capture_output=True, check=False)
        assert result.returncode == (1 if result.stderr else 0), result.stderr


# Storage


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i4", "i8", "u2", "u4", "?"])
def test_typed_fields_equal_raw_data(tmp_path, dtype):
    values = (random(3, 5) * 9).astype(np.int64).astype(dtype)
    g = Graph()
    path = g.output(g.weight("w", values)).save(tmp_path)
    expected = import_file(path)
    assert values.tobytes().hex().upper() in expected
    model = g.model()
    tensor = model.graph.initializer[0]
    tensor.CopyFrom(helper.make_tensor("w", tensor.data_type, values.shape, values))
    assert not tensor.raw_data
    onnx.save(model, path)
    assert import_file(path) == expected


@pytest.fixture
def external(tmp_path, g):
    """A model with external data at odd offsets, and the IR that it must give."""
    g.output(g.weight("flags", np.array([1, 2, 3], np.int8)))
    g.output(g.MatMul("x", g.weight("w", random(8, 4096))))
    g.weight("unused", random(5))
    expected = import_file(g.save(tmp_path))
    (tmp_path / "model").mkdir()
    return g.save(tmp_path / "model", **EXTERNAL), expected


def test_external_data(external):
    path, expected = external
    assert import_file(path) == expected


def test_hugging_face_cache(tmp_path, external):
    path, expected = external
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in [("model.onnx", "a1"), ("data", "b2")]:
        (path.parent / name).rename(path.parent / blob)
        (snapshot / name).symlink_to(f"../../model/{blob}")
    assert import_file(snapshot / "model.onnx") == expected


@pytest.mark.parametrize("location", ["../data", "{tmp_path}/data", "link"])
def test_external_data_stays_in_its_folder(tmp_path, external, location):
    path, _ = external
    (path.parent / "data").rename(tmp_path / "data")
    (path.parent / "link").symlink_to(tmp_path / "data")
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(tmp_path=tmp_path)
    path.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusal(path)


def test_damaged_external_data(external):
    path, _ = external
    data = path.parent / "data"
    data.write_bytes(data.read_bytes()[:1000])
    assert "initialiser 'w'" in refusal(path) and "too few" in refusal(path)
    data.unlink()
    assert "external data 'data': No such file" in refusal(path)


# Export


def export_command(folder, ir, source):
    (folder / "ir.mlir").write_text(ir)
    files = [folder / "ir.mlir", "--source", source, "-o", folder / "exported.onnx"]
    return ["sparse-translate", "--export-onnx", *files]


def export(folder, ir, source):
    tool(*export_command(folder, ir, source))
    return folder / "exported.onnx"


def test_export_changes_nothing_by_itself(tmp_path, g):
    model = g.output(linear(g, "x", "val_1", bias="fc.bias")).model()
    # Both fields are newer than the oldest protobuf classes that we build with.
    model.graph.node[0].metadata_props.add(key="namespace", value="fc")
    model.graph.initializer[0].metadata_props.add(key="origin", value="test")
    source = tmp_path / "model.onnx"
    onnx.save(model, source)
    assert onnx.load(export(tmp_path, import_file(source), source)) == model


def test_export_applies_masks(tmp_path, g):
    source = g.output(linear(g, "x", "val_1", bias="fc.bias")).save(tmp_path)
    mask = random(64).reshape(8, 8) > 0
    value = f"dense<{str(mask.tolist()).lower()}> : tensor<8x8xi1>"
    line = f"asp.param @fc.weight.asp_mask : tensor<8x8xi1> = {value}\n"
    ir = import_file(source).replace("func.func", line + "func.func")
    written = read_initializers(export(tmp_path, ir, source))
    assert list(written) == ["val_1", "fc.bias"]
    assert written["val_1"].tobytes() == np.where(mask, g.weights["val_1"], 0).tobytes()


def test_export_updates_constant_nodes(tmp_path, g):
    table = g.Constant(value_floats=random(8).tolist())
    source = g.output(g.Add("x", table)).save(tmp_path)
    ir = re.sub(r"dense_resource<\w+>", "dense<7.0>", import_file(source))
    node = onnx.load(export(tmp_path, ir, source)).graph.node[0]
    assert numpy_helper.to_array(node.attribute[0].t).tolist() == [7] * 8


def test_export_is_self_contained(tmp_path, g, external):
    source, ir = external
    exported = export(tmp_path, ir, source)
    (source.parent / "data").unlink()
    assert onnx.load(exported, load_external_data=False) == g.model()


def test_export_refuses_another_model(tmp_path, g):
    ir = import_file(g.output(linear(g, "x", "w")).save(tmp_path))
    g.weights["w"] = random(8, 4)
    assert "differs" in failure(*export_command(tmp_path, ir, g.save(tmp_path)))
    g.weights.clear()
    assert "no tensor 'w'" in failure(*export_command(tmp_path, ir, g.save(tmp_path)))


def test_export_refuses_more_than_two_gigabytes(tmp_path, g):
    model = g.output("x").model()
    tensor = model.graph.initializer.add(name="w", dims=[2**29], data_type=1)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="data")
    with (tmp_path / "data").open("wb") as data:
        data.truncate(2**31)  # A hole, which takes no space.
    source = tmp_path / "model.onnx"
    source.write_bytes(model.SerializeToString())
    assert "2 GB" in failure(*export_command(tmp_path, import_file(source), source))
