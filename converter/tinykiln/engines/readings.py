"""A window on a sensor's readings, each of which is scaled by channel to make a row."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tinykiln.conversion.samples import Preprocessing, fixed_point
from tinykiln.conversion.samples.preprocessing import float_line, from_readings
from tinykiln.engines.window import RowFunction, Window
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import WHOLE, Code, Routine, Scan, Work


@dataclass(frozen=True, eq=False, kw_only=True)
class ReadingWindow(Window):
    """A frame is one reading, so `hop` is its number of channels."""

    step: Preprocessing
    #: Either int16, for a sensor's counts, or float32.
    raw: np.dtype[Any]

    @cached_property
    def frame(self) -> Tensor:
        return Tensor("reading", (self.hop,), self.raw)

    @cached_property
    def row(self) -> Tensor:
        source = self.input
        return Tensor("row", (self.hop,), source.dtype, source.scales, source.zero_points, index=0)

    @property
    def description(self) -> str:
        kind = "floats" if self.raw.kind == "f" else "16-bit counts"
        return f"readings of {self.hop} channel{'s' if self.hop > 1 else ''}, as {kind}"

    @property
    def channels(self) -> int:
        return self.hop

    @cached_property
    def program(self) -> Routine:
        if self.raw.kind == "f":
            template = "scale_floats"
            line = float_line(self.step, self.input)
            lines = np.array([np.resize(each, self.hop) for each in line]).T.copy().view(np.int32)
            layout = "for each channel, the bits of two floats: a slope and a base"
            price = "quantize_float: value"
        else:
            template = "scale_counts"
            fixed = fixed_point(self.step, self.input.scale, self.input.zero_point)
            lines = np.array([np.resize(each, self.hop) for each in astuple(fixed)], np.int32).T
            layout = "for each channel: the lowest and highest count, a multiplier, a bias, a shift"
            price = "requantize: value"
        code = Code(
            template,
            {"channels": self.hop},
            {"lines": lines.ravel()},
            takes=(),
            stack_slots=14,
            layouts={"lines": layout},
        )
        return Routine(
            name="reading",
            inputs=(self.frame,),
            output=self.row,
            code=code,
            height=1,
            reads=(WHOLE,),
            work=Work({price: self.hop}, (Scan(lines.nbytes),)),
        )

    def row_function(self) -> RowFunction:
        def scaled(reading: Array) -> Array:
            return from_readings(reading, self.step, self.input, decimals=self.raw.kind == "f")

        return lambda reading: {self.row: scaled(reading).ravel()}
