"""The variants of convolution and Dense: dot products, on a strip or on the input as it lies."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import divide_up, round_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.helium.dots import (
    DotProducts,
    channels_for_one_pixel,
    dot_function,
)
from tinykiln.engines.aot.backends.helium.listing import FUNCTION_STACK_SLOTS, TimedFunction
from tinykiln.engines.aot.backends.helium.opcodes import LANES, VECTOR_BYTES
from tinykiln.engines.aot.backends.helium.requantize import (
    SCALE_BYTES,
    SCALES_LAYOUT,
    VectorRequantizer,
)
from tinykiln.engines.aot.backends.helium.strip import Strip, strip_function
from tinykiln.engines.aot.backends.portable.filters import dense_rows_params
from tinykiln.engines.aot.kernels import AssemblyCode, KernelVariant, bands, call_cycles, even_bands
from tinykiln.engines.aot.kernels.epilogue import Epilogue
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Conv

#: The steps that a tile writes out without a loop: for speed, and for small code.
_UNROLLED_STEPS = (16, 4)
#: The most pixels that one call takes of a line which has no windows to share. Each needs scratch.
_LONGEST_LINE = 48
#: A kernel that makes one row with more scratch than this may also take its lines in parts.
_MUCH_SCRATCH = 512
#: How many equal parts there may be, the most useful first.
_PART_COUNTS = (4, 5, 3, 2)
#: With fewer pixels than this, a part spends too much of its time on calls and on the overlap.
_SHORTEST_PART = 6
#: What C takes: to make a call, to requantize a sum, to add one to a total, and to fill a vector.
CALL_CYCLES = 12
_EPILOGUE_CYCLES = 30
_ACCUMULATE_CYCLES = 5
_FILL_CYCLES = 2
#: About the flash of a kernel's C, and of its epilogue's constants for a channel.
_C_BYTES = 120
_EPILOGUE_BYTES = 9
_C_STACK_SLOTS = 28

_Adapter = Callable[[DotProducts], DotProducts]


class _LineOfPixels(NamedTuple):
    """What a kernel does for a line of pixels."""

    pixels: int
    dots: DotProducts
    #: What it copies first, if anything, and how many times.
    strip: Strip | None
    copies: int

    @property
    def reach(self) -> int:
        """The bytes from its first pixel's first input to its last pixel's last."""
        return (self.pixels - 1) * self.dots.stride + self.dots.inputs


class _PartOfRow(NamedTuple):
    """The columns under one line of windows that lie side by side."""

    #: What copies those that are not padding, unless they are read in place.
    strip: Strip | None
    #: Where the first of those is, in bytes from the start of the strip or else of the input's row.
    start: int
    #: The bytes of the strip that are columns of padding.
    fills: list[range]


@dataclass(frozen=True, eq=False)
class DotMethod:
    """One way to run a convolution, for one height of band."""

    layer: Conv
    traversal: Traversal
    requantizer: VectorRequantizer | None
    band: int
    unrolled_steps: int
    #: The bytes from one column of the window to the next, as the dot products see them.
    pitch: int
    #: Gives the form of the dot products that packed weights need.
    adapt: _Adapter | None = None
    #: Each line is cut into this many, which is a little slower and needs a share of the scratch.
    parts: int = 1

    @cached_property
    def window(self) -> WindowGeometry:
        return WindowGeometry.of(self.layer)

    @property
    def reads_in_place(self) -> bool:
        window = self.window
        if self.traversal.kind == "along":
            return not window.rows_overhang
        is_whole_row = not (window.rows_overhang or window.columns_overhang) and window.y.size == 1
        return self.traversal.kind == "flat" or (self.traversal.kind == "across" and is_whole_row)

    @cached_property
    def line_counts(self) -> Counter[int]:
        """How many lines of each length the layer has."""
        longest = self.traversal.line_pixels(self.band)
        if self.traversal.kind == "across":
            return self.traversal.tiling(longest // self.parts, self.band)
        # A length that divides the band leaves no rest, which would need a function of its own.
        lengths = range(min(longest, _LONGEST_LINE), _LONGEST_LINE // 3, -1)
        length = next((each for each in lengths if longest % each == 0), _LONGEST_LINE)
        return self.traversal.tiling(min(length, longest) // self.parts, self.band)

    @cached_property
    def lines(self) -> list[_LineOfPixels]:
        """The longest first."""
        return [self._line(pixels) for pixels in sorted(self.line_counts, reverse=True)]

    @cached_property
    def columns(self) -> list[range]:
        """For each part of a row, the columns that its windows reach, padding included."""
        lefts = self.window.lefts
        pixels = len(lefts) // self.parts
        return [
            range(lefts[first], lefts[first + pixels - 1] + self.window.x.span)
            for first in range(0, len(lefts), pixels)
        ]

    @property
    def has_part_in_padding(self) -> bool:
        if self.traversal.kind != "across":
            return False
        return self.columns[0].stop <= 0 or self.columns[-1].start >= self.window.width

    @property
    def strip_bytes(self) -> int:
        if self.reads_in_place:
            return 0
        if self.traversal.kind == "across":
            return len(self.columns[0]) * self.pitch
        return self.lines[0].reach

    @property
    def scratch(self) -> int:
        return self.lines[0].dots.sum_bytes + round_up(self.strip_bytes, 4)

    @cached_property
    def row_parts(self) -> list[_PartOfRow]:
        """There are none unless the pixels of a line lie across a row."""
        return list(map(self._row_part, self.columns)) if self.traversal.kind == "across" else []

    @property
    def strips(self) -> list[Strip]:
        """Those of the parts of a row, or else those of the lines."""
        strips = [part.strip for part in self.row_parts] or [line.strip for line in self.lines]
        return [strip for strip in strips if strip]

    @property
    def functions(self) -> list[TimedFunction]:
        dots = [dot_function(line.dots) for line in self.lines]
        strips = [strip_function(strip) for strip in self.strips]
        return list(dict.fromkeys([*dots, *strips]))

    def variant(self, cpu: Cpu) -> KernelVariant:
        traversal = self.traversal
        outputs = self.layer.target.channels
        cycles = call_cycles(cpu, traversal.height, self.band, traversal.reads)
        calls = len(range(0, traversal.height, self.band))
        cycles += calls * sum(
            CALL_CYCLES + divide_up(len(fill), VECTOR_BYTES) * _FILL_CYCLES
            for part in self.row_parts
            for fill in part.fills
        )
        for line in self.lines:
            each = line.pixels // line.dots.pixels * (dot_function(line.dots).cycles + CALL_CYCLES)
            if line.strip:
                each += line.copies * (strip_function(line.strip).cycles + CALL_CYCLES)
            if not self.requantizer:
                each += line.pixels * outputs * _EPILOGUE_CYCLES
            cycles += self.line_counts[line.pixels] * each
        dots = self.lines[0].dots
        scales = SCALE_BYTES // LANES if self.requantizer else _EPILOGUE_BYTES
        code_bytes = _C_BYTES + sum(function.size for function in self.functions)
        place = "in place" if self.reads_in_place else "on a strip"
        return KernelVariant(
            method=f"VMLAVA {place}, {dots.pixels} pixels to a call",
            band=self.band,
            cycles=cycles,
            scratch=self.scratch,
            flash=dots.weight_bytes + scales * round_up(outputs, LANES) + code_bytes,
            code=self._code,
        )

    def _row_part(self, columns: range) -> _PartOfRow:
        strip = self.lines[0].strip
        if strip is None:
            return _PartOfRow(None, columns.start * self.pitch, [])
        inside = range(max(columns.start, 0), min(columns.stop, self.window.width))
        left = (inside.start - columns.start) * self.pitch
        right = left + len(inside) * self.pitch
        fills = [each for each in (range(left), range(right, self.strip_bytes)) if each]
        return _PartOfRow(replace(strip, width=len(inside), skipped=inside.start), left, fills)

    def _line(self, pixels: int) -> _LineOfPixels:
        window = self.window
        y = window.y
        channels = window.channels
        strip = None
        copies = 1
        inputs = int(self.layer.weights[0].size)
        if self.traversal.kind == "flat":
            stride = inputs
        elif self.traversal.kind == "across":
            inputs = (window.x.span - 1) * self.pitch + y.size * channels
            stride = window.x.stride * self.pitch
            width = min(window.width, self.columns[0].stop)
            if not self.reads_in_place:
                strip = Strip(y.size, y.dilation, width, channels, self.pitch, window.rows_overhang)
        elif self.traversal.kind == "along":
            # Only a line that reaches past an end of the sequence is copied, and C does that.
            stride = y.stride * channels
        elif y.dilation == 1:
            stride = y.stride * channels
            rows = (pixels - 1) * y.stride + y.size
            strip = Strip(rows, 1, 1, channels, channels, window.rows_overhang)
        else:
            # Dilated windows share no run of rows, so each is copied by itself.
            stride = round_up(inputs, 4)
            strip = Strip(y.size, y.dilation, 1, channels, channels, window.rows_overhang)
            copies = pixels

        outputs = self.layer.target.channels
        form = self.requantizer.form if self.requantizer else None
        shares_weights = form is not None and max(self.line_counts) > 1
        dots = DotProducts(
            pixels=pixels if shares_weights else 1,
            inputs=inputs,
            stride=stride,
            outputs=outputs,
            form=form,
            unrolled_steps=self.unrolled_steps,
            tile_channels=2 if shares_weights else channels_for_one_pixel(outputs),
        )
        return _LineOfPixels(
            pixels,
            self.adapt(dots) if self.adapt else dots,
            strip.quickest() if strip else None,
            copies,
        )

    def channel_weights(self) -> Array:
        """A row for each channel, in the order of a pixel's inputs."""
        weights = self.layer.weights
        outputs = len(weights)
        if self.traversal.kind != "across":
            return weights.reshape(outputs, -1)
        x = self.window.x
        by_column = weights.swapaxes(1, 2).reshape(outputs, x.size, -1)
        spaced = np.zeros((outputs, x.span, self.pitch), np.int8)
        spaced[:, :: x.dilation, : by_column.shape[2]] = by_column
        return spaced.reshape(outputs, -1)[:, : self.lines[0].dots.inputs]

    def _code(self) -> Code:
        dots = self.lines[0].dots
        strip = self.lines[0].strip
        args: dict[str, int | Array] = {"weights": dots.pack(self.channel_weights())}
        layouts = {"weights": dots.layout}
        epilogue = None
        if self.requantizer:
            args["scales"] = self.requantizer.vectors().ravel().astype(np.int32)
            args["zero_point"] = self.layer.rescale.zero_point
            layouts["scales"] = f"For each four channels, {SCALES_LAYOUT}."
        else:
            epilogue = Epilogue.shared(self.layer)
            args |= epilogue.args
        if strip and strip.may_pad:
            size = max(strip.load_bytes, VECTOR_BYTES)
            args["padding"] = np.full(size, self.layer.zero_point, np.int8)
        if strip and strip.pixels_to_a_load > 1:
            args["pattern"] = strip.pattern
        params = {
            "kind": self.traversal.kind,
            "width": self.traversal.width,
            "window": self.window,
            "outputs": dots.outputs,
            "epilogue": epilogue,
            "sum_bytes": dots.sum_bytes,
            "row_parts": self.row_parts,
            "has_strip": not self.reads_in_place,
            "source_bytes": self.layer.inputs[0].size,
            "padding": "padding" if "padding" in args else "NULL",
            "pattern": "pattern" if "pattern" in args else "NULL",
            "lines": self.lines,
            "staging": None,
            "dot_names": [dot_function(line.dots).function.name for line in self.lines],
            "strip_names": [strip_function(each).function.name for each in self.strips],
        }
        return AssemblyCode(
            "conv_dots",
            params,
            args,
            functions=tuple(each.function for each in self.functions),
            takes=("count", "row", "scratch")
            if self.traversal.kind == "along"
            else ("count", "scratch"),
            stack_slots=_C_STACK_SLOTS + FUNCTION_STACK_SLOTS,
            layouts=layouts,
        )


def variants(cpu: Cpu, layer: Conv, traversal: Traversal) -> Iterator[KernelVariant]:
    return (method.variant(cpu) for method in methods(layer, traversal))


def methods(
    layer: Conv, traversal: Traversal, adapt: _Adapter | None = None
) -> Iterator[DotMethod]:
    first = DotMethod(layer, traversal, VectorRequantizer.of(layer), 1, 0, 0, adapt)
    if first.has_part_in_padding:
        return
    column_bytes = layer.y.size * layer.source.channels
    pitches = {column_bytes}
    if traversal.kind == "across" and not first.reads_in_place:
        # A few unused bytes in each column may keep every load on a word.
        pitches.add(round_up(column_bytes, 4))
    for pitch in sorted(pitches):
        for steps in _UNROLLED_STEPS:
            for band in bands(traversal.height, traversal.reads):
                method = replace(first, band=band, unrolled_steps=steps, pitch=pitch)
                yield method
                if band == 1 and (in_parts := _in_parts(method)):
                    yield in_parts


def _in_parts(method: DotMethod) -> DotMethod | None:
    """In a stream of few rows, the scratch for a whole line may be what the arena is sized by."""
    line = method.lines[0]
    if method.scratch <= _MUCH_SCRATCH:
        return None
    for parts in _PART_COUNTS:
        if line.pixels % parts == 0 and line.pixels // parts >= _SHORTEST_PART:
            in_parts = replace(method, parts=parts)
            return None if in_parts.has_part_in_padding else in_parts
    return None


def dense_by_rows(cpu: Cpu, layer: Conv, traversal: Traversal) -> Iterator[KernelVariant]:
    for band in even_bands(traversal.height):
        yield rows_variant(cpu, layer, traversal, band, band_dots(layer, band))


def band_dots(layer: Conv, band: int) -> DotProducts:
    """The products of a Dense layer with one band of its input."""
    outputs = layer.target.channels
    inputs = layer.weights[0, 0].size * band
    tile_channels = channels_for_one_pixel(outputs)
    return DotProducts(1, inputs, inputs, outputs, None, _UNROLLED_STEPS[0], tile_channels)


def rows_variant(
    cpu: Cpu, layer: Conv, traversal: Traversal, band: int, dots: DotProducts
) -> KernelVariant:
    outputs = dots.outputs
    calls = traversal.height // band
    function = dot_function(dots)
    each_call = function.cycles + CALL_CYCLES + outputs * _ACCUMULATE_CYCLES
    cycles = calls * each_call + outputs * _EPILOGUE_CYCLES
    return KernelVariant(
        method=f"VMLAVA tile of 1x{dots.tile_channels}",
        band=band,
        cycles=cycles + call_cycles(cpu, traversal.height, band, traversal.reads),
        scratch=dots.sum_bytes,
        flash=calls * dots.weight_bytes + outputs * _EPILOGUE_BYTES + function.size + _C_BYTES,
        code=partial(_rows_code, layer, dots, band),
    )


def _rows_code(layer: Conv, dots: DotProducts, band: int) -> Code:
    parts = np.split(layer.weights, layer.source.height // band, axis=1)
    words = [dots.pack(part.reshape(dots.outputs, -1)) for part in parts]
    epilogue = Epilogue.general(layer)
    function = dot_function(dots).function
    params = {"function": function, "band": band, "band_words": len(words[0]), "staging": None}
    return AssemblyCode(
        "dense_dots",
        dense_rows_params(layer, epilogue) | params,
        {"weights": np.concatenate(words), **epilogue.args},
        functions=(function,),
        takes=("count", "row", "scratch", "accumulators"),
        stack_slots=_C_STACK_SLOTS + FUNCTION_STACK_SLOTS,
        layouts={"weights": f"A part for each band of {band} rows. {dots.layout}"},
    )
