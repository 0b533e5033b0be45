"""No emulator at all: firmware that was compiled for this computer runs as a process."""

from pathlib import Path

from tinykiln.device.emulators.base import Emulator, Launch
from tinykiln.device.link import Pace
from tinykiln.linking import Firmware


class HostProcess(Emulator):
    name = "a host process"
    tools = ()
    pace = Pace(bytes_per_second=1e6, cycles_per_second=500e6)
    counts_cycles = False
    fault_signs = ()

    def prepare(self, firmware: Firmware, folder: Path, line: int) -> Launch:
        return Launch([firmware.elf])
