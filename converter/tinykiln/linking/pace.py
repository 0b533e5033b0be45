"""What pushing raw values costs, and whether a board can keep up with its sensor."""

import math
from dataclasses import dataclass
from typing import Self

from tinykiln.engines import Library


def milliseconds_text(milliseconds: float) -> str:
    return f"{milliseconds:.3g} ms" if milliseconds < 100 else f"{milliseconds:,.0f} ms"


@dataclass(frozen=True)
class PushTime:
    """The cycles of pushing one row, and how often rows and invokes come."""

    row_cycles: int
    #: The rows from one invoke to the next.
    stride: int
    stride_may_change: bool
    #: None unless the sample rate is known.
    rows_per_second: float | None
    #: How many of the first layers are pushed steps.
    steps: int

    @classmethod
    def of(cls, library: Library) -> Self | None:
        """None unless the library's input is a window."""
        pushing = library.pushing
        if pushing is None or not pushing.has_window:
            return None
        return cls(
            row_cycles=pushing.row_cycles,
            stride=pushing.stride,
            stride_may_change=pushing.stride_may_change,
            rows_per_second=pushing.rows_per_second,
            steps=pushing.steps,
        )

    @property
    def cycles_between_invokes(self) -> int:
        return self.stride * self.row_cycles

    def load(self, invoke_cycles: int | None, clock_hz: int | None) -> float | None:
        """The share of the CPU that pushes and invokes take in real time, if that is known."""
        if invoke_cycles is None or clock_hz is None or self.rows_per_second is None:
            return None
        return self._cycles_for_each_row(invoke_cycles) * self.rows_per_second / clock_hz

    def as_dict(self, invoke_cycles: int | None, clock_hz: int | None) -> dict[str, object]:
        load = self.load(invoke_cycles, clock_hz)
        return {
            "invoke_cycles": invoke_cycles,
            "row_cycles": self.row_cycles,
            "row_milliseconds": None if clock_hz is None else 1000 * self.row_cycles / clock_hz,
            "stride": self.stride,
            "rows_per_second": self.rows_per_second,
            "load": load,
            "keeps_up": None if load is None else load <= 1,
        }

    def sentences(
        self, invoke_cycles: int | None, clock_hz: int | None, *, measured: bool
    ) -> tuple[str, ...]:
        cost = f"{'' if measured else 'an estimated '}{self.row_cycles:,} cycles"
        if clock_hz:
            cost += f" ({milliseconds_text(1000 * self.row_cycles / clock_hz)})"
        period = f"{self.stride:,} rows" if self.stride > 1 else "row"
        if self.rows_per_second:
            period += f" ({milliseconds_text(1000 * self.stride / self.rows_per_second)})"
        first = f"Each pushed row takes {cost}, and an invoke is due every {period}."
        if clock_hz is None:
            return (first,)
        return (first, self._verdict(invoke_cycles, clock_hz, measured))

    def _cycles_for_each_row(self, invoke_cycles: int) -> float:
        """Those of a row, with its share of an invoke."""
        return self.row_cycles + invoke_cycles / self.stride

    def _verdict(self, invoke_cycles: int | None, clock_hz: int, measured: bool) -> str:
        rate = self.rows_per_second
        if invoke_cycles is None:
            unknown = "Whether it keeps up depends on the invoke, whose time is not known"
            if rate is None:
                return f"{unknown}."
            pushing_load = self.row_cycles * rate / clock_hz
            return f"{unknown}: pushing alone takes {pushing_load:.1%} of the CPU."
        if rate is None:
            most = clock_hz / self._cycles_for_each_row(invoke_cycles)
            return f"It keeps up with at most {most:,.{0 if most > 10 else 2}f} rows a second."

        load = self._cycles_for_each_row(invoke_cycles) * rate / clock_hz
        share = f"{'' if measured else 'an estimated '}{load:.1%} of the CPU"
        if load <= 1:
            longest = milliseconds_text(1000 * (self.row_cycles + invoke_cycles) / clock_hz)
            return (
                f"It keeps up with real time, using {share}, if firmware can queue the values "
                f"that come in the {longest} of a row and an invoke."
            )
        verdict = f"It does not keep up with real time, which would take {share}."
        spare_cycles = clock_hz / rate - self.row_cycles
        if spare_cycles > 0 and self.stride_may_change:
            verdict += f" It would with --stride {math.ceil(invoke_cycles / spare_cycles)}."
        return verdict
