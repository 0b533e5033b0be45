"""Any model, as the int8 graph that the other calls work on."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

from tinykiln import progress
from tinykiln.conversion import importers, playback, unquantized
from tinykiln.conversion.accuracy import AccuracyLimits, AccuracyReport, MeasuredAccuracy, measure
from tinykiln.conversion.accuracy.measured import sample_shape
from tinykiln.conversion.accuracy.structure import weight_bits
from tinykiln.conversion.inputs import camera_of, data_source
from tinykiln.conversion.int8_inputs import with_camera, with_options
from tinykiln.conversion.options import ConvertOptions
from tinykiln.conversion.quantize.requantize import requantize
from tinykiln.conversion.quantize.weights import int4
from tinykiln.conversion.runner import quantize
from tinykiln.conversion.sample_checks import check_samples
from tinykiln.conversion.samples import (
    Camera,
    DataLike,
    Dataset,
    DataSource,
    Record,
    Recording,
    Sample,
    WindowRequest,
    random_samples,
)
from tinykiln.conversion.sources import KerasModel, format_of, importer_for
from tinykiln.conversion.wake_words import with_manifest_hop
from tinykiln.errors import InputError
from tinykiln.files import write_file
from tinykiln.model import graph as graphs
from tinykiln.model import operators
from tinykiln.model.graph import Graph
from tinykiln.model.graph.metadata import with_metadata

__all__ = ["ConvertOptions", "DataLike", "Model", "ModelLike", "convert", "load_model"]

_log = logging.getLogger("tinykiln")


@dataclass(frozen=True, eq=False)
class Model:
    """An int8 model, all of whose operators can run."""

    name: str
    graph: Graph
    #: What quantizing cost, or None for a model that came as int8.
    report: AccuracyReport | None = None
    data: DataSource | None = None
    #: What converting it read besides the model and the data, such as modules of custom layers.
    other_files: tuple[Path, ...] = ()
    #: With `weight_bits="auto"`, until `choose_weight_bits` has met a limit: gives the model with
    #: 4 bits in enough layers to save so many bytes.
    narrowed: "Callable[[int], Model] | None" = field(default=None, repr=False)

    @property
    def camera(self) -> Camera | None:
        """The camera whose rows its library takes, and through which its data is seen."""
        return Record.of(self.graph).camera

    @property
    def weight_bits(self) -> dict[str, int]:
        """For each layer with weights, by name, how many bits they have."""
        return weight_bits(self.graph)

    @cached_property
    def dataset(self) -> Dataset | None:
        """The raw samples, if any were given."""
        if self.data is None:
            return None
        shapes = {name: sample_shape(tensor) for name, tensor in self.graph.inputs.items()}
        record = Record.of(self.graph)
        window = WindowRequest(recorded=record.window)
        data = replace(self.data, camera=record.camera)
        dataset = playback.read_for(
            data, shapes, self.graph, record.states, record.headings, window
        )
        return dataset.numbered_as(record.classes)

    def recordings(self) -> Sequence[Recording]:
        """Its sound or its logs, uncut. The labels are numbered as the data names its classes."""
        record = Record.of(self.graph)
        if self.data is None or record.window is None:
            raise InputError(
                f"{self.name} has no recordings to be played",
                hint="Give sound or logs with --data, for a model with --features or --stride.",
            )
        if record.window.front_end:
            port, _ = record.first_sampled(self.graph)
            return self.data.sound(record.window.front_end, port, record.headings).items
        return self.data.readings(record.window.width, record.headings).items

    @cached_property
    def accuracy(self) -> MeasuredAccuracy | None:
        """How much of its data the model gets right, or None if that has no labels for it."""
        if self.data is None or self.dataset is None:
            return None
        return measure(self.graph, self.dataset, self.data)

    def samples(self, count: int, seed: int = 0) -> Iterator[Sample]:
        """Up to `count` samples, picked at random and quantized; with no data, random inputs.

        A model with state gets whole recordings, in order, with the state that each step leaves.
        """
        if self.dataset is None:
            return random_samples(self.graph, count, seed)
        selection = playback.select(self.graph, self.dataset, count, seed)
        return playback.device_samples(self.graph, selection)


#: The path of a model in any format that is read, a `keras.Model`, or a model already loaded.
ModelLike = str | PathLike[str] | KerasModel | Model


def load_model(
    model: ModelLike, data: DataLike | None = None, options: ConvertOptions | None = None
) -> Model:
    """Reads an int8 `.tflite`, or quantizes a float model on `data`.

    The float model runs in another process, and only if this conversion is not in the cache. A
    quantization that wrecks the model raises `AccuracyError`, which holds the report. So does
    any model whose accuracy is under `options.min_accuracy`.
    """
    options = options or ConvertOptions()
    limits = AccuracyLimits(
        max_accuracy_drop=options.max_accuracy_drop,
        min_agreement=options.min_agreement,
        min_accuracy=options.min_accuracy,
        accept=options.accept,
    )
    source = None if data is None else data_source(data, options)

    def load(saving: int | None) -> Model:
        """`saving` is the bytes that 4-bit weights are to save, or None for nearly all they can."""
        if isinstance(model, Model):
            given = model if source is None else replace(model, data=source)
            given = _with_camera(_with_stream_and_names(given, options), options)
            loaded = _requantized(given, saving, options, limits)
        elif isinstance(model, str | PathLike) and importer_for(Path(model)) is None:
            given = _read_tflite(Path(model), source, options)
            loaded = _requantized(given, saving, options, limits)
        else:
            loaded = _quantized(model, source, saving, options, limits)
        if limits.min_accuracy is not None:
            limits.enforce_floor(loaded.name, loaded.accuracy, loaded.report)
        return loaded

    if options.weight_bits == "auto":
        return replace(load(0), narrowed=load)
    loaded = load(None if options.weight_bits == 4 else 0)
    if options.weight_bits == 4 and (share := int4.share_with_8_bits(loaded.graph)) > 0.5:
        _log.warning(
            "%.0f%% of the weights of %s keep 8 bits, since TFLite Micro has no int4 kernel for "
            "their layers: docs/fitting.md lists those",
            100 * share,
            loaded.name,
        )
    return loaded


def _with_stream_and_names(model: Model, options: ConvertOptions) -> Model:
    """A model that is loaded already takes these options as its `.tflite` would."""
    stream = (options.features, options.sample_rate, options.frame, options.hop, options.stride)
    if all(each is None for each in stream) and not options.class_names:
        return model
    # The options may be those that it was converted with, whose comparisons are over by now.
    options = replace(options, max_accuracy_drop=None, min_agreement=None, eval_data=None)
    if options.features is None:
        options = replace(options, accept=())
    return replace(model, graph=with_options(model.graph, options, model.name, model.data))


def _with_camera(model: Model, options: ConvertOptions) -> Model:
    camera = Camera.of(options.camera, options.crop, model.camera)
    if camera == model.camera:
        return model
    return replace(model, graph=with_camera(model.graph, camera))


def _requantized(
    model: Model, saving: int | None, options: ConvertOptions, limits: AccuracyLimits
) -> Model:
    """An int8 model with 4-bit weights, judged by its own outputs, or as it is if that will do."""
    measured = model
    if options.eval_data is not None:
        measured = replace(model, data=data_source(options.eval_data, options))
    if saving == 0 or (saving is None and int4.is_narrow_enough(model.graph)):
        return measured
    if model.dataset is None:
        raise InputError(
            f"giving {model.name} 4-bit weights needs samples, to round them on and to measure",
            hint="Give a few hundred typical inputs with --data (DATA= for make).",
        )
    held_out = None if measured is model else measured.dataset
    with progress.task(f"Quantizing {model.name}"):
        conversion = requantize(model.graph, model.dataset, held_out, saving)
    limits.enforce(model.name, conversion.report)
    graph = graphs.parse(conversion.tflite)
    return replace(measured, graph=graph, report=conversion.report, narrowed=None)


def _quantized(
    model: str | PathLike[str] | KerasModel,
    source: DataSource | None,
    saving: int | None,
    options: ConvertOptions,
    limits: AccuracyLimits,
) -> Model:
    name = Path(model).absolute().stem if isinstance(model, str | PathLike) else _name_of(model)
    if source is None:
        raise InputError(
            f"{name} {_description(model)}, and quantizing it needs samples",
            hint="Give a few hundred typical inputs with --data (DATA= for make).",
        )
    camera = camera_of(options, model)
    source = replace(source, camera=camera)
    held_out = None
    if options.eval_data is not None:
        held_out = data_source(options.eval_data, options, camera)
    conversion = quantize(model, source, held_out, options, saving)
    for warning in conversion.report.warnings:
        _log.warning(warning)
    limits.enforce(name, conversion.report)
    graph = with_camera(graphs.parse(conversion.tflite), camera)
    operators.check(graph)
    other_files = tuple(Path(os.fsdecode(path)) for path in conversion.other_files)
    return Model(name, graph, conversion.report, held_out or source, other_files)


def convert(
    model: ModelLike,
    data: DataLike | None,
    output: str | PathLike[str],
    options: ConvertOptions | None = None,
) -> Model:
    """As `load_model`, and writes the `.tflite`. It replaces only a file that tinykiln made."""
    path = Path(output)
    if not isinstance(model, str | PathLike) or importer_for(Path(model)):
        # Checked ahead of the slow part too, so that the answer comes at once.
        claim(path, model.graph.source if isinstance(model, Model) else None)
    loaded = load_model(model, data, options)
    if loaded.narrowed is not None:
        _log.warning("--weight-bits auto has no limit on flash to meet, so it changes no weights")
    record = loaded.graph.metadata.get(Record.KEY)
    if record and record != graphs.parse(loaded.graph.source).metadata.get(Record.KEY):
        # The options have told something that the model's own bytes lack.
        content = with_metadata(loaded.graph.source, Record.KEY, record)
        loaded = replace(loaded, graph=graphs.parse(content))
    claim(path, loaded.graph.source)
    write_file(path, loaded.graph.source)
    return loaded


def claim(path: Path, content: bytes | None = None) -> None:
    """Refuses a path that holds anything but `content` or a model that tinykiln converted."""
    if not os.path.lexists(path):
        return
    try:
        # C source may hold a model too, but tinykiln did not write it.
        is_tflite = path.is_file() and format_of(path) == "tflite"
        existing = graphs.read(path) if is_tflite else None
    except InputError:
        existing = None
    if existing is None or not (Record.KEY in existing.metadata or existing.source == content):
        raise InputError(
            f"{path} exists, and is not a model that tinykiln converted",
            hint="Move it away, or choose another name for -o.",
        )


def _description(model: str | PathLike[str] | KerasModel) -> str:
    if isinstance(model, str | PathLike) and importer_for(Path(model)) is importers.TFLITE:
        return unquantized.description(graphs.read(model))
    return "is a float model"


def _name_of(model: KerasModel) -> str:
    if not isinstance(model, KerasModel):
        raise InputError(f"a {type(model).__name__} is neither a path nor a Keras model")
    return model.name


def _read_tflite(path: Path, data: DataSource | None, options: ConvertOptions) -> Model:
    graph = graphs.read(path)
    operators.check(graph)
    options, manifests = with_manifest_hop(path, graph, options)
    model = Model(path.stem, with_options(graph, options, str(path), data), None, data, manifests)
    model = _with_camera(model, options)
    if model.dataset is not None:
        check_samples(model.graph, model.dataset)
    return model
