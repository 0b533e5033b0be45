"""The assembly function that takes one pixel's inputs to its output channels."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from tinykiln.arithmetic import divide_up
from tinykiln.engines.aot.backends.avr.assembly import SAVE_CYCLES, CountedLoop
from tinykiln.engines.aot.backends.portable.naming import function_name
from tinykiln.engines.aot.backends.portable.tiles import Clamp
from tinykiln.model.graph import Array

#: The lowest register of each channel's accumulator. The first is where the scaling wants its sum.
_ACCUMULATORS = (22, 12, 8, 4)
#: Where the loop over groups counts, and the pair that points at the results.
_GROUP_COUNTER = 16
_Y = (28, 29)
#: Where a byte of two nibbles is kept, and the cycles and words that taking them apart adds.
_NIBBLES_REGISTER = 2
_NIBBLE_PAIR_CYCLES = 4
_NIBBLE_PAIR_WORDS = 6
#: A channel's bias and scale in the stream.
_CHANNEL_BYTES = 9
#: The words of the epilogue of one channel, and those of a function's start and end.
_EPILOGUE_WORDS = 14
_FRAME_WORDS = 5
#: The cycles of a function's start and end, without the registers that it saves.
_FRAME_CYCLES = 13


class ChannelGroups(NamedTuple):
    """A loop over groups of channels. The channels of a group share each load of an input."""

    loop: CountedLoop
    #: The registers of each channel's accumulator, from the lowest byte up.
    accumulators: tuple[tuple[int, ...], ...]
    #: The loop over the inputs, and how many of them a pass takes.
    input_loop: CountedLoop
    unrolled: int
    #: The first pass leaves out this many, so that the passes take all the inputs and no more.
    skipped: int
    #: What then moves the pointer to the first input of the next group.
    rewind: int

    @property
    def size(self) -> int:
        return len(self.accumulators)

    @property
    def registers(self) -> list[int]:
        return [register for accumulator in self.accumulators for register in accumulator]


@dataclass(frozen=True)
class Dot:
    """Multiplies `length` inputs by the weights of each of `channels` channels."""

    length: int
    channels: int
    #: How many channels share each load of an input.
    group: int
    #: How many bytes apart the inputs are.
    step: int = 1
    #: Whether each channel's inputs start one byte after the last one's, as in a depthwise layer.
    slides: bool = False
    #: With a clamp, it has 24-bit accumulators and its own epilogue, and stores int8 results.
    #: Without, it adds to 32-bit accumulators in memory, and leaves the epilogue to C.
    clamp: Clamp | None = None
    #: Whether each byte of the stream has the weights of two channels. The name shows this.
    nibbles: bool = field(default=False, repr=False)

    template: ClassVar = "library/avr_dot.j2"
    parameters: ClassVar = ("void *", "const int8_t *", "flash_address")

    @property
    def name(self) -> str:
        return function_name("nibble_dot" if self.nibbles else "dot", self)

    @property
    def accumulator_bytes(self) -> int:
        return 3 if self.clamp else 4

    @property
    def groups(self) -> list[ChannelGroups]:
        """The whole groups, and then a smaller one for the channels that remain."""
        whole, rest = divmod(self.channels, self.group)
        groups = []
        if whole:
            groups.append(self._groups_of(self.group, whole))
        if rest:
            groups.append(self._groups_of(rest, 1))
        return groups

    @property
    def saved(self) -> list[int]:
        """The registers that it changes and that C expects to be kept."""
        widest = self.groups[0]
        saved = widest.registers[self.accumulator_bytes :]
        if widest.loop.times > 1:
            saved.append(_GROUP_COUNTER)
        if widest.loop.counts_in_two_bytes:
            saved.append(_GROUP_COUNTER + 1)
        if self.nibbles:
            saved.append(_NIBBLES_REGISTER)
        return [*saved, *_Y]

    @property
    def stream_bytes(self) -> int:
        """What one call reads."""
        weights = self.length * self.bytes_for_input(self.channels)
        return weights + (_CHANNEL_BYTES * self.channels if self.clamp else 0)

    def bytes_for_input(self, channels: int) -> int:
        """The bytes of so many channels' weights for one input."""
        return divide_up(channels, 2) if self.nibbles else channels

    @property
    def layout(self) -> str:
        start = f"By group of {self.group} output channels: "
        if self.nibbles:
            start = f"Each weight plus 8 is a nibble, the low one first. {start}"
        if self.clamp is None:
            return start + "the weights, by input and then by channel."
        return start + (
            "a 24-bit bias for each; the weights, by input and then by channel; "
            "and a 6-byte scale for each."
        )

    @property
    def cycles(self) -> int:
        """What one call takes, without the epilogue."""
        # A product is LPM, MULS, SBC and an add for each byte of the accumulator.
        product = 6 + self.accumulator_bytes
        load = 2 if self.step == 1 else 4
        # An accumulator is read from flash, or else it is read from RAM and written back.
        start = (3 if self.clamp else 4) * self.accumulator_bytes
        cycles = _FRAME_CYCLES + SAVE_CYCLES * len(self.saved)
        for groups in self.groups:
            each = self.length * (load + groups.size * product) + groups.size * start
            each += self.length * self._nibble_pairs(groups.size) * _NIBBLE_PAIR_CYCLES
            each += groups.input_loop.cycles + (2 if groups.rewind else 0)
            cycles += groups.loop.times * each + groups.loop.cycles
        return cycles

    @property
    def code_bytes(self) -> int:
        epilogue = _EPILOGUE_WORDS if self.clamp else self.accumulator_bytes
        words = _FRAME_WORDS + 2 * len(self.saved)
        for groups in self.groups:
            words += groups.unrolled * self._input_words(groups.size)
            words += groups.size * (self.accumulator_bytes + epilogue)
            words += 4 * sum(loop.times > 1 for loop in (groups.loop, groups.input_loop))
        return 2 * words

    def pack(self, weights: Array, biases: Array, scales: Array) -> Array:
        """The stream of one call, as `layout` says. Each array has a row of bytes for a channel."""
        parts = []
        for first in range(0, self.channels, self.group):
            group = slice(first, first + self.group)
            parts += [biases[group], self._stored(weights[group].T), scales[group]]
        return np.concatenate(parts, axis=None)

    def _stored(self, weights: Array) -> Array:
        """The bytes for weights that have a row for each input."""
        if not self.nibbles:
            return weights.astype(np.uint8)
        nibbles = np.pad(weights + 8, [(0, 0), (0, weights.shape[1] % 2)]).astype(np.uint8)
        return nibbles[:, ::2] | nibbles[:, 1::2] << 4

    def _nibble_pairs(self, size: int) -> int:
        return self.bytes_for_input(size) if self.nibbles else 0

    def _input_words(self, size: int) -> int:
        """The words that load one input and multiply it for `size` channels."""
        load = 1 if self.step == 1 else 3
        unpacking = self._nibble_pairs(size) * _NIBBLE_PAIR_WORDS
        return load + size * (3 + self.accumulator_bytes) + unpacking

    def _groups_of(self, size: int, times: int) -> ChannelGroups:
        def input_loop(unrolled: int) -> CountedLoop:
            return CountedLoop(divide_up(self.length, unrolled), unrolled * self._input_words(size))

        # The loop is unrolled as far as its branch can reach.
        unrolled = min(self.length, 3 if self.length % 3 == 0 else 4)
        while not input_loop(unrolled).is_near:
            unrolled -= 1
        rewind = 0
        if self.channels > size:
            rewind = (1 if self.slides else 0) - self.length * self.step
        return ChannelGroups(
            loop=CountedLoop(times),
            accumulators=tuple(
                tuple(range(low, low + self.accumulator_bytes)) for low in _ACCUMULATORS[:size]
            ),
            input_loop=input_loop(unrolled),
            unrolled=unrolled,
            skipped=input_loop(unrolled).times * unrolled - self.length,
            rewind=rewind,
        )
