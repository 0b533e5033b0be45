"""Training a model on labelled data, and measuring what is left of it in int8."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from tinykiln import progress
from tinykiln.api.convert import ConvertOptions, DataLike, Model, claim, convert, load_model
from tinykiln.apps.training import DataSplit, Epoch, TrainingData, TrainOptions, archive
from tinykiln.conversion import training_record
from tinykiln.conversion.importers import KERAS
from tinykiln.conversion.inputs import InputOptions, camera_of, check_window, data_source
from tinykiln.conversion.job import ModelFile
from tinykiln.conversion.samples import DataSource, Preprocessing, Shapes, require_eight_bit
from tinykiln.conversion.sources import KerasModel, importer_for
from tinykiln.errors import InputError

__all__ = ["TrainOptions", "Trained", "train"]

TRAINING = TrainOptions()
CONVERSION = ConvertOptions()
_SAMPLES_FOR_SCALE = 32


@dataclass(frozen=True)
class Trained:
    #: The `keras.Model`, as it was after the best epoch.
    keras: Any
    #: The int8 model, for `flash`. Its `report` and its samples are those of the test split.
    model: Model
    epochs: tuple[Epoch, ...]
    split: DataSplit
    #: Both accuracies are the int8 model's. Compare models by the first.
    validation_accuracy: float
    test_accuracy: float
    files: tuple[Path, ...] = ()

    @property
    def best_epoch(self) -> int:
        """The number, from 1, of the epoch with the best validation accuracy and then loss."""
        merits = [epoch.merit for epoch in self.epochs]
        return merits.index(max(merits)) + 1


def train(
    model: str | PathLike[str] | KerasModel,
    data: DataLike,
    output: str | PathLike[str] | None = None,
    *,
    options: TrainOptions = TRAINING,
    conversion: ConvertOptions = CONVERSION,
) -> Trained:
    """Trains a classifier or a YOLOv4-tiny detector, and quantizes it.

    `output` is a `.keras` file, and the int8 model goes beside it as `.tflite`. A `keras.Model`
    is trained in place. A call that was cut short carries on from its last epoch.
    """
    path = claimed(output, trained=True)
    source = labelled(data, conversion, model)
    inputs = InputOptions.of(conversion, model)
    network = _network(model, conversion)
    shapes = inputs.shapes({network.inputs[0].name: tuple(network.inputs[0].shape[1:])})
    # Training teaches the model whatever scaling it is given, so options may replace the old one.
    steps = replace(inputs, trained_with=None).preprocessing(shapes) or inputs.preprocessing(shapes)
    outputs = [tuple(each.shape[1:]) for each in network.outputs]
    dataset = source.read(shapes, inputs.headings, window=inputs.window.for_training())
    dataset = dataset.numbered_as(inputs.classes)
    training_data = TrainingData.of(source, shapes, outputs, options, dataset)
    if (
        isinstance(model, str | PathLike)
        and training_record.mark(model) == training_record.UNTRAINED
    ):
        steps = scaled_by_default(steps, shapes, training_data)
    return train_and_quantize(network, training_data, steps, options, conversion, path)


def scaled_by_default(
    steps: Mapping[str, Preprocessing], shapes: Shapes, data: TrainingData
) -> dict[str, Preprocessing]:
    """A network of the zoo takes any range, so a time series gets one that suits int8."""
    [(port, shape)] = shapes.items()
    dataset = data.training.dataset
    is_series = dataset.sound is None and (dataset.window is not None or len(shape) == 2)
    if not is_series or not steps.get(port, Preprocessing()).equals(Preprocessing()):
        return dict(steps)
    return {port: data.evened_channels(math.prod(shape[1:]))}


def train_and_quantize(
    network: Any,
    data: TrainingData,
    steps: Mapping[str, Preprocessing],
    options: TrainOptions,
    conversion: ConvertOptions,
    path: Path | None = None,
) -> Trained:
    """`steps` holds the preprocessing of the network's one input, if it has any."""
    from tinykiln.apps.training.aware import AwareTrainer
    from tinykiln.apps.training.loop import Trainer
    from tinykiln.apps.training.scaling import unit_inputs
    from tinykiln.conversion.runtimes import explained

    step = next(iter(steps.values()), Preprocessing())
    dataset = data.training.dataset
    check_window(dataset.window, steps)
    if step.eight_bit:
        require_eight_bit(data.calibration, dataset.name)
    with (
        explained(f"cannot train {network.name}"),
        unit_inputs(network, step, data.training.at_most(_SAMPLES_FOR_SCALE).raw()) as unit_step,
    ):
        if options.quantization_aware:
            bits = _trained_bits(conversion)
            epochs = AwareTrainer(network, data, unit_step, options, bits).run()
        else:
            epochs = Trainer(network, data, unit_step, options).run()
    classes = dataset.classes or tuple(conversion.class_names)
    camera = camera_of(conversion, network)
    record = training_record.TrainingRecord(step, dataset.headings, dataset.window, classes, camera)
    training_record.remember(network, record)
    if path:
        # Ahead of the conversion, which may refuse the model.
        write_float(network, path, trained=True)

    # The samples are arrays by now, so the options that say how to read a file no longer apply.
    conversion = replace(conversion, eval_data=data.evaluation, label_column=None)
    model = load_model(network, data.calibration, conversion)
    scores = model.report.classification if model.report else None
    return Trained(
        keras=network,
        model=model,
        epochs=epochs,
        split=data.split,
        validation_accuracy=data.accuracy(model.graph, data.validation),
        test_accuracy=scores.int8_accuracy if scores else data.accuracy(model.graph, data.test),
        files=(path, write_int8(model, path)) if path else (),
    )


def _trained_bits(conversion: ConvertOptions) -> int:
    if conversion.weight_bits == "auto":
        raise InputError(
            "--quantization-aware needs the bits to train to, so it cannot go with auto",
            hint="Give --weight-bits 8 or 4.",
        )
    return conversion.weight_bits


def labelled(data: DataLike, conversion: ConvertOptions, model: Any = None) -> DataSource:
    """`model` is the one to be trained, if there is one yet."""
    if conversion.eval_data is not None:
        raise InputError(
            "training measures on a tenth of --data that it sets aside, and takes no --eval-data",
            hint="To measure on other samples, give them to convert afterwards.",
        )
    return data_source(data, conversion, camera_of(conversion, model))


def claimed(output: str | PathLike[str] | None, *, trained: bool) -> Path | None:
    """Refuses a name that cannot be written, before any time is spent."""
    if output is None:
        return None
    path = Path(output)
    archive.claim(path, trained=trained)
    int8 = path.with_suffix(".tflite")
    claim(int8)
    if int8.exists() and not path.exists():
        raise InputError(
            f"{int8} exists, and did not come from {path}",
            hint="Move it away, or choose another name for -o.",
        )
    return path


def write_float(network: Any, path: Path, *, trained: bool) -> None:
    """Also removes the `.tflite` of the model that it replaces, so that the two never differ."""
    claimed(path, trained=trained)
    archive.save(network, path, trained=trained)
    path.with_suffix(".tflite").unlink(missing_ok=True)


def write_int8(model: Model, beside: Path) -> Path:
    path = beside.with_suffix(".tflite")
    convert(model, None, path)
    return path


def _network(model: str | PathLike[str] | KerasModel, conversion: ConvertOptions) -> Any:
    if isinstance(model, str | PathLike) and importer_for(Path(model)) is not KERAS:
        raise InputError(f"{model} is not a Keras model", hint="Train the model that it came from.")
    with progress.task("Loading TensorFlow"):
        from tinykiln.apps.zoo.quiet import keras  # isort: skip
        from tinykiln.conversion.keras.load import load

    network: Any = model
    if isinstance(model, str | PathLike):
        script = None if conversion.custom_layers is None else Path(conversion.custom_layers)
        trusted = conversion.trust_code or script is not None
        network = load(ModelFile(Path(model), str(model), trusted, script)).keras
        if record := training_record.recall(model):
            training_record.remember(network, record)
    if not isinstance(network, keras.Model) or len(getattr(network, "inputs", None) or ()) != 1:
        raise InputError(
            "train takes a Keras 3 model that starts with one keras.Input",
            hint="Train other models with Keras itself, and give them to convert or flash.",
        )
    return network
