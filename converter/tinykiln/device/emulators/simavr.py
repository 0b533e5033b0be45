"""simavr, which runs an AVR cycle by cycle. It is a library, so we build a program around it."""

from pathlib import Path
from typing import ClassVar

from tinykiln.device.emulators.base import Emulator, Launch
from tinykiln.device.link import Pace
from tinykiln.linking import Firmware
from tinykiln.linking.recipe import Command, Recipe, firmware_source
from tinykiln.tools import catalog


class Simavr(Emulator):
    name = "simavr"
    tools: ClassVar = (catalog.SIMAVR,)
    pace = Pace(bytes_per_second=20_000, cycles_per_second=20e6)
    counts_cycles = True
    fault_signs = ()

    def prepare(self, firmware: Firmware, folder: Path, line: int) -> Launch:
        board = firmware.board
        return Launch([bridge(), board.port.chip_name, str(board.clock_hz), firmware.elf])


def bridge() -> Path:
    """The program that runs an ELF in simavr, with the UART on its standard input and output."""
    build: Command = [catalog.SIMAVR.require(), "-O2", "simavr.c", "-lsimavr", "-o", "simavr"]
    sources = {"simavr.c": firmware_source("emulators/simavr.c")}
    return Recipe("the bridge to simavr", sources, [[build]], ["simavr"]).make() / "simavr"
