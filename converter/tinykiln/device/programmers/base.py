"""What a programmer must provide."""

from typing import ClassVar, Protocol

from tinykiln.device.ports import Unit
from tinykiln.errors import InputError
from tinykiln.linking import Firmware
from tinykiln.tools.tool import Tool

#: How long a programmer's tool may take over one attempt.
TIMEOUT_SECONDS = 300
#: Serial flash may take 3 s to erase 64 KiB, and a probe as long again to write and verify them.
_EXTERNAL_BYTES_PER_SECOND = 10_000


class Programmer(Protocol):
    """A way to write a board's flash. It erases only the sectors or pages that it writes."""

    #: What `setup` installs for it.
    tools: ClassVar[tuple[Tool, ...]]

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
