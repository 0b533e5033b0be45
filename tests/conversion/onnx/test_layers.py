"""Layers as exporters write them become the few operators that Keras would give."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.onnx_models import OnnxSketch, assert_maps, kinds, opened, run_file, run_graph
from tinykiln.conversion.onnx.operation import MAPPERS
from tinykiln.conversion.samples import Layout, Record
from tinykiln.errors import InputError


def test_flatten_before_linear_permutes_the_weights_and_not_the_tensor(s, tmp_path):
    x = s.Relu(s.batch_norm(s.conv(s.input(["batch", 3, 8, 6]), 3, 4, 3, 3), 4))
    batch = s.Gather(s.Shape(x), [0])
    flat = s.Reshape(x, s.Concat(batch, [-1], axis=0))
    graph = assert_maps(s.save(tmp_path, s.linear(s.batch_norm(flat, 96), 96, 5)))
    assert kinds(graph) == ["CONV_2D", "MUL", "ADD", "FULLY_CONNECTED"]
    assert graph.inputs["x"].shape == (1, 8, 6, 3)


def test_flattened_branches_and_features_are_joined_as_they_lie(s, tmp_path):
    x = s.input([1, 2, 9])
    branches = [s.Flatten(s.conv(x, 2, 3, size)) for size in (3, 5)]
    joined = s.Concat(*branches, s.input([1, 4], "extra"), axis=1)
    graph = assert_maps(s.save(tmp_path, s.linear(joined, 40, 2)))
    assert kinds(graph) == ["CONV_2D", "CONV_2D", "CONCATENATION", "FULLY_CONNECTED"]


def test_a_file_from_tensorflow_keeps_its_layout_and_loses_its_transposes(s, tmp_path):
    x = s.Transpose(s.input(["unk__6", 3, 8, 2]), perm=[0, 3, 1, 2])
    x = s.conv(x, 2, 4, 3, 3, strides=[2, 2], pads=[1, 0, 1, 1])
    graph = assert_maps(s.save(tmp_path, s.Softmax(s.Transpose(x, perm=[0, 2, 3, 1]))))
    assert kinds(graph) == ["CONV_2D", "SOFTMAX"]
    assert not Record.of(graph).layouts


@pytest.mark.parametrize(
    ("size", "expected"), [(7, ["CONV_2D"]), (8, ["PAD", "CONV_2D"])], ids=["odd", "even"]
)
def test_pytorchs_padding_is_same_only_where_it_is_the_same(s, tmp_path, size, expected):
    y = s.conv(s.input([1, 3, size, size]), 3, 4, 3, 3, strides=[2, 2], pads=[1, 1, 1, 1])
    assert kinds(assert_maps(s.save(tmp_path, y))) == expected


def test_a_spectrogram_that_the_model_transposes_turns_the_windows_instead(s, tmp_path):
    x = s.Unsqueeze(s.Transpose(s.input([1, 9, 6]), perm=[0, 2, 1]), [1])
    x = s.conv(x, 1, 4, 3, 2, pads=[1, 0, 1, 1], strides=[2, 1])
    x = s.MaxPool(x, kernel_shape=[1, 3], strides=[1, 3])
    steps = s.Reshape(s.Transpose(x, perm=[3, 0, 1, 2]), [3, 1, 12])
    graph = assert_maps(s.save(tmp_path, s.recurrent("LSTM", steps, 12, 2)[0]))
    assert graph.inputs["x"].shape == (1, 9, 6)
    assert kinds(graph) == ["PAD", "CONV_2D", "MAX_POOL_2D", "UNIDIRECTIONAL_SEQUENCE_LSTM"]


def test_a_squeeze_excite_block_with_a_written_out_hard_swish(s, tmp_path):
    x = s.conv(s.input([1, 3, 6, 6]), 3, 4, 1, 1)
    x = s.Mul(x, s.HardSigmoid(x, alpha=1 / 6))
    excited = s.HardSigmoid(s.linear(s.Flatten(s.GlobalAveragePool(x)), 4, 4), alpha=1 / 6)
    graph = assert_maps(s.save(tmp_path, s.Mul(x, s.Reshape(excited, [1, 4, 1, 1]))))
    assert kinds(graph) == ["CONV_2D", "HARD_SWISH", "MEAN", "FULLY_CONNECTED", "MUL", "MUL"]


def test_a_detection_head_gives_its_boxes_as_rows(s, tmp_path):
    x = s.conv(s.input([1, 3, 8, 8]), 3, 6, 1, 1)
    coarse = s.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    y = s.Concat(s.Reshape(x, [1, 6, -1]), s.Reshape(coarse, [1, 6, -1]), axis=2)
    graph = assert_maps(s.save(tmp_path, y))
    assert kinds(graph) == ["CONV_2D", "MAX_POOL_2D", "CONCATENATION"]
    assert Record.of(graph).layouts[y] == Layout((6, 80), (1, 0))


def test_pixel_and_channel_shuffles_go_into_the_weights(s, tmp_path):
    x = s.conv(s.input([1, 3, 4, 4]), 3, 6, 1, 1)
    x = s.Reshape(s.Transpose(s.Reshape(x, [1, 2, 3, 4, 4]), perm=[0, 2, 1, 3, 4]), [1, 6, 4, 4])
    y = s.DepthToSpace(s.Relu(s.conv(x, 6, 8, 3, 3)), blocksize=2, mode="CRD")
    assert kinds(assert_maps(s.save(tmp_path, y))) == ["CONV_2D", "CONV_2D", "DEPTH_TO_SPACE"]


def test_an_adaptive_pool_whose_windows_overlap(s, tmp_path):
    x = s.Transpose(s.conv(s.input([1, 3, 5, 5]), 3, 4, 1, 1), perm=[2, 3, 0, 1])
    windows = np.array([[0, 1, 2], [2, 3, 4]])
    indices = np.stack(np.broadcast_arrays(windows[:, :, None, None], windows), axis=-1)
    y = s.ReduceMean(
        s.Transpose(s.GatherND(x, indices), perm=[4, 5, 0, 1, 2, 3]), [3, 5], keepdims=0
    )
    assert kinds(assert_maps(s.save(tmp_path, y))) == ["CONV_2D", "GATHER", "MEAN"]


@pytest.mark.parametrize(
    "attributes",
    [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [9, 10]}],
    ids=str,
)
def test_a_transposed_convolution_that_states_its_size(s, tmp_path, attributes):
    y = s.ConvTranspose(s.input([1, 2, 4, 5]), s.random(2, 3, 3, 3), strides=[2, 2], **attributes)
    assert "TRANSPOSE_CONV" in kinds(assert_maps(s.save(tmp_path, y)))


def test_normalizations_that_are_written_out_keep_their_sums_in_32_bits(tmp_path):
    s = OnnxSketch(opset=11)
    x = s.input([1, 5, 8])
    centred = s.Sub(x, s.ReduceMean(x, axes=[-1]))
    variance = s.ReduceMean(s.Pow(centred, 2.0), axes=[-1])
    x = s.Div(centred, s.Sqrt(s.Add(variance, 0.01)))
    y = s.Div(x, s.Expand(s.Clip(s.ReduceL2(x, axes=[2]), 1e-12), s.Shape(x)))
    found = kinds(assert_maps(s.save(tmp_path, y)))
    assert found.count("L2_NORMALIZATION") == 2
    assert not {"DIV", "RSQRT", "SQRT"} & set(found)


def test_group_normalization_as_pytorch_writes_it_moves_nothing(s, tmp_path):
    x = s.conv(s.input([1, 3, 5, 5]), 3, 6, 1, 1)
    groups = s.InstanceNormalization(s.Reshape(x, [0, 2, -1]), np.ones(2), np.zeros(2))
    y = s.Mul(s.Reshape(groups, s.Shape(x)), s.random(6, 1, 1))
    assert "TRANSPOSE" not in kinds(assert_maps(s.save(tmp_path, y)))


@pytest.mark.parametrize("kind", ["Gelu", "Erf", "Softplus", "Mish", "Softsign", "Celu"])
def test_curves_that_tflite_lacks_are_close(s, tmp_path, kind):
    path = s.save(tmp_path, s.node(kind, s.input([1, 200])))
    feeds = {"x": np.linspace(-1.5, 1, 200, dtype=np.float32)[None] * 4}
    assert_maps(path, tolerance=0.021 if kind == "Erf" else 0.004, feeds=feeds)


def test_old_operator_sets_give_their_settings_as_attributes(tmp_path):
    s = OnnxSketch(opset=7)
    x = s.Pad(s.input([1, 2, 4, 4]), pads=[0, 0, 1, 0, 0, 0, 0, 1], value=0.5)
    x = s.Upsample(s.Clip(x, min=0.0, max=6.0), scales=[1.0, 1.0, 2.0, 2.0])
    x = s.Unsqueeze(s.Slice(x, starts=[1], ends=[-1], axes=[2]), axes=[1])
    assert_maps(s.save(tmp_path, s.Softmax(s.Squeeze(x, axes=[1]), axis=2)))


def test_a_model_that_is_too_old_for_onnx_runtime_is_upgraded(tmp_path):
    s = OnnxSketch(opset=1)
    bias = s.Reshape(np.array([[1.0, 2.0, 3.0]]), shape=[3])
    model = s.model(s.Add(s.input([1, 3]), bias, broadcast=1, axis=1))
    del model.opset_import[1:]
    path = tmp_path / "net.onnx"
    path.write_bytes(model.SerializeToString())
    assert opened(path).step([np.ones(3)])[0].tolist() == [2, 3, 4]


def test_masked_attention_with_einsum(s, tmp_path):
    x = s.input([1, 4, 2, 3])
    scores = s.Einsum(x, s.Tanh(x), equation="bqhd,bkhd->bhqk")
    weights = s.Softmax(s.Where(np.triu(np.ones((4, 4), bool), 1), -np.inf, scores))
    weights = s.Where(s.IsNaN(weights), 0.0, weights)
    assert_maps(s.save(tmp_path, s.Einsum(weights, x, equation="bhqk,bkhd->bqhd")))


def test_an_embedding_takes_indices(s, tmp_path):
    words = s.Gather(s.random(9, 4), s.input([1, 5], dtype=np.int64))
    path = s.save(tmp_path, s.conv(s.Transpose(words, perm=[0, 2, 1]), 4, 2, 3))
    graph = assert_maps(path, feeds={"x": np.array([[0, 8, 3, 3, 1]])})
    assert kinds(graph) == ["GATHER", "CONV_2D"]


def test_a_classifier_from_scikit_learn_gives_its_label_and_its_probabilities(s, tmp_path):
    ml = {"domain": "ai.onnx.ml"}
    x = s.Scaler(s.input([None, 3]), offset=[1.0, 2.0, 3.0], scale=[0.5, 1.0, 2.0], **ml)
    scores = s.Softmax(
        s.Add(s.MatMul(s.Cast(x, to=TensorProto.FLOAT), s.random(3, 4)), s.random(1, 4))
    )
    label = s.ArrayFeatureExtractor([3, 5, 7, 9], s.ArgMax(scores, axis=1), **ml)
    label = s.Cast(s.Reshape(label, [-1]), to=TensorProto.INT64)
    assert_maps(s.save(tmp_path, label, scores))
    mapped = s.ZipMap(scores, classlabels_int64s=[3, 5, 7, 9], **ml)
    original = opened(s.save(tmp_path, label, mapped))
    chosen, probabilities = original.step([np.ones(3)])
    assert chosen == [3, 5, 7, 9][probabilities.argmax()]


def test_a_linear_classifier_from_scikit_learn(s, tmp_path):
    label, scores = s.LinearClassifier(
        s.input([None, 2]),
        outputs=2,
        domain="ai.onnx.ml",
        coefficients=s.random(6).tolist(),
        intercepts=[0.1, 0.2, 0.3],
        classlabels_ints=[1, 2, 4],
        post_transform="SOFTMAX",
    )
    assert_maps(s.save(tmp_path, label, s.Normalizer(scores, norm="L1", domain="ai.onnx.ml")))


def test_a_batch_first_lstm_of_two_layers_is_two_fused_operators(s, tmp_path):
    x = s.Transpose(s.input(["batch", 6, 3]), perm=[1, 0, 2])
    zeros = s.ConstantOfShape(s.Concat([1], s.Shape(x, start=1, end=2), [4], axis=0))
    first, _, _ = s.recurrent("LSTM", x, 3, 4, zeros, zeros)
    _, last, _ = s.recurrent("LSTM", s.Squeeze(first, [1]), 4, 4, zeros, zeros)
    graph = assert_maps(s.save(tmp_path, s.linear(s.Gather(last, -1), 4, 2)))
    assert kinds(graph) == [*["UNIDIRECTIONAL_SEQUENCE_LSTM"] * 2, "SLICE", "FULLY_CONNECTED"]


def test_the_last_step_of_a_gru_keeps_no_sequence(s, tmp_path):
    sequence, _ = s.recurrent("GRU", s.input([5, "batch", 3]), 3, 4, linear_before_reset=1)
    graph = assert_maps(s.save(tmp_path, s.Gather(s.Squeeze(sequence, [1]), -1)))
    assert graph.inputs["x"].shape == (1, 5, 3)
    assert "CONCATENATION" not in kinds(graph)


def test_a_loop_with_a_fixed_number_of_steps_is_unrolled(s, tmp_path):
    x = s.Transpose(s.input([1, 5, 3]), perm=[1, 0, 2])
    body = OnnxSketch(1)
    body.prefix = "body/"
    step = body.input([], "step", np.int64)
    body.input([], "goes_on", bool)
    state = body.input([1, 4], "state")
    fed = body.MatMul(body.Gather(x, step), body.random(3, 4))
    state = body.Tanh(body.Add(fed, body.MatMul(state, body.random(4, 4))))
    loop = body.graph(body.Less(step, 3), state, body.Identity(state))
    last, sequence = s.Loop(9, True, np.zeros((1, 4)), outputs=2, body=loop)
    graph = assert_maps(s.save(tmp_path, last, sequence))
    assert graph.outputs[sequence].shape == (1, 4, 4)
    assert len({node.inputs[1] for node in graph.nodes if node.kind == "FULLY_CONNECTED"}) == 2


def test_a_branch_on_a_shape_and_a_local_function_are_resolved(s, tmp_path):
    x = s.input([1, 3, 1])
    branches = {}
    for name, kind in (("then_branch", "Relu"), ("else_branch", "Sin")):
        branch = OnnxSketch()
        branch.prefix = name
        branches[name] = branch.graph(branch.node(kind, x))
    y = s.node("Twice", s.If(s.Equal(s.Shape(x, start=2), [1]), **branches), domain="local")
    model = s.model(y)
    model.opset_import.append(helper.make_opsetid("local", 1))
    nodes = [helper.make_node("Add", ["a", "a"], ["b"])]
    model.functions.append(
        helper.make_function("local", "Twice", ["a"], ["b"], nodes, model.opset_import[:1])
    )
    path = tmp_path / "net.onnx"
    path.write_bytes(model.SerializeToString())
    assert kinds(assert_maps(path)) == ["RELU", "ADD"]


@pytest.mark.parametrize("shape", [[4, -1], [4, 12], [-1, 12], [0, -1]], ids=str)
def test_a_model_that_was_exported_with_a_batch_takes_one_sample(s, tmp_path, shape):
    x = s.conv(s.input([4, 2, 6]), 2, 3, 3)
    original = opened(s.save(tmp_path, s.linear(s.Reshape(x, shape), 12, 2)))
    assert original.shapes == {"x": (6, 2)}
    assert original.predict([np.ones((3, 6, 2))])[0].shape == (3, 2)


def test_a_model_that_was_exported_with_a_whole_data_set_runs_one_sample(s, tmp_path):
    original = opened(
        s.save(tmp_path, s.linear(s.Reshape(s.input([10**8, 16, 1]), [10**8, -1]), 16, 2))
    )
    assert original.step([np.ones(16)])[0].shape == (2,)


def test_a_fixed_batch_is_taken_out_of_tokens_and_of_heads(s, tmp_path):
    token = np.repeat(s.random(1, 1, 4), 2, axis=0)
    x = s.Concat(token, s.input([2, 2, 4]), axis=1)
    heads = s.Transpose(s.Reshape(s.Transpose(x, perm=[1, 0, 2]), [3, 4, 2]), perm=[1, 0, 2])
    scores = s.MatMul(heads, s.Transpose(heads, perm=[0, 2, 1]))
    path = s.save(tmp_path, s.linear(s.Reshape(scores, [2, 18]), 18, 3))
    original = opened(path)
    assert original.shapes == {"x": (2, 4)}
    graph = original.trace(original.shapes).graph
    samples = s.random(2, 2, 4)
    [wanted] = run_file(path, {"x": samples}).values()
    [result] = run_graph(original, graph, [samples[1:]])
    np.testing.assert_allclose(result[0], wanted[1], atol=1e-5)


def test_an_assignment_to_a_slice_is_a_concatenation(s, tmp_path):
    y = s.Transpose(s.conv(s.input([1, 3, 2, 2]), 3, 5, 1, 1), perm=[0, 2, 3, 1])
    indices = np.stack(np.meshgrid([0], [0, 1], [0, 1], [1, 2], indexing="ij"), axis=-1)
    z = s.ScatterND(y, indices, s.Sigmoid(s.Slice(y, [1], [3], [3])))
    found = kinds(assert_maps(s.save(tmp_path, z)))
    assert found == ["CONV_2D", "SLICE", "LOGISTIC", "SLICE", "SLICE", "CONCATENATION"]


def test_a_layer_keeps_its_own_path_when_a_normalization_is_folded_into_it(s, tmp_path):
    s.weights.append(numpy_helper.from_array(s.random(2, 3, 1, 1), "5.0.weight"))
    x = s.Conv(s.input([1, 3, 2, 2]), "5.0.weight")
    scopes = "['', '5', '5.1', '_native_batch_norm_legit_no_training_5']"
    helper.set_metadata_props(s.nodes[-1], {"pkg.torch.onnx.name_scopes": scopes})
    assert [node.name for node in assert_maps(s.save(tmp_path, x)).nodes] == ["model.5.0"]


def test_a_linear_layer_ahead_of_unflatten_makes_a_channels_last_image(s, tmp_path):
    x = s.Reshape(s.LeakyRelu(s.linear(s.input([1, 5]), 5, 24)), [1, 4, 3, 2])
    graph = assert_maps(s.save(tmp_path, s.conv(x, 4, 2, 2, 2)))
    assert kinds(graph) == ["FULLY_CONNECTED", "LEAKY_RELU", "CONV_2D"]


def test_a_depthwise_layer_reads_shuffled_channels_as_they_lie(s, tmp_path):
    x = s.conv(s.input([1, 4, 5, 4]), 4, 6, 1, 1, group=2)
    x = s.Reshape(s.Transpose(s.Reshape(x, [1, 2, 3, 5, 4]), perm=[0, 2, 1, 3, 4]), [1, 6, 5, 4])
    x = s.Relu(s.batch_norm(s.conv(x, 6, 6, 3, 3, group=6), 6))
    graph = assert_maps(s.save(tmp_path, s.conv(x, 6, 3, 1, 1)))
    assert kinds(graph) == ["CONV_2D", "DEPTHWISE_CONV_2D", "CONV_2D"]


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_layer_reads_the_rows_of_an_image_as_they_lie(s, tmp_path, kind):
    x = s.conv(s.input([1, 1, 5, 4]), 1, 2, 2, 2)
    x = s.Reshape(s.Transpose(x, perm=[2, 0, 1, 3]), [4, 1, 6])
    assert "TRANSPOSE" not in kinds(assert_maps(s.save(tmp_path, s.recurrent(kind, x, 6, 3)[1])))


def test_a_first_axis_that_the_model_sums_over_is_no_batch(s, tmp_path):
    x = s.input([4, 3])
    path = s.save(tmp_path, s.Sub(x, s.ReduceMean(x, [0])))
    assert assert_maps(path).inputs["x"].shape == (1, 4, 3)


@pytest.mark.parametrize("given", [(3, 8, 6), (1, 3, 8, 6), (8, 6, 3)], ids=str)
def test_input_shape_fixes_free_dimensions_in_either_layout(s, tmp_path, given):
    path = s.save(tmp_path, s.conv(s.input(["n", 3, "height", "width"]), 3, 2, 3, 3))
    assert opened(path, input_shape=given).shapes == {"x": (8, 6, 3)}
    with pytest.raises(InputError, match=r"input 'x' has a free dimension: 3x\?x\?"):
        opened(path)


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).parents[3] / "docs" / "models.md").read_text()
    # The quantized operators and those of scikit-learn are described, and not listed.
    described = re.compile(r"Quantize|Dequantize|^Q|Integer$|^Linear|^Is|Scaler|Normalizer|Array")
    listed = {*re.findall(r"\w+", manual), "Constant"}
    assert [kind for kind in MAPPERS if kind not in listed and not described.search(kind)] == []
