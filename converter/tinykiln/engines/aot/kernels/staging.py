"""Staging packed weights: a kernel unpacks a block into its scratch, and then multiplies by that.

This module chooses the formats that suit a layer, and prices them. A back end says only how its
kernel cuts the weights into blocks, and how many passes it makes over them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import divide_up, round_up
from tinykiln.cpus import MemoryPrices
from tinykiln.engines.aot.kernels.formats import (
    Blocks,
    Codebook,
    Nibbles,
    PackedBlocks,
    UnpackWork,
)
from tinykiln.engines.aot.kernels.variants import AssemblyCode, Storage
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code, Depthwise, Filter

#: A format must save this many bytes of a layer, to repay the code that unpacks it.
_LEAST_NIBBLE_SAVING = 128
_LEAST_FIELD_SAVING = 256
#: Fields are slow to unpack, so they must take at most this share of what is needed without them.
_MOST_FIELD_SHARE = 0.85
#: The stack of a function that unpacks, with the variables that its caller needs for it.
_STACK_SLOTS = 32


class UnpackTuning(NamedTuple):
    """How a CPU unpacks."""

    #: The cycles of each count, if memory never waits.
    prices: UnpackWork
    #: The bytes of nibbles that it takes at once.
    nibble_span: int = 4
    #: Whether a C pointer cannot reach all of flash.
    has_far_flash: bool = False
    #: A depthwise layer's weights are usually less than half of its constants, so the default
    #: widens int4 ones if packing would make it more than this many times as slow.
    most_depthwise_slowdown: float = 1.3


@dataclass(frozen=True)
class Stager:
    """One way to store a layer's weights, for one CPU."""

    scheme: Nibbles | Codebook
    weight_count: int
    tuning: UnpackTuning
    #: The prices of the memory that the packed weights are read from.
    memory: MemoryPrices

    @property
    def has_nibbles(self) -> bool:
        return isinstance(self.scheme, Nibbles)

    @property
    def needs_lanes(self) -> bool:
        """Whether blocks pack well only if they keep their channels apart, in lanes."""
        return isinstance(self.scheme, Codebook) and len(self.scheme.palettes) > 1

    def nibble_storage(self, stored_bytes: int) -> Storage:
        """For a kernel that unpacks nibbles in its registers, and so stages nothing."""
        return Storage(Nibbles.description, self.weight_count - stored_bytes)

    def staging(self, blocks: Blocks) -> "Staging":
        return Staging(self, self.scheme.pack(blocks))


def nibble_stager(layer: Filter, tuning: UnpackTuning, memory: MemoryPrices) -> Stager | None:
    """None unless the weights fit four bits, and are enough to repay the code."""
    count = layer.weights.size
    # Tuned kernels pad or widen a depthwise layer's weights, so packing saves more of those.
    saving = count if isinstance(layer, Depthwise) else count // 2
    if saving < _LEAST_NIBBLE_SAVING or not Nibbles.can_hold(layer.weights):
        return None
    return Stager(Nibbles(tuning.nibble_span), count, tuning, memory)


def field_stager(layer: Filter, tuning: UnpackTuning, memory: MemoryPrices) -> Stager | None:
    """None unless bit fields take clearly less than bytes do, or nibbles if those will serve."""
    count = layer.weights.size
    size = count // 2 if Nibbles.can_hold(layer.weights) else count
    most_bytes = min(size - _LEAST_FIELD_SAVING, size * _MOST_FIELD_SHARE)
    if most_bytes <= 0:
        return None
    codebook = Codebook.smallest(layer.weights.reshape(len(layer.weights), -1), most_bytes)
    return Stager(codebook, count, tuning, memory) if codebook else None


@dataclass(frozen=True, eq=False)
class Staging:
    """A layer's weights, packed in the blocks of one kernel."""

    stager: Stager
    packed: PackedBlocks

    @property
    def stage_bytes(self) -> int:
        """The scratch that a block is unpacked into, which must start on a word."""
        return round_up(self.packed.stage_bytes, 4)

    @cached_property
    def constant_bytes(self) -> int:
        palettes = self.packed.palettes
        return self.packed.stream_bytes + (0 if palettes is None else palettes.size)

    @property
    def flash(self) -> int:
        return self.constant_bytes + self.packed.format.code_bytes

    @property
    def storage(self) -> Storage:
        saved = self.stager.weight_count - self.constant_bytes
        return Storage(self.packed.description, saved)

    def cycles(self, passes: float) -> float:
        """What it takes to unpack all the blocks so many times, with the stalls of memory."""
        packed = self.packed
        memory = self.stager.memory
        stalls = memory.read_cycles(packed.stream_bytes, passes, packed.load_bytes)
        return passes * (self._core_cycles + packed.work.lookups * memory.flash_read) + stalls

    def code(self, plain: Code, *, blocks_to_a_start: int = 0, **params: object) -> AssemblyCode:
        """The same code, with the arguments `packed` and any `palettes` in place of `weights`.

        Its template gets the format as `staging`, and these `params` too. A kernel that does not
        always begin with the first block can ask for `starts`: the offsets of evenly spaced blocks.
        """
        packed = self.packed
        stream = packed.stream()
        args: dict[str, int | Array] = {"packed": stream.data}
        layouts = {"packed": f"{plain.layouts['weights']} {packed.format.layout}"}
        if packed.palettes is not None:
            args["palettes"] = packed.palettes
        if blocks_to_a_start:
            args["starts"] = stream.starts[::blocks_to_a_start].astype(np.int32)
        return AssemblyCode(
            plain.template,
            {**plain.params, "staging": packed.format, **params},
            args | _without_weights(plain.args),
            functions=plain.functions if isinstance(plain, AssemblyCode) else (),
            unpacks=packed.format,
            takes=tuple(dict.fromkeys((*plain.takes, "scratch"))),
            far_args=("packed",) if self.stager.tuning.has_far_flash else (),
            stack_slots=plain.stack_slots + _STACK_SLOTS,
            layouts={**plain.layouts, **layouts},
        )

    def mixed(self) -> "Staging":
        """The same nibbles, unpacked to the mixed halfwords that `Nibbles` describes."""
        assert isinstance(self.stager.scheme, Nibbles)
        mixing = replace(self.stager, scheme=replace(self.stager.scheme, mixed=True))
        return mixing.staging(self.packed.blocks)

    @cached_property
    def _core_cycles(self) -> float:
        counts_and_prices = zip(self.packed.work, self.stager.tuning.prices, strict=True)
        return sum(count * price for count, price in counts_and_prices)


def _without_weights(args: Mapping[str, int | Array]) -> dict[str, int | Array]:
    return {name: value for name, value in args.items() if name != "weights"}


class StagedGroups(NamedTuple):
    """A layer's output channels in groups of one size, so that one function serves them all.

    If they do not come out even, the first group ends with channels whose weights are zero. The
    second group starts where the true ones end, and so writes over the results of the others.
    """

    outputs: int
    size: int

    @property
    def total(self) -> int:
        return divide_up(self.outputs, self.size)

    @property
    def unused(self) -> int:
        return -self.outputs % self.size

    def spread(self, by_channel: Array) -> Array:
        """Gives an array that has a row for each channel a row of zeros for each unused one."""
        at = [self.size - self.unused] * self.unused
        return np.insert(by_channel, at, 0, axis=0) if at else by_channel
