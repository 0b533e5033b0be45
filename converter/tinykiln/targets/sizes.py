"""Amounts of memory, as people type and read them."""

import re
from fractions import Fraction

KIB = 1024
MIB = 1024 * KIB

# Data sheets and linker scripts mean 1,024 bytes by K and KB.
_UNITS = {
    **dict.fromkeys(("", "b", "byte", "bytes"), 1),
    **dict.fromkeys(("k", "kb", "kib"), KIB),
    **dict.fromkeys(("m", "mb", "mib"), MIB),
}
_SIZE = re.compile(
    r"""
    (?P<number>
        0x[0-9a-f_]{1,16}               # 0x800
      | \d{1,3}(?:,\d{3}){1,4}          # 1,300
      | \d[\d_]{0,15}(?:\.\d{1,9})?     # 1300, 1_300 or 1.5
    )
    \s*(?P<unit>\S*)
    """,
    re.VERBOSE,
)


class Size(int):
    """A number of bytes or an address, which a file may also give as text such as `320 KiB`."""


def parse_size(size: int | str, whole: int | None = None) -> int:
    """Bytes, from `1300`, `0x800`, `64 KiB` or, given the `whole`, `80%`. Raises ValueError."""
    match = _SIZE.fullmatch(str(size).strip().lower())
    if not match or match["unit"] not in (*_UNITS, "%"):
        raise ValueError(f"{size!r} is not a size such as 1300, 64KiB, 1MiB or 80%")
    digits = re.sub("[,_]", "", match["number"])
    unit = match["unit"]
    amount = Fraction(int(digits, 16) if digits.startswith("0x") else digits)
    if unit == "%":
        if whole is None:
            raise ValueError(f"{size} is a share of a board's memory, and no board is given")
        return int(amount * whole / 100)
    if _UNITS[unit] == 1 and "." in digits:
        raise ValueError(f"{size!r} is not a whole number of bytes")
    return int(amount * _UNITS[unit])


def describe_size(size: int) -> str:
    if size < 10 * KIB:
        return f"{size:,} B"
    if size < MIB:
        return f"{size / KIB:.1f} KiB"
    return f"{size / MIB:.1f} MiB"
