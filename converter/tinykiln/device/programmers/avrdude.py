"""avrdude, which writes an AVR through the bootloader on its serial port."""

from dataclasses import dataclass
from typing import ClassVar

from tinykiln.device.ports import Unit
from tinykiln.device.programmers.base import TIMEOUT_SECONDS, Programmer, out_of_reach
from tinykiln.device.serial_ports import open_serial
from tinykiln.errors import ToolError
from tinykiln.linking import Firmware
from tinykiln.targets import Board
from tinykiln.targets.programmers import AvrdudeSettings
from tinykiln.tools import catalog
from tinykiln.tools.tool import run


@dataclass(frozen=True)
class Avrdude(Programmer):
    tools: ClassVar = (catalog.AVRDUDE,)

    board: Board
    settings: AvrdudeSettings

    def route(self, unit: Unit) -> str:
        if unit.remote:
            raise out_of_reach(unit)
        return f"the {self.settings.probe} (port {unit.port})"

    def write(self, firmware: Firmware, unit: Unit) -> None:
        settings = self.settings
        chip = ["-p", settings.part, "-c", settings.protocol]
        line = ["-P", unit.port, "-b", str(settings.baud)]
        # Without -D, avrdude would ask for the whole chip to be erased.
        operation = ["-D", "-U", "flash:w:firmware.hex:i"]
        command = [str(catalog.AVRDUDE.require()), *chip, *line, *operation]

        # avrdude gives up at once on a port that is busy, so we wait until we can open it.
        open_serial(unit.port, settings.baud).close()
        try:
            failure = f"cannot program {self.board.name}"
            run(command, cwd=firmware.folder, failure=failure, timeout=TIMEOUT_SECONDS)
        except ToolError as error:
            other = 57_600 if settings.baud == 115_200 else 115_200
            hint = (
                f"Check the port. Some bootloaders listen at {other} baud: to try that, "
                f"use a board file that `extends` this board, with `programmer.baud = {other}`."
            )
            raise ToolError(error.message, evidence=error.evidence, hint=hint) from error
