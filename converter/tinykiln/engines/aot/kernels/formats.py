"""The formats in which weights take fewer than eight bits each. None of them loses anything.

A kernel unpacks its weights one *block* at a time, and a format knows nothing of what the kernel
then does with those bytes. A block has one or more *lanes*, each of which has weights of a single
output channel.

- `Nibbles` holds weights from -8 to 7, and is unpacked a word or a vector at a time.
- `BitFields` is unpacked a weight at a time. It leaves out zeros, or holds indices into a
  *palette* of the values that occur, or both. A `Codebook` is its choice for one layer.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from tinykiln.arithmetic import Int8Array, Ints, divide_up
from tinykiln.model.graph import Array

#: A palette of more values than this would save too little.
_LARGEST_PALETTE = 64
#: An AVR indexes the palettes with an int.
_MOST_PALETTE_BYTES = 2**15 - 1
#: Leaving out zeros cannot pay unless they are this share of the weights.
_LEAST_ZERO_SHARE = 0.25
#: A few channels are enough to show that a layer's weights take too many values.
_SAMPLED_CHANNELS = 8
#: The search for a lane's palette starts this far before the last one that was found.
_PALETTES_LOOKED_BACK = 8


@dataclass(frozen=True, eq=False)
class Blocks:
    """A layer's weights, cut up as a kernel unpacks them."""

    #: Each block has a row for each of its lanes.
    arrays: Sequence[Int8Array]
    #: The lanes of an unpacked block take turns, with this many bytes in each turn. With None, each
    #: lane follows the one before it.
    run: int | None = None

    @cached_property
    def sizes(self) -> Ints:
        return np.array([block.size for block in self.arrays], np.int64)

    @cached_property
    def values(self) -> Int8Array:
        """All the weights, by block and then by lane."""
        return np.concatenate(self.arrays, axis=None)

    @cached_property
    def lane_sizes(self) -> Ints:
        lanes, lengths = np.array([block.shape for block in self.arrays], np.int64).T
        return np.repeat(lengths, lanes)

    def merged(self) -> "Blocks":
        """The same blocks, each as one lane that has its bytes in their unpacked order."""
        arrays = self.arrays
        if self.run:
            arrays = [each.reshape(len(each), -1, self.run).swapaxes(0, 1) for each in arrays]
        return Blocks([each.reshape(1, -1) for each in arrays])


class PackedStream(NamedTuple):
    """Packed blocks, end to end, and the offset of each."""

    data: Array
    starts: Ints


class UnpackWork(NamedTuple):
    """What it takes to unpack some blocks. The same fields also hold the price of each count."""

    blocks: float
    nibbles: float = 0
    lanes: float = 0
    #: Fields that count zeros, fields that give a weight, and bytes that give several at once.
    gaps: float = 0
    values: float = 0
    bytes_of_values: float = 0
    lookups: float = 0
    #: Those of the above that are in a block of several lanes, and in one whose lanes take turns in
    #: runs. Their places take longer to work out.
    in_lanes: float = 0
    in_runs: float = 0
    #: Blocks that are set to zero first, and their bytes.
    clearings: float = 0
    cleared: float = 0


@dataclass(frozen=True)
class Nibbles:
    """Each weight plus 8, in four bits."""

    #: The low halves of this many bytes are consecutive weights, and their high halves the next.
    span: int
    #: Whether each two weights are unpacked to the int16 `256 * second + first`, and not to bytes.
    mixed: bool = False

    template: ClassVar = "library/unpack_nibbles.j2"
    description: ClassVar = "4 bits"
    code_bytes: ClassVar = 60
    has_palettes: ClassVar = False
    takes_lanes: ClassVar = False

    @staticmethod
    def can_hold(weights: Int8Array) -> bool:
        return bool(weights.min() >= -8 and weights.max() <= 7)

    @property
    def name(self) -> str:
        return "unpack_mixed_nibbles" if self.mixed else "unpack_nibbles"

    @property
    def layout(self) -> str:
        return (
            f"Each weight plus 8 is a nibble. The low nibbles of {self.span} bytes come before "
            "their high ones."
        )

    @property
    def unit(self) -> int:
        """A block is padded to a multiple of this many weights."""
        return 2 * self.span

    def pack(self, blocks: Blocks) -> "PackedNibbles":
        return PackedNibbles(self, blocks)


@dataclass(frozen=True, eq=False)
class PackedNibbles:
    format: Nibbles
    blocks: Blocks

    palettes: ClassVar = None

    @property
    def description(self) -> str:
        return self.format.description

    @property
    def load_bytes(self) -> int:
        return self.format.span

    @cached_property
    def stream_bytes(self) -> int:
        return int(self._padded_sizes.sum()) // 2

    @property
    def work(self) -> UnpackWork:
        return UnpackWork(len(self.blocks.arrays), nibbles=2 * self.stream_bytes)

    @property
    def stage_bytes(self) -> int:
        """The most that unpacking one block writes."""
        return int(self._padded_sizes.max())

    def stream(self) -> PackedStream:
        sizes = self.blocks.sizes
        padding = self._padded_sizes - sizes
        weights = np.insert(self.blocks.merged().values, np.repeat(np.cumsum(sizes), padding), 0)
        low, high = (weights + 8).view(np.uint8).reshape(-1, 2, self.format.span).swapaxes(0, 1)
        return PackedStream((low | high << 4).ravel(), _starts(self._padded_sizes) // 2)

    @cached_property
    def _padded_sizes(self) -> Ints:
        return self.blocks.sizes + -self.blocks.sizes % self.format.unit


@dataclass(frozen=True)
class BitFields:
    """Fields of a few bits, from the top of each byte down. A block starts a new byte.

    A lane starts with the number of its palette, if there are several. Each weight is then a
    value. If zeros are left out, a gap comes before each value, and counts the zeros ahead of it.
    The largest gap has no value after it, so that longer runs of zeros can be counted too.
    """

    #: With 0, zeros are stored like any other weight.
    gap_bits: int
    #: With 8, a value is the weight itself. With fewer, it is an index into a palette.
    value_bits: int
    palette_bits: int
    #: As in `Blocks`.
    run: int | None

    template: ClassVar = "library/unpack_fields.j2"
    code_bytes: ClassVar = 160

    @property
    def name(self) -> str:
        numbers = (self.gap_bits, self.value_bits, self.palette_bits, self.run or 0)
        return "unpack_fields_" + "_".join(map(str, numbers))

    @property
    def has_palettes(self) -> bool:
        return self.value_bits < 8

    @property
    def takes_lanes(self) -> bool:
        """Whether the function that unpacks a block must be told how many lanes it has."""
        return self.palette_bits > 0

    @property
    def palette_size(self) -> int:
        return 1 << self.value_bits

    @property
    def byte_shifts(self) -> range:
        """Where each value is in eight bits, if those hold several and nothing else."""
        if self.gap_bits or self.value_bits not in (1, 2, 4):
            return range(0)
        return range(8 - self.value_bits, -1, -self.value_bits)

    @property
    def largest_gap(self) -> int:
        return (1 << self.gap_bits) - 1

    @property
    def layout(self) -> str:
        value = f"a {self.value_bits}-bit index into a palette" if self.has_palettes else "its byte"
        sentences = ["Fields go from the top bit down, and each block starts a byte."]
        if self.palette_bits:
            sentences.append(
                f"A lane starts with its palette's number, in {self.palette_bits} bits."
            )
        if self.gap_bits:
            sentences.append(
                f"Each weight but zero is a {self.gap_bits}-bit count of the zeros before it, and "
                f"{value}. A count of {self.largest_gap} has no weight after it."
            )
        else:
            sentences.append(f"Each weight is {value}.")
        return " ".join(sentences)


@dataclass(frozen=True)
class Codebook:
    """How a layer's weights become `BitFields`, however they are cut into blocks."""

    skips_zeros: bool
    value_bits: int = 8
    #: Each palette is a set of bytes, with bit n standing for the byte n. Clustered weights that
    #: were quantized channel by channel need several.
    palettes: tuple[int, ...] = ()

    @classmethod
    def smallest(cls, channels: Int8Array, most_bytes: float) -> Self | None:
        """The best for weights that have a row for each channel, if it takes at most so much."""
        zero_share = 1 - np.count_nonzero(channels) / channels.size
        has_few_values = _may_have_few_values(channels)
        if zero_share < _LEAST_ZERO_SHARE and not has_few_values:
            return None
        blocks = Blocks([channels])
        candidates = []
        for skips_zeros in (False, True) if zero_share >= _LEAST_ZERO_SHARE else (False,):
            if skips_zeros:
                candidates.append(cls(skips_zeros))
            if has_few_values:
                candidates += cls._with_palettes(blocks, skips_zeros, most_bytes)
        sizes = {each: each.pack(blocks).total_bytes for each in candidates}
        best = min(sizes, key=sizes.__getitem__, default=None)
        return best if best and sizes[best] <= most_bytes else None

    @classmethod
    def _with_palettes(cls, blocks: Blocks, skips_zeros: bool, most_bytes: float) -> list[Self]:
        """From the narrowest indices that any palettes allow, to those that need only one."""
        sets = _value_sets(blocks, skips_zeros)
        found = []
        for bits in range(_index_bits(sets), _LARGEST_PALETTE.bit_length()):
            if cover := _cover(sets, (), bits, most_bytes):
                found.append(cls(skips_zeros, bits, cover.palettes))
                if len(cover.palettes) == 1:
                    break
        return found

    def pack(self, blocks: Blocks) -> "PackedFields":
        """Zeros that a kernel has added as padding may call for more palettes, or wider ones."""
        if self.palettes:
            sets = _value_sets(blocks, self.skips_zeros)
            bits = max(self.value_bits, _index_bits(sets))
            cover = _cover(sets, self.palettes, bits, _MOST_PALETTE_BYTES) if bits < 8 else None
            if cover:
                book = replace(self, value_bits=bits, palettes=cover.palettes)
                if len(cover.palettes) > 1:
                    return PackedFields(book, blocks, cover.choices)
                return PackedFields(book, blocks.merged())
        return PackedFields(Codebook(self.skips_zeros), blocks.merged())


@dataclass(frozen=True, eq=False)
class PackedFields:
    codebook: Codebook
    blocks: Blocks
    #: The number of each lane's palette, if there are several.
    choices: Sequence[int] = ()

    load_bytes: ClassVar = 1

    @cached_property
    def format(self) -> BitFields:
        gap_bits = 0
        if self.codebook.skips_zeros:
            gap_bits = min(range(1, 9), key=lambda bits: bits * self._gap_fields(bits))
        palette_bits = max(len(self.codebook.palettes) - 1, 0).bit_length()
        return BitFields(gap_bits, self.codebook.value_bits, palette_bits, self.blocks.run)

    @property
    def description(self) -> str:
        if not self.codebook.palettes:
            return "sparse" if self.codebook.skips_zeros else "8 bits"
        indices = f"{self.codebook.value_bits}-bit indices"
        return f"sparse, {indices}" if self.codebook.skips_zeros else indices

    @cached_property
    def palettes(self) -> Int8Array | None:
        """A row for each palette."""
        if not self.codebook.palettes:
            return None
        table = np.zeros((len(self.codebook.palettes), self.format.palette_size), np.uint8)
        for row, palette in zip(table, self.codebook.palettes, strict=True):
            members = _members(palette)
            row[: len(members)] = members
        return table.view(np.int8)

    @cached_property
    def work(self) -> UnpackWork:
        skips_zeros = self.codebook.skips_zeros
        weights = self.blocks.values
        values = int(np.count_nonzero(weights)) if skips_zeros else weights.size
        in_byte = len(self.format.byte_shifts)
        whole_bytes = int((self.blocks.lane_sizes // in_byte).sum()) if in_byte else 0
        single_values = values - in_byte * whole_bytes
        return UnpackWork(
            blocks=len(self.blocks.arrays),
            lanes=len(self.choices),
            gaps=self._gap_fields(self.format.gap_bits) if skips_zeros else 0,
            values=single_values,
            bytes_of_values=whole_bytes,
            lookups=values if self.codebook.palettes else 0,
            in_lanes=single_values + whole_bytes if self.choices else 0,
            in_runs=single_values + whole_bytes if (self.blocks.run or 1) > 1 else 0,
            clearings=len(self.blocks.arrays) if skips_zeros else 0,
            cleared=weights.size if skips_zeros else 0,
        )

    @cached_property
    def stream_bytes(self) -> int:
        """An estimate, which takes each block to leave half a byte unused."""
        work = self.work
        fields = self.format
        bits = work.lanes * fields.palette_bits + work.gaps * fields.gap_bits
        bits += work.values * fields.value_bits
        return round(bits / 8 + work.bytes_of_values + work.blocks / 2)

    @property
    def total_bytes(self) -> int:
        return self.stream_bytes + len(self.codebook.palettes) * self.format.palette_size

    @property
    def stage_bytes(self) -> int:
        return int(self.blocks.sizes.max())

    def stream(self) -> PackedStream:
        fields = self.format
        lane_starts = _starts(self.blocks.lane_sizes)
        stored = self._zero_runs.ends if fields.gap_bits else np.arange(self.blocks.values.size)
        # Where several fields belong to one weight, they come in the order of this list.
        kinds = []
        if fields.palette_bits:
            kinds.append(_Fields(lane_starts, np.array(self.choices), fields.palette_bits))
        if fields.gap_bits:
            _, lengths, trailing = self._zero_runs
            largest = fields.largest_gap
            lane_ends = lane_starts + self.blocks.lane_sizes - 1
            kinds += [
                _Fields(np.repeat(stored, lengths // largest), largest, fields.gap_bits),
                _Fields(np.repeat(lane_ends, -(-trailing // largest)), largest, fields.gap_bits),
                _Fields(stored, lengths % largest, fields.gap_bits),
            ]
        kinds.append(_Fields(stored, self._indices(stored), fields.value_bits))
        return _bit_stream(kinds, self.blocks.sizes)

    def _indices(self, positions: Ints) -> Array:
        """What stands for each of these weights."""
        weights = self.blocks.values.view(np.uint8)[positions]
        if not self.codebook.palettes:
            return weights
        index_of = np.zeros((len(self.codebook.palettes), 256), np.uint8)
        for row, palette in zip(index_of, self.codebook.palettes, strict=True):
            row[_members(palette)] = np.arange(palette.bit_count())
        if not self.choices:
            return np.asarray(index_of[0, weights])
        palette_of_weight = np.repeat(self.choices, self.blocks.lane_sizes)
        return np.asarray(index_of[palette_of_weight[positions], weights])

    @cached_property
    def _zero_runs(self) -> "_ZeroRuns":
        return _ZeroRuns.of(self.blocks)

    @cached_property
    def _run_counts(self) -> Ints:
        """How many weights have each number of zeros ahead of them."""
        return np.bincount(self._zero_runs.lengths)

    def _gap_fields(self, bits: int) -> int:
        largest = (1 << bits) - 1
        counts = self._run_counts
        ahead = counts * (np.arange(len(counts)) // largest + 1)
        return int(ahead.sum() + (-(-self._zero_runs.trailing // largest)).sum())


class _ZeroRuns(NamedTuple):
    #: Where the weights that are not zero are, and how many zeros of its lane come before each.
    ends: Ints
    lengths: Ints
    #: The zeros at the end of each lane.
    trailing: Ints

    @classmethod
    def of(cls, blocks: Blocks) -> Self:
        lane_ends = np.cumsum(blocks.lane_sizes)
        # A mark after each lane ends its last run of zeros.
        stops = np.flatnonzero(np.insert(blocks.values != 0, lane_ends, True))
        lengths = np.diff(stops, prepend=-1) - 1
        marks = np.searchsorted(stops, lane_ends + np.arange(len(lane_ends)))
        return cls(np.flatnonzero(blocks.values), np.delete(lengths, marks), lengths[marks])


class _Fields(NamedTuple):
    """Fields of one width, with the position of the weight that each belongs to."""

    positions: Ints
    values: Array | int
    bits: int


def _bit_stream(kinds: Sequence[_Fields], block_sizes: Ints) -> PackedStream:
    block_ends = np.cumsum(block_sizes)
    block_bits = np.zeros(len(block_sizes), np.int64)
    for kind in kinds:
        block_bits += kind.bits * np.diff(np.searchsorted(kind.positions, block_ends), prepend=0)
    padding = -block_bits % 8
    kinds = [*kinds, _Fields(np.repeat(block_ends - 1, padding), 0, 1)]

    order = np.argsort(np.concatenate([kind.positions for kind in kinds]), kind="stable")
    counts = [len(kind.positions) for kind in kinds]
    widths = np.repeat(np.array([kind.bits for kind in kinds], np.uint8), counts)[order]
    parts = [np.broadcast_to(kind.values, kind.positions.shape) for kind in kinds]
    values = np.concatenate(parts, dtype=">u2", casting="unsafe")[order]
    bits = np.unpackbits(values.view(np.uint8)).reshape(-1, 16)
    used = bits[np.arange(16, 0, -1, dtype=np.uint8) <= widths[:, None]]
    return PackedStream(np.packbits(used), _starts(block_bits + padding) // 8)


def _starts(sizes: Ints) -> Ints:
    return np.cumsum(sizes) - sizes


def _may_have_few_values(channels: Int8Array) -> bool:
    """A quick test that nearly every layer fails, unless it was clustered or has few bits."""
    sample = channels[:: divide_up(len(channels), _SAMPLED_CHANNELS)].view(np.uint8)
    counts = np.array([np.count_nonzero(np.bincount(channel)) for channel in sample])
    if counts.max() > _LARGEST_PALETTE:
        return False
    # A short channel has few values just because it has few weights.
    if counts.mean() <= channels.shape[1] / 2:
        return True
    values = np.count_nonzero(np.bincount(channels.view(np.uint8).ravel()))
    return bool(values <= _LARGEST_PALETTE)


def _value_sets(blocks: Blocks, skips_zeros: bool) -> list[int]:
    """The bytes that occur in each lane, in the form of a palette."""
    lanes = len(blocks.lane_sizes)
    occurs = np.zeros((lanes, 256), np.bool_)
    occurs[np.repeat(np.arange(lanes), blocks.lane_sizes), blocks.values.view(np.uint8)] = True
    if skips_zeros:
        occurs[:, 0] = False
    rows = np.packbits(occurs, axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


def _members(palette: int) -> list[int]:
    return [byte for byte in range(256) if palette >> byte & 1]


def _index_bits(sets: Iterable[int]) -> int:
    """The bits of an index into the largest of these sets."""
    largest = max(each.bit_count() for each in sets)
    return max(largest - 1, 1).bit_length()


class _Cover(NamedTuple):
    palettes: tuple[int, ...]
    #: For each set of values, the number of a palette that has them all.
    choices: list[int]


def _cover(
    sets: Iterable[int], known: Sequence[int], bits: int, most_bytes: float
) -> _Cover | None:
    """Puts each set in the palette that it adds least to, or else in a new one.

    Returns None if the palettes would take more than `most_bytes`.
    """
    capacity = 1 << bits
    palettes = list(known)
    choices = []
    choice = 0
    for values in sets:
        # Neighbouring lanes tend to have neighbouring palettes.
        start = max(choice - _PALETTES_LOOKED_BACK, 0)
        choice = len(palettes)
        least_added = capacity + 1
        for number in itertools.chain(range(start, len(palettes)), range(start)):
            added = (values & ~palettes[number]).bit_count()
            if added < least_added and palettes[number].bit_count() + added <= capacity:
                choice = number
                least_added = added
                if added == 0:
                    break
        if choice == len(palettes):
            palettes.append(0)
            if len(palettes) * capacity > min(most_bytes, _MOST_PALETTE_BYTES):
                return None
        palettes[choice] |= values
        choices.append(choice)
    return _Cover(tuple(palettes), choices)


WeightFormat = Nibbles | BitFields
#: A layer's blocks in one of the formats.
PackedBlocks = PackedNibbles | PackedFields
