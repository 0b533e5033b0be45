"""The `[flash]` and `[ram]` tables of a board file."""

from collections.abc import Iterator
from itertools import combinations

from tinykiln.targets.tables import Table

_ADDRESSES = 1 << 32


class Size(int):
    """A number of bytes or an address, which a file may also give as text such as `320 KiB`."""


def describe_span(span: range) -> str:
    return f"{span.start:#010x} to {span.stop - 1:#010x}"


def _overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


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


class Memory(Table, frozen=True):
    size: Size
    origin: Size = Size(0)
    #: Bytes at the end that are not ours, such as a bootloader's.
    reserved: Size = Size(0)

    def __post_init__(self) -> None:
        if self.size <= self.reserved:
            raise ValueError("size must be more than what is reserved")
        if self.span.stop > _ADDRESSES:
            raise ValueError("it ends past the last 32-bit address")

    @property
    def span(self) -> range:
        return range(self.origin, self.origin + self.size)

    @property
    def start(self) -> int:
        """The first address that is ours."""
        return self.origin

    @property
    def end(self) -> int:
        """The first address after that which is not."""
        return self.span.stop - self.reserved

    @property
    def usable(self) -> int:
        return self.end - self.start


class Flash(Memory, frozen=True):
    #: The sizes of what is erased together, from the origin on. The last one repeats.
    sectors: tuple[Size, ...] = ()
    load_address: Size | None = None
    protected: tuple[Protected, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 in self.sectors:
            raise ValueError("a sector cannot be empty")
        for kept in self.protected:
            if not kept.size or kept.origin not in self.span or kept.span[-1] not in self.span:
                raise ValueError(f"{kept} is not within the flash ({describe_span(self.span)})")
        if self.start not in self.span:
            raise ValueError(f"load_address is not within the flash ({describe_span(self.span)})")
        first = self.sector_at(self.start)
        if first.start != self.start:
            raise ValueError(
                f"load_address is inside the sector {describe_span(first)}, "
                "all of which a write would erase"
            )
        for kept in self.endangered(1):
            raise ValueError(f"a write at {self.start:#010x} would erase {kept}")

    @property
    def start(self) -> int:
        return self.origin if self.load_address is None else self.load_address

    @property
    def end(self) -> int:
        """Firmware stops short of every sector that holds something protected."""
        ahead = (kept.origin for kept in self._kept() if kept.origin >= self.start)
        return min((self.sector_at(origin).start for origin in ahead), default=self.span.stop)

    def sector_at(self, address: int) -> range:
        start = int(self.origin)
        *firsts, repeated = self.sectors or (1,)
        for size in firsts:
            if address < start + size:
                return range(start, start + size)
            start += size
        start = address - (address - start) % repeated
        return range(start, start + repeated)

    def erased(self, image_bytes: int) -> range:
        """The addresses that writing an image wipes."""
        return range(self.start, self.sector_at(self.start + image_bytes - 1).stop)

    def endangered(self, image_bytes: int) -> list[Protected]:
        return [kept for kept in self._kept() if _overlap(kept.span, self.erased(image_bytes))]

    def _kept(self) -> Iterator[Protected]:
        yield from self.protected
        if self.reserved:
            yield Protected(Size(self.span.stop - self.reserved), self.reserved, "reserved flash")


class Bank(Memory, frozen=True):
    name: str = "RAM"


class Ram(Bank, frozen=True):
    """The bank of the stack and variables. The arena, all in one piece, may go to another."""

    #: The other banks, fastest first.
    banks: tuple[Bank, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for one, other in combinations(self.all_banks, 2):
            if one.name == other.name:
                raise ValueError(f"two banks have the name {one.name}")
            if _overlap(one.span, other.span):
                raise ValueError(f"the banks {one.name} and {other.name} overlap")

    @property
    def all_banks(self) -> tuple[Bank, ...]:
        return (Bank(self.size, self.origin, self.reserved, self.name), *self.banks)

    @property
    def usable(self) -> int:
        """In all banks together."""
        return sum(bank.usable for bank in self.all_banks)

    def arena_bank(self, arena_bytes: int, other_bytes: int) -> Bank:
        """The first bank with room for the arena, or else the one with most room."""
        rooms = self._rooms(other_bytes)
        return max(rooms, key=lambda bank: min(rooms[bank], arena_bytes))

    def capacity(self, other_bytes: int) -> int:
        """The most RAM that firmware can use, if `other_bytes` of it are not the arena."""
        first, *others = self._rooms(other_bytes).values()
        return other_bytes + (first if first < 0 else max([first, *others]))

    def _rooms(self, other_bytes: int) -> dict[Bank, int]:
        first, *others = self.all_banks
        return {first: first.usable - other_bytes} | {bank: bank.usable for bank in others}
