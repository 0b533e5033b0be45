"""The options of every call that compiles a model."""

from dataclasses import dataclass
from os import PathLike
from typing import Literal

from tinykiln.engines.names import check_name
from tinykiln.errors import InputError
from tinykiln.linking import Limits
from tinykiln.targets import Board, parse_size


@dataclass(frozen=True)
class BuildOptions:
    #: Starts every file and symbol name, so that several models can link together.
    name: str = "model"
    optimize: Literal["speed", "ram"] = "speed"
    #: Whether invoke must leave its inputs as they were.
    keep_input: bool = False
    #: Bytes, or text such as `64KiB` or `80%`. Neither can raise a board's own limit.
    max_flash: int | str | None = None
    max_ram: int | str | None = None
    #: Whether each input has whole 32-byte cache lines to itself.
    dma_inputs: bool = False
    #: By default `aot`, unless `tflm` is given.
    engine: Literal["aot", "tflm"] | None = None
    #: The user's build of TFLite Micro, with its headers, for that engine's firmware.
    tflm: str | PathLike[str] | None = None
    #: Taken off the limits above, or off the board's, for the user's own application.
    reserve_flash: int | str = 0
    reserve_ram: int | str = 0
    #: Of one invoke.
    max_cycles: int | None = None

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.max_cycles is not None and self.max_cycles < 1:
            raise InputError(f"--max-cycles must be at least 1, not {self.max_cycles}")
        if self.optimize not in ("speed", "ram"):
            raise InputError(f"cannot optimize for {self.optimize!r}", hint="Use speed or ram.")
        if self.engine not in ("aot", "tflm", None):
            raise InputError(f"unknown engine {self.engine!r}", hint="Use aot or tflm.")
        if self.interpreted and (self.dma_inputs or self.optimize == "ram"):
            raise InputError("--dma-inputs and --optimize ram need the aot engine")

    @property
    def interpreted(self) -> bool:
        return self.engine == "tflm" or (self.engine is None and self.tflm is not None)

    def limits(self, board: Board | None) -> Limits:
        flash, ram = (board.flash.usable, board.ram.usable) if board else (None, None)
        flash, spare_flash = _limit("flash", self.max_flash, self.reserve_flash, flash)
        ram, spare_ram = _limit("ram", self.max_ram, self.reserve_ram, ram)
        return Limits(flash, ram, spare_flash, spare_ram, self.max_cycles)


def _limit(
    memory: str, most: int | str | None, reserve: int | str, whole: int | None
) -> tuple[int | None, int]:
    """The bytes that are left for us, and those that are reserved."""
    limit, reserved = whole, size_of(f"--reserve-{memory}", reserve, whole)
    if most is not None:
        asked = size_of(f"--max-{memory}", most, whole)
        limit = asked if whole is None else min(asked, whole)
    if not reserved:
        return limit, 0
    if limit is None:
        raise InputError(f"--reserve-{memory} needs a limit to come off", hint="Give --board.")
    if reserved >= limit:
        raise InputError(f"--reserve-{memory} {reserve} leaves nothing of {limit:,} bytes")
    return limit - reserved, reserved


def size_of(option: str, size: int | str, whole: int | None) -> int:
    try:
        return parse_size(size, whole)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
