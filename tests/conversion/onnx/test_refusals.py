"""What cannot be taken is refused quickly, with its cause and the layer's own name."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.conversion.onnx.test_random_graphs import random_model
from tests.support.damage import INTEGERS, damage_bytes
from tests.support.onnx_models import OnnxSketch, opened
from tinykiln.conversion.quantize import refusals
from tinykiln.conversion.quantize.rewrites import rewrite
from tinykiln.errors import InputError


def refused(path):
    with pytest.raises(InputError) as caught:
        opened(path)
    return caught.value


def test_every_layer_that_is_refused_is_named_by_its_path_in_pytorch(s, tmp_path):
    x = s.Tan(s.input([1, 2, 4, 4, 4]), name="/features/features.0/wave/Tan")
    x = s.conv(x, 2, 2, 1, 1, 1, name="node_conv3d")
    scopes = {"pkg.torch.onnx.name_scopes": "['', 'features', 'features.1', 'conv3d']"}
    helper.set_metadata_props(s.nodes[-1], scopes)
    x = s.Sign(x, name="/features/Sign")
    error = refused(s.save(tmp_path, s.RandomNormalLike(x, name="model/noise/random_normal")))
    assert "has 4 layers" in error.message
    assert [line.partition(";")[0] for line in error.evidence] == [
        "features.0.wave (Tan) has no int8 kernel",
        "features.1 (Conv) works in 3 dimensions",
        "features.Sign (Sign) has no int8 kernel",
        "noise (RandomNormalLike) has no int8 kernel",
    ]


@pytest.mark.parametrize(
    ("cause", "layer"),
    [
        ("int16 activations", lambda s, x: s.QuantizeLinear(x, 0.1, np.int16(0))),
        ("custom operator of acme", lambda s, x: s.Relu(x, domain="acme")),
        ("computes its weights", lambda s, x: s.Conv(x, x)),
        ("model.eval()", lambda s, x: s.Dropout(x, 0.5, True)),
        ("is dilated", lambda s, x: s.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2])),
        ("indices of its maxima", lambda s, x: s.MaxPool(x, kernel_shape=[2, 2], outputs=2)[1]),
        ("is cubic", lambda s, x: s.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="cubic")),
        ("(NonZero) has no int8 kernel", lambda s, x: s.NonZero(x)),
    ],
)
def test_a_refusal_gives_the_true_cause(tmp_path, cause, layer):
    s = OnnxSketch(opset=21)
    assert cause in str(refused(s.save(tmp_path, layer(s, s.input([1, 1, 4, 4])))))


def test_a_layer_that_no_output_needs_is_not_refused(s, tmp_path):
    x = s.input([1, 4])
    s.Sin(x)
    assert opened(s.save(tmp_path, s.Reshape(s.Relu(x), s.Shape(s.Cos(x))))).shapes == {"x": (4,)}


def test_a_file_that_is_cut_short_anywhere_is_refused(s, tmp_path):
    path = s.save(tmp_path, s.linear(s.input([1, 3]), 3, 2))
    model = onnx.load(path)
    del model.opset_import[1:]
    content = model.SerializeToString()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        assert "truncated" in refused(path).message


def with_weights_at(s, folder, **entries):
    folder.mkdir()
    y = s.linear(s.input([1, 3]), 3, 2)
    path = s.save(folder, y, save_as_external_data=True, location="w.data", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("location", ["../secret", "{}/secret", "link"])
def test_external_data_outside_the_folder_is_never_read(s, tmp_path, location):
    (tmp_path / "secret").write_bytes(bytes(100))
    path = with_weights_at(s, tmp_path / "model", location=location.format(tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "secret")
    assert "points to external data outside its folder" in refused(path).message


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "lost.data"}, "keeps its weights in lost.data, which is not beside it"),
        ({"length": str(2**40)}, "w.data is truncated"),
        ({"offset": "-1"}, "w.data is truncated"),
        ({"length": "4"}, "cannot read the weights 'w0'"),
    ],
)
def test_external_data_that_is_missing_or_short_is_refused(s, tmp_path, entries, cause):
    assert cause in refused(with_weights_at(s, tmp_path / "model", **entries)).message


def test_external_data_counts_against_the_limit_on_bytes(s, tmp_path):
    path = with_weights_at(s, tmp_path / "model", length=str(2**26))
    with (path.parent / "w.data").open("wb") as file:
        file.truncate(2**27)
    assert "the limit is 67,108,864" in refused(path).message


def many_views(s, x):
    x = s.Tile(x, [1, 1, 2**9, 2**9])
    for _ in range(1000):
        x = s.Transpose(x)
    return x


def endless_loop(s, x):
    body = OnnxSketch()
    body.prefix = "body/"
    body.input([], "step", np.int64)
    graph = body.graph(body.input([], "goes_on", bool), body.input(None, "state"))
    return s.Loop("", True, x, body=graph)


@pytest.mark.parametrize(
    "layer",
    [
        lambda s, x: s.Add(x, s.ConstantOfShape([2**20, 2**20, 1, 1])),
        lambda s, x: s.Add(x, s.Range(0.0, 1e15, 1.0)),
        lambda s, x: s.Tile(x, [1, 1, 2**20, 2**20]),
        lambda s, x: s.Pad(x, [0, 0, 2**40, 0, 0, 0, 0, 0], mode="wrap"),
        lambda s, x: s.Resize(x, "", [1.0, 1.0, 1e6, 1e6]),
        lambda s, x: s.Resize(x, "", [1.0, 1.0, 1e12, 1.0]),
        lambda s, x: s.ConvTranspose(x, s.random(1, 1, 2, 2), dilations=[2**20, 2**20]),
        lambda s, x: s.Expand(x, [2] * 4 + [1] * 4),
        endless_loop,
        many_views,
    ],
)
def test_a_small_file_that_asks_for_too_much_is_refused(s, tmp_path, layer):
    assert "too large" in refused(s.save(tmp_path, layer(s, s.input([1, 1, 4, 4])))).message


def test_functions_that_multiply_are_refused_before_they_are_expanded(s, tmp_path):
    model = s.model(s.node("F0", s.input([1, 4]), domain="local"))
    for level in range(40):
        kind, domain = ("Relu", "") if level == 39 else (f"F{level + 1}", "local")
        nodes = [helper.make_node(kind, [a], [b], domain=domain) for a, b in ("ab", "bc")]
        model.functions.append(helper.make_function("local", f"F{level}", ["a"], ["c"], nodes, []))
    path = tmp_path / "net.onnx"
    path.write_bytes(model.SerializeToString())
    assert "operators, and the limit is" in refused(path).message


def damage_meaning(rng, content):
    """Leaves the protobuf sound, so that the damage reaches the operators."""
    model = onnx.ModelProto.FromString(content)
    graph = model.graph
    node = graph.node[rng.integers(len(graph.node))]
    other = graph.node[rng.integers(len(graph.node))]
    number = int(rng.choice(INTEGERS))
    settings = [each for each in graph.initializer if each.data_type == onnx.TensorProto.INT64]
    lists = [each.ints for each in node.attribute if each.ints]
    lists += [each.dims for each in graph.initializer if each.name in node.input and each.dims]
    match rng.integers(6):
        case 0:
            node.op_type = other.op_type
        case 1:
            node.input[rng.integers(len(node.input))] = rng.choice(["", "x", other.output[0]])
        case 2 if settings:
            tensor = settings[rng.integers(len(settings))]
            values = onnx.numpy_helper.to_array(tensor).copy()
            values.flat[rng.integers(values.size)] = number
            tensor.raw_data = values.tobytes()
        case 3 if node.attribute:
            node.attribute[rng.integers(len(node.attribute))].i = number
        case 4 | 2 | 3 if lists:
            values = lists[rng.integers(len(lists))]
            values[rng.integers(len(values))] = number
        case _:
            dimensions = graph.input[0].type.tensor_type.shape.dim
            dimensions[rng.integers(len(dimensions))].dim_value = number % 300 or number
    return model.SerializeToString()


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_file_is_taken_or_refused_and_nothing_else(seed, tmp_path):
    rng = np.random.default_rng(seed)
    path = random_model(seed, tmp_path)
    content = path.read_bytes()
    refusal_count = 0
    for damage in [damage_bytes, damage_meaning] * 20:
        path.write_bytes(damage(rng, content))
        try:
            original = opened(path)
            traced = original.trace(original.shapes)
            refusals.check(path.name, traced, rewrite(traced.graph))
        except InputError:
            refusal_count += 1
    assert refusal_count > 0
