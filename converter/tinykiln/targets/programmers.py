"""The `[programmer]` table of a board file. `device/programmers/` has a module for each `tool`."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from tinykiln.targets.tables import Positive, Table, Word

#: The form of the names of the scripts that are installed with OpenOCD.
_INSTALLED_SCRIPT = re.compile(r"(board|interface|target)(/\w[\w.+-]*)+\.cfg")


class ProgrammerSettings(Table, frozen=True, tag_field="tool"):
    #: What messages call the probe or the bootloader.
    probe: str

    @property
    def tool(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def user_scripts(self) -> tuple[str, ...]:
        """The scripts that the tool would run and that did not come with it."""
        return ()


class OpenOcdSettings(ProgrammerSettings, frozen=True, tag="openocd"):
    config: Annotated[tuple[str, ...], Meta(min_length=1)]

    @property
    def user_scripts(self) -> tuple[str, ...]:
        return tuple(script for script in self.config if not _INSTALLED_SCRIPT.fullmatch(script))


class AvrdudeSettings(ProgrammerSettings, frozen=True, tag="avrdude"):
    part: Word
    #: Bootloaders only: they erase page by page, where a programmer would erase the whole chip.
    protocol: Literal["arduino", "wiring"]
    baud: Positive


class PlatformIoSettings(ProgrammerSettings, frozen=True, tag="platformio"):
    #: The `upload_protocol` and `upload_speed` of `platformio.ini`. The manifest has the defaults.
    protocol: Word | None = None
    baud: Positive | None = None


AnyProgrammer = OpenOcdSettings | AvrdudeSettings | PlatformIoSettings


def locate_scripts(programmer: Any) -> None:
    """Gives its full path to each script of a user's table that is a file in the current folder.

    This is the only time that the current folder is searched. A file there can therefore never
    take the place of a script that a built-in board names.
    """
    scripts = programmer.get("config") if isinstance(programmer, dict) else None
    if not isinstance(scripts, list):
        return
    for index, script in enumerate(scripts):
        if isinstance(script, str) and os.path.isfile(script):  # noqa: PTH113 (never raises)
            scripts[index] = str(Path(script).absolute())
