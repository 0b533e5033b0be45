"""Finding a board among the serial ports that are attached."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from serial.tools.list_ports import comports
from serial.tools.list_ports_common import ListPortInfo

from tinykiln.device.failures import MissingBoardError
from tinykiln.device.serial_ports import cannot_open
from tinykiln.errors import InputError
from tinykiln.targets import Board

#: What a probe's serial number may be.
PROBE = r"\A[\w.:-]+\Z"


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

    @property
    def remote(self) -> bool:
        return "://" in self.port

    @property
    def serial_numbers(self) -> set[str]:
        return {number.lower() for number in (self.probe, self.usb_serial) if number}

    def __str__(self) -> str:
        return f"{self.name} ({self.port})" if self.name else self.port


def attached(board: Board) -> list[ListPortInfo]:
    """One port for each such board. A J-Link has several, and the first is the board's."""
    first: dict[object, ListPortInfo] = {}
    for port in sorted(_ports(board), key=lambda port: (port.location or "", port.device)):
        # Clones share serial numbers, so only the USB socket tells that two ports are one device.
        usb_socket = port.location.partition(":")[0] if port.location else port.device
        first.setdefault((usb_socket, port.serial_number), port)
    return list(first.values())


def _ports(board: Board) -> list[ListPortInfo]:
    """The ports whose vendor and product ids are those of this kind of board."""
    ids = {usb.lower() for usb in board.serial.usb}
    return [port for port in comports() if port.vid and f"{port.vid:04x}:{port.pid:04x}" in ids]


def same_port(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def locate(board: Board, port: str | None = None, probe: str | None = None) -> Unit:
    """Finds a board. Its port is looked for among the USB devices unless it is given."""
    if probe is not None and not re.search(PROBE, probe):
        raise InputError(f"{probe!r} is not the serial number of a probe")
    if port is None:
        found = _find(board, probe)
        # OpenOCD minds the case, so the probe is spelled as it spells itself.
        return Unit(found.device, found.serial_number if probe else None, found.serial_number)
    # Only a POSIX device is a path; anything else shows whether it is there on opening.
    if port.startswith("/dev/") and not Path(port).exists():
        raise cannot_open(port, "there is no such device")
    numbers = (each.serial_number for each in _ports(board) if same_port(each.device, port))
    return Unit(port, probe, next(numbers, None))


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
    probe = f" ({board.programmer.probe})" if board.programmer else ""
    evidence = []
    if board.serial.usb:
        evidence.append(f"looked for the USB ids {', '.join(board.serial.usb)}")
    return MissingBoardError(
        f"no probe{probe} or serial port of {board.name} is attached",
        evidence=evidence,
        hint="Plug in the board, name its port with --port (PORT= for make), "
        "or run without one with --emulate (EMULATE=1).",
    )


def _describe(port: ListPortInfo) -> str:
    return f"{port.device}: serial number {port.serial_number}"
