"""Training a model on labelled data, and measuring what is left of it in int8."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from tinykiln import progress
from tinykiln.api.convert import ConvertOptions, DataLike, Model, claim, convert, load_model
from tinykiln.apps.training import Course, Epoch, Split, TrainOptions, archive
from tinykiln.conversion.inputs import InputOptions
from tinykiln.conversion.job import ModelFile
from tinykiln.conversion.samples import DataSource, Preprocessing
from tinykiln.conversion.sources import KerasModel, is_keras
from tinykiln.errors import InputError

__all__ = ["TrainOptions", "Trained", "train"]

TRAINING, CONVERSION = TrainOptions(), ConvertOptions()


@dataclass(frozen=True)
class Trained:
    #: The `keras.Model`, as it was after the best epoch.
    keras: Any
    #: The same in int8, for `flash`. Its `report` and its samples are those of the test split.
    model: Model
    epochs: tuple[Epoch, ...]
    split: Split
    #: Both of the int8 model. The first is the one to compare models by.
    validation_accuracy: float
    test_accuracy: float
    files: tuple[Path, ...] = ()

    @property
    def best_epoch(self) -> int:
        """From 1: the one with the best validation accuracy, and then the least loss."""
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
    source = labelled(data, conversion)
    network = _network(model, conversion)
    name = network.inputs[0].name
    shapes = InputOptions.of(conversion).shapes({name: tuple(network.inputs[0].shape[1:])})
    outputs = [tuple(each.shape[1:]) for each in network.outputs]
    course = Course.of(source, shapes, outputs, options)
    return study(network, course, options, conversion, path)


def study(
    network: Any,
    course: Course,
    options: TrainOptions,
    conversion: ConvertOptions,
    path: Path | None = None,
) -> Trained:
    from tinykiln.apps.training.loop import Trainer
    from tinykiln.apps.training.scaling import unit_inputs
    from tinykiln.conversion.keras.load import explained

    shapes = dict.fromkeys(course.training.dataset.columns, course.calibration.shape[1:])
    steps = InputOptions.of(conversion).preprocessing(shapes)
    given = next(iter(steps.values()), Preprocessing())
    with (
        explained(f"cannot train {network.name}"),
        unit_inputs(network, given, course.calibration) as step,
    ):
        epochs = Trainer(network, course, step, options).run()
    if path:
        # Ahead of the conversion, which may refuse the model.
        write_float(network, path, trained=True)
    conversion = replace(conversion, eval_data=course.evaluation)
    model = load_model(network, course.calibration, conversion)
    scores = model.report and model.report.classification
    return Trained(
        network,
        model,
        epochs,
        course.split,
        course.accuracy(model.graph, course.validation),
        scores.int8_accuracy if scores else course.accuracy(model.graph, course.test),
        (path, write_int8(model, path)) if path else (),
    )


def labelled(data: DataLike, conversion: ConvertOptions) -> DataSource:
    if conversion.eval_data is not None:
        raise InputError(
            "training measures on a tenth of --data that it sets aside, and takes no --eval-data",
            hint="To measure on other samples, give them to convert afterwards.",
        )
    return DataSource.of(data, label_column=conversion.label_column, resize=conversion.resize)


def claimed(output: str | PathLike[str] | None, *, trained: bool) -> Path | None:
    """Refuses a name that cannot be written, before any time is spent."""
    if output is None:
        return None
    path = Path(output)
    archive.claim(path, trained=trained)
    claim(int8 := path.with_suffix(".tflite"))
    if int8.exists() and not path.exists():
        raise InputError(
            f"{int8} exists, and did not come from {path}",
            hint="Move it away, or choose another name for -o.",
        )
    return path


def write_float(network: Any, path: Path, *, trained: bool) -> None:
    """The int8 form of the model that it replaces goes too, so that the pair never differs."""
    claimed(path, trained=trained)
    archive.save(network, path, trained=trained)
    path.with_suffix(".tflite").unlink(missing_ok=True)


def write_int8(model: Model, beside: Path) -> Path:
    convert(model, None, path := beside.with_suffix(".tflite"))
    return path


def _network(model: str | PathLike[str] | KerasModel, conversion: ConvertOptions) -> Any:
    if isinstance(model, str | PathLike) and not is_keras(Path(model)):
        raise InputError(f"{model} is not a Keras model", hint="Train the model that it came from.")
    with progress.task("Loading TensorFlow"):
        from tinykiln.apps.zoo.quiet import keras  # isort: skip
        from tinykiln.conversion.keras.load import load

    network: Any = model
    if isinstance(model, str | PathLike):
        script = None if conversion.custom_layers is None else Path(conversion.custom_layers)
        trusted = conversion.trust_code or script is not None
        network = load(ModelFile(Path(model), str(model), trusted, script)).keras
    if not isinstance(network, keras.Model) or len(getattr(network, "inputs", None) or ()) != 1:
        raise InputError(
            "train takes a Keras 3 model that starts with one keras.Input",
            hint="Train other models with Keras itself, and give them to convert or flash.",
        )
    return network
