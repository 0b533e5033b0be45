"""Writing firmware to a real board. Only the sectors or pages that it needs are erased."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from tinykiln import progress
from tinykiln.device.ports import attached
from tinykiln.errors import GateError, InputError, ToolError
from tinykiln.linking import Firmware
from tinykiln.targets import Board, describe_span
from tinykiln.targets.programmers import AvrdudeSettings as Avrdude
from tinykiln.targets.programmers import OpenOcdSettings as OpenOcd
from tinykiln.tools import catalog
from tinykiln.tools.tool import Tool, run

_log = logging.getLogger(__name__)

_TIMEOUT = 300
#: What OpenOCD says when it finds no probe, by the kind of probe.
_NO_PROBE = ("open failed", "unable to find", "no device found", "no j-link device")


def programmer_tools(board: Board) -> tuple[Tool, ...]:
    if board.programmer is None:
        return ()
    return (catalog.OPENOCD if isinstance(board.programmer, OpenOcd) else catalog.AVRDUDE,)


@dataclass(frozen=True)
class Programmer:
    """The way to the flash of the board whose serial port is `port`."""

    board: Board
    port: str
    #: The probe's serial number. By default it is that of the probe which owns the port.
    probe: str | None = None

    @property
    def _settings(self) -> OpenOcd | Avrdude:
        if self.board.programmer is None:
            raise InputError(
                f"the board {self.board.name} has no [programmer] table",
                hint="Add one, or write the output of `build` yourself and then `validate`.",
            )
        return self.board.programmer

    def command(self) -> list[str | Path]:
        """To be run in the firmware's folder, so that no path of the user's is ever parsed."""
        settings, program = self._settings, programmer_tools(self.board)[0].require()
        if isinstance(settings, Avrdude):
            chip = ["-p", settings.part, "-c", settings.protocol]
            line = ["-P", self.port, "-b", str(settings.baud)]
            # Without -D, avrdude would ask for the whole chip to be erased.
            return [program, *chip, *line, "-D", "-U", "flash:w:firmware.hex:i"]
        steps = [f"{server}_port disabled" for server in ("gdb", "tcl", "telnet")]
        if (self.probe or len(attached(self.board)) > 1) and (number := self._serial_number()):
            steps.append(f"adapter serial {number}")
        # Some scripts connect as they are read, after which none of those steps is allowed.
        options = [("-c", step) for step in steps] + [("-f", script) for script in settings.config]
        options.append(("-c", "program firmware.elf verify reset exit"))
        return [program, *(word for option in options for word in option)]

    def write(self, firmware: Firmware, model: str) -> None:
        command, settings, flash = self.command(), self._settings, self.board.flash
        if lost := flash.endangered(firmware.flash_bytes):
            raise GateError(f"writing {model} to {self.board.name} would erase {lost[0]}")
        number = self._serial_number()
        if isinstance(settings, OpenOcd) and len(attached(self.board)) > 1 and not number:
            raise InputError(
                f"several probes are attached, and {self.port} is the port of none of them",
                hint="Unplug the others, so that the wrong board cannot be written.",
            )
        probe = " ".join(filter(None, [settings.probe, number, f"(port {self.port})"]))
        span = describe_span(range(flash.start, flash.start + firmware.flash_bytes))
        if flash.sectors:
            span += f", erasing up to {flash.erased(firmware.flash_bytes)[-1]:#010x}"
        _log.info("Writing %s to %s through the %s: %s", model, self.board.name, probe, span)
        try:
            with progress.task(f"Programming {self.board.name}"):
                failure = f"cannot program {self.board.name}"
                run(command, cwd=firmware.folder, failure=failure, timeout=_TIMEOUT)
        except ToolError as error:
            raise self._explained(error) from error

    def _serial_number(self) -> str:
        if self.probe:
            return self.probe
        device = os.path.realpath(self.port)
        ports = [port for port in attached(self.board) if port.device in (self.port, device)]
        number = ports[0].serial_number or "" if ports else ""
        return number if number.isalnum() else ""

    def _explained(self, error: ToolError) -> ToolError:
        settings, message = self._settings, error.message
        if isinstance(settings, Avrdude):
            other = 57_600 if settings.baud == 115_200 else 115_200
            hint = (
                f"Check the port. Some bootloaders listen at {other} baud: to try that, "
                f"use a board file that `extends` this board, with `programmer.baud = {other}`."
            )
        elif any(sign in line.lower() for line in error.evidence for sign in _NO_PROBE):
            message += f": no probe ({settings.probe}) is attached"
            hint = "Plug in the board, or run without one with --emulate (EMULATE=1 for make)."
        else:
            hint = "Check the board's power, and that no debugger is using the probe."
        return ToolError(message, evidence=error.evidence, hint=hint)
