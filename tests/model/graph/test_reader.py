import subprocess
import sys

import numpy as np
import pytest

from tests.support.builder import Builder, random_inputs
from tests.support.flatbuffer import pack, schema, unpack
from tests.support.oracle import assert_reference_is_exact
from tests.support.random_graphs import random_model
from tinykiln.errors import InputError
from tinykiln.model.graph import limits, parse, read


def two_layers():
    b = Builder()
    return b.build(b.relu(b.conv(b.input((1, 5, 4, 3)), 2, stride=(2, 1), activation="RELU6")))


def refusal(model):
    with pytest.raises(InputError) as caught:
        parse(pack(model))
    return str(caught.value)


def test_a_graph_holds_what_the_file_says():
    graph = parse(two_layers())
    conv, relu = graph.nodes
    assert (conv.kind, conv.name, relu.inputs) == ("CONV_2D", "conv_2d_0", conv.outputs)
    assert conv.options["stride_h"] == 2
    assert conv.options["fused_activation_function"] == "RELU6"
    assert conv.inputs[1].data.shape == (2, 3, 3, 3)
    assert len(conv.inputs[1].scales) == 2
    assert [tensor.shape for tensor in graph.outputs.values()] == [(1, 3, 4, 2)]
    assert graph.source == two_layers()


def test_inputs_have_their_signature_names_in_the_order_of_the_subgraph():
    b = Builder()
    model = unpack(b.build(b.add(b.input((1, 4)), b.input((1, 4)))))
    inputs = [schema.TensorMapT("a", 1), schema.TensorMapT("z", 0)]
    model.signatureDefs = [schema.SignatureDefT(inputs, [schema.TensorMapT("sum", 2)])]
    graph = parse(pack(model))
    assert (list(graph.inputs), list(graph.outputs)) == (["z", "a"], ["sum"])


def test_inputs_of_one_name_are_told_apart():
    b = Builder()
    graph = parse(b.build(b.add(*(b.input((1, 4), name="serving_default_x:0") for _ in "ab"))))
    assert list(graph.inputs) == ["x", "x_1"]


def test_metadata_is_kept():
    model = unpack(two_layers())
    model.buffers.append(schema.BufferT(list(b"hello")))
    model.metadata = [schema.MetadataT("note", len(model.buffers) - 1)]
    assert parse(pack(model)).metadata == {"note": b"hello"}


def test_int4_weights_are_unpacked_as_tflite_micro_does():
    b = Builder()
    model = unpack(b.build(b.dense(b.input((1, 5)), 3, per_channel=False, quantization=(0.02, 0))))
    weights = model.subgraphs[0].tensors[2]
    weights.type = schema.TensorType.INT4
    model.buffers[weights.buffer].data = model.buffers[weights.buffer].data[:8]
    graph = parse(pack(model))
    assert np.abs(graph.nodes[0].inputs[1].data).max() in range(1, 9)
    assert_reference_is_exact(graph, random_inputs(graph, 8))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"", "empty"), (b"PK\3\4" + bytes(60), "not a TFLite model")],
)
def test_a_file_that_is_no_model_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "model.tflite"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"model.tflite.*{cause}"):
        read(path)


def test_a_model_cut_short_anywhere_is_refused():
    data = two_layers()
    for length in range(len(data.rstrip(b"\0"))):
        with pytest.raises(InputError):
            parse(data[:length])


def test_operators_out_of_order_are_refused():
    model = unpack(two_layers())
    model.subgraphs[0].operators.reverse()
    assert "read before it is written" in refusal(model)


def with_custom_operator(name):
    """As Vela writes it: the operator reads a scratch tensor, which nothing writes."""
    model = unpack(two_layers())
    custom = schema.BuiltinOperator.CUSTOM
    model.operatorCodes[0] = schema.OperatorCodeT(custom, name, builtinCode=custom)
    main = model.subgraphs[0]
    main.tensors.append(schema.TensorT([64], schema.TensorType.UINT8, name="scratch"))
    main.operators[0].inputs = [len(main.tensors) - 1, *main.operators[0].inputs]
    return model


@pytest.mark.parametrize(
    ("name", "accelerator"),
    [("ethos-u", "Ethos-U"), ("edgetpu-custom-op", "Edge TPU"), ("NeutronGraph", "Neutron")],
)
def test_a_model_compiled_for_an_accelerator_is_refused_as_that(name, accelerator):
    message = refusal(with_custom_operator(name))
    assert "was compiled for" in message
    assert accelerator in message


def test_the_scratch_memory_of_a_custom_operator_is_not_taken_for_corruption():
    assert parse(pack(with_custom_operator("other"))).nodes[0].kind == "CUSTOM other"


def test_a_tensor_that_two_operators_write_is_refused():
    model = unpack(two_layers())
    model.subgraphs[0].operators *= 2
    assert "twice" in refusal(model)


def test_weights_with_too_few_bytes_are_refused():
    model = unpack(two_layers())
    model.buffers[1].data = model.buffers[1].data[:-1]
    assert "53 bytes for 54 values" in refusal(model)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ([-1, 5, 4, 3], "free dimension"),
        ([1] * 7, "7 dimensions"),
        ([1, 4096, 4096, 3], "values in one computed tensor"),
        ([2**31 - 1] * 4, "too large"),
    ],
)
def test_a_shape_past_the_limits_is_refused(shape, cause):
    model = unpack(two_layers())
    model.subgraphs[0].tensors[0].shape = shape
    assert cause in refusal(model)


def test_too_many_operators_are_refused():
    model = unpack(two_layers())
    model.subgraphs[0].operators = [schema.OperatorT()] * (limits.OPERATORS.most + 1)
    assert "20,001 operators" in refusal(model)


def test_too_large_a_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.tflite").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(InputError, match="too large"):
        read(tmp_path / "big.tflite")


def test_a_variable_starts_with_what_call_once_assigns():
    data = random_model(0, steps=["streaming"], length=1)
    initializer = unpack(data).subgraphs[1]
    assigned = unpack(data).buffers[initializer.tensors[1].buffer].data
    nodes = {node.kind: node for node in parse(data).nodes}
    assert not {"CALL_ONCE", "VAR_HANDLE"} & set(nodes)
    assert nodes["READ_VARIABLE"].inputs == nodes["ASSIGN_VARIABLE"].outputs
    assert nodes["READ_VARIABLE"].inputs[0].initial.tobytes() == assigned.tobytes()


def test_reading_and_running_a_model_never_imports_tensorflow(tmp_path):
    (tmp_path / "model.tflite").write_bytes(two_layers())
    script = (
        "import sys; from tinykiln.model import graph, reference;"
        "reference.Reference(graph.read('model.tflite')); sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
