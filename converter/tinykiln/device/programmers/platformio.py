"""PlatformIO, which runs whichever uploader a board's platform has."""

import logging
import os
import re
import shlex
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from typing import ClassVar

from tinykiln.device import ports
from tinykiln.device.locks import hold
from tinykiln.device.ports import Unit
from tinykiln.device.programmers.base import (
    TIMEOUT_SECONDS,
    Programmer,
    out_of_reach,
    probe_number,
)
from tinykiln.device.serial_ports import open_serial
from tinykiln.errors import InputError, ToolError
from tinykiln.linking import Firmware
from tinykiln.targets import Board
from tinykiln.targets.programmers import PlatformIoSettings
from tinykiln.tools.platformio import PlatformIoError, udev_rules

_log = logging.getLogger(__name__)

#: The upload protocols that write through the board's serial port, and so to no other board.
_THROUGH_THE_PORT = (
    *("arduino", "avr109", "esptool", "jtag2updi", "nrfutil", "sam-ba", "serial", "stk500v1"),
    *("stk500v2", "urclock", "wiring"),
)
#: Those that the port sends to a bootloader, which the uploader then looks for by its USB id.
_STARTED_BY_THE_PORT = ("picotool",)
#: Those that run OpenOCD, which can be told the serial number of its probe.
_THROUGH_OPENOCD = ("stlink", "cmsis-dap")
#: The USB ids of boards that have no serial port, and that an uploader would write all the same.
_WITHOUT_A_PORT = {"picotool": ("2e8a:0003",), "teensy-cli": ("16c0:0478", "16c0:0486")}
#: PlatformIO puts a port's name in shell commands as it is, and takes some names for patterns.
_PLAIN_PORT = re.compile(r"/[\w/.:+-]+|COM\d+", re.ASCII | re.IGNORECASE)
#: What is printed for an upload that failed, though the exit status is 0.
_SILENT_FAILURES = ("Unknown upload protocol", "Failed to upgrade target")
#: A Teensy may take longer to erase than its loader waits. It is then blank, so a second try works.
_TEENSY_WAS_ERASING = "error writing to Teensy"
#: The flash of a Teensy 4.0. The loader takes any board with that chip for one, unless it is told.
_TEENSY_40_BYTES = 2_031_616


@dataclass(frozen=True)
class PlatformIoUploader(Programmer):
    tools: ClassVar = ()

    board: Board
    settings: PlatformIoSettings

    def may_find_blank_board(self) -> bool:
        ids = _WITHOUT_A_PORT.get(self._protocol, ())
        return bool(ids) and ports.count_usb_devices(ids) != 0

    def route(self, unit: Unit) -> str:
        if unit.remote:
            raise out_of_reach(unit)
        self._require_only_board(unit)
        how = f"PlatformIO's {self._protocol} uploader" if self._protocol else "PlatformIO"
        if number := self._probe(unit):
            how += f", with the probe {number}"
        return how if unit.is_blank else f"{how} (port {self._port(unit)})"

    def write(self, firmware: Firmware, unit: Unit) -> None:
        variables = {}
        if socket := ports.usb_socket(unit.usb_location):
            variables["TINYKILN_USB_SOCKET"] = socket
        if number := self._probe(unit):
            variables["TINYKILN_PROBE"] = number
        if self._protocol == "teensy-cli":
            if firmware.flash_bytes > _TEENSY_40_BYTES:
                variables["TINYKILN_UPLOAD_CHIP"] = "TEENSY41"
            _log.info("If this waits for long, press the Teensy's button.%s", self._about_udev())
        if not unit.is_blank:
            # Uploaders give up at once on a port that is busy, so we wait until we can open it.
            open_serial(unit.port, self.board.serial.baud).close()

        # Another run could send its own board to a bootloader just as this uploader looks for one.
        is_aimed = self._protocol in (*_THROUGH_THE_PORT, *_THROUGH_OPENOCD)
        with nullcontext() if is_aimed else hold(f"the {self._protocol} uploader"):
            try:
                self._upload(firmware, self._port(unit), variables)
            except PlatformIoError as error:
                hint = error.hint or (
                    "Check the port and the cable. If the board's firmware has hung, "
                    f"{ports.BOOTLOADER_BY_HAND}{self._about_udev()}"
                )
                raise ToolError(error.message, evidence=error.evidence, hint=hint) from error

    def _upload(self, firmware: Firmware, port: str, variables: dict[str, str]) -> None:
        try:
            output = firmware.sketch.upload(port, variables, TIMEOUT_SECONDS)
        except PlatformIoError as error:
            if _TEENSY_WAS_ERASING not in error.output:
                raise
            _log.info("The Teensy was not ready to be written. Trying again")
            output = firmware.sketch.upload(port, variables, TIMEOUT_SECONDS)
        if any(sign in output for sign in _SILENT_FAILURES):
            raise PlatformIoError(f"cannot program {self.board.name}", output)

    def _about_udev(self) -> str:
        """Few uploaders say that they lack permission, and PlatformIO warns only without a port."""
        if sys.platform != "linux" or self._protocol in _THROUGH_THE_PORT:
            return ""
        step = "install PlatformIO's 99-platformio-udev.rules"
        if rules := udev_rules():
            step = f"run `sudo cp {shlex.quote(str(rules))} /etc/udev/rules.d`"
        return (
            " This uploader needs a udev rule to open the USB device. If you have none, "
            f"{step}, and plug the board in again."
        )

    @property
    def _protocol(self) -> str:
        return self.settings.protocol or ""

    def _port(self, unit: Unit) -> str:
        """A blank board too gets a name, or PlatformIO would pick a port and reset its board."""
        if unit.is_blank:
            return os.devnull
        # bossac is given only the last part of the path, which for a link would name nothing.
        port = unit.port if sys.platform == "win32" else os.path.realpath(unit.port)
        if not _PLAIN_PORT.fullmatch(port):
            raise InputError(
                f"PlatformIO cannot be given the port {port!r}",
                hint="Give the device itself, such as /dev/ttyACM0, or a link to it.",
            )
        return port

    def _probe(self, unit: Unit) -> str | None:
        if self._protocol not in _THROUGH_OPENOCD:
            return None
        number = probe_number(self.board, unit)
        if number is not None and not re.search(ports.PROBE, number):
            raise InputError(f"PlatformIO cannot be given the serial number {number!r}")
        return number

    def _require_only_board(self, unit: Unit) -> None:
        """Raises if the uploader takes the first board that it finds, and could find another."""
        if self._protocol in (*_THROUGH_THE_PORT, *_THROUGH_OPENOCD):
            return
        others = ports.count_usb_devices(_WITHOUT_A_PORT.get(self._protocol, ())) or 0
        if unit.is_blank:
            others -= 1
        if self._protocol not in _STARTED_BY_THE_PORT:
            attached = ports.attached(self.board)
            others += sum(not ports.same_port(port.device, unit.port) for port in attached)
        if others > 0:
            raise InputError(
                f"another board like {self.board.name} is attached, and PlatformIO's "
                f"{self._protocol} uploader cannot be told which one to write",
                hint="Unplug the other, or give this one a `program` command in a bench file.",
            )
