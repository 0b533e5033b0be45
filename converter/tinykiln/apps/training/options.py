"""The choices that training takes, and what it records."""

from dataclasses import dataclass
from typing import Literal

from tinykiln.errors import InputError

_BATCH_SIZES = {"adam": 32, "sgd": 64}


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    epochs: int = 30
    #: Adam with weight decay, or plain SGD whose rate decays by 1e-6 a step.
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: float = 1e-3
    #: By default 32 for Adam and 64 for SGD.
    batch_size: int | None = None
    #: Adds a night-vision copy of every image, on the same side of the split as its original.
    night_vision: bool = False
    seed: int = 0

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


@dataclass(frozen=True)
class Epoch:
    loss: float
    validation_loss: float
    #: Of the float model, if it is a classifier.
    validation_accuracy: float | None

    @property
    def merit(self) -> tuple[float, float]:
        return self.validation_accuracy or 0, -self.validation_loss

    def __str__(self) -> str:
        text = f"loss {self.loss:.4g}, validation loss {self.validation_loss:.4g}"
        if self.validation_accuracy is None:
            return text
        return f"{text}, validation accuracy {self.validation_accuracy:.1%}"
