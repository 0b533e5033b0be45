"""OpenOCD, which writes a chip through a debug probe."""

import logging
import re
from dataclasses import dataclass
from typing import ClassVar

from tinykiln.device.ports import Unit
from tinykiln.device.programmers.base import (
    TIMEOUT_SECONDS,
    Programmer,
    external_seconds,
    out_of_reach,
    probe_number,
)
from tinykiln.errors import InputError, ToolError
from tinykiln.linking import Firmware
from tinykiln.linking.firmware import EXTERNAL_IMAGE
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
#: We print this last, since only the end of the output is kept.
_EXTERNAL_FAILED = "** External Flash Failed **"
_OTHER_SECTORS = ("is not sector-aligned",)


@dataclass(frozen=True)
class OpenOcd(Programmer):
    tools: ClassVar = (catalog.OPENOCD,)

    board: Board
    settings: OpenOcdSettings

    def route(self, unit: Unit) -> str:
        # Without a serial number, OpenOCD would write to whatever is plugged in here.
        if unit.remote and not unit.probe:
            raise out_of_reach(unit)
        number = probe_number(self.board, unit)
        probe = f"{self.settings.probe} {number}" if number else self.settings.probe
        return f"the {probe} (port {unit.port})"

    def write(self, firmware: Firmware, unit: Unit) -> None:
        weights = firmware.library.external_bytes
        error = self._attempt(firmware, self.command(unit, external_bytes=weights))
        if error and _says(error, _NO_TARGET) and not _says(error, _DENIED + _NO_PROBE):
            # Firmware that sleeps deeply, or that takes the probe's pins, shuts the probe out.
            _log.info("The chip did not answer. Trying again while it is held in reset")
            error = self._attempt(firmware, self.command(unit, True, weights))
        if error:
            raise self._explained(error) from error

    def command(self, unit: Unit, under_reset: bool = False, external_bytes: int = 0) -> list[str]:
        """The command, which is run in the firmware's folder so that it need not name that."""
        command = [str(catalog.OPENOCD.require())]
        # Some scripts connect as they are read, after which these settings are not allowed.
        for server in ("gdb", "tcl", "telnet"):
            command += ["-c", f"{server}_port disabled"]
        if number := probe_number(self.board, unit):
            command += ["-c", f"adapter serial {_tcl_word(number)}"]
        for script in self.settings.config:
            # OpenOCD puts braces around the name, and then runs the result as Tcl.
            if "{" in script or "}" in script:
                raise InputError(f"OpenOCD cannot read a script with a brace in its path: {script}")
            command += ["-f", script]
        if under_reset:
            command += ["-c", "reset_config srst_only srst_nogate connect_assert_srst"]
        steps = ["program firmware.elf verify reset exit"]
        if external_bytes:
            steps = self._steps_for_both_flashes(external_bytes)
        for step in steps:
            command += ["-c", step]
        return command

    def _steps_for_both_flashes(self, external_bytes: int) -> list[str]:
        """`program` is not given the weights, for three reasons.

        It would widen an erase to whatever sectors the chip turns out to have, where
        `erase_address` refuses a range that is not made of whole ones. It would skip an address
        that has no flash bank. And it verifies through mapped reads, which ST's errata say may
        fail with the timeout that OpenOCD's board scripts set.
        """
        erased = self.board.require_external_flash().erased(external_bytes)
        image = f"{EXTERNAL_IMAGE} {erased.start:#x} bin"
        external_steps = [
            "reset init",
            f"flash erase_address {erased.start:#x} {len(erased):#x}",
            f"flash write_image {image}",
            f"flash verify_image {image}",
        ]
        on_failure = ["echo $cause", f"echo {{{_EXTERNAL_FAILED}}}", "shutdown error"]
        return [
            f"program firmware.bin {self.board.flash.start:#x} verify reset",
            # The new firmware brings the flash chip back from any mode that the old one left it in.
            "sleep 500",
            f"if [catch {_tcl_block(external_steps)} cause] {_tcl_block(on_failure)}",
            "reset run",
            "shutdown",
        ]

    def _attempt(self, firmware: Firmware, command: list[str]) -> ToolError | None:
        try:
            failure = f"cannot program {self.board.name}"
            timeout = TIMEOUT_SECONDS + external_seconds(firmware)
            run(command, cwd=firmware.folder, failure=failure, timeout=timeout)
        except ToolError as error:
            return error
        return None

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
        elif _says(error, _OTHER_SECTORS):
            message += ": its external flash has other sectors, so none of it was erased"
            hint = "Give external_flash.sectors the size that OpenOCD's `flash info` shows."
        elif _says(error, (_EXTERNAL_FAILED.lower(),)):
            message += ": the firmware was written, but not its weights in external flash"
            hint = (
                "The script in programmer.config must declare that flash as a bank, and map it "
                "at `reset init`. If it does, turn the board off and on again."
            )
        else:
            hint = "Check the board's power and jumpers, and that no debugger is using the probe."
        return ToolError(message, evidence=error.evidence, hint=hint)


def _says(error: ToolError, signs: tuple[str, ...]) -> bool:
    output = "\n".join(error.evidence).lower()
    return any(sign in output for sign in signs)


def _tcl_block(commands: list[str]) -> str:
    return "{" + "; ".join(commands) + "}"


def _tcl_word(text: str) -> str:
    """Quotes text so that Tcl reads it as one word, and substitutes nothing in it."""
    return re.sub(r"[^\w.:-]", lambda special: f"\\u{ord(special[0]):04x}", text)
