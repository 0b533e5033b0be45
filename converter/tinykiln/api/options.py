"""The options of every call that compiles a model, and those that say what to check.

`--help` imports this module, so whatever loads NumPy is imported where it is used.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self, get_args

from tinykiln.errors import InputError
from tinykiln.optimization import Goal
from tinykiln.options import (
    BoardList,
    Cycles,
    FilePath,
    Heading,
    Number,
    OneOf,
    Option,
    SizeText,
    Switch,
    Text,
)

if TYPE_CHECKING:
    from tinykiln.linking import Limits
    from tinykiln.targets import Board

Engine = Literal["aot", "tflm"]

# The API takes these as arguments of their own. The commands and `Project` share the declarations.
MODEL = Option(
    Heading.ARGUMENTS, FilePath("MODEL"), "A .keras, .h5, SavedModel, .onnx, .tflite or C array."
)
DataPath = Annotated[
    Path | None,
    Option(
        Heading.DATA,
        FilePath("PATH"),
        "Samples: .npy, .npz, .csv, .wav, or a folder of images, sounds or logs.",
    ),
]
Boards = Annotated[
    tuple[str, ...],
    Option(
        Heading.TARGET,
        BoardList("BOARD,...", "stm32f7"),
        "Built-in boards, pio:ID or .toml files. It may be repeated, and every board must pass.",
    ),
]
Stack = Annotated[
    str | None, Option(Heading.TARGET, SizeText(), "How much stack the firmware of --elf needs.")
]
BaselinePath = Annotated[
    Path | None,
    Option(Heading.BASELINE, FilePath("FILE"), "Compare with the JSON of an earlier check."),
]
MaxGrowth = Annotated[
    str | None,
    Option(Heading.BASELINE, SizeText(), "Fail if flash or RAM grew by more: bytes, KiB or %."),
]
MaxAccuracyFall = Annotated[
    float | None,
    Option(
        Heading.BASELINE,
        Number("POINTS", "0.5"),
        "How far accuracy may fall below the baseline's. By default not at all.",
    ),
]


@dataclass(frozen=True)
class BuildOptions:
    """How a model is compiled, and the limits that it must keep. No limit can raise a board's."""

    name: Annotated[
        str, Option(Heading.CODE, Text("NAME"), "What every file and symbol name starts with.")
    ] = "model"
    optimize: Annotated[
        Goal,
        Option(
            Heading.CODE,
            OneOf(Goal),
            "Be quick in little memory, spend all that the limits allow on speed, or be smallest.",
        ),
    ] = "balanced"
    keep_input: Annotated[
        bool, Option(Heading.CODE, Switch(), "Make invoke leave its inputs intact.")
    ] = False
    max_flash: Annotated[
        int | str | None,
        Option(Heading.LIMITS, SizeText(), "The most flash: bytes, KiB, MiB or % of the board's."),
    ] = None
    max_ram: Annotated[
        int | str | None, Option(Heading.LIMITS, SizeText(), "The most RAM, in the same units.")
    ] = None
    dma_inputs: Annotated[
        bool, Option(Heading.CODE, Switch(), "Give each input whole 32-byte cache lines.")
    ] = False
    engine: Annotated[
        Engine | None,
        Option(
            Heading.CODE,
            OneOf(Engine),
            "Compiled C, or TFLite Micro. By default aot, unless --tflm is given.",
        ),
    ] = None
    tflm: Annotated[
        str | PathLike[str] | None,
        Option(Heading.CODE, FilePath("DIR"), "Your build of TFLite Micro, with its headers."),
    ] = None
    reserve_flash: Annotated[
        int | str,
        Option(Heading.LIMITS, SizeText(), "Flash to leave for your application, off the limit."),
    ] = 0
    reserve_ram: Annotated[
        int | str,
        Option(Heading.LIMITS, SizeText(), "RAM to leave for your application, off the limit."),
    ] = 0
    max_cycles: Annotated[
        int | None,
        Option(
            Heading.LIMITS, Cycles(), "The most cycles for one invoke and its pushes, such as 2.5M."
        ),
    ] = None
    row_input: Annotated[
        bool,
        Option(Heading.CODE, Switch(), "Push the first input by rows, so that it is never whole."),
    ] = False
    external_flash: Annotated[
        bool,
        Option(
            Heading.LIMITS,
            Switch(),
            "Let weights that do not fit go to the board's external flash, erasing what is there.",
        ),
    ] = False

    def __post_init__(self) -> None:
        from tinykiln.engines.names import check_name

        check_name(self.name)
        if self.max_cycles is not None and self.max_cycles < 1:
            raise InputError(f"--max-cycles must be at least 1, not {self.max_cycles}")
        if self.optimize not in get_args(Goal):
            raise InputError(
                f"cannot optimize for {self.optimize!r}", hint="Use balanced, speed, ram or flash."
            )
        if self.engine is not None and self.engine not in get_args(Engine):
            raise InputError(f"unknown engine {self.engine!r}", hint="Use aot or tflm.")
        if self.interpreted and (self.dma_inputs or self.optimize in ("ram", "flash")):
            raise InputError(
                "--dma-inputs, --optimize ram and --optimize flash need the aot engine"
            )
        if self.interpreted and self.external_flash:
            raise InputError(
                "--external-flash needs the aot engine",
                hint="TFLite Micro reads a model as one array, which cannot be shared between "
                "memories. To link all of it there, see MODEL_WEIGHTS_SECTION in docs/c-api.md.",
            )

    def for_each(self, boards: Sequence["Board"]) -> list[Self]:
        """If only some of several boards have external flash, the others go without."""
        if not any(board.external_flash for board in boards):
            return [self] * len(boards)
        return [
            self if board.external_flash else replace(self, external_flash=False)
            for board in boards
        ]

    @property
    def interpreted(self) -> bool:
        """Whether TFLite Micro runs the model, in place of compiled code."""
        return self.engine == "tflm" or (self.engine is None and self.tflm is not None)

    def limits(self, board: "Board | None") -> "Limits":
        """The limits in bytes, with shares worked out and reserves taken off."""
        from tinykiln.linking import Limits

        whole_flash = board.flash.usable if board else None
        whole_ram = board.ram.usable if board else None
        flash, spare_flash = _limit("flash", self.max_flash, self.reserve_flash, whole_flash)
        ram, spare_ram = _limit("ram", self.max_ram, self.reserve_ram, whole_ram)
        external = 0
        if self.external_flash:
            if board is None:
                raise InputError("--external-flash needs a --board that declares external flash")
            external = board.require_external_flash().usable
        return Limits(flash, ram, spare_flash, spare_ram, self.max_cycles, external)


def _limit(
    memory: str, most: int | str | None, reserve: int | str, whole: int | None
) -> tuple[int | None, int]:
    """The bytes of a memory that the model may use, and the bytes that are reserved."""
    limit = whole
    reserved = size_of(f"--reserve-{memory}", reserve, whole)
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
    """The bytes that an option stands for. A percentage is a share of `whole`."""
    from tinykiln.targets import parse_size

    try:
        return parse_size(size, whole)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
