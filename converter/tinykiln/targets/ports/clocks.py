"""Dividing and multiplying clocks, which every chip does in much the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

MHZ = 1_000_000
#: How far a UART's rate may be from the host's before bytes are misread.
_BAUD_TOLERANCE = 0.025


@dataclass(frozen=True, kw_only=True)
class Pll:
    """A phase-locked loop, which makes the clock `source / m * n / p`.

    `m`, `n` and `p` list the values that each may take. The pairs are the least and the greatest
    frequency after `m`, after `n` and after `p`.
    """

    m: Sequence[int]
    input_mhz: tuple[int, int]
    n: Sequence[int]
    vco_mhz: tuple[int, int]
    p: Sequence[int]
    output_mhz: tuple[int, int]

    def solve(self, source_hz: int, clock_hz: int) -> tuple[int, int, int]:
        """The exact `m`, `n` and `p` with the fastest input, which jitters least."""
        if not _within(clock_hz, self.output_mhz):
            least, most = self.output_mhz
            raise ValueError(f"clock_hz must be from {least} to {most} MHz")
        for m, p in product(self.m, self.p):
            vco_hz = clock_hz * p
            if not _within(source_hz / m, self.input_mhz) or not _within(vco_hz, self.vco_mhz):
                continue
            n, remainder = divmod(vco_hz * m, source_hz)
            if remainder == 0 and n in self.n:
                return m, n, p
        raise ValueError(f"the PLL cannot make exactly {clock_hz:,} Hz from {source_hz:,} Hz")


def _within(hertz: float, megahertz: tuple[int, int]) -> bool:
    return megahertz[0] * MHZ <= hertz <= megahertz[1] * MHZ


def uart_divisor(bits_per_second: float, baud: int, allowed: range) -> int:
    """What divides a UART's fastest rate down to `baud`, closely enough for both ends to agree."""
    divisor = round(bits_per_second / baud)
    if divisor not in allowed or abs(bits_per_second / divisor / baud - 1) > _BAUD_TOLERANCE:
        raise ValueError(f"the UART cannot make {baud} baud from this clock")
    return divisor
