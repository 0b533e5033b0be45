"""QEMU, which runs the Cortex-M55 of an AN547 with all of Helium."""

import sys
from pathlib import Path
from typing import ClassVar

from tinykiln.device.emulators import tether
from tinykiln.device.emulators.base import Emulator, Launch
from tinykiln.device.link import Pace
from tinykiln.linking import Firmware
from tinykiln.tools import catalog

#: With these it has no monitor, window or network, and reads no settings of the user's.
_ALONE = ("-nodefaults", "-no-user-config", "-display", "none", "-nic", "none")


class Qemu(Emulator):
    name = "QEMU"
    tools: ClassVar = (catalog.QEMU,)
    pace = Pace(bytes_per_second=20_000, cycles_per_second=50e6, seconds_to_start=30)
    # It models no time, and the core's cycle counter reads 0.
    counts_cycles = False
    # It says this, ahead of a dump of the registers, when the core locks up.
    fault_signs = ("qemu: fatal",)

    def prepare(self, firmware: Firmware, folder: Path, line: int) -> Launch:
        command: list[str | Path] = [catalog.QEMU.require(), "-machine", "mps3-an547", *_ALONE]
        command += ["-kernel", firmware.elf]
        # A file that it inherits can be opened only as a member of a numbered set.
        command += ["-add-fd", f"fd={line},set=0", "-serial", "pipe:/dev/fdset/0"]
        # It carries on when its serial line closes, so it needs the tether.
        return Launch([sys.executable, "-I", "-S", tether.__file__, *command], line_is_stdio=False)
