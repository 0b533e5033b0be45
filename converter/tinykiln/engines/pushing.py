"""What a library says of `model_push`, through which firmware hands it raw values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tinykiln.model.graph import Array, Tensor


class PushResult(NamedTuple):
    """What the host makes of the raw values that lead up to one invoke."""

    #: The input that they fill.
    input: Array
    #: The tensors of the pushed steps, with a first axis that counts the rows that were made.
    tensors: Mapping[Tensor, Array]


class RawSource(Protocol):
    """The host's definition of what a library does with raw values."""

    def start(self) -> Callable[[Array], PushResult]:
        """A fresh state, as a function that takes the raw values of each invoke in turn."""


@dataclass(frozen=True, kw_only=True)
class Pushing:
    """Raw values make rows, and rows make one of the model's inputs."""

    source: RawSource
    #: The index of that input.
    input: int = 0
    #: What the raw values are, in words that follow "takes".
    description: str
    #: The type `model_raw`.
    raw: np.dtype[Any]
    #: The raw values that make one row, and those from the start of one row to that of the next.
    frame: int
    hop: int
    #: The rows of the input, and those from one invoke to the next.
    rows: int
    stride: int
    #: Whether firmware may choose another stride.
    stride_may_change: bool = False
    #: How many of the library's first steps run for each row, and never in an invoke.
    steps: int = 0
    #: The estimated cycles of pushing one row, which those of an invoke leave out.
    row_cycles: int = 0
    #: Where pushing runs the first layers: the most of an invoke's cycles that one row sets off.
    most_row_cycles: int = 0
    #: The raw values of each channel that come in a second, and the rows that they make, if known.
    sample_rate: float | None = None
    rows_per_second: float | None = None

    def __str__(self) -> str:
        row = f"a row is {self.frame:,} values"
        if self.hop != self.frame:
            row += f" and starts every {self.hop:,}"
        invoke = f"an invoke is due after {self.rows:,} rows"
        if self.has_window:
            invoke += f" and then every {self.stride:,}"
        return f"{self.raw_text}; {row}; {invoke}"

    @property
    def raw_text(self) -> str:
        """What the raw values are, with their rate if that is known."""
        rate = f", at {self.sample_rate:,.10g} Hz" if self.sample_rate else ""
        return self.description + rate

    @property
    def has_window(self) -> bool:
        """Whether the input is a window on an endless stream, and stays whole in the arena."""
        return self.steps > 0

    def values_before_invoke(self, first: bool) -> int:
        """The raw values that make an invoke due: the `first` since init, or any later one."""
        return self.frame + (self.rows - 1) * self.hop if first else self.stride * self.hop
