"""The options of training, and of the decisions that follow a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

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
    Words,
    declared_by,
)

Optimizer = Literal["adam", "sgd"]
ScoreKind = Literal["classes", "anomaly"]

_BATCH_SIZES = {"adam": 32, "sgd": 64}


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    epochs: Annotated[
        int | None,
        Option(
            Heading.TRAINING,
            Integer(),
            "How many epochs to run. The best one is kept. By default 30, and up to 100 for a "
            "small set of sounds or logs.",
        ),
    ] = None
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
    quantization_aware: Annotated[
        bool,
        Option(Heading.TRAINING, Switch(), "Train with the weights rounded to --weight-bits."),
    ] = False
    no_augment: Annotated[
        bool,
        Option(
            Heading.TRAINING, Switch(), "Train on sound as it is, with no shifts, gain or noise."
        ),
    ] = False
    seed: Annotated[
        int, Option(Heading.TRAINING, Integer(), "Seeds the split, the order and the weights.")
    ] = 0

    def __post_init__(self) -> None:
        if self.optimizer not in _BATCH_SIZES:
            raise InputError(f"unknown optimizer {self.optimizer!r}", hint="Use adam or sgd.")
        for option, count in (("--epochs", self.epochs), ("--batch-size", self.batch)):
            if count is not None and count < 1:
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
        int | Sequence[int] | None,
        Option(
            Heading.QUEUES,
            NumberList("L,...", "15 or 10,15,15,30", int),
            "How many of a status make its behaviour: one number, or one for each status. "
            "By default 15, or 1 with a threshold.",
        ),
    ] = None
    window: Annotated[
        int | None,
        Option(
            Heading.QUEUES,
            Integer("M"),
            "How many statuses are held. By default 1.5 times the longest L.",
        ),
    ] = None
    quiet_period: Annotated[
        int | None,
        Option(
            Heading.QUEUES,
            Integer("FRAMES"),
            "How long nothing is reported after a behaviour. "
            "With a threshold, by default until its cause has left the model's window.",
        ),
    ] = None
    # The rest are None unless they are given, so that another kind of model can refuse them.
    threshold: Annotated[
        float | None,
        Option(
            Heading.SCORES,
            Number("SCORE", "0.8"),
            "The probability that a class needs, or the mean squared error that is an anomaly.",
        ),
    ] = None
    smoothing: Annotated[
        int | None,
        Option(Heading.SCORES, Integer("FRAMES", "3"), "Average the scores of this many frames."),
    ] = None
    background: Annotated[
        Sequence[str] | None,
        Option(
            Heading.SCORES,
            Words("CLASS,..."),
            "Classes that are never reported. By default those named like silence or unknown.",
        ),
    ] = None
    score: Annotated[
        ScoreKind | None,
        Option(
            Heading.SCORES,
            OneOf(ScoreKind),
            "Whether the model is a classifier or an autoencoder, if its shape misleads.",
        ),
    ] = None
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

    def __post_init__(self) -> None:
        if self.score not in (None, *get_args(ScoreKind)):
            raise InputError(f"unknown score {self.score!r}", hint="Use classes or anomaly.")
        if isinstance(self.background, str):
            object.__setattr__(self, "background", (self.background,))

    def refuse(self, heading: Heading, meant_for: str, model_is: str) -> None:
        """Refuses any of the options under a heading, which are for another kind of model."""
        for name, declared in declared_by(MonitorOptions).items():
            if declared.option.heading is heading and getattr(self, name) is not None:
                raise InputError(
                    f"{declared.label} is for {meant_for}, and this model is {model_is}"
                )
