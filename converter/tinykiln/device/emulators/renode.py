"""Renode, which runs Cortex-M and RISC-V chips from a description that we write."""

import shutil
from pathlib import Path
from typing import ClassVar

from tinykiln.device.emulators.base import Emulator, Launch
from tinykiln.device.link import Pace
from tinykiln.files import write_file
from tinykiln.linking import Firmware
from tinykiln.rendering import render
from tinykiln.tools import catalog, conda


class Renode(Emulator):
    name = "Renode"
    tools: ClassVar = (catalog.RENODE,)
    pace = Pace(bytes_per_second=50_000, cycles_per_second=150e6, seconds_to_start=120)
    # Its counters follow instructions.
    counts_cycles = False
    # An access to a peripheral that does not exist would be a bus fault on silicon.
    fault_signs = (
        "There was an error",
        "non existing peripheral",
        "CPU abort",
        "Fatal error",
        # External flash was read before it was set up, or was set up wrongly.
        "locked address range",
        "QUADSPI fault",
    )

    def prepare(self, firmware: Firmware, folder: Path, line: int) -> Launch:
        board = firmware.board
        shutil.copy(firmware.elf, folder)
        platform = f"firmware/renode/{board.port.family}.repl.j2"
        external = firmware.external_flash
        settings = board.settings()
        if external:
            settings |= board.external_flash_settings()
        values = {"board": board, "settings": settings, "external": external}
        write_file(folder / "board.repl", render(platform, **values))
        write_file(folder / "run.resc", render("firmware/renode/run.resc.j2", line=line, **values))
        # Its settings and scratch files stay in our folder, out of the way of other runs.
        private = {
            "XDG_CONFIG_HOME": str(folder),
            "TMPDIR": str(folder),
            "DOTNET_EnableDiagnostics": "0",
            # A run is too short to repay the time that .NET takes to profile its own code.
            "DOTNET_TieredPGO": "0",
        }
        return Launch(
            [catalog.RENODE.require(), "--disable-gui", "--console", "--plain", "run.resc"],
            line_is_stdio=False,
            environment=conda.environment(catalog.RENODE) | private,
        )
