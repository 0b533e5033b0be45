"""The variants of depthwise convolution whose weights are packed.

A tile reads about 40 bytes for each channel, of which the weights would take only a few. So flash
has just the packed weights, one bias and the scales, and staging makes the tile's words from those.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from tinykiln.arithmetic import divide_up
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.depthwise import DepthwiseTiling, all_tilings, tiles_code
from tinykiln.engines.aot.backends.armv7em.short_scales import SHORT_CHANNEL_BYTES, ShortScales
from tinykiln.engines.aot.kernels import KernelVariant
from tinykiln.engines.aot.kernels.formats import Blocks
from tinykiln.engines.aot.kernels.staging import StagedGroups, Stager, Staging
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model.layers import Code, Depthwise

#: About how many channels are staged at once. More take fewer calls, and more scratch.
_GROUP_SIZES = (16, 32, 64)
#: C holds a channel's weights in variables, so there cannot be many.
_MOST_TAPS = 32
#: What C takes on a Cortex-M4 for each group, and in a channel for each weight and each word.
_GROUP_CYCLES = 30
_TAP_CYCLES = 2.5
_WORD_CYCLES = 4.2
#: About what that C takes in flash, besides what each weight and each word adds.
_C_BYTES = 60
_TAP_CODE_BYTES = 6
_WORD_CODE_BYTES = 10


def variants(
    cpu: Cpu, layer: Depthwise, traversal: Traversal, stager: Stager
) -> Iterator[KernelVariant]:
    """Yields nothing with a depth multiplier or a large window, which leaves the portable ones."""
    channels = layer.target.channels
    taps = layer.weights[0].size
    if channels != layer.source.channels or taps > _MOST_TAPS:
        return

    @cache
    def staging_for(groups: StagedGroups) -> Staging:
        blocks = groups.spread(layer.weights).reshape(groups.total, groups.size, taps)
        return stager.staging(Blocks(list(blocks)))

    sizes = {divide_up(channels, divide_up(channels, size)) for size in _GROUP_SIZES}
    for tiling in all_tilings(cpu, layer, traversal):
        for size in sorted(sizes):
            groups = StagedGroups(channels, size)
            staging = staging_for(groups)
            yield _variant(cpu, layer, traversal, tiling, groups, staging)


def _variant(
    cpu: Cpu,
    layer: Depthwise,
    traversal: Traversal,
    tiling: DepthwiseTiling,
    groups: StagedGroups,
    staging: Staging,
) -> KernelVariant:
    costs = tiling.costs
    words = tiling.layout.words
    taps = layer.weights[0].size
    staged_channels = groups.total * groups.size
    short = ShortScales.of(layer.folded_bias - tiling.requantizer.centre, tiling.requantizer)
    channel_bytes = SHORT_CHANNEL_BYTES if short else 4 * (1 + tiling.layout.form.words)
    scale_bytes = channel_bytes * staged_channels
    calls = divide_up(traversal.height, tiling.band)

    in_c = groups.total * _GROUP_CYCLES
    in_c += round(staged_channels * (taps * _TAP_CYCLES + words * _WORD_CYCLES))
    cycles = tiling.cycles + (groups.total - 1) * costs.calling_cycles
    cycles += (costs.cycles - costs.calling_cycles) * groups.unused / groups.outputs
    cycles += calls * in_c * cpu.c_pace + staging.cycles(calls)
    cycles += staging.stager.memory.read_cycles(scale_bytes, calls)
    code_bytes = costs.code_bytes + _C_BYTES + taps * _TAP_CODE_BYTES + words * _WORD_CODE_BYTES
    return KernelVariant(
        method=f"{tiling.method}, weights unpacked for {groups.size} channels at a time",
        band=tiling.band,
        cycles=round(cycles),
        scratch=4 * words * groups.size + staging.stage_bytes,
        flash=staging.flash + scale_bytes + code_bytes,
        code=partial(_code, layer, tiling, groups, staging, short),
        storage=staging.storage,
    )


def _code(
    layer: Depthwise,
    tiling: DepthwiseTiling,
    groups: StagedGroups,
    staging: Staging,
    short: ShortScales | None,
) -> Code:
    layout = tiling.layout
    requantizer = tiling.requantizer
    scales = np.hstack([(layer.folded_bias - requantizer.centre)[:, None], requantizer.words])
    tiles = tiles_code(layer, tiling, "unpacked", groups.size)
    layouts = {
        "weights": f"A block for each {groups.size} channels, by channel, row and column.",
        "scales": "For each channel: its bias, and then the scales that its tile reads.",
    }
    if short:
        scales = short.words
        layouts["scales"] = short.layout
    staged_scales = groups.spread(scales).astype(np.int32)
    taps = layout.rows * layout.taps
    padded_columns = [np.flatnonzero(np.logical_not(inside)).tolist() for inside in layout.biases]
    used_columns = sorted(set().union(*padded_columns))
    args = {**tiles.args, "scales": staged_scales}
    if used_columns:
        args["zero_point"] = layer.zero_point
    return staging.code(
        replace(
            tiles,
            template="depthwise_groups",
            args=args,
            stack_slots=tiles.stack_slots + taps + layout.words,
            layouts=layouts,
        ),
        groups=groups,
        taps=taps,
        padded_columns=padded_columns,
        column_taps={column: range(column, taps, layout.taps) for column in used_columns},
        pairs=[[row * layout.taps + tap for row, tap in pair] for pair in layout.pairs],
        fraction=layout.form.fraction,
        short=short,
        first_scale=layout.words - layout.form.words,
        scale_words=layout.form.words,
        stage_at=4 * layout.words * groups.size,
    )
