"""Finds the bytes of a `.tflite` file in C or C++ source, such as `xxd -i` writes.

The source is not compiled or preprocessed. An array is known for a model by its first bytes, so
its type, qualifiers and attributes do not matter.
"""

import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from tinykiln.errors import InputError
from tinykiln.model.graph import schema

SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".c", ".cc", ".cpp", ".cxx", ".inc", ".ino")

_log = logging.getLogger("tinykiln")

_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
#: A string is matched too, even if its line ends first, since what it holds is no comment.
_COMMENT_OR_STRING = re.compile(rb"/\*.*?(?:\*/|\Z)|//[^\n]*+|" + _STRING + rb"?", re.DOTALL)
#: No model is written in fewer characters than this.
_SHORTEST = 64
#: A list of numbers starts after a brace, or at the start of a file that is there to be included.
_NUMBERS = re.compile(rb"(?:\{|\A)(?=\s*+[-\d])([^{};]{%d,}+)" % _SHORTEST)
_STRINGS = re.compile(rb'=\s*+\{?\s*+(?="[^"\n]{8})((?:' + _STRING + rb"\s*+)++)")
_ESCAPE = re.compile(rb"\\(?:x([\da-fA-F]+)|([0-7]{1,3})|(.))")
_CONTROLS = bytes.maketrans(b"abfnrtv", b"\a\b\f\n\r\t\v")
_INTEGER = re.compile(rb"(-?)(0x[\da-f]{1,16}|0b[01]{1,64}|\d{1,20})[ul]{0,3}", re.IGNORECASE)
#: The name of an array, at the end of the text ahead of it.
_DECLARATION = re.compile(rb"\b(\w++)\s*+\[[^][]*+\][^][;]*+\Z")
_LONGEST_DECLARATION = 300
#: The sizes in bytes that an array's elements may have.
_WIDTHS = (1, 2, 4, 8)
#: This much text is split into numbers at a time, which bounds the memory that they take.
_CHUNK = 2**20
_MOST_MODELS = 20


@lru_cache(maxsize=1)
def model_in(source: bytes) -> bytes | None:
    """The bytes of the one model in the source, or None. A command asks twice, so it is cached."""
    text = _plain(source)
    starts: dict[bytes, int] = {}
    for start, content in itertools.islice(_model_arrays(text), _MOST_MODELS):
        starts.setdefault(content, start)
    if not starts:
        return None
    if len(starts) > 1:
        raise InputError(
            "it holds several models",
            evidence=[
                f"line {_line(text, start)}: {_name(text, start)} has {len(content):,} bytes"
                for content, start in starts.items()
            ],
            hint="Copy the array that you want to a file of its own, or comment the others out.",
        )
    [(content, start)] = starts.items()
    _warn_of_another_length(text, _name(text, start), len(content))
    return content


def _plain(source: bytes) -> bytes:
    """The source without comments, and with its lines numbered as they were.

    Only ASCII matters here. Dropping the other bytes gives that from UTF-8 and UTF-16 alike.
    """
    text = source.translate(None, bytes([0, 0x1A, *range(128, 256)]))
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\\\n", b"\n")

    def without_comment(match: re.Match[bytes]) -> bytes:
        return match[0] if match[0].startswith(b'"') else b" " + b"\n" * match[0].count(b"\n")

    return _COMMENT_OR_STRING.sub(without_comment, text)


def _model_arrays(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Where each array that holds a model starts, and its bytes."""
    for match in _NUMBERS.finditer(text):
        if width := _width_of_model(match[1]):
            if match[0].startswith(b"{") and not text.startswith(b"}", match.end()):
                raise InputError(
                    "the model is truncated or corrupt",
                    evidence=[f"the array on line {_line(text, match.start())} has no end"],
                    hint="Copy the whole array again.",
                )
            yield match.start(), b"".join(_elements(text, *match.span(1), width))
    for match in _STRINGS.finditer(text):
        with suppress(ValueError):
            literals = re.findall(_STRING, match[1])
            content = b"".join(_ESCAPE.sub(_character, each[1:-1]) for each in literals)
            if content[4:8] == schema.IDENTIFIER:
                yield match.start(), content


def _character(escape: re.Match[bytes]) -> bytes:
    """The byte that an escape in a string stands for."""
    hexadecimal, octal, letter = escape.groups()
    if letter:
        return letter.translate(_CONTROLS)
    return bytes([int(hexadecimal, 16) if hexadecimal else int(octal, 8)])


def _width_of_model(numbers: bytes) -> int | None:
    """The size of the elements with which a list of numbers starts as a model does, if any."""
    first = numbers[: _SHORTEST * 64].split(b",", 8)[:8]
    if not _INTEGER.fullmatch(first[0].strip()):
        return None
    for width in _WIDTHS:
        with suppress(ValueError):
            start = b"".join(_element(each, width) for each in first[: 8 // width])
            if start[4:] == schema.IDENTIFIER:
                return width
    return None


def _elements(text: bytes, start: int, end: int, width: int) -> Iterator[bytes]:
    """The bytes of the numbers between two places in the text, in several parts."""
    while start < end:
        comma = text.find(b",", start + _CHUNK, end)
        stop = end if comma < 0 else comma
        numbers = text[start:stop].split(b",")
        if stop == end and not numbers[-1].strip():
            numbers.pop()
        values = {}
        for number in dict.fromkeys(numbers):
            try:
                values[number] = _element(number, width)
            except ValueError as error:
                ahead = b",".join([*numbers[: numbers.index(number)], b""])
                place = start + len(ahead) + len(number) - len(number.lstrip())
                shown = " ".join(number[:200].decode().split())[:40]
                raise InputError(
                    f"the model's array is corrupt: line {_line(text, place)} has {shown!r}, "
                    f"which is not a number of {8 * width} bits",
                    hint="Copy the array again, or give the .tflite file that it was made from.",
                ) from error
        yield b"".join(map(values.__getitem__, numbers))
        start = stop + 1


def _element(number: bytes, width: int) -> bytes:
    """The bytes of one of C's integer constants, the lowest first."""
    match = _INTEGER.fullmatch(number.strip())
    if match is None:
        raise ValueError(number)
    sign, digits = match.groups()
    is_octal = digits.startswith(b"0") and digits.isdigit()
    value = int(sign + digits, 8 if is_octal else 0)
    try:
        return value.to_bytes(width, "little", signed=value < 0)
    except OverflowError as error:
        raise ValueError(number) from error


def _line(text: bytes, place: int) -> int:
    return text.count(b"\n", 0, place) + 1


def _name(text: bytes, start: int) -> str:
    declaration = _DECLARATION.search(text[max(start - _LONGEST_DECLARATION, 0) : start])
    return declaration[1].decode() if declaration else "an array"


def _warn_of_another_length(text: bytes, name: str, length: int) -> None:
    """TFLite Micro never reads the length, so projects often leave an old one in place.

    An array that has really lost bytes is refused, because the model's own offsets show it.
    """
    pattern = name.encode() + rb"_(?i:len|length|size)\s*+=\s*+(\d{1,10})[uUlL]*+\s*+;"
    stated = re.search(pattern, text)
    if stated and int(stated[1]) != length:
        _log.warning(f"{name} has {length:,} bytes, and its stated length is {int(stated[1]):,}")
