"""The variants of convolution and Dense whose weights are packed.

Nibbles are taken apart in registers. Other formats are staged, a group of channels at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tinykiln.arithmetic import round_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.helium import conv
from tinykiln.engines.aot.backends.helium.conv import CALL_CYCLES
from tinykiln.engines.aot.backends.helium.dots import DotProducts, dot_function
from tinykiln.engines.aot.backends.helium.opcodes import LANES, VECTOR_BYTES
from tinykiln.engines.aot.backends.helium.requantize import SCALE_VECTORS, VectorRequantizer
from tinykiln.engines.aot.kernels import KernelVariant, Storage, even_bands
from tinykiln.engines.aot.kernels.formats import Blocks
from tinykiln.engines.aot.kernels.staging import StagedGroups, Stager, Staging
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Conv

#: About what the loop over groups takes in flash.
_GROUP_LOOP_BYTES = 40


@dataclass(frozen=True, eq=False)
class _StagedDots:
    """The weights of a function that makes one group of channels, in blocks for it."""

    groups: StagedGroups
    staging: Staging
    #: A group is unpacked as one block, or as a block for each of its tiles.
    blocks_in_group: int

    @classmethod
    def of(cls, stager: Stager, dots: DotProducts, parts: Sequence[Array]) -> "_StagedDots":
        """Each of the `parts` has a row of weights for each channel, and is for one pass."""
        groups = StagedGroups(dots.outputs, dots.group)
        columns = round_up(dots.inputs, 4)
        # The weights past the last input meet only zeros, so they may be any that pack well.
        margins = [(0, 0), (0, columns - dots.inputs)]
        weights = np.vstack([np.pad(groups.spread(part), margins, "edge") for part in parts])
        if stager.needs_lanes and columns % VECTOR_BYTES == 0:
            tiles = weights.reshape(-1, dots.tile_channels, columns)
            blocks = Blocks(list(tiles), run=VECTOR_BYTES)
            return cls(groups, stager.staging(blocks), dots.group // dots.tile_channels)
        by_group = dots.by_tile(weights).reshape(-1, 1, dots.group * columns)
        return cls(groups, stager.staging(Blocks(list(by_group))), blocks_in_group=1)

    def variant(
        self, one_group: KernelVariant, weight_bytes: int, passes: int, group_cycles: int
    ) -> KernelVariant:
        """Completes a variant that was priced for one group, with `weight_bytes` of plain weights.

        `group_cycles` is what that group's products take, over all the `passes`.
        """
        staging = self.staging
        further = (self.groups.total - 1) * group_cycles + round(staging.cycles(passes))
        # The last load of a group takes a whole vector.
        stage_bytes = self.blocks_in_group * staging.stage_bytes + VECTOR_BYTES
        return replace(
            one_group,
            method=f"{one_group.method}, weights unpacked",
            cycles=one_group.cycles + further,
            scratch=one_group.scratch + stage_bytes,
            flash=one_group.flash - weight_bytes + staging.flash + _GROUP_LOOP_BYTES,
            storage=staging.storage,
        )

    def code(self, plain: Code, stage_at: int, blocks_to_a_start: int = 0) -> Code:
        lanes, length = self.staging.packed.blocks.arrays[0].shape
        stage = {
            "at": stage_at,
            "blocks": self.blocks_in_group,
            "lanes": lanes,
            "length": length,
            "scale_words": SCALE_VECTORS * self.groups.size,
        }
        return self.staging.code(
            plain, blocks_to_a_start=blocks_to_a_start, groups=self.groups, stage=stage
        )


def _for_one_group(dots: DotProducts) -> DotProducts:
    """A group cannot have more channels than the layer."""
    tile_channels = min(dots.tile_channels, dots.outputs // LANES * LANES)
    return replace(dots, tile_channels=tile_channels, one_group=True)


def _with_nibbles(dots: DotProducts) -> DotProducts:
    return replace(dots, nibbles=True)


def variants(
    cpu: Cpu, layer: Conv, traversal: Traversal, stager: Stager
) -> Iterator[KernelVariant]:
    """A layer of under four channels is not staged, which leaves it the portable variants."""
    if stager.has_nibbles:
        for method in conv.methods(layer, traversal, _with_nibbles):
            storage = stager.nibble_storage(method.lines[0].dots.weight_bytes)
            yield _in_registers(method.variant(cpu), storage)
    elif layer.target.channels >= LANES:
        yield from _staged_variants(cpu, layer, traversal, stager)


def _in_registers(variant: KernelVariant, storage: Storage) -> KernelVariant:
    return replace(variant, method=f"{variant.method}, unpacked in registers", storage=storage)


def _staged_variants(
    cpu: Cpu, layer: Conv, traversal: Traversal, stager: Stager
) -> Iterator[KernelVariant]:
    by_layout: dict[tuple[int, int], _StagedDots] = {}
    for method in conv.methods(layer, traversal, _for_one_group):
        dots = method.lines[0].dots
        layout = (method.pitch, dots.tile_channels)
        if layout not in by_layout:
            by_layout[layout] = _StagedDots.of(stager, dots, [method.channel_weights()])
        staged = by_layout[layout]

        passes = group_cycles = 0
        for line in method.lines:
            calls = method.line_counts[line.pixels] * line.pixels // line.dots.pixels
            passes += calls
            group_cycles += calls * (dot_function(line.dots).cycles + CALL_CYCLES)
        one_group = method.variant(cpu)
        variant = staged.variant(one_group, dots.weight_bytes, passes, group_cycles)
        yield replace(variant, code=partial(_code, one_group, staged, method.requantizer))


def _code(
    one_group: KernelVariant, staged: _StagedDots, requantizer: VectorRequantizer | None
) -> Code:
    plain = one_group.code()
    if requantizer:
        spread = replace(requantizer, words=staged.groups.spread(requantizer.words))
        scales = spread.vectors().ravel().astype(np.int32)
        plain = replace(plain, args={**plain.args, "scales": scales})
    return staged.code(plain, stage_at=one_group.scratch)


def dense_by_rows(
    cpu: Cpu, layer: Conv, traversal: Traversal, stager: Stager
) -> Iterator[KernelVariant]:
    for band in even_bands(traversal.height):
        if stager.has_nibbles:
            dots = _with_nibbles(conv.band_dots(layer, band))
            storage = stager.nibble_storage(traversal.height // band * dots.weight_bytes)
            yield _in_registers(conv.rows_variant(cpu, layer, traversal, band, dots), storage)
        elif layer.target.channels >= LANES:
            yield _staged_rows(cpu, layer, traversal, band, stager)


def _staged_rows(
    cpu: Cpu, layer: Conv, traversal: Traversal, band: int, stager: Stager
) -> KernelVariant:
    calls = traversal.height // band
    dots = _for_one_group(conv.band_dots(layer, band))
    parts = np.split(layer.weights.reshape(dots.outputs, -1), calls, axis=1)
    staged = _StagedDots.of(stager, dots, parts)
    one_group = conv.rows_variant(cpu, layer, traversal, band, dots)
    group_cycles = calls * (dot_function(dots).cycles + CALL_CYCLES)
    variant = staged.variant(one_group, calls * dots.weight_bytes, 1, group_cycles)
    code = partial(_rows_code, one_group, staged)
    return replace(variant, flash=variant.flash + 4 * calls, code=code)


def _rows_code(one_group: KernelVariant, staged: _StagedDots) -> Code:
    blocks_in_band = staged.groups.total * staged.blocks_in_group
    return staged.code(one_group.code(), one_group.scratch, blocks_in_band)
