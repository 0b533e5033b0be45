"""How C widens a convolution's inputs into the columns that tiles read, a chunk at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinykiln.arithmetic import Int8Array, Ints, divide_up, round_up
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.layers import Axis

#: A tile's loop holds at least one step of every tap, so there cannot be many.
_MOST_TAPS = 16
#: More words than this are widened by a loop, which takes this many in a turn.
_MOST_UNROLLED_WORDS = 12
_WORDS_IN_TURN = 8
#: What widening takes on a Cortex-M4: a word, more if it is unaligned, a single byte, a turn of
#: the loop over words, and finding a run.
_WORD_CYCLES = 5.4
_UNALIGNED_CYCLES = 1.2
_BYTE_CYCLES = 3
_TURN_CYCLES = 6
_RUN_CYCLES = 8


def widened_order(count: int) -> Ints:
    """The order in which SXTB16 gives `count` bytes: each word's even bytes, and then its odd."""
    return np.arange(count).reshape(-1, 4)[:, [0, 2, 1, 3]].ravel()


@dataclass(frozen=True)
class Im2col:
    """How a window of the input is cut into columns."""

    #: An output pixel reads one column at each of these taps, and shares them with its neighbours.
    taps: Axis
    #: A column takes one run of bytes from each of these lines of the input.
    lines: Axis
    #: The bytes in a run, which adjoin in the input.
    run: int
    #: The input pixels from the start of one column to that of the next.
    spacing: int = 1

    @property
    def steps(self) -> int:
        """The pairs of inputs in a column."""
        return divide_up(self.lines.size * self.run, 2)

    @property
    def shares_columns(self) -> bool:
        return self.taps.size > 1

    @property
    def run_words(self) -> int:
        return self.run // 4

    @property
    def run_rest(self) -> int:
        """The bytes at the end of a run that fill no word."""
        return self.run % 4

    def columns(self, pixels: int) -> int:
        """How many columns so many pixels in a line need."""
        return (pixels - 1) * self.taps.stride + self.taps.span

    def word_loops(self, columns: int) -> list[range]:
        """The loops that widen the words of a run in some columns at once, as ranges of words."""
        words = self.run_words
        if words * columns <= _MOST_UNROLLED_WORDS:
            return [range(0, words, words)] if words else []
        turn = max(_WORDS_IN_TURN // columns, 1)
        even = words - words % turn
        loops = [range(0, even, turn)]
        return [*loops, range(even, words, words - even)] if even < words else loops

    def run_cycles(self, columns: int, pixel_bytes: int) -> float:
        """What one run of some columns at once takes on a Cortex-M4."""
        word = _WORD_CYCLES + (_UNALIGNED_CYCLES if pixel_bytes % 4 else 0)
        turns = sum(len(loop) for loop in self.word_loops(columns) if len(loop) > 1)
        each = self.run_words * word + self.run_rest * _BYTE_CYCLES
        return columns * each + turns * _TURN_CYCLES + _RUN_CYCLES

    def arrange(self, weights: Int8Array, traversal: Traversal) -> Int8Array:
        """Weights by channel, tap and input, with the inputs in the order that widening gives.

        That is the whole words of every line, each as bytes 0, 2, 1 and 3, and then their rests.
        """
        outputs = len(weights)
        taps = self.taps.size
        if traversal.kind == "across":
            weights = weights.reshape(outputs, self.lines.size, taps, self.run).transpose(
                0, 2, 1, 3
            )
        lines = weights.reshape(outputs, taps, self.lines.size, self.run)
        in_words = 4 * self.run_words
        order = widened_order(in_words)
        filler = np.zeros((outputs, taps, self.lines.size * self.run % 2), np.int8)
        parts = [
            part.reshape(outputs, taps, -1) for part in (lines[..., order], lines[..., in_words:])
        ]
        return np.concatenate([*parts, filler], axis=2)


def im2col_choices(window: WindowGeometry, traversal: Traversal) -> Iterator[Im2col]:
    """Taps let pixels share columns. Without them runs are longer, which suits few channels."""
    y = window.y
    x = window.x
    channels = window.channels
    if traversal.kind == "flat":
        yield Im2col(Axis(), Axis(), window.patch_bytes)
    elif traversal.kind == "along":
        yield Im2col(Axis(), Axis(), y.size * channels, spacing=y.stride)
    elif traversal.kind == "down":
        yield Im2col(Axis(), y, channels, spacing=y.stride)
        # Where a window was closed up, the rows between its taps have no pointers.
        if 1 < y.size <= _MOST_TAPS and traversal.reads[0].window == y:
            yield Im2col(replace(y, pad=0), Axis(), channels)
    else:
        if x.span == x.size:
            yield Im2col(Axis(), y, x.size * channels, spacing=x.stride)
        if 1 < x.size <= _MOST_TAPS or x.span > x.size:
            yield Im2col(replace(x, pad=0), y, channels)
        strides, rest = divmod(x.size, x.stride)
        if x.span == x.size and x.stride > 1 and rest == 0 and 1 < strides <= _MOST_TAPS:
            # The pixels of each stride are one column, over which the window moves by one.
            yield Im2col(Axis(strides), y, x.stride * channels, spacing=x.stride)


@dataclass(frozen=True)
class Chunking:
    """The pixels that are widened together, and so share one pass over the weights.

    A chunk is some `pixels` of one line, or where rows are short, several whole `rows`.
    """

    traversal: Traversal
    band: int
    rows: int
    pixels: int

    @classmethod
    def near(cls, target: int, tile_pixels: int, traversal: Traversal, band: int) -> "Chunking":
        """Chunks of at most about `target` pixels, as equal in size as whole tiles allow."""
        line = traversal.line_pixels(band)
        if target < line:
            share = divide_up(line, divide_up(line, target))
            return cls(traversal, band, 1, min(round_up(share, tile_pixels), line))
        if traversal.kind != "across":
            return cls(traversal, band, 1, line)
        rows = divide_up(band, divide_up(band, target // line))
        return cls(traversal, band, rows, line)

    @cached_property
    def shapes(self) -> Counter[tuple[int, int]]:
        """How many chunks the layer has of each number of rows, and of pixels in each."""
        traversal = self.traversal
        shapes = Counter[tuple[int, int]]()
        for band, bands in _parts(traversal.height, self.band):
            if traversal.kind == "across":
                for rows, row_count in _parts(band, self.rows):
                    for pixels, count in _parts(traversal.width, self.pixels):
                        shapes[rows, pixels] += bands * row_count * count
            else:
                for pixels, count in _parts(band * traversal.width, self.pixels):
                    shapes[1, pixels] += bands * count
        return shapes


def _parts(total: int, size: int) -> Iterator[tuple[int, int]]:
    """Cuts a total into parts of a size and a last, smaller one. Gives each size and its count."""
    full, rest = divmod(total, size)
    if full:
        yield size, full
    if rest:
        yield rest, 1
