"""ONNX files, all the way to int8."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from tests.support.commands import run
from tests.support.onnx_models import kinds, run_file
from tinykiln.accuracy import AccuracyError
from tinykiln.conversion.playback import Selection, run_int8
from tinykiln.conversion.samples import Record, dequantize
from tinykiln.errors import InputError


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def classifier(s, shape=(3, 8, 6)):
    x = s.Relu(s.conv(s.input([1, *shape]), shape[0], 4, 3, 3, pads=[1] * 4))
    x = s.Add(x, s.conv(x, 4, 4, 1, 1))
    x = s.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return s.linear(s.Flatten(x), (shape[1] + 1) // 2 * ((shape[2] + 1) // 2) * 4, 3)


def outputs(model):
    [tensor] = model.graph.outputs.values()
    everything = Selection(model.dataset, range(len(model.dataset)))
    return np.stack(
        [dequantize(each[tensor], tensor)[0] for each in run_int8(model.graph, everything)]
    )


def assert_near_the_file(model, path, samples, share=0.06):
    wanted = [next(iter(run_file(path, {"x": x[None]}).values()))[0] for x in samples]
    assert np.sqrt(np.mean((outputs(model) - wanted) ** 2)) < share * np.std(wanted)


def test_samples_in_either_layout_give_the_same_model(s, tmp_path, quantize):
    path = s.save(tmp_path, classifier(s))
    samples = noise(12, 3, 8, 6)
    table = tmp_path / "rows.csv"
    np.savetxt(table, samples.reshape(12, -1), delimiter=",")
    model = quantize(path, samples)
    assert_near_the_file(model, path, samples)
    assert all(layer.error < 0.1 for layer in model.report.layers)
    for data in (samples.transpose(0, 2, 3, 1), samples.reshape(12, -1), table):
        assert np.array_equal(outputs(quantize(path, data)), outputs(model))


def test_samples_whose_shape_cannot_tell_are_in_the_models_own_layout(s, tmp_path, quantize):
    path = s.save(tmp_path, classifier(s, (3, 3, 3)))
    samples = noise(12, 3, 3, 3)
    assert_near_the_file(quantize(path, samples), path, samples)


def test_a_command_takes_onnx_without_tensorflow_and_the_header_states_the_layout(s, tmp_path):
    path = s.save(
        tmp_path, classifier(s), save_as_external_data=True, location="w", size_threshold=64
    )
    np.save(tmp_path / "x.npy", noise(12, 3, 8, 6))
    line = f"export {path} --cpu generic --data {tmp_path / 'x.npy'} -o {tmp_path / 'c'}"
    run(line)
    [header] = [
        each for each in (tmp_path / "c").rglob("*.h") if "_ARENA_BYTES " in each.read_text()
    ][:1]
    assert "It is channels-last: 8x6x3, where the original model has 3x8x6." in header.read_text()
    # The cache notices that the weights have changed, though the model's own file has not.
    (tmp_path / "w").write_bytes(b"")
    assert "w is truncated" in run(line, status=2).stderr

    script = "import sys, tinykiln.conversion.onnx.original; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_bidirectional_layer_keeps_its_accuracy(s, tmp_path, quantize, kind):
    x = s.Transpose(s.input([1, 5, 3]), perm=[1, 0, 2])
    _, last, *_ = s.recurrent(kind, x, 3, 6, direction="bidirectional")
    path = s.save(tmp_path, s.linear(s.Flatten(s.Transpose(last, perm=[1, 0, 2])), 12, 4))
    samples = noise(20, 5, 3)
    assert_near_the_file(quantize(path, samples), path, samples)


def test_state_that_is_passed_in_and_out_is_found_whatever_its_names(s, tmp_path, quantize):
    x = s.input([1, "n", 3])
    h, c = s.input([1, "n", 4], "a"), s.input([1, "n", 4], "b")
    sequence, last_h, last_c = s.recurrent("LSTM", x, 3, 4, h, c)
    path = s.save(tmp_path, s.linear(s.Reshape(sequence, [-1, 4]), 4, 2), last_h, last_c)
    model = quantize(path, {"x": noise(4, 10, 3)})
    assert Record.of(model.graph).states == {"a": last_h, "b": last_c}
    assert model.report.agreement > 0.9


@pytest.mark.parametrize("kind", ["Cos", "Exp", "Log", "Sin", "Sqrt"])
def test_a_function_with_no_int8_kernel_is_looked_up_in_a_table(s, tmp_path, quantize, kind):
    path = s.save(tmp_path, s.node(kind, s.Add(s.Sigmoid(s.linear(s.input([1, 4]), 4, 6)), 0.2)))
    samples = noise(20, 4)
    assert_near_the_file(quantize(path, samples), path, samples)


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_model_with_pytorchs_initial_weights_is_untrained(s, tmp_path, quantize, is_trained):
    def initial(*shape, fan_in):
        drift = s.rng.normal(0, 0.2 * is_trained, shape)
        return (s.rng.uniform(-1, 1, shape) + drift) / np.sqrt(fan_in)

    x = s.Conv(s.input([1, 3, 6, 6]), initial(8, 3, 3, 3, fan_in=27), initial(8, fan_in=27))
    # torchvision has its own initializer for convolutions.
    x = s.Conv(s.Relu(x), s.rng.normal(0, np.sqrt(2 / 4), (4, 8, 1, 1)))
    y = s.Gemm(s.Flatten(x), initial(5, 64, fan_in=64), initial(5, fan_in=64), transB=1)
    assert quantize(s.save(tmp_path, y), noise(12, 3, 6, 6)).report.untrained != is_trained


def test_small_weights_beside_a_learnt_offset_are_judged_in_full(s, tmp_path, quantize):
    weights = np.linspace(-1, 1, 8)[None] / np.sqrt(8)
    path = s.save(tmp_path, s.Gemm(s.input([1, 8]), weights, [1013.0], transB=1))
    with pytest.raises(AccuracyError, match="int8 misses it"):
        quantize(path, noise(20, 8))


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.feeds = ({"x": each[None]} for each in samples)

    def get_next(self):
        return next(self.feeds, None)


def typed(s, folder, output):
    """ONNX Runtime's quantizer wants the type of each output."""
    model = s.model(output)
    model.graph.output[0].type.tensor_type.elem_type = 1
    model.graph.output[0].type.tensor_type.shape.dim.add().dim_value = 1
    model.graph.output[0].type.tensor_type.shape.dim.add()
    path = folder / "float.onnx"
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("form", "activations"), [("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")]
)
def test_a_quantized_model_keeps_its_scales(s, tmp_path, quantize, form, activations):
    path = tmp_path / "net.onnx"
    samples = noise(20, 3, 8, 6)
    quantization.quantize_static(
        typed(s, tmp_path, classifier(s)),
        path,
        Reader(2 * samples),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        per_channel=True,
        reduce_range=True,
    )
    model = quantize(path, samples)
    graph = model.graph
    stored = [onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer]
    scales = np.concatenate([each.ravel() for each in stored if each.dtype == np.float32])
    assert kinds(graph) == ["CONV_2D", "CONV_2D", "ADD", "PADV2", "MAX_POOL_2D", "FULLY_CONNECTED"]
    for node in graph.nodes:
        for tensor in (*node.inputs[:2], *node.outputs):
            assert np.isin(tensor.scales, scales).all()
    wanted = [next(iter(run_file(path, {"x": x[None]}).values()))[0] for x in samples]
    [output] = graph.outputs.values()
    assert np.abs(outputs(model) - wanted).max() <= 1.01 * output.scale


def test_a_dynamically_quantized_model_is_calibrated(s, tmp_path, quantize):
    path = tmp_path / "net.onnx"
    floats = typed(s, tmp_path, classifier(s))
    quantization.quantize_dynamic(floats, path, weight_type=quantization.QuantType.QUInt8)
    samples = noise(20, 3, 8, 6)
    model = quantize(path, samples)
    assert "MUL" not in kinds(model.graph)
    assert_near_the_file(model, path, samples)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_lstm_is_the_fused_operator(s, tmp_path, quantize, per_channel):
    x = s.Transpose(s.input([1, 5, 3]), perm=[1, 0, 2])
    _, last, _ = s.recurrent("LSTM", x, 3, 6, direction="bidirectional")
    floats = typed(s, tmp_path, s.linear(s.Reshape(last, [1, 12]), 12, 4))
    path = tmp_path / "net.onnx"
    quantization.quantize_dynamic(floats, path, per_channel=per_channel)
    assert "DynamicQuantizeLSTM" in [node.op_type for node in onnx.load(path).graph.node]
    samples = noise(20, 5, 3)
    model = quantize(path, samples)
    assert kinds(model.graph).count("UNIDIRECTIONAL_SEQUENCE_LSTM") == 2
    assert_near_the_file(model, path, samples)


def test_an_integer_network_leaves_its_rounding_to_int8(s, tmp_path, quantize):
    sums = s.MatMul(s.input([1, 8]), np.round(100 * s.random(8, 16)))
    scaled = s.Div(s.Mul(s.Cast(sums, to=onnx.TensorProto.INT64), 35), 1024)
    x = s.Clip(s.Cast(scaled, to=onnx.TensorProto.FLOAT), 0.0, 255.0)
    x = s.Clip(s.Floor(s.Div(s.MatMul(x, np.round(100 * s.random(16, 4))), 128.0)), -128.0, 127.0)
    path = s.save(tmp_path, x)
    samples = np.round(30 * noise(20, 8))
    model = quantize(path, samples)
    assert set(kinds(model.graph)) == {"FULLY_CONNECTED", "MAXIMUM", "MINIMUM"}
    assert_near_the_file(model, path, samples)


@pytest.mark.parametrize("kind", ["Ceil", "Floor", "Round"])
@pytest.mark.parametrize(("factor", "most"), [(1.0, 3.0), (80.0, 255.0)])
def test_a_rounding_to_coarse_steps_is_kept(s, tmp_path, quantize, kind, factor, most):
    x = s.Clip(s.Mul(s.node(kind, s.input([1, 8])), factor), 0.0, most)
    path = s.save(tmp_path, x)
    samples = np.round(2 * noise(20, 8)) / 2 + np.float32(0.25)
    assert_near_the_file(quantize(path, samples), path, samples, share=0.02)


def test_a_narrow_tensor_that_is_joined_to_a_wide_one_gets_its_own_scale(s, tmp_path, quantize):
    x = s.input([1, 8])
    narrow = s.linear(x, 8, 6)
    joined = s.Concat(narrow, s.MatMul(x, 300 * s.random(8, 6)), axis=1)
    path = s.save(tmp_path, s.Add(s.Tanh(narrow), s.MatMul(joined, s.random(12, 6) / 1000)))
    samples = noise(20, 8)
    model = quantize(path, samples)
    assert "inputs of concatenations" in model.report.repairs[0]
    assert_near_the_file(model, path, samples)


def test_a_batch_that_cannot_be_removed_is_named_as_the_cause(s, tmp_path, quantize):
    x = s.input([8, 3])
    path = s.save(tmp_path, s.Sub(x, s.ReduceMean(x, [0])))
    with pytest.raises(InputError, match=r"(?s)axis of 8 .* mixes values .* with a batch of 1"):
        quantize(path, noise(20, 3))


def test_integers_at_both_ends_are_read_as_the_values_that_they_stand_for(s, tmp_path, quantize):
    x = s.DequantizeLinear(s.input([1, 6], dtype=np.uint8), 0.02, np.uint8(100))
    path = s.save(tmp_path, s.QuantizeLinear(s.linear(x, 6, 4), 0.05, np.uint8(120)))
    samples = np.random.default_rng(0).integers(0, 256, (20, 6), np.uint8)
    wanted = np.array([next(iter(run_file(path, {"x": x[None]}).values()))[0] for x in samples])
    assert np.abs(outputs(quantize(path, samples)) / 0.05 + 120 - wanted).max() <= 1.01
