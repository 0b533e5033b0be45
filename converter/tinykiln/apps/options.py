"""The options of training, and of the decisions that follow a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from tinykiln.errors import InputError
from tinykiln.options import (
    Heading,
    Integer,
    Number,
    NumberList,
    OneOf,
    Option,
    Pairs,
    Switch,
    declared_by,
)

Optimizer = Literal["adam", "sgd"]

_BATCH_SIZES = {"adam": 32, "sgd": 64}


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    epochs: Annotated[
        int, Option(Heading.TRAINING, Integer(), "How many epochs to run. The best one is kept.")
    ] = 30
    optimizer: Annotated[
        Optimizer,
        Option(
            Heading.TRAINING,
            OneOf(Optimizer),
            "Adam with weight decay, or SGD whose rate decays by 1e-6 a step.",
        ),
    ] = "adam"
    learning_rate: Annotated[
        float, Option(Heading.TRAINING, Number("RATE", "0.001"), "The rate of the first step.")
    ] = 1e-3
    batch_size: Annotated[
        int | None, Option(Heading.TRAINING, Integer(), "By default 32 for adam and 64 for sgd.")
    ] = None
    #: Each copy is on the same side of the split as its original.
    night_vision: Annotated[
        bool, Option(Heading.TRAINING, Switch(), "Add a night-vision copy of every image.")
    ] = False
    seed: Annotated[
        int, Option(Heading.TRAINING, Integer(), "Seeds the split, the order and the weights.")
    ] = 0

    def __post_init__(self) -> None:
        if self.optimizer not in _BATCH_SIZES:
            raise InputError(f"unknown optimizer {self.optimizer!r}", hint="Use adam or sgd.")
        for option, count in (("--epochs", self.epochs), ("--batch-size", self.batch)):
            if count < 1:
                raise InputError(f"{option} must be at least 1, not {count}")
        if not 0 < self.learning_rate <= 10:
            raise InputError(f"--learning-rate is above 0 and at most 10, not {self.learning_rate}")
        if not 0 <= self.seed < 2**16:
            raise InputError(f"--seed runs from 0 to 65535, not {self.seed}")

    @property
    def batch(self) -> int:
        return _BATCH_SIZES[self.optimizer] if self.batch_size is None else self.batch_size


@dataclass(frozen=True, kw_only=True)
class MonitorOptions:
    lengths: Annotated[
        int | Sequence[int],
        Option(
            Heading.QUEUES,
            NumberList("L,...", "15 or 10,15,15,30", int),
            "How many of a status make its behaviour: one number, or one for each status.",
        ),
    ] = 15
    window: Annotated[
        int | None,
        Option(
            Heading.QUEUES,
            Integer("M"),
            "How many statuses are held. By default 1.5 times the longest L.",
        ),
    ] = None
    # The rest are None unless they are given, so that a classifier can refuse them.
    origin: Annotated[
        tuple[float, float] | None,
        Option(
            Heading.DETECTOR,
            NumberList("X,Y", "20,48"),
            "The pixel that distances are measured from. By default 0,0.",
        ),
    ] = None
    epsilon: Annotated[
        float | None,
        Option(
            Heading.DETECTOR,
            Number("PIXELS", "1"),
            "The least change of distance that is a move. By default 1.",
        ),
    ] = None
    anchors: Annotated[
        Sequence[tuple[float, float]] | None,
        Option(
            Heading.DETECTOR,
            Pairs("W,H,...", "10,14,23,27"),
            "The sizes of the anchor boxes in pixels, the smallest first.",
        ),
    ] = None
    min_score: Annotated[
        float | None,
        Option(
            Heading.DETECTOR,
            Number("SHARE", "0.25"),
            "The score that a box needs. By default 0.25.",
        ),
    ] = None
    max_overlap: Annotated[
        float | None,
        Option(
            Heading.DETECTOR,
            Number("SHARE", "0.45"),
            "How much a box may overlap a better one of its class. By default 0.45.",
        ),
    ] = None
    max_boxes: Annotated[
        int | None,
        Option(Heading.DETECTOR, Integer(), "The most boxes to keep in one frame. By default 8."),
    ] = None

    def refuse_those_for_detectors(self) -> None:
        for name, declared in declared_by(MonitorOptions).items():
            if declared.option.heading is Heading.DETECTOR and getattr(self, name) is not None:
                raise InputError(
                    f"{declared.label} is for a detector, and this model is a classifier",
                    hint="A classifier takes only --lengths and --window.",
                )
