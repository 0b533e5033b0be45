"""Finding a board among the serial ports that are attached."""

import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from serial.tools.list_ports import comports as comports
from serial.tools.list_ports_common import ListPortInfo

from tinykiln.device.failures import MissingBoardError
from tinykiln.device.serial_ports import cannot_open
from tinykiln.errors import InputError
from tinykiln.targets import Board
from tinykiln.targets.programmers import PlatformIoSettings

#: What a probe's serial number may be.
PROBE = r"\A[\w.:-]+\Z"
#: How most boards with native USB are sent to their bootloaders by hand.
BOOTLOADER_BY_HAND = (
    "start its bootloader by hand: hold BOOT or BOOTSEL while you plug it in, press reset twice, "
    "or press a Teensy's button."
)
#: Where Linux lists every USB device, whether or not it has a serial port.
USB_DEVICES = Path("/sys/bus/usb/devices")


@dataclass(frozen=True)
class Unit:
    """One board on a desk or a bench."""

    port: str
    #: The serial number of its probe, if that was given.
    probe: str | None = None
    #: The serial number of the USB device that its port belongs to, if there is one.
    usb_serial: str | None = None
    #: What a bench file calls it, and the command that it gives for programming it.
    name: str = ""
    program: tuple[str, ...] = ()
    #: Where that command runs.
    folder: Path | None = field(default=None, compare=False)
    #: Where its port is among the USB sockets and a device's interfaces, such as `1-4.2:1.0`.
    usb_location: str | None = field(default=None, compare=False)

    @property
    def is_blank(self) -> bool:
        """Whether it has no serial port yet, as a new Pico has not."""
        return not self.port

    @property
    def remote(self) -> bool:
        return "://" in self.port

    @property
    def serial_numbers(self) -> set[str]:
        return {number.lower() for number in (self.probe, self.usb_serial) if number}

    def __str__(self) -> str:
        if self.is_blank:
            return "a board that has no serial port yet"
        return f"{self.name} ({self.port})" if self.name else self.port


def attached(board: Board) -> list[ListPortInfo]:
    """One port for each such board. A J-Link has several, and the first is the board's."""
    first: dict[object, ListPortInfo] = {}
    for port in sorted(_ports(board), key=lambda port: (port.location or "", port.device)):
        # Clones share serial numbers, so only the USB socket tells that two ports are one device.
        first.setdefault((usb_socket(port.location) or port.device, port.serial_number), port)
    return list(first.values())


def usb_socket(location: str | None) -> str | None:
    """The part of a port's location that all the ports of one device share."""
    return location.partition(":")[0] if location else None


def has_ids_of(board: Board, port: ListPortInfo) -> bool:
    """Whether a port's vendor and product ids are those of this kind of board."""
    ids = {usb.lower() for usb in board.serial.usb}
    return bool(port.vid) and _usb_id(port) in ids


def _usb_id(port: ListPortInfo) -> str:
    return f"{port.vid:04x}:{port.pid:04x}"


def count_usb_devices(ids: Collection[str]) -> int | None:
    """How many attached devices have one of these ids, or None if this system does not say."""
    if sys.platform != "linux":
        return None
    count = 0
    for vendor in USB_DEVICES.glob("*/idVendor"):
        # A device may be unplugged while it is being read.
        with suppress(OSError):
            product = vendor.with_name("idProduct")
            count += f"{vendor.read_text().strip()}:{product.read_text().strip()}" in ids
    return count


def _ports(board: Board) -> list[ListPortInfo]:
    return [port for port in comports() if has_ids_of(board, port)]


def same_port(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def locate(board: Board, port: str | None = None, probe: str | None = None) -> Unit:
    """Finds a board. Its port is looked for among the USB devices unless it is given."""
    if probe is not None and not re.search(PROBE, probe):
        raise InputError(f"{probe!r} is not the serial number of a probe")
    if port is None:
        found = _find(board, probe)
        # OpenOCD minds the case, so the probe is spelled as it spells itself.
        spelled = found.serial_number if probe else None
        return Unit(found.device, spelled, found.serial_number, usb_location=found.location)
    # Only a POSIX device is a path; anything else shows whether it is there on opening.
    if port.startswith("/dev/") and not Path(port).exists():
        raise cannot_open(port, "there is no such device")
    for listed in comports():
        if same_port(listed.device, port):
            # The bridge of a board that we do not know may share its number with all its kind.
            number = listed.serial_number if has_ids_of(board, listed) else None
            return Unit(port, probe, number, usb_location=listed.location)
    return Unit(port, probe)


def _find(board: Board, probe: str | None) -> ListPortInfo:
    candidates = _ports_of_probe(board, probe) if probe else attached(board)
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise _none_attached(board)
    if probe:
        raise InputError(
            f"the probe {probe} has more than one port",
            evidence=map(_describe, candidates),
            hint="Choose one with --port (PORT= for make).",
        )
    raise InputError(
        f"more than one {board.name} is attached",
        evidence=map(_describe, candidates),
        hint="Choose one with --port (PORT= for make) or --probe.",
    )


def _ports_of_probe(board: Board, probe: str) -> list[ListPortInfo]:
    pool = attached(board) if board.serial.usb else comports()
    found = [port for port in pool if (port.serial_number or "").lower() == probe.lower()]
    if not found:
        raise MissingBoardError(
            f"no {board.name} with the probe {probe} is attached",
            evidence=map(_describe, pool),
            hint="Plug it in, or name its port too if the probe has none.",
        )
    return found


def _none_attached(board: Board) -> MissingBoardError:
    hint = "Plug in the board, or name its port with --port (PORT= for make)."
    if isinstance(board.programmer, PlatformIoSettings):
        sought = "serial port"
        hint += f" If other firmware gives it another USB id, {BOOTLOADER_BY_HAND}"
    else:
        probe = f" ({board.programmer.probe})" if board.programmer else ""
        sought = f"probe{probe} or serial port"
    if board.emulator:
        hint += " Or run without one with --emulate (EMULATE=1)."
    evidence = []
    if board.serial.usb:
        evidence.append(f"looked for the USB ids {', '.join(board.serial.usb)}")
        evidence += [f"{port.device} is {_usb_id(port)}" for port in comports() if port.vid]
    return MissingBoardError(
        f"no {sought} of {board.name} is attached", evidence=evidence, hint=hint
    )


def _describe(port: ListPortInfo) -> str:
    return f"{port.device}: serial number {port.serial_number}"
