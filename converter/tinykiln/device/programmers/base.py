"""What a programmer must provide."""

from typing import ClassVar, Protocol

from tinykiln.device.ports import Unit, attached, same_port
from tinykiln.errors import InputError
from tinykiln.linking import Firmware
from tinykiln.targets import Board
from tinykiln.tools.tool import Tool

#: How long a programmer's tool may take over one attempt.
TIMEOUT_SECONDS = 300
#: Serial flash may take 3 s to erase 64 KiB, and a probe as long again to write and verify them.
_EXTERNAL_BYTES_PER_SECOND = 10_000


class Programmer(Protocol):
    """A way to write a board's flash. It erases only the sectors or pages that it writes."""

    #: What `setup` installs for it.
    tools: ClassVar[tuple[Tool, ...]]

    def may_find_blank_board(self) -> bool:
        """Whether it may be able to write a board that has no serial port until it is written."""
        return False

    def route(self, unit: Unit) -> str:
        """Says, for the log, how the board will be reached. Raises if it cannot be, or if another
        board might be written in its place."""

    def write(self, firmware: Firmware, unit: Unit) -> None:
        """Writes, verifies and starts the firmware. A failure is a `ToolError` with a hint."""


def external_seconds(firmware: Firmware) -> int:
    """How much longer a tool may take, for the weights in external flash."""
    return firmware.library.external_bytes // _EXTERNAL_BYTES_PER_SECOND


def out_of_reach(unit: Unit) -> InputError:
    return InputError(
        f"{unit} is a remote port, and nothing says how to program its board",
        hint="Give it a `program` command in a bench file, or name its probe if that is "
        "here, or program it yourself and then `validate`.",
    )


def probe_number(board: Board, unit: Unit) -> str | None:
    """The serial number of the probe to use, or None if a tool could find only one."""
    if unit.probe:
        return unit.probe
    probes = attached(board)
    if len(probes) <= 1:
        return None
    for probe in probes:
        if probe.serial_number and same_port(probe.device, unit.port):
            return str(probe.serial_number)
    raise InputError(
        f"several probes are attached, and {unit.port} is the port of none of them",
        hint="Name one with --probe, so that the wrong board cannot be written.",
    )
