"""Choosing a network from the zoo: the largest that fits or, given data, the most accurate."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from msgspec import structs

from tinykiln import progress
from tinykiln.api.build import DEFAULTS, leaving_ram_for_arduino
from tinykiln.api.convert import ConvertOptions, DataLike, Model, load_model
from tinykiln.api.gate import gate
from tinykiln.api.options import BuildOptions
from tinykiln.api.train import (
    CONVERSION,
    TRAINING,
    Trained,
    claimed,
    labelled,
    scaled_by_default,
    train_and_quantize,
    write_float,
    write_int8,
)
from tinykiln.apps.training import TrainingData, TrainOptions
from tinykiln.apps.training.survey import input_shape_for, with_front_end_for
from tinykiln.apps.training.tasks import count_classes
from tinykiln.apps.zoo import Family, Variant, find_family, largest, mock_up, plot
from tinykiln.apps.zoo.blueprint import input_name
from tinykiln.conversion.inputs import InputOptions
from tinykiln.conversion.samples import (
    Dataset,
    DataSource,
    Preprocessing,
    Record,
    Windowing,
    describe,
)
from tinykiln.conversion.training_record import TrainingRecord, remember
from tinykiln.errors import GateError, InputError
from tinykiln.linking import Budget, Limits, OverBudgetError
from tinykiln.model.graph import Array
from tinykiln.targets import Board, BoardLike, load_board

__all__ = ["Candidate", "Choice", "NothingFitsError", "Variant", "fit"]

_log = logging.getLogger(__name__)

#: With no board, firmware is linked for this one's core and port, in ample memories.
_STAND_IN = "stm32f7"
_AMPLE_BYTES = 64 * 2**20
_NOISE_SAMPLES = 4
#: The flash that a network which is to be trained leaves free: for the hooks that give validation
#: its layer checksums, and for the little that training adds to the code.
_SPARE_FLASH = 1024


@dataclass(frozen=True)
class Candidate:
    variant: Variant
    budget: Budget
    #: What the gate measured: a stand-in graph, the untrained Keras model, or the trained one.
    stage: Literal["mock-up", "converted", "trained"]
    #: None for a mock-up.
    keras: Any = field(default=None, repr=False)
    model: Model | None = field(default=None, repr=False)
    trained: Trained | None = field(default=None, repr=False)

    def as_dict(self) -> dict[str, object]:
        return {
            "family": self.variant.family,
            "size": self.variant.size,
            "parameters": self.variant.parameters,
            "macs": self.variant.macs,
            "flash": self.budget.flash.used,
            "external_flash": self.budget.external_flash.used,
            "ram": self.budget.ram.used,
            "fits": self.budget.fits,
            "measured": self.stage,
            "validation_accuracy": self.trained.validation_accuracy if self.trained else None,
        }


class NothingFitsError(OverBudgetError):
    """`budget` is that of the smallest of the `candidates` that are over it."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        over = (each for each in candidates if not each.budget.fits)
        smallest = min(over, key=lambda each: each.variant.parameters)
        subject = f"even {smallest.variant}" if len(candidates) > 1 else str(smallest.variant)
        super().__init__(smallest.budget, subject)
        self.candidates = tuple(candidates)


@dataclass(frozen=True)
class Choice:
    #: In order of family and size.
    candidates: tuple[Candidate, ...]
    chosen: Candidate
    #: The chosen one in int8, for `flash`.
    model: Model
    files: tuple[Path, ...]


def fit(
    families: str | Sequence[str],
    input_shape: Sequence[int] | None = None,
    classes: int | None = None,
    board: BoardLike | None = None,
    output: str | PathLike[str] | None = None,
    *,
    size: float | None = None,
    data: DataLike | None = None,
    finalists: int = 1,
    options: BuildOptions = DEFAULTS,
    training: TrainOptions = TRAINING,
    conversion: ConvertOptions = CONVERSION,
) -> Choice:
    """Finds each family's largest variant that passes the gate, or raises `GateError`.

    With `data` it trains those, and chooses by int8 accuracy on the validation split. The data
    then gives `input_shape` and `classes`, if they are None. Each further one of a family's
    `finalists` has half the parameters. `size` tries that size and no other. Unless that is given,
    or nothing else fits, no speed is given up to fit a larger variant in flash.
    `output` is a `.keras` file; the `.tflite` and, with data, an `.svg` plot go beside it.
    """
    names = [families] if isinstance(families, str) else families
    kinds = list({family.name: family for family in map(find_family, names)}.values())
    if len({family.detects for family in kinds}) != 1:
        raise InputError("fit compares classifiers or detectors: name families of one kind")
    if finalists < 1 or (finalists > 1 and data is None):
        raise InputError("--finalists is at least 1, and more than 1 needs --data")
    if options.interpreted:
        raise InputError("fit measures the aot engine", hint="Check its choice with --engine tflm.")
    target = _target(board, options)
    if data is not None and size is None:
        # A network that is trained is meant to ship, so export must take it as a sketch's library.
        options = leaving_ram_for_arduino(options, target)
    limits = options.limits(None if board is None else target)
    path = claimed(output, trained=data is not None)
    if path and data is not None:
        plot.claim(path.with_suffix(".svg"))

    source = None if data is None else labelled(data, conversion)
    brief = _Brief.of(kinds, input_shape, classes, source, conversion)
    # A ladder holds the variants of one family, from the smallest up.
    ladders = []
    for family in kinds:
        sizes = family.sizes if size is None else [size]
        ladders.append([Variant(family.name, each, brief.shape, brief.classes) for each in sizes])
    _refuse_large_input(brief.shape, limits, target)

    inputs = {input_name(brief.shape): brief.shape}
    steps = InputOptions.of(conversion, window=brief.window).preprocessing(inputs)
    training_data = None
    if source is not None:
        outputs = [block.shape for block in ladders[0][0].blueprint.outputs]
        training_data = TrainingData.of(source, inputs, outputs, training, brief.dataset)
        steps = scaled_by_default(steps, inputs, training_data)
    elif steps:
        raise InputError(
            "an untrained model has no preprocessing, so scaling its input needs --data",
            hint="Give the scaling to train.",
        )

    in_real_time = board is not None and size is None and options.max_cycles is None
    # Accuracy decides among the finalists, so no limit on it may stop one of them.
    lenient = replace(conversion, accept=("all",), min_accuracy=None)
    trials = _Trials(
        target, options, training, lenient, training_data, steps, brief.window, in_real_time
    )
    candidates = []
    for ladder in ladders:
        trials.search(ladder, limits, finalists)
        candidates += [trials.seen[variant] for variant in ladder if variant in trials.seen]
    chosen = _best(candidates)
    assert chosen.model
    # This holds the chosen model to the floor, if there is one.
    load_model(chosen.model, options=ConvertOptions(min_accuracy=conversion.min_accuracy))
    files = _write(path, chosen, candidates) if path else ()
    return Choice(tuple(candidates), chosen, chosen.model, files)


@dataclass(frozen=True)
class _Brief:
    """What every variant must take and give."""

    shape: tuple[int, ...]
    classes: int
    window: Windowing | None
    dataset: Dataset | None = None

    @classmethod
    def of(
        cls,
        families: Sequence[Family],
        input_shape: Sequence[int] | None,
        classes: int | None,
        source: DataSource | None,
        conversion: ConvertOptions,
    ) -> Self:
        """Whatever the caller does not give is taken from the data."""
        shape = () if input_shape is None else tuple(input_shape)
        if source is None:
            if not shape or classes is None:
                raise InputError("fit needs --data, or else --input and --classes")
            families[0].check_input(shape)
            return cls(shape, classes, _window_without_data(shape, conversion))

        given = InputOptions.of(with_front_end_for(source, conversion))
        if len(shape) < 2:
            takes_rows = all(family.takes_rows for family in families)
            length = shape[0] if shape else None
            shape = input_shape_for(source, given.window, length, takes_rows=takes_rows)
            _log.info(f"the input for {source.name} is {describe(shape)}")
        for family in families:
            family.check_input(shape)
        dataset = source.read({input_name(shape): shape}, window=given.window)
        dataset = dataset.numbered_as(given.classes)
        if dataset.window and dataset.window.front_end:
            _log.info(f"the front end is {dataset.window.front_end}")
        if classes is None:
            classes = count_classes(source, dataset, detects=families[0].detects)
        return cls(shape, classes, dataset.window, dataset)


def _window_without_data(shape: tuple[int, ...], conversion: ConvertOptions) -> Windowing | None:
    request = InputOptions.of(conversion).window
    if request.is_for_sound:
        return request.for_sound(shape, stateful=False)
    if request.is_made:
        return request.for_readings(shape, None, decimals=False, stateful=False)
    return None


@dataclass
class _Trials:
    """Measures variants against the gate, and keeps the latest result for each."""

    board: Board
    options: BuildOptions
    training: TrainOptions
    conversion: ConvertOptions
    data: TrainingData | None
    steps: Mapping[str, Preprocessing]
    window: Windowing | None
    #: Whether a variant that takes a stream must also keep up with it.
    in_real_time: bool
    seen: dict[Variant, Candidate] = field(default_factory=dict)

    def search(self, ladder: Sequence[Variant], limits: Limits, finalists: int) -> None:
        """Each finalist is the largest that fits with at most half the parameters of the last."""
        # One size alone may take any plan, and so may a network that is meant to overflow the chip.
        squeeze = len(ladder) == 1 or limits.external_flash > 0
        found = self._largest(ladder, limits, squeeze)
        if found is None and not squeeze and self.seen[ladder[0]].budget.flash.excess:
            squeeze = True
            found = self._largest(ladder, limits, squeeze)
        for _ in range(finalists - 1):
            if found is None:
                return
            ladder = [each for each in ladder if 2 * each.parameters <= found.parameters]
            found = self._largest(ladder, limits, squeeze)

    def _largest(self, ladder: Sequence[Variant], limits: Limits, squeeze: bool) -> Variant | None:
        """With `squeeze`, a variant may take slower kernels or packed weights to fit in flash."""
        trains = self.data is not None
        estimate = partial(self._estimate, squeeze=squeeze)
        # A few bytes too many are no reason to train again.
        confirm = partial(self._confirm, squeeze=squeeze or trains)
        return largest(ladder, limits, estimate, confirm, climb=not trains)

    def _estimate(self, variant: Variant, squeeze: bool) -> Budget:
        record = Record(dict(self.steps), window=self.window) if self.window else None
        budget = self._gate(Model(str(variant), mock_up(variant.blueprint, record)), squeeze)
        if self.data and not squeeze:
            parts = {**budget.flash.parts, "spare": _SPARE_FLASH}
            budget = replace(budget, flash=replace(budget.flash, parts=parts))
        self.seen[variant] = Candidate(variant, budget, "mock-up")
        return budget

    def _confirm(self, variant: Variant, squeeze: bool) -> Budget:
        _log.info(f"{'training' if self.data else 'converting'} {variant}")
        with progress.task(f"Building {variant}"):
            network = variant.build(self.training.seed)
        if self.data:
            trained = train_and_quantize(
                network, self.data, self.steps, self.training, self.conversion
            )
            model = trained.model
        else:
            if self.window:
                remember(network, TrainingRecord(Preprocessing(), window=self.window))
            # What quantizing costs an untrained model means nothing, so no samples are kept apart.
            noise = self._noise(variant)
            converted = load_model(network, noise, ConvertOptions(accept=("all",), eval_data=noise))
            trained = None
            model = Model(converted.name, converted.graph)
        budget = self._gate(model, squeeze)
        self.seen[variant] = Candidate(
            variant, budget, "trained" if trained else "converted", network, model, trained
        )
        return budget

    def _noise(self, variant: Variant) -> Array:
        """Samples to quantize an untrained model on."""
        random = np.random.default_rng(0)
        if self.window and self.window.front_end:
            length = self.window.raw_values_for(variant.input_shape[0])
            return random.integers(-(2**15), 2**15, (_NOISE_SAMPLES, length), np.int16)
        return random.integers(0, 256, (_NOISE_SAMPLES, *variant.input_shape), np.uint8)

    def _gate(self, model: Model, squeeze: bool) -> Budget:
        budget = gate(model, self.board, self.options, squeeze=squeeze).budget
        time = budget.time
        if not (self.in_real_time and time.push and time.push.rows_per_second and time.clock_hz):
            return budget
        limit = max(int(time.clock_hz * time.push.stride / time.push.rows_per_second), 1)
        if not self.seen:
            _log.info(
                f"to keep up with real time, {time.subject} may take {limit:,} cycles; "
                "a longer --stride, or --max-cycles, allows more"
            )
        return replace(budget, time=replace(time, limit=limit))


def _target(board: BoardLike | None, options: BuildOptions) -> Board:
    if board is not None:
        return load_board(board)
    if options.max_flash is None and options.max_ram is None:
        raise InputError(
            "fit needs something to fit", hint="Give --board, --max-flash or --max-ram."
        )
    usual = load_board(_STAND_IN).with_memories_of(_AMPLE_BYTES, _AMPLE_BYTES)
    return structs.replace(usual, name=usual.core)


def _refuse_large_input(shape: Sequence[int], limits: Limits, board: Board) -> None:
    if limits.ram is not None and math.prod(shape) > limits.ram:
        raise GateError(
            f"nothing fits {board.name}: the {describe(shape)} input alone, "
            f"{math.prod(shape):,} bytes, exceeds the RAM of {limits.ram:,} bytes",
            hint="No size of network changes that. Use a smaller --input, or one channel.",
        )


def _best(candidates: Sequence[Candidate]) -> Candidate:
    """The most accurate and then the smallest, or without training the largest, that fits."""

    def merit(each: Candidate) -> tuple[float, int]:
        if each.trained:
            return each.trained.validation_accuracy, -each.variant.parameters
        return 0, each.variant.parameters

    if passed := [each for each in candidates if each.model and each.budget.fits]:
        return max(passed, key=merit)
    raise NothingFitsError(candidates)


def _write(path: Path, chosen: Candidate, candidates: Sequence[Candidate]) -> tuple[Path, ...]:
    assert chosen.model
    write_float(chosen.keras, path, trained=chosen.trained is not None)
    files = [path, write_int8(chosen.model, path)]
    points = [
        plot.Point(str(each.variant), each.trained.validation_accuracy, each.budget, each is chosen)
        for each in candidates
        if each.trained
    ]
    if points:
        files.append(plot.write(path.with_suffix(".svg"), points))
    return tuple(files)
