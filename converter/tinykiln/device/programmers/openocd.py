"""OpenOCD, which writes a chip through a debug probe."""

import logging
import re
from dataclasses import dataclass
from typing import ClassVar

from tinykiln.device.ports import Unit, attached, same_port
from tinykiln.device.programmers.base import TIMEOUT_SECONDS, Programmer, out_of_reach
from tinykiln.errors import InputError, ToolError
from tinykiln.linking import Firmware
from tinykiln.targets import Board
from tinykiln.targets.programmers import OpenOcdSettings
from tinykiln.tools import catalog
from tinykiln.tools.tool import run

_log = logging.getLogger(__name__)

# What OpenOCD prints, in lower case. A probe that it may not open is also one that it does not
# find, and either of those also makes its `init` fail, so they are looked for in this order.
_DENIED = ("libusb_error_access",)
_NO_PROBE = ("open failed", "unable to find", "no device found", "no j-link device")
_NO_TARGET = ("init mode failed", "openocd init failed", "unable to reset target")


@dataclass(frozen=True)
class OpenOcd(Programmer):
    tools: ClassVar = (catalog.OPENOCD,)

    board: Board
    settings: OpenOcdSettings

    def route(self, unit: Unit) -> str:
        # Without a serial number, OpenOCD would write to whatever is plugged in here.
        if unit.remote and not unit.probe:
            raise out_of_reach(unit)
        number = self._serial_number(unit)
        probe = f"{self.settings.probe} {number}" if number else self.settings.probe
        return f"the {probe} (port {unit.port})"

    def write(self, firmware: Firmware, unit: Unit) -> None:
        error = self._attempt(firmware, self.command(unit))
        if error and _says(error, _NO_TARGET) and not _says(error, _DENIED + _NO_PROBE):
            # Firmware that sleeps deeply, or that takes the probe's pins, shuts the probe out.
            _log.info("The chip did not answer. Trying again while it is held in reset")
            error = self._attempt(firmware, self.command(unit, under_reset=True))
        if error:
            raise self._explained(error) from error

    def command(self, unit: Unit, under_reset: bool = False) -> list[str]:
        """The command, which is run in the firmware's folder so that it need not name that."""
        command = [str(catalog.OPENOCD.require())]
        # Some scripts connect as they are read, after which these settings are not allowed.
        for server in ("gdb", "tcl", "telnet"):
            command += ["-c", f"{server}_port disabled"]
        if number := self._serial_number(unit):
            command += ["-c", f"adapter serial {_tcl_word(number)}"]
        for script in self.settings.config:
            # OpenOCD puts braces around the name, and then runs the result as Tcl.
            if "{" in script or "}" in script:
                raise InputError(f"OpenOCD cannot read a script with a brace in its path: {script}")
            command += ["-f", script]
        if under_reset:
            command += ["-c", "reset_config srst_only srst_nogate connect_assert_srst"]
        return [*command, "-c", "program firmware.elf verify reset exit"]

    def _attempt(self, firmware: Firmware, command: list[str]) -> ToolError | None:
        try:
            failure = f"cannot program {self.board.name}"
            run(command, cwd=firmware.folder, failure=failure, timeout=TIMEOUT_SECONDS)
        except ToolError as error:
            return error
        return None

    def _serial_number(self, unit: Unit) -> str | None:
        """That of the probe to use, or None if there is only one that OpenOCD could take."""
        if unit.probe:
            return unit.probe
        probes = attached(self.board)
        if len(probes) <= 1:
            return None
        for probe in probes:
            if probe.serial_number and same_port(probe.device, unit.port):
                return str(probe.serial_number)
        raise InputError(
            f"several probes are attached, and {unit.port} is the port of none of them",
            hint="Name one with --probe, so that the wrong board cannot be written.",
        )

    def _explained(self, error: ToolError) -> ToolError:
        probe = self.settings.probe
        message = error.message
        if _says(error, _DENIED):
            message += f": the {probe} is attached, but you lack the permission to open it"
            hint = (
                "Unplug the board and plug it in again: on Linux, OpenOCD's udev rules "
                "(60-openocd.rules) apply only to what is plugged in after they were installed. "
                "They give the probe and its serial port to the group plugdev. If you are not in "
                "that, run `sudo usermod -aG plugdev $USER` and log in again."
            )
        elif _says(error, _NO_PROBE):
            message += f": no probe ({probe}) is attached"
            hint = "Plug in the board, or run without one with --emulate (EMULATE=1 for make)."
        else:
            hint = "Check the board's power and jumpers, and that no debugger is using the probe."
        return ToolError(message, evidence=error.evidence, hint=hint)


def _says(error: ToolError, signs: tuple[str, ...]) -> bool:
    output = "\n".join(error.evidence).lower()
    return any(sign in output for sign in signs)


def _tcl_word(text: str) -> str:
    """Quotes text so that Tcl reads it as one word, and substitutes nothing in it."""
    return re.sub(r"[^\w.:-]", lambda special: f"\\u{ord(special[0]):04x}", text)
