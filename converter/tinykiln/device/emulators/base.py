"""What an emulator must provide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from tinykiln.device.link import Pace
from tinykiln.linking import Firmware
from tinykiln.tools.tool import Tool


@dataclass(frozen=True)
class Launch:
    """How to start an emulator's process."""

    command: Sequence[str | Path]
    #: Whether its standard input and output are the serial line. If they are not, it inherits the
    #: line's file descriptor, and its standard input stays open.
    line_is_stdio: bool = True
    #: Its whole environment, or None for ours.
    environment: Mapping[str, str] | None = None


class Emulator(Protocol):
    """A program that runs the very ELF that would be flashed."""

    #: What reports call it.
    name: ClassVar[str]
    #: What `setup` installs for it.
    tools: ClassVar[tuple[Tool, ...]]
    pace: ClassVar[Pace]
    #: Whether the firmware's counter counts the cycles that silicon would take.
    counts_cycles: ClassVar[bool]
    #: What it logs, and then carries on, when something has gone wrong.
    fault_signs: ClassVar[tuple[str, ...]]

    def prepare(self, firmware: Firmware, folder: Path, line: int) -> Launch:
        """Writes what it needs into the `folder` where it will run.

        `line` is the file descriptor of its end of the serial line. The process must end when
        the other end closes, or its standard input does, so that it cannot outlive a run that was
        killed.
        """
