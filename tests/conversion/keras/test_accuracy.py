import numpy as np
import pytest

from tinykiln.api.convert import ConvertOptions, convert, load_model
from tinykiln.apps.training import archive
from tinykiln.conversion.accuracy import AccuracyError
from tinykiln.cpus import GENERIC
from tinykiln.engines import compile_graph
from tinykiln.errors import InputError
from tinykiln.model.reference import Reference


def rescaled(keras, digits, scale):
    """The example's trained layers, behind another first layer or none."""
    first = [keras.layers.Rescaling(scale, name="rescale")] if scale else []
    rest = keras.models.load_model(digits[0]).layers[2:]
    return keras.Sequential([keras.Input((8, 8, 1), name="pixels"), *first, *rest])


def as_bytes(pixels):
    return (pixels * (255 / 16)).round().astype(np.uint8)


def accuracy(model):
    reference, [output] = Reference(model.graph), model.graph.outputs.values()
    return np.mean(
        [reference.run(s.inputs)[output].argmax() == s.label for s in model.samples(200)]
    )


def sensors(keras, normalize):
    """Pascals, volts and degrees, where only the last two decide the class."""
    unit = np.random.default_rng(0).normal(size=(200, 3))
    mean, spread = np.array([101_325, 1.65, 20]), np.array([500, 0.01, 5])
    weights = np.array([[0, 0], [4, -4], [3, -3]])
    first = [keras.layers.Normalization(mean=mean, variance=spread**2, name="norm")] * normalize
    dense = keras.layers.Dense(2, activation="softmax")
    source = keras.Sequential([keras.Input((3,), name="sensors"), *first, dense])
    raw = [weights / spread[:, None], -(mean / spread) @ weights]
    dense.set_weights([weights, np.zeros(2)] if normalize else raw)
    return source, (unit * spread + mean, (unit @ weights).argmax(axis=1))


def test_the_example_is_measured_on_samples_that_calibration_never_saw(quantize, digits):
    path, x, y = digits
    report = quantize(path, (x, y)).report
    assert (report.calibration_samples, report.samples, report.held_out) == (200, 200, True)
    assert report.classification.int8_accuracy > 0.95
    assert report.classification.drop <= 0.01
    assert [layer.name for layer in report.layers][:3] == ["pixels", "conv1", "conv2"]
    assert not report.repairs
    assert not quantize(path, x[:20]).report.held_out


def test_calibration_on_the_wrong_scale_fails_with_the_cause(keras, quantize, digits):
    source, pixels = rescaled(keras, digits, 1 / 255), as_bytes(digits[1])
    with pytest.raises(
        AccuracyError, match=r"calibrated on 0 to 1, and measured on 0 to 255"
    ) as bad:
        quantize(source, pixels / 255, eval_data=pixels)
    assert bad.value.report.agreement < 0.5
    assert bad.value.report.clipped["pixels"] > 0.3
    with pytest.raises(AccuracyError, match="'rescale' divides its input by 255"):
        quantize(source, pixels, input_range=(0, 1))
    assert quantize(source, pixels / 255, eval_data=pixels, accept=["all"]).report.agreement < 0.5


def test_samples_in_a_range_that_the_float_model_does_not_know_fail(keras, quantize, digits):
    source = rescaled(keras, digits, None)
    kernel, *others = source.get_weights()
    source.set_weights([kernel / 255, *others])
    with pytest.raises(AccuracyError, match=r"wrong range: .* on 0 to 1, and 9\d% on 0 to 255"):
        quantize(source, (as_bytes(digits[1]), digits[2]), input_range=(0, 1))


def test_preprocessing_survives_convert_then_export(keras, quantize, digits, tmp_path):
    data = as_bytes(digits[1]), digits[2]
    options = ConvertOptions(input_range=(0, 1))
    convert(rescaled(keras, digits, None), data, tmp_path / "digits.tflite", options)
    model = load_model(tmp_path / "digits.tflite", data)
    assert accuracy(model) > 0.93
    header = compile_graph(model.graph, GENERIC).files["model_preprocess.h"]
    assert f"raw * ({1 / 255})" in header
    with pytest.raises(InputError, match="records other preprocessing"):
        load_model(tmp_path / "digits.tflite", data, ConvertOptions(input_range=(-1, 1)))


def test_a_handful_of_samples_is_said_to_prove_little(keras, quantize, caplog):
    quantize(keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]), np.eye(2))
    assert "too few samples" in caplog.text


def test_an_outlier_is_left_out_of_the_ranges(quantize, digits):
    path, x, y = digits
    x = x[:60].astype(float)
    x[17, 2, 2] = 1e6
    model = quantize(path, (x, y[:60]))
    assert model.report.repairs[0].endswith("sample 17")
    assert accuracy(model) > 0.9


def test_normalization_of_mixed_scales_is_moved_ahead_of_quantization(keras, quantize):
    model = quantize(*sensors(keras, normalize=True))
    assert "moved 'norm'" in model.report.repairs[0]
    assert [node.kind for node in model.graph.nodes] == ["FULLY_CONNECTED", "SOFTMAX"]
    assert accuracy(model) > 0.97


def test_mixed_scales_that_cannot_be_repaired_fail_with_the_cause(keras, quantize):
    with pytest.raises(AccuracyError, match="share one scale") as failure:
        quantize(*sensors(keras, normalize=False))
    assert "Normalization" in failure.value.hint


def test_a_rare_class_cannot_vanish_in_silence(keras, quantize):
    x = np.random.default_rng(0).random((90, 2)) * [1000, 0]
    x[::15, 1] = 1
    source = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, activation="sigmoid")])
    source.set_weights([np.array([[0], [10]]), np.array([-5])])
    with pytest.raises(AccuracyError, match=r"class 1 of .* in 0 of the 6 cases") as failure:
        quantize(source, x)
    assert failure.value.report.agreement > 0.9


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda x: 0 * x, {}, "is constant"),
        (lambda x: x[:1].repeat(9, axis=0), {}, "is constant"),
        (lambda x: x / 16, {"input_range": (0, 1)}, "not whole numbers from 0 to 255"),
        (lambda x: x, {"input_scale": (1, 2, 3)}, "take one value"),
        (lambda x: x, {"input_range": {"image": (0, 1)}}, "the model takes: pixels"),
    ],
)
def test_data_and_options_that_cannot_be_right_are_refused(
    quantize, digits, change, options, cause
):
    with pytest.raises(InputError, match=cause):
        quantize(digits[0], change(digits[1]), **options)


def test_normalization_is_moved_out_from_behind_a_reshape(keras, quantize):
    source, data = sensors(keras, normalize=True)
    source = keras.Sequential([keras.Input((3, 1)), keras.layers.Flatten(), *source.layers])
    assert "moved 'norm'" in quantize(source, data).report.repairs[0]


def test_normalization_is_moved_out_from_behind_joined_inputs(keras, quantize):
    source, (x, y) = sensors(keras, normalize=True)
    inputs = [keras.Input((1,)), keras.Input((2,))]
    source = keras.Model(inputs, source(keras.layers.Concatenate()(inputs)))
    model = quantize(source, ((x[:, :1], x[:, 1:]), y))
    assert "moved 'norm' ahead" in model.report.repairs[0]
    assert accuracy(model) > 0.97


def test_a_regression_cannot_drown_in_its_own_offset(keras, quantize):
    x = np.random.default_rng(0).normal(size=(60, 2))
    source = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    source.set_weights([np.diag([300.0, 5]), np.array([0.0, 20])])
    assert quantize(source, (x * [0.1, 1], x * [30, 5] + [0, 20])).report.agreement == 1
    source.set_weights([np.diag([900.0, 5]), np.array([101_325.0, 20])])
    with pytest.raises(AccuracyError, match=r"\[1\] spans .* shares int8 steps"):
        quantize(source, (x, x * [900, 5] + [101_325, 20]))


def test_a_joined_head_fails_where_the_table_of_layers_says(keras, quantize):
    x = keras.Input((5, 3))
    boxes = keras.layers.Rescaling(320)(keras.layers.Dense(4, "sigmoid")(x))
    joined = keras.layers.Concatenate(name="join")([boxes, keras.layers.Dense(2, "sigmoid")(x)])
    source = keras.Model(x, keras.layers.Flatten(name="head")(joined))
    with pytest.raises(AccuracyError, match=r"head\[\d+\] .* shares int8 steps") as failure:
        quantize(source, min_agreement=50)
    [worst] = failure.value.report.worst_layers(1)
    assert (worst.name, worst.loss) == ("join", 1)


def test_the_first_rows_of_a_sorted_file_fail_with_or_without_labels(quantize, digits):
    path, x, y = digits
    first = np.argsort(y)[:100]
    for data in ((x[first], y[first]), x[y == 0]):
        with pytest.raises(AccuracyError, match=r"leaves out \d of the 10 classes"):
            quantize(path, data)


@pytest.mark.filterwarnings("ignore:You are saving")
@pytest.mark.parametrize("file", [None, "model.h5"])
def test_logits_are_known_by_their_loss_and_need_every_class(
    either_keras, quantize, tmp_path, file
):
    keras = either_keras
    source = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
    source.set_weights([3 * np.eye(3), np.full(3, 0.1)])
    rows = np.random.default_rng(0).normal(size=(90, 3)) + 4 * np.repeat(np.eye(3), 30, axis=0)
    assert "if these are logits" in quantize(source, rows[:30]).report.warnings[0]
    source.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    if file:
        source.save(tmp_path / file)
        source = tmp_path / file
    with pytest.raises(AccuracyError, match="leaves out 2 of the 3 classes"):
        quantize(source, rows[:30])
    assert quantize(source, rows).report.outputs[0].same_class == 1


def test_a_class_too_rare_to_be_sampled_is_no_fault_of_the_data(keras, quantize):
    source = keras.Sequential([keras.Input((3,)), keras.layers.Softmax()])
    labels = np.r_[2, np.arange(20_000) % 2]
    report = quantize(source, (5 * np.eye(3)[labels], labels)).report
    assert report.outputs[0].missing_classes == ("2",)


def test_an_untrained_model_passes_on_noise_and_says_that_it_is_untrained(keras, quantize, digits):
    source = keras.models.clone_model(keras.models.load_model(digits[0]))
    noise = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 1))
    report = quantize(source, (noise, np.arange(40) % 2)).report
    assert report.untrained
    assert max(layer.loss for layer in report.layers) < 0.1


def test_weights_that_no_initializer_would_leave_are_not_excused_as_untrained(keras, quantize):
    source = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1, "sigmoid")])
    weights, bias = source.get_weights()
    source.set_weights([weights / 500, bias])
    with pytest.raises(AccuracyError, match="likeliest classes are usually"):
        quantize(source)


def test_an_untrained_file_from_fit_is_known_by_its_mark(keras, quantize, tmp_path):
    dense = keras.layers.Dense(3, "softmax", bias_initializer=keras.initializers.Constant(0.05))
    archive.save(keras.Sequential([keras.Input((4,)), dense]), tmp_path / "m.keras", trained=False)
    assert quantize(tmp_path / "m.keras", 200 + np.eye(4).repeat(9, axis=0)).report.untrained


def test_a_repair_that_would_clip_a_rare_class_away_is_not_kept(keras, quantize):
    x = np.random.default_rng(0).random((90, 2))
    x[::15, 1] += 6
    source = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    source.set_weights([np.array([[0.1], [2]]), np.array([-6])])
    report = quantize(source, (x, x[:, 1] > 3)).report
    assert (report.repairs, report.classification.int8_accuracy) == ((), 1)


def test_labels_that_do_not_fit_are_refused_or_reported(keras, quantize, caplog):
    data = np.random.default_rng(0).random((30, 4)), np.arange(30) % 3 + 1
    with pytest.raises(InputError, match="1 to 3"):
        quantize(keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "softmax")]), data)
    quantize(keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]), data)
    assert "the labels of the data are not used" in caplog.text


def test_a_regression_never_takes_a_feature_for_its_label(keras, quantize, tmp_path):
    (path := tmp_path / "houses.csv").write_text("rooms,area,price\n1,.3,1.5\n2,.5,2.5\n1,.4,1.7\n")
    source = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    with pytest.raises(InputError, match="--label-column"):
        quantize(source, path)
    model = quantize(source, path, label_column="price")
    assert model.dataset[0][0].tolist() == [1, 0.3]


def test_naming_the_commonest_class_on_another_range_shows_no_wrong_range(keras, quantize):
    source = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, activation="sigmoid")])
    source.set_weights([np.ones((2, 1)), np.array([-3])])
    x = np.random.default_rng(0).random((60, 2))
    assert not quantize(source, (x, np.arange(60) % 10 > 0)).report.findings


def test_without_targets_a_small_quantity_cannot_drown_beside_a_large_one(keras, quantize):
    x = np.random.default_rng(0).random((60, 2))
    source = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
    source.set_weights([np.diag([600.0, 1])])
    with pytest.raises(AccuracyError, match=r"\[1\] spans .* shares int8 steps"):
        quantize(source, x)


def test_named_classes_take_the_order_that_the_model_was_trained_on(keras, quantize, tmp_path):
    names, labels = np.array(["normal", "imbalance", "bearing", "worn"]), np.arange(60) % 4
    x = np.eye(4)[labels] + np.random.default_rng(0).random((60, 4)) / 4
    source = keras.Sequential([keras.Input((4,)), keras.layers.Softmax()])
    model = quantize(source, (x, names[labels]))
    assert model.report.classification.classes == tuple(names)
    assert model.report.classification.int8_accuracy == 1
    assert "normal, imbalance, bearing, worn" in model.report.repairs[0]
    # Later samples follow the file's record, even where they lack some of the classes.
    convert(model, None, tmp_path / "model.tflite")
    later = load_model(tmp_path / "model.tflite", (x[1:3], names[1:3]))
    assert later.dataset.labels.tolist() == [1, 2]
