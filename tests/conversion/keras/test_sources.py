import sys
from importlib import import_module

import numpy as np
import pytest

from tinykiln.conversion.description import describe
from tinykiln.conversion.job import ModelFile
from tinykiln.conversion.keras.side_effects import operators_with_side_effects
from tinykiln.conversion.samples import DataSource, dequantize
from tinykiln.errors import InputError
from tinykiln.model.reference import Reference

SAMPLES = np.random.default_rng(0).normal(size=(24, 6, 6, 2)).astype(np.float32)
CUSTOM = """
import keras

class Halve(keras.layers.Layer):
    def call(self, x):
        return x / 2
"""


def small(keras, *first, shape=(6, 6, 2)):
    layers = keras.layers
    rest = layers.DepthwiseConv2D(3, name="depthwise"), layers.Flatten(), layers.Dense(3)
    return keras.Sequential([keras.Input(shape), *first, *rest])


def assert_predicts_as(model, source):
    reference, [output] = Reference(model.graph), model.graph.outputs.values()
    actual = [dequantize(reference.run(s.inputs)[output], output)[0] for s in model.samples(24)]
    np.testing.assert_allclose(actual, source(SAMPLES), atol=5 * output.scale)


@pytest.mark.filterwarnings("ignore:You are saving")
def test_an_old_h5_loads_as_it_is_and_predicts_what_it_did_under_keras_2(
    keras2, quantize, tmp_path
):
    source = small(keras2)
    source.save(tmp_path / "old.h5")
    assert_predicts_as(quantize(tmp_path / "old.h5", SAMPLES), source)


@pytest.mark.filterwarnings("ignore:You are saving")
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_custom_loss_and_the_files_name_play_no_part(either_keras, quantize, tmp_path, suffix):
    def own_loss(truth, guess):
        return abs(truth - guess)

    source = small(either_keras)
    source.compile("adam", own_loss, metrics=[own_loss])
    source.save(tmp_path / f"model{suffix}")
    path = (tmp_path / f"model{suffix}").rename(tmp_path / "Best Model.HDF5")
    assert_predicts_as(quantize(path, SAMPLES), source)


def test_a_keras_2_saved_model_keeps_its_layer_names(keras2, quantize, tmp_path):
    (source := small(keras2)).save(tmp_path / "saved")
    model = quantize(tmp_path / "saved", SAMPLES)
    assert model.graph.nodes[0].name == "depthwise"
    assert_predicts_as(model, source)


def test_a_keras_3_export_converts_and_keeps_the_order_of_its_inputs(keras, quantize, tmp_path):
    z, a = keras.Input((3, 3, 2), name="z"), keras.Input((6, 6, 2), name="a")
    source = keras.Model([z, a], keras.layers.UpSampling2D()(z) - a)
    source.export(tmp_path / "exported", verbose=False)
    model = quantize(tmp_path / "exported", {"a": SAMPLES, "z": SAMPLES[:, 3:, 3:]})
    assert list(model.graph.inputs) == ["z", "a"]
    assert model.report.outputs[0].max_error < 0.1


@pytest.mark.parametrize("operator", ["WriteFile", "PrintV2", "SaveV2", "ReadFile"])
def test_a_saved_model_that_touches_files_is_not_run_unasked(quantize, tmp_path, operator):
    tf = import_module("tensorflow")
    path = str(tmp_path / "touched")
    touch = {
        "WriteFile": lambda: tf.io.write_file(path, "text"),
        "PrintV2": lambda: tf.print("text", output_stream=f"file://{path}"),
        "SaveV2": lambda: tf.raw_ops.SaveV2(
            prefix=path, tensor_names=["one"], shape_and_slices=[""], tensors=[1.0]
        ),
        "ReadFile": lambda: tf.print(tf.io.read_file(path)),
    }[operator]

    class Table(tf.saved_model.experimental.TrackableResource):
        """TensorFlow initializes a resource as it loads the model."""

        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="table")

        def _initialize(self):
            touch()
            return 0

    source = tf.Module()
    source.table = Table()
    source.serve = tf.function(lambda x: 2 * x, input_signature=[tf.TensorSpec((1, 6, 6, 2))])
    tf.saved_model.save(source, tmp_path / "saved", source.serve)
    with pytest.raises(InputError, match="can reach files") as refusal:
        quantize(tmp_path / "saved", SAMPLES)
    assert operator in refusal.value.evidence[0]
    assert not list(tmp_path.glob("touched*"))
    if operator == "WriteFile":
        quantize(tmp_path / "saved", SAMPLES, trust_code=True)
        assert (tmp_path / "touched").exists()


@pytest.mark.parametrize("writes", [False, True])
def test_a_saved_model_of_tensorflow_1_may_only_read_its_weights(tmp_path, writes):
    tf = import_module("tensorflow").compat.v1
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, (1, 6, 6, 2))
        gain = tf.Variable(2.0)
        session.run(gain.initializer)
        first = [tf.io.write_file(str(tmp_path / "touched"), "text")] if writes else []
        with tf.control_dependencies(first):
            y = gain * x
        tf.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, {"y": y})
    assert operators_with_side_effects(tmp_path / "saved") == (["WriteFile"] if writes else [])


def test_the_recurrent_layers_of_a_keras_3_export_are_unrolled(keras, quantize, tmp_path):
    recurrent = keras.layers.GRU(3, return_sequences=True), keras.layers.LSTM(3)
    source = keras.Sequential([keras.Input((6, 6, 2)), keras.layers.Reshape((3, 24)), *recurrent])
    source.export(tmp_path / "exported", verbose=False)
    assert quantize(tmp_path / "exported", SAMPLES).report.outputs[0].max_error < 0.03


def test_the_embedding_of_a_keras_3_export_converts(keras, quantize, tmp_path):
    source = keras.Sequential([keras.Input((4,)), keras.layers.Embedding(9, 3)])
    source.export(tmp_path / "exported", verbose=False)
    model = quantize(tmp_path / "exported", np.arange(40).reshape(10, 4) % 9)
    assert model.report.outputs[0].max_error < 0.001


def test_an_export_with_a_fixed_batch_is_refused_with_the_cause(quantize, tmp_path):
    import tensorflow as tf

    signature = tf.function(tf.nn.relu).get_concrete_function(tf.TensorSpec((8, 6, 6, 2)))
    tf.saved_model.save(tf.Module(), tmp_path / "saved", signature)
    with pytest.raises(InputError, match="only batches of 8"):
        quantize(tmp_path / "saved", SAMPLES)


def test_a_float64_model_converts(either_keras, quantize):
    source = small(either_keras, either_keras.layers.Dense(2, dtype="float64"))
    assert_predicts_as(quantize(source, SAMPLES), source)


@pytest.mark.filterwarnings("ignore")
def test_a_model_may_keep_its_pruning_wrappers(keras2, quantize):
    import tensorflow_model_optimization as optimization

    source = optimization.sparsity.keras.prune_low_magnitude(small(keras2))
    assert_predicts_as(quantize(source, SAMPLES), source)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["model.h5", "model.keras", None])
def test_a_model_may_keep_its_clustering_wrappers(keras2, quantize, tmp_path, name):
    import tensorflow_model_optimization as optimization

    clustering = optimization.clustering.keras
    source = clustering.cluster_weights(small(keras2), 4, clustering.CentroidInitialization.LINEAR)
    source.compile("sgd", "mse")
    source.train_on_batch(SAMPLES, np.zeros((24, 3)))
    if name:
        source.save(tmp_path / name)
    model = quantize(tmp_path / name if name else source, SAMPLES)
    assert_predicts_as(model, source)
    assert len(np.unique(model.graph.nodes[-1].inputs[1].data[0])) <= 4


@pytest.mark.parametrize("operation", [lambda x: x / 127.5, lambda x: x - 1, lambda x: x[:, 1:]])
def test_an_h5_that_keras_3_cannot_load_needs_saving_again(keras, quantize, tmp_path, operation):
    x = keras.Input((6, 6, 2))
    keras.Model(x, keras.layers.Dense(2)(operation(x))).save(tmp_path / "model.h5")
    with pytest.raises(InputError, match=r"Keras 3 cannot load.*\n.*\nhint: Save .* as \.keras"):
        quantize(tmp_path / "model.h5", SAMPLES)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinite")])
@pytest.mark.parametrize("weight", [0, 1])
def test_weights_that_are_not_numbers_are_refused_as_that(keras, quantize, value, word, weight):
    weights = (source := small(keras)).get_weights()
    weights[weight].flat[0] = value
    source.set_weights(weights)
    with pytest.raises(InputError, match=rf"are {word}\n  depthwise \(DepthwiseConv2D\) has"):
        quantize(source, SAMPLES)


@pytest.mark.parametrize("saved", [False, True])
def test_quantization_aware_training_keeps_the_ranges_that_it_learnt(
    keras2, quantize, tmp_path, saved
):
    import tensorflow_model_optimization as optimization

    source = optimization.quantization.keras.quantize_model(small(keras2))
    source.compile("sgd", "mse")
    source.train_on_batch(SAMPLES, np.zeros((24, 3)))
    source.save(path := tmp_path / "aware.keras")
    model = quantize(path if saved else source, SAMPLES)
    low, high = (float(w.numpy()) for w in source.layers[-1].weights if "activation_m" in w.name)
    assert next(iter(model.graph.outputs.values())).scale == pytest.approx((high - low) / 255)
    assert "QUANTIZE" not in [node.kind for node in model.graph.nodes]
    assert_predicts_as(model, source)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_lambda_runs_only_on_request(either_keras, quantize, tmp_path, suffix):
    mark = str(tmp_path / "ran")
    layer = either_keras.layers.Lambda(lambda x: (open(mark, "w").close(), x * 2)[1], name="twice")  # noqa: PTH123
    (source := small(either_keras, layer)).save(path := tmp_path / f"model{suffix}")
    (tmp_path / "ran").unlink()
    with pytest.raises(InputError, match=r"twice \(Lambda\)\nhint: .*--trust-code"):
        quantize(path, SAMPLES)
    assert not (tmp_path / "ran").exists()
    assert_predicts_as(quantize(path, SAMPLES, trust_code=True), source)


def test_custom_layers_come_from_a_file_or_with_a_live_model(keras, quantize, tmp_path):
    exec(CUSTOM, names := {"__name__": "notebook"})
    (source := small(keras, names["Halve"](name="half"))).save(path := tmp_path / "model.keras")
    with pytest.raises(InputError, match=r"half \(Halve\)\nhint: .*--custom-layers"):
        quantize(path, SAMPLES)
    (tmp_path / "layers.py").write_text(CUSTOM)
    assert_predicts_as(quantize(path, SAMPLES, custom_layers=tmp_path / "layers.py"), source)
    assert_predicts_as(quantize(source, SAMPLES), source)


@pytest.fixture
def own_modules(tmp_path, monkeypatch):
    """A folder for modules that are forgotten after the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("in_package", "statement"),
    [
        (False, "from own_blocks import Halve"),
        (False, "import own_blocks"),
        (True, "from .own_blocks import Halve"),
        (True, "from own_package import own_blocks"),
    ],
)
def test_a_file_of_custom_layers_may_import_its_neighbour(
    keras, quantize, own_modules, in_package, statement
):
    exec(CUSTOM, names := {"__name__": "notebook"})
    (source := small(keras, names["Halve"]())).save(path := own_modules / "model.keras")
    (folder := own_modules / "own_package").mkdir()
    if in_package:
        (folder / "__init__.py").touch()
    (folder / "own_blocks.py").write_text(CUSTOM)
    (folder / "layers.py").write_text(statement)
    assert_predicts_as(quantize(path, SAMPLES, custom_layers=folder / "layers.py"), source)


def test_a_live_model_is_converted_with_the_code_that_it_has_in_memory(
    keras, quantize, own_modules
):
    (own_modules / "own_settings.py").write_text("DIVISOR = 2")
    layer = CUSTOM.replace("/ 2", "/ own_settings.DIVISOR")
    (own_modules / "own_layers.py").write_text(f"import own_settings\n{layer}")
    sys.path.append(str(own_modules))
    quantize(source := small(keras, import_module("own_layers").Halve()), SAMPLES)
    import_module("own_settings").DIVISOR = -3
    assert_predicts_as(quantize(source, SAMPLES), source)


def test_a_live_model_is_converted_again_once_its_weights_change(keras, quantize):
    quantize(source := small(keras), SAMPLES)
    source.set_weights([-2 * weights for weights in source.get_weights()])
    assert_predicts_as(quantize(source, SAMPLES), source)


def test_a_free_dimension_is_fixed_only_by_the_option(keras, quantize):
    source = keras.Sequential([keras.Input((None, None, 2)), keras.layers.Conv2D(2, 3)])
    with pytest.raises(InputError, match=r"--input-shape \?x\?x2"):
        quantize(source, SAMPLES)
    with pytest.raises(InputError, match="does not fit"):
        quantize(source, SAMPLES, input_shape=(6, 6, 3))
    assert_predicts_as(quantize(source, SAMPLES, input_shape=(6, 6, 2)), source)


def test_weights_alone_and_truncated_files_are_refused(keras, quantize, tmp_path):
    (source := small(keras)).save_weights(tmp_path / "only.weights.h5")
    with pytest.raises(InputError, match="only weights"):
        quantize(tmp_path / "only.weights.h5", SAMPLES)
    source.save(path := tmp_path / "cut.keras")
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InputError, match=r"cannot load .*cut\.keras"):
        quantize(path, SAMPLES)


@pytest.mark.parametrize("batch", [None, 8, 10])
def test_a_tf_dataset_is_read_whether_batched_or_not(batch):
    import tensorflow as tf

    data = tf.data.Dataset.from_tensor_slices((SAMPLES, np.arange(24)))
    dataset = DataSource.of(data.batch(batch) if batch else data).read({"x": (6, 6, 2)})
    np.testing.assert_array_equal([dataset[index][0] for index in range(24)], SAMPLES)
    assert dataset.labels.tolist() == list(range(24))


def models_with_nested_inputs(keras):
    z, a, m = (keras.Input((size,), name=name) for size, name in enumerate("zam", start=2))
    y = keras.layers.Concatenate()([z, a, m])
    yield keras.Model([z, a, m], y)
    yield keras.Model({"z": z, "a": a, "m": m}, y)
    yield keras.Model([m, [z, a]], y)
    yield small(keras, shape=(6, 6, 2))
    yield keras.Sequential([keras.layers.Conv2D(2, 3, input_shape=(None, 8, 1))])
    yield keras.Sequential([keras.Input((6, 6, 2)), small(keras)])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_the_shapes_read_without_tensorflow_are_those_that_keras_loads(
    either_keras, tmp_path, suffix
):
    from tinykiln.conversion.keras.load import load

    file = ModelFile(tmp_path / f"model{suffix}", "model")
    for source in models_with_nested_inputs(either_keras):
        source.save(file.path)
        assert list(describe(file).input_shapes.items()) == list(load(file).shapes.items())
