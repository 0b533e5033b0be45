"""A board's memories. Each is a region, whose `kind` in a board file chooses its class."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Literal, Self

from tinykiln.targets.sizes import Size
from tinykiln.targets.tables import Positive, Table

_ADDRESS_SPACE_BYTES = 1 << 32


def describe_span(span: range) -> str:
    return f"{span.start:#010x} to {span.stop - 1:#010x}"


def overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def contains(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


class Protected(Table, frozen=True):
    """Flash that must survive programming, such as a bootloader or calibration data."""

    origin: Size
    size: Size
    name: str = "protected range"

    @property
    def span(self) -> range:
        return range(self.origin, self.origin + self.size)

    def __str__(self) -> str:
        return f"the {self.name} ({describe_span(self.span)})"


class Memory(Table, frozen=True, tag_field="kind"):
    """What every kind of region has."""

    size: Size
    origin: Size = Size(0)
    #: Bytes at the end that firmware must leave alone, such as a bootloader's.
    reserved: Size = Size(0)
    name: str = ""

    def __post_init__(self) -> None:
        if self.size <= self.reserved:
            raise ValueError("size must be more than what is reserved")
        if self.span.stop > _ADDRESS_SPACE_BYTES:
            raise ValueError("it ends past the last 32-bit address")

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def span(self) -> range:
        return range(self.origin, self.origin + self.size)

    @property
    def start(self) -> int:
        """The first address that firmware may use."""
        return self.origin

    @property
    def end(self) -> int:
        """The address after the last one that firmware may use."""
        return self.span.stop - self.reserved

    @property
    def usable(self) -> int:
        return self.end - self.start


class Erasable(Memory, frozen=True):
    """A region that is erased by sectors, and then written with an image from its `start` on."""

    #: The sizes of what is erased together, from the origin on. The last one repeats.
    sectors: tuple[Size, ...] = ()
    load_address: Size | None = None
    protected: tuple[Protected, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 in self.sectors:
            raise ValueError("a sector cannot be empty")
        for kept in self.protected:
            if kept.size == 0 or not contains(self.span, kept.span):
                raise ValueError(f"{kept} is not within the flash ({describe_span(self.span)})")
        if self.start not in self.span:
            raise ValueError(f"load_address is not within the flash ({describe_span(self.span)})")
        first = self.sector_at(self.start)
        if first.start != self.start:
            raise ValueError(
                f"load_address is inside the sector {describe_span(first)}, "
                "all of which a write would erase"
            )
        if lost := self.endangered(image_bytes=1):
            raise ValueError(f"a write at {self.start:#010x} would erase {lost[0]}")

    @property
    def start(self) -> int:
        return self.origin if self.load_address is None else self.load_address

    @property
    def end(self) -> int:
        """Firmware stops short of every sector that holds something protected."""
        end = self.span.stop
        for kept in self._kept():
            if kept.origin >= self.start:
                end = min(end, self.sector_at(kept.origin).start)
        return end

    def sector_at(self, address: int) -> range:
        """The sector that holds an address. Where no sectors are given, each byte is one."""
        if not self.sectors:
            return range(address, address + 1)
        start = int(self.origin)
        for size in self.sectors[:-1]:
            if address < start + size:
                return range(start, start + size)
            start += size
        repeated = self.sectors[-1]
        start = address - (address - start) % repeated
        return range(start, start + repeated)

    def erased(self, image_bytes: int) -> range:
        """The addresses that writing an image wipes."""
        return range(self.start, self.sector_at(self.start + image_bytes - 1).stop)

    def endangered(self, image_bytes: int) -> list[Protected]:
        """The protected and reserved ranges that writing an image would wipe."""
        erased = self.erased(image_bytes)
        return [kept for kept in self._kept() if overlap(kept.span, erased)]

    def _kept(self) -> list[Protected]:
        kept = list(self.protected)
        if self.reserved:
            origin = Size(self.span.stop - self.reserved)
            kept.append(Protected(origin, self.reserved, "reserved flash"))
        return kept


class Flash(Erasable, frozen=True, tag="flash"):
    """The flash that firmware is written to and runs from."""

    name: str = "flash"


class ExternalFlash(Erasable, frozen=True, kw_only=True, tag="external_flash"):
    """A serial flash chip, which a controller maps to addresses. It holds only weights."""

    name: str = "external flash"
    #: The fastest clock at which it is read, and how many bits each cycle of that carries.
    clock_hz: Positive
    bits_per_clock: Literal[1, 2, 4, 8, 16] = 4

    def divider(self, core_hz: int) -> int:
        """What the core's clock is divided by, to make one that is not too fast for it."""
        return math.ceil(core_hz / self.clock_hz)

    def cycles_per_byte(self, core_hz: int) -> float:
        return self.divider(core_hz) * 8 / self.bits_per_clock


class Bank(Memory, frozen=True, tag="ram"):
    """A stretch of RAM with no gap in it."""

    name: str = "RAM"


#: Every kind of region that a board file may list.
AnyMemory = Flash | ExternalFlash | Bank


class Ram(Bank, frozen=True):
    """A view of all of a board's RAM. Its addresses are those of the first bank.

    The stack and variables lie in the first bank. The arena, all in one piece, may go to another.
    """

    #: The other banks, fastest first.
    banks: tuple[Bank, ...] = ()

    @classmethod
    def of(cls, banks: Sequence[Bank]) -> Self:
        first = banks[0]
        return cls(first.size, first.origin, first.reserved, first.name, tuple(banks[1:]))

    @property
    def all_banks(self) -> tuple[Bank, ...]:
        return (Bank(self.size, self.origin, self.reserved, self.name), *self.banks)

    @property
    def usable(self) -> int:
        """The bytes of all banks together."""
        return sum(bank.usable for bank in self.all_banks)

    def arena_bank(self, arena_bytes: int, other_bytes: int) -> Bank:
        """The first bank with room for the arena, or else the one with most room."""
        rooms = self._rooms(other_bytes)
        for bank, room in rooms.items():
            if room >= arena_bytes:
                return bank
        return max(rooms, key=lambda bank: rooms[bank])

    def capacity(self, other_bytes: int) -> int:
        """The most RAM that firmware can use, if `other_bytes` of it are not the arena."""
        first = self.all_banks[0]
        if other_bytes > first.usable:
            return first.usable
        return other_bytes + max(self._rooms(other_bytes).values())

    def _rooms(self, other_bytes: int) -> dict[Bank, int]:
        """The bytes that each bank has left for the arena."""
        rooms = {bank: bank.usable for bank in self.all_banks}
        rooms[self.all_banks[0]] -= other_bytes
        return rooms


def check_regions(memories: Sequence[Memory]) -> None:
    """Raises ValueError unless these regions can be those of one board."""
    kinds = [memory.kind for memory in memories]
    if kinds.count("flash") != 1:
        raise ValueError(f"a board has one region of flash, not {kinds.count('flash')}")
    if kinds.count("external_flash") > 1:
        raise ValueError(
            "a board has at most one region of external flash: [external_flash] changes the one "
            "that it inherits"
        )
    if "ram" not in kinds:
        raise ValueError("a board needs a region of RAM")
    for one, other in combinations(memories, 2):
        # An AVR's flash and RAM have address spaces of their own, so only like is compared.
        if one.kind != other.kind:
            continue
        if one.name == other.name:
            raise ValueError(f"two banks have the name {one.name}")
        if overlap(one.span, other.span):
            raise ValueError(f"the banks {one.name} and {other.name} overlap")
