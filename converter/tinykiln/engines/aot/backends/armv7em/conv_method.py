"""One way to run a convolution: how it is widened, tiled and looped, its costs and its code."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np

from tinykiln.arithmetic import divide_up, round_up
from tinykiln.cpus import MemoryPrices
from tinykiln.engines.aot.backends.armv7em.im2col import Chunking, Im2col
from tinykiln.engines.aot.backends.armv7em.loop_nest import (
    LoopNest,
    OverChannels,
    OverNibbles,
    OverPixels,
)
from tinykiln.engines.aot.backends.armv7em.tile import Tile, describe_weights, pack
from tinykiln.engines.aot.kernels import AssemblyCode
from tinykiln.engines.aot.kernels.epilogue import GENERAL_CHANNEL_BYTES, Epilogue
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.prices import Price
from tinykiln.engines.aot.kernels.requantize import RequantizeForm, Requantizer
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Conv, Shape

#: Where tiles read the weights: in flash, in a copy of one group that is made for each chunk, in
#: such a copy that is unpacked by C, or in a copy of them all that `init` makes.
WeightPlace = Literal["flash", "staged", "unpacked", "resident"]

#: What C takes to requantize one output, with its reads of flash.
GENERAL_EPILOGUE = Price(m4=49, m7=32)
#: What C takes on a Cortex-M4: to start a chunk, to start a line of the window, to start copying a
#: row beside its padding, and for each byte of that.
_CHUNK_CYCLES = 14
_LINE_CYCLES = 14
_EDGE_CYCLES = 50
_EDGE_BYTE_CYCLES = 0.9
#: Rows up to this long are copied without a call.
_SHORT_ROW_BYTES = 32
#: About what the C takes in flash, and what each word that it widens without a loop adds.
_C_BYTES = {"flat": 100, "down": 160, "along": 200, "across": 260}
_WORD_CODE_BYTES = 20

#: Equal loop nests are made once, since each keeps the costs that it has worked out.
_over_channels = cache(OverChannels)
_over_nibbles = cache(OverNibbles)
_over_pixels = cache(OverPixels)


@dataclass(frozen=True)
class ConvShape:
    """All of a convolution that its methods and their costs depend on."""

    window: WindowGeometry
    source: Shape
    outputs: int
    prices: MemoryPrices
    #: Without a form, tiles give int32 sums, and C requantizes them.
    form: RequantizeForm | None


@dataclass(frozen=True, eq=False)
class ConvMethod:
    conv: ConvShape
    im2col: Im2col
    chunking: Chunking
    #: The widest tile that is used. Unless it is direct, `_tile` gives it its true pitch.
    shape: Tile
    place: WeightPlace
    #: The bytes that each assembly function may fill by unrolling.
    room: int

    @property
    def description(self) -> str:
        pixels = self.chunking.rows * self.chunking.pixels
        words = [f"SMLAD tile of {self.shape.pixels}x{self.shape.channels}"]
        if pixels > self.shape.pixels:
            words.append(f"{pixels} pixels to a chunk")
        if self.shape.has_nibbles:
            words.append("unpacked in registers")
        if self.place != "flash":
            words.append(f"weights {self.place}")
        return ", ".join(words)

    @property
    def is_single_tile(self) -> bool:
        return self.chunking.rows * self.chunking.pixels <= self.shape.pixels

    @property
    def line_columns(self) -> int:
        """The columns of each of a chunk's rows."""
        return self.im2col.columns(self.chunking.pixels)

    @cached_property
    def main(self) -> LoopNest:
        """The loop nest that runs the whole tiles of a chunk."""
        if self.is_single_tile:
            return self._one_tile(self.shape.pixels)
        tile = self._tile(self.shape.pixels)
        pixel_words = self.im2col.steps if self._kind == "flat" else tile.taps.stride
        line_tiles = line_stride = line_rest = 0
        if self._has_lines:
            line_tiles, line_rest = divmod(self.chunking.pixels, tile.pixels)
            line_stride = 4 * self.line_columns
        return _over_pixels(
            tile,
            self.im2col.steps,
            self.conv.outputs,
            self.conv.form,
            self.room,
            staged=self.place == "staged",
            tile_stride=4 * tile.pixels * pixel_words,
            line_tiles=line_tiles,
            line_stride=line_stride,
            line_rest=line_rest,
            one_group=self.place == "unpacked",
        )

    @cached_property
    def rests(self) -> dict[int, LoopNest]:
        """The loop nests for the pixels that are left over at a line's end, by their number."""
        counts = {self._line(*shape)[1] % self.shape.pixels for shape in self.chunking.shapes}
        return {count: self._one_tile(count) for count in sorted(counts - {0})}

    @cached_property
    def scratch(self) -> dict[str, int]:
        """Where each part of the scratch starts, in words, and where it ends."""
        im2col = self.im2col
        chunking = self.chunking
        stage = self.main.stage_bytes // 4 if isinstance(self.main, OverPixels) else 0
        columns = 0 if self.shape.direct else im2col.steps * chunking.rows * self.line_columns
        accumulators = 0 if self.conv.form else self.shape.pixels * self.conv.outputs
        edge = stage + columns + accumulators
        return {
            "columns": stage,
            "accumulators": stage + columns,
            "edge": edge,
            "end": edge + divide_up(self._edge_bytes, 4),
        }

    @cached_property
    def flash(self) -> int:
        nests = (self.main, *self.rests.values())
        constants = self.main.weight_bytes
        if self.conv.form is None:
            constants += GENERAL_CHANNEL_BYTES * self.conv.outputs
        return constants + self._c_bytes + sum(nest.code_bytes for nest in nests)

    @cached_property
    def cycles(self) -> float:
        """The cycles of the whole layer, with its stalls and without the calls of the kernel."""
        shapes = self.chunking.shapes
        total = sum(count * self._chunk_cycles(*shape) for shape, count in shapes.items())
        prices = self.conv.prices
        weight_bytes = self.main.weight_bytes
        calls = divide_up(self.chunking.traversal.height, self.chunking.band)
        if self._reads_flash and weight_bytes <= prices.cache_bytes:
            # The weights stay in the cache from one chunk to the next.
            total += calls * prices.miss_cycles(weight_bytes)
        code_bytes = self.main.code_bytes + self._c_bytes
        if code_bytes > prices.code_cache_bytes:
            total += shapes.total() * prices.fetch_cycles(code_bytes)
        return total

    def code(self, layer: Conv, requantizer: Requantizer | None) -> Code:
        conv = self.conv
        im2col = self.im2col
        traversal = self.chunking.traversal
        args: dict[str, int | Array] = {**self._constants(layer, requantizer)}
        if self._reads_padding:
            args["padding"] = np.full(im2col.run, layer.zero_point, np.int8)
        epilogue = None if requantizer else Epilogue.shared(layer)
        if epilogue:
            args |= epilogue.args
        main = self.main.function()
        rests = {count: nest.function() for count, nest in self.rests.items()}
        params = {
            "window": conv.window,
            "traversal": traversal,
            "im2col": im2col,
            "chunk": self.chunking,
            "tile": self.main.tile,
            "outputs": conv.outputs,
            "epilogue": epilogue,
            "main": main,
            "rests": rests,
            "is_single_tile": self.is_single_tile,
            "has_lines": self._has_lines,
            "line_columns": self.line_columns,
            "scratch_at": self.scratch,
            "edge": self._edge,
            "edge_bytes": self._edge_bytes,
            "source_bytes": self._source_bytes,
            "short_row": self._source_bytes <= _SHORT_ROW_BYTES,
            "staging": None,
        }
        takes = ["count"]
        if traversal.kind == "along":
            takes.append("row")
        if self.scratch["end"]:
            takes.append("scratch")
        return AssemblyCode(
            f"conv_{traversal.kind}",
            params,
            args,
            functions=(main, *rests.values()),
            takes=tuple(takes),
            stack_slots=48 + 32 * len(rests),
            layouts={"weights": describe_weights(self.shape, conv.form)},
            resident_args=("weights",) if self.place == "resident" else (),
        )

    def _constants(self, layer: Conv, requantizer: Requantizer | None) -> dict[str, Array]:
        bias = layer.folded_bias - (requantizer.centre if requantizer else 0)
        arranged = self.im2col.arrange(layer.weights, self.chunking.traversal)
        return {"weights": pack(self.shape, arranged, bias, requantizer)}

    @property
    def _reads_flash(self) -> bool:
        """Whether the assembly functions read the weights from there."""
        return self.place in ("flash", "staged")

    @property
    def _kind(self) -> str:
        return self.chunking.traversal.kind

    @property
    def _has_lines(self) -> bool:
        """Whether there are columns between a chunk's rows, which tiles must step over."""
        return self.chunking.rows > 1 and self.im2col.shares_columns

    @property
    def _source_bytes(self) -> int:
        """The bytes of a row of the input, or of all of it if it is read as one sequence."""
        height, width, channels = self.conv.source
        return (height if self._kind == "along" else width) * channels

    @cached_property
    def _edge(self) -> Literal["row", "chunk"] | None:
        """What is copied beside its padding before it is widened: each row, or chunks at the edges.

        It is None if no run of bytes is partly input and partly padding, so that nothing is copied.
        """
        window = self.conv.window
        if self._kind == "along":
            return "chunk" if window.rows_overhang else None
        if self._kind != "across" or not window.columns_overhang:
            return None
        if self.im2col.run == window.channels:
            return None
        return "row" if self.chunking.pixels == self.chunking.traversal.width else "chunk"

    @property
    def _edge_bytes(self) -> int:
        if self._edge is None:
            return 0
        window = self.conv.window
        reach = (self.line_columns - 1) * self.im2col.spacing * window.channels + self.im2col.run
        if self._edge == "row":
            return round_up(max(reach, window.x.pad * window.channels + self._source_bytes), 4)
        return reach

    @property
    def _reads_padding(self) -> bool:
        window = self.conv.window
        if self._kind in ("flat", "along"):
            return False
        return window.rows_overhang or (window.columns_overhang and self._edge is None)

    @property
    def _c_bytes(self) -> int:
        columns = self.shape.pixels if self._kind == "flat" else 1
        words = sum(loop.step for loop in self.im2col.word_loops(columns)) * columns
        return _C_BYTES[self._kind] + (0 if self.shape.direct else words * _WORD_CODE_BYTES)

    def _tile(self, pixels: int) -> Tile:
        if self.shape.direct:
            return self.shape
        # Only where pixels share no columns can each tile have its columns to itself.
        pitch = pixels if self._kind == "flat" else self.chunking.rows * self.line_columns
        shape = self.shape
        return Tile(shape.cpu, pixels, shape.channels, shape.packing, shape.taps, pitch)

    def _one_tile(self, pixels: int) -> LoopNest:
        # Pixels that are left over take little of the time, so they get less code.
        room = self.room if pixels == self.shape.pixels else self.room * 2 // 3
        conv = self.conv
        nest = _over_nibbles if self.shape.has_nibbles else _over_channels
        shape = (self._tile(pixels), self.im2col.steps, conv.outputs, conv.form, room)
        return nest(*shape, one_group=self.place == "unpacked")

    def _line(self, rows: int, pixels: int) -> tuple[int, int]:
        """How many lines of tiles a chunk has, and the pixels of each."""
        return (rows, pixels) if self._has_lines else (1, rows * pixels)

    def _chunk_cycles(self, rows: int, pixels: int) -> float:
        lines, line_pixels = self._line(rows, pixels)
        line_tiles, rest = divmod(line_pixels, self.shape.pixels)
        in_c = _CHUNK_CYCLES + self._im2col_cycles(rows, pixels)
        total = 0.0
        if self.conv.form is None:
            total += GENERAL_EPILOGUE.on(self.shape.cpu) * rows * pixels * self.conv.outputs
        if line_tiles:
            total += self._nest_cycles(self.main, lines * line_tiles)
        if rest:
            total += lines * self._nest_cycles(self.rests[rest], 1)
        return total + in_c * self.shape.cpu.c_pace

    def _nest_cycles(self, nest: LoopNest, tiles: int) -> float:
        """One call of an assembly function, with its stalls for weights."""
        cycles = nest.call_cycles + tiles * nest.tile_cycles
        if not self._reads_flash:
            return cycles
        prices = self.conv.prices
        passes = 1 if self.place == "staged" else tiles
        cycles += passes * nest.weight_bytes / 4 * prices.flash_read
        if nest.weight_bytes > prices.cache_bytes:
            fetches = 1 if nest.group_bytes <= prices.cache_bytes else passes
            cycles += fetches * prices.miss_cycles(nest.weight_bytes)
        return cycles

    def _im2col_cycles(self, rows: int, pixels: int) -> float:
        im2col = self.im2col
        if self.shape.direct:
            return 0
        if self._kind == "flat":
            return pixels / self.shape.pixels * im2col.run_cycles(self.shape.pixels, im2col.run)
        column_bytes = im2col.spacing * self.conv.window.channels
        line = _LINE_CYCLES + im2col.columns(pixels) * im2col.run_cycles(1, column_bytes)
        if self._edge == "row":
            line += self._source_bytes * _EDGE_BYTE_CYCLES
            if self._source_bytes > _SHORT_ROW_BYTES:
                line += _EDGE_CYCLES / 2
        elif self._edge == "chunk":
            traversal = self.chunking.traversal
            length = traversal.height if self._kind == "along" else traversal.width
            edges = 2 if self.conv.window.x.pad or self._kind == "along" else 1
            share = min(edges / divide_up(length, self.chunking.pixels), 1)
            line += share * (_EDGE_CYCLES + self._edge_bytes * _EDGE_BYTE_CYCLES)
        return rows * im2col.lines.size * line
