"""The variants of convolution and Dense whose weights are packed.

Most are the usual tiles, on a group of weights that C has unpacked as it stages them. A layer that
reads each weight only once would gain nothing from staging, so its tile takes nibbles apart in its
registers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.conv import (
    chunk_sizes_for,
    chunking_for,
    for_each_band,
    quickest_of,
    rows_variants,
    variant_of,
    wide_shapes,
)
from tinykiln.engines.aot.backends.armv7em.conv_method import ConvMethod, ConvShape
from tinykiln.engines.aot.backends.armv7em.im2col import Im2col, im2col_choices
from tinykiln.engines.aot.backends.armv7em.loop_nest import UNROLLED_BYTES, LoopNest, OverNibbles
from tinykiln.engines.aot.backends.armv7em.short_scales import SHORT_CHANNEL_BYTES, ShortScales
from tinykiln.engines.aot.backends.armv7em.tile import Tile, nibble_packing_for, pack, packing_for
from tinykiln.engines.aot.kernels import KernelVariant, call_cycles, even_bands
from tinykiln.engines.aot.kernels.formats import Blocks
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.requantize import Requantizer, cheapest_requantizer
from tinykiln.engines.aot.kernels.staging import StagedGroups, Stager, Staging
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Axis, Code, Conv

#: The channels of a tile of one pixel: on staged weights, and on nibbles in registers.
_STAGED_CHANNELS = (2, 4, 8)
_NIBBLE_CHANNELS = 8
#: What C takes on a Cortex-M4 for each group, and for each word of its biases and scales.
_GROUP_CYCLES = 30
_SCALE_WORD_CYCLES = 3.6
#: About what each loop over groups takes in flash.
_GROUP_LOOP_BYTES = 110


@dataclass(frozen=True, eq=False)
class _UnpackingMethod(ConvMethod):
    """C stages one group after another, and runs all of a chunk's tiles on each."""

    staging: Staging
    #: None if the biases and scales are stored as the tile reads them.
    short: ShortScales | None

    @property
    def groups(self) -> StagedGroups:
        return StagedGroups(self.conv.outputs, self.shape.channels)

    @cached_property
    def scratch(self) -> dict[str, int]:
        """The stage has a group's biases, its weights and its scales, as a tile reads them."""
        parts = super().scratch
        reach = 4 * self._bias_words + self.staging.stage_bytes
        words = max(self.main.group_bytes, reach) // 4
        return parts | {"stage": parts["end"], "end": parts["end"] + words}

    @cached_property
    def flash(self) -> int:
        loops = 1 + len(self.rests) if self._kind == "flat" or self.conv.form is None else 1
        others = super().flash - self.main.weight_bytes + loops * _GROUP_LOOP_BYTES
        return others + self.staging.flash + self._scale_bytes

    @cached_property
    def cycles(self) -> float:
        shapes = self.chunking.shapes.items()
        passes = sum(count * self._passes(*shape) for shape, count in shapes)
        words = self._staged_scale_bytes / 4
        in_c = self.groups.total * _GROUP_CYCLES + words * _SCALE_WORD_CYCLES
        scales = self.conv.prices.read_cycles(self._scale_bytes, passes)
        staging = self.staging.cycles(passes) + passes * in_c * self.shape.cpu.c_pace + scales
        return super().cycles + staging

    def code(self, layer: Conv, requantizer: Requantizer | None) -> Code:
        lanes, length = self.staging.packed.blocks.arrays[0].shape
        weight_words = lanes * length // 4
        stage = {
            "lanes": lanes,
            "length": length,
            "bias_words": self._bias_words,
            "scales_at": self._bias_words + weight_words,
            "scale_words": self.main.group_bytes // 4 - self._bias_words - weight_words,
            "is_mixed": self.shape.packing == "mixed",
        }
        layouts = {
            "weights": f"A block for each group of {self.groups.size} channels, in the order that "
            "its assembly function reads them once they are unpacked.",
            "scales": f"For each group of {self.groups.size} channels: their biases and scales.",
        }
        if self.short:
            layouts["scales"] = self.short.layout
        plain = replace(super().code(layer, requantizer), layouts=layouts)
        return self.staging.code(plain, groups=self.groups, stage=stage, short=self.short)

    def _constants(self, layer: Conv, requantizer: Requantizer | None) -> dict[str, Array]:
        """What the tile reads before and after each group's weights."""
        if requantizer is None:
            return {}
        spread = self.groups.spread
        if self.short:
            return {"scales": spread(self.short.words)}
        bias = spread(layer.folded_bias - requantizer.centre)
        scales = replace(requantizer, words=spread(requantizer.words))
        no_weights = np.zeros((len(bias), self.shape.taps.size, 0), np.int8)
        return {"scales": pack(self.shape, no_weights, bias, scales)}

    @property
    def _bias_words(self) -> int:
        return self.shape.channels if self.conv.form else 0

    @property
    def _scale_bytes(self) -> int:
        """What the biases and scales take in flash."""
        if self.short:
            return self.groups.total * self.groups.size * SHORT_CHANNEL_BYTES
        return self._staged_scale_bytes

    @property
    def _staged_scale_bytes(self) -> int:
        return self.groups.total * self.shape.block_bytes(0, self.conv.form)

    def _passes(self, rows: int, pixels: int) -> int:
        """Pixels that are left over in a flat chunk come after it, and unpack all anew."""
        whole, rest = divmod(rows * pixels, self.shape.pixels)
        return 2 if self._kind == "flat" and whole and rest else 1

    def _nest_cycles(self, nest: LoopNest, tiles: int) -> float:
        return self.groups.total * super()._nest_cycles(nest, tiles)


@dataclass(frozen=True, eq=False)
class _PackedLayer:
    """Finds the methods for one layer and one way of packing it."""

    cpu: Cpu
    layer: Conv
    traversal: Traversal
    conv: ConvShape
    stager: Stager
    #: The least and the greatest value of each channel's accumulator.
    low: Ints
    high: Ints
    short: ShortScales | None

    def staged_methods(self, im2col: Im2col) -> Iterator[ConvMethod]:
        arranged = im2col.arrange(self.layer.weights, self.traversal)

        @cache
        def staged(channels: int) -> tuple[Tile, Staging]:
            groups = StagedGroups(self.conv.outputs, channels)
            weights = groups.spread(arranged)
            tile = Tile(self.cpu, 1, channels, "bytes", im2col.taps, pitch=1)
            words = pack(tile, weights, self.low, None).astype("<i4")
            # Each of a step's bytes is a lane: one of the two inputs, for one channel.
            lanes = words.view(np.int8).reshape(groups.total, -1, 2 * channels).swapaxes(1, 2)
            staging = self.stager.staging(Blocks(list(lanes), run=1))
            packing = packing_for(weights, groups.spread(self.low), groups.spread(self.high))
            if self.stager.has_nibbles and packing == "mixed":
                return replace(tile, packing=packing), staging.mixed()
            return tile, staging

        def quickest(shapes: list[tuple[int, int]], chunk: int, pitch: int) -> Iterator[ConvMethod]:
            methods = []
            for pixels, channels in shapes:
                if channels % 2 or channels > self.conv.outputs:
                    continue
                narrow, staging = staged(channels)
                tile = replace(narrow, pixels=pixels, pitch=pitch)
                chunking = chunking_for(chunk or pixels, tile, self.traversal)
                methods.append(
                    _UnpackingMethod(
                        self.conv,
                        im2col,
                        chunking,
                        tile,
                        "unpacked",
                        UNROLLED_BYTES,
                        staging,
                        self.short,
                    )
                )
            return quickest_of(methods)

        if self.traversal.pixels == 1:
            for channels in _STAGED_CHANNELS:
                yield from quickest([(1, channels)], 0, self._narrow_pitch(im2col))
            return
        shapes = wide_shapes(self.conv, self.traversal)
        # A tile of fewer channels needs a smaller stage, so each number of them is offered.
        for channels in dict.fromkeys(channels for _, channels in shapes):
            family = [shape for shape in shapes if shape[1] == channels]
            for chunk in (0, *chunk_sizes_for(self.traversal)) if self.conv.form else (0,):
                yield from quickest(family, chunk, pitch=1)

    def register_methods(self, im2col: Im2col) -> Iterator[ConvMethod]:
        packing = nibble_packing_for(self.low, self.high)
        if packing is None or im2col.shares_columns or not self.stager.has_nibbles:
            return
        tile = Tile(self.cpu, 1, _NIBBLE_CHANNELS, packing, pitch=self._narrow_pitch(im2col))
        chunking = chunking_for(1, tile, self.traversal)
        method = ConvMethod(self.conv, im2col, chunking, tile, "flash", UNROLLED_BYTES)
        yield from quickest_of([method])

    def _narrow_pitch(self, im2col: Im2col) -> int:
        """A tile of one pixel reads its inputs in place, if they are whole words that adjoin."""
        return 0 if self.traversal.kind == "flat" and im2col.run_rest == 0 else 1


def variants(
    cpu: Cpu, layer: Conv, traversal: Traversal, shares_weights: bool, stager: Stager
) -> Iterator[KernelVariant]:
    low, high = layer.sum_range()
    requantizer = None if shares_weights else cheapest_requantizer(layer.rescale, low, high)
    left_out = requantizer.centre if requantizer else layer.folded_bias
    form = requantizer.form if requantizer else None
    window = WindowGeometry.of(layer)
    conv = ConvShape(window, layer.source, layer.target.channels, stager.memory, form)
    short = ShortScales.of(layer.folded_bias - left_out, requantizer) if requantizer else None
    packed = _PackedLayer(
        cpu, layer, traversal, conv, stager, low - left_out, high - left_out, short
    )

    best: list[ConvMethod] = []
    for im2col in im2col_choices(window, traversal):
        best += [*packed.register_methods(im2col), *packed.staged_methods(im2col)]
    calls = cache(partial(call_cycles, cpu, traversal.height, reads=traversal.reads))
    for method in for_each_band(best, traversal):
        code = partial(method.code, layer, requantizer)
        variant = variant_of(method, calls(method.chunking.band), code)
        if isinstance(method, _UnpackingMethod):
            yield replace(variant, storage=method.staging.storage)
        else:
            stored = layer.weights[0].size * _half_bytes(conv.outputs)
            yield replace(variant, storage=stager.nibble_storage(stored))


def dense_by_rows(
    cpu: Cpu, layer: Conv, traversal: Traversal, stager: Stager
) -> Iterator[KernelVariant]:
    """Yields nothing unless the weights are nibbles, which leaves the portable variants."""
    if not stager.has_nibbles:
        return
    outputs = layer.target.channels
    by_row = np.abs(layer.weights).sum(axis=(2, 3), dtype=np.int64)
    storage = stager.nibble_storage(layer.weights[0].size * _half_bytes(outputs))
    for band in even_bands(traversal.height):
        # Each call makes the sums of its own band only.
        reach = 128 * by_row.reshape(outputs, -1, band).sum(axis=2).max(axis=1)
        packing = nibble_packing_for(-reach, reach)
        if packing is None:
            continue
        im2col = Im2col(Axis(), Axis(), layer.weights[0, 0].size * band)
        tile = Tile(cpu, 1, _NIBBLE_CHANNELS, packing, pitch=1 if im2col.run_rest else 0)
        nest = OverNibbles(tile, im2col.steps, outputs, None, UNROLLED_BYTES)
        for variant in rows_variants(layer, traversal, band, im2col, nest):
            if not variant.resident:
                yield replace(variant, storage=storage)


def _half_bytes(outputs: int) -> int:
    """The bytes of all the channels' nibbles for one input, which fill whole halfwords."""
    return 2 * len(range(0, outputs, 4))
