"""The kinds of value that options take, and how each is read from a flag and from TOML."""

import os
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar, get_args

_CYCLES = re.compile(
    r"""(?P<number> \d{1,3} (?:[,_]\d{3}){1,5}                 # 2,500,000
                  | \d{1,18} (?:\.\d{1,9})? (?:e\+?\d\d?)? )   # 2.5 or 2.5e6
        \s* (?P<prefix> [kmg]?)""",
    re.VERBOSE,
)
_QUANTITY = re.compile(r"(?P<number>\d{1,9}(?:\.\d{1,9})?)\s*(?P<unit>[a-z]*)")
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_CONTROL_CODES = re.compile(r"[\x00-\x1f]")
#: Commas, spaces, the letter x and the multiplication sign all separate the numbers of a list.
_SEPARATORS = re.compile(r"[x\u00d7,\s]+")


class ValueKind:
    """Reads one kind of value. Its methods raise `ValueError` for one that cannot be read."""

    #: The types that the value may have in TOML.
    toml_type: ClassVar[Any] = str
    #: Whether the flag may be given several times, with every value counting.
    repeats: ClassVar[bool] = False

    def __init__(self, metavar: str, example: str = "") -> None:
        #: What stands for the value in `--help`.
        self.metavar = metavar
        #: A valid value, to show after one that could not be read.
        self.example = example

    @property
    def advice(self) -> str:
        """The sentence that follows a value which could not be read."""
        return f"Write it like {self.example}." if self.example else ""

    def parse(self, text: str) -> object:
        return text

    def from_flags(self, texts: Sequence[str]) -> object:
        """Reads the text that followed each use of the flag. The last one wins."""
        return self.parse(texts[-1])

    def from_toml(self, value: Any, folder: Path) -> object:
        """Reads a value of `toml_type`, from a file that is in `folder`."""
        return self.parse(str(value).strip())


class Text(ValueKind):
    """Text that is passed on as it is."""

    toml_type = str | int


class SizeText(ValueKind):
    """Bytes, or text such as `64KiB` or `80%`. It stays text until the board is known."""

    toml_type = str | int

    def __init__(self) -> None:
        super().__init__("SIZE")


class Switch(ValueKind):
    """A flag that takes no value."""

    toml_type = bool

    def __init__(self) -> None:
        super().__init__("")

    def from_toml(self, value: bool, folder: Path) -> bool:
        return value


class OneOf(ValueKind):
    """One of the words or numbers of a `Literal` type, in either case."""

    toml_type = str | int

    def __init__(self, literal: object) -> None:
        self._choices = {str(choice): choice for choice in get_args(literal)}
        self.words = tuple(self._choices)
        super().__init__("|".join(self.words))

    @property
    def advice(self) -> str:
        *others, last = self.words
        return f"Use {', '.join(others)} or {last}."

    def parse(self, text: str) -> object:
        if text.lower() not in self.words:
            raise ValueError(text)
        return self._choices[text.lower()]


class Integer(ValueKind):
    toml_type = int | str

    def __init__(self, metavar: str = "N", example: str = "10") -> None:
        super().__init__(metavar, example)

    def parse(self, text: str) -> int:
        return int(text)


class Number(ValueKind):
    toml_type = float | str

    def parse(self, text: str) -> float:
        return float(text)


class Quantity(ValueKind):
    """A number that may be followed by a unit. `units` has the worth of each, in lower case."""

    toml_type = float | str

    def __init__(
        self, metavar: str, example: str, units: Mapping[str, int], *, whole: bool = False
    ) -> None:
        super().__init__(metavar, example)
        self._units = {"": 1, **units}
        self._whole = whole

    def parse(self, text: str) -> float:
        match = _QUANTITY.fullmatch(text.strip().lower())
        if match is None or match["unit"] not in self._units:
            raise ValueError(text)
        value = Fraction(match["number"]) * self._units[match["unit"]]
        if value.denominator == 1:
            return int(value)
        if self._whole:
            raise ValueError(text)
        return float(value)


class Cycles(ValueKind):
    """A whole number, which may have separators, an exponent or a prefix such as M."""

    toml_type = str | int | float

    def __init__(self) -> None:
        super().__init__("N", "2500000 or 2.5M")

    def parse(self, text: str) -> int:
        match = _CYCLES.fullmatch(text.strip().lower())
        if match is None:
            raise ValueError(text)
        digits = re.sub("[,_]", "", match["number"])
        cycles = Fraction(digits) * _PREFIXES[match["prefix"]]
        if cycles.denominator != 1:
            raise ValueError(text)
        return int(cycles)


class FilePath(ValueKind):
    """The path of a file or a folder. In TOML it is relative to the file that holds it."""

    def parse(self, text: str) -> Path:
        return Path(text)

    def from_toml(self, value: str, folder: Path) -> Path:
        return _beside(folder, value)


class Words(ValueKind):
    """Names that are separated by commas, or given one by one."""

    toml_type = str | list[str]
    repeats = True

    def split(self, text: str) -> list[str]:
        return [word.strip() for word in text.split(",") if word.strip()]

    def from_flags(self, texts: Sequence[str]) -> tuple[str, ...]:
        return tuple(word for text in texts for word in self.split(text))

    def from_toml(self, value: str | list[str], folder: Path) -> tuple[str, ...]:
        return self.from_flags([value] if isinstance(value, str) else value)


class BoardList(Words):
    """The names of built-in boards, and the paths of board files."""

    def split(self, text: str) -> list[str]:
        # A comma in the path of a board file separates nothing.
        if os.path.isfile(text):  # noqa: PTH113 (never raises)
            return [text]
        return super().split(text)

    def from_toml(self, value: str | list[str], folder: Path) -> tuple[str, ...]:
        names = [value] if isinstance(value, str) else value
        if not names:
            raise ValueError(value)
        boards = []
        for name in map(str.strip, names):
            is_file = name.lower().endswith(".toml")
            boards.append(str(_beside(folder, name)) if is_file else name)
        return tuple(boards)


class NumberList(ValueKind):
    """Numbers such as `96x96x3` or `10, 14`."""

    def __init__(self, metavar: str, example: str, number: type[int | float] = float) -> None:
        super().__init__(metavar, example)
        self._number = number

    def parse(self, text: str) -> Sequence[Any]:
        parts = _SEPARATORS.split(text.strip("()[] ").lower())
        return tuple(self._number(part) for part in parts)


class Pairs(NumberList):
    """A list of numbers that are taken two at a time."""

    def parse(self, text: str) -> Sequence[Any]:
        numbers = super().parse(text)
        return tuple(zip(numbers[::2], numbers[1::2], strict=True))


class InputNumbers(ValueKind):
    """Numbers or fractions for a model's inputs. After `NAME=` they are for that input alone."""

    toml_type = float | str | list[float] | dict[str, float | str | list[float]]
    repeats = True

    def __init__(self, metavar: str, example: str, separator: str = ",") -> None:
        super().__init__(f"[NAME=]{metavar}", example)
        self._separator = separator

    def parse(self, text: str) -> list[float]:
        parts = text.lower().replace(",", self._separator).split(self._separator)
        return [_quotient(part) for part in parts]

    def from_flags(self, texts: Sequence[str]) -> object:
        by_name = {}
        for text in texts:
            name, _, numbers = text.rpartition("=")
            by_name[name] = self.parse(numbers)
        if by_name.keys() == {""}:
            return by_name[""]
        return by_name or None

    def from_toml(self, value: Any, folder: Path) -> object:
        if isinstance(value, dict):
            return self.from_flags([f"{name}={_joined(each)}" for name, each in value.items()])
        return self.from_flags([_joined(value)])


def _quotient(text: str) -> float:
    """Reads `0.25` or `1/4`."""
    numerator, _, denominator = text.partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except ZeroDivisionError:
        raise ValueError(text) from None


def _joined(numbers: object) -> str:
    return ",".join(map(str, numbers)) if isinstance(numbers, list) else str(numbers)


def _beside(folder: Path, path: str) -> Path:
    if not path.strip() or _CONTROL_CODES.search(path):
        raise ValueError(path)
    return folder / os.path.expanduser(path.strip())  # noqa: PTH111 (never raises)
