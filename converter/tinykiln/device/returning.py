"""Finding a board again, when its port may have gone away and come back under another name.

A board with native USB leaves the bus as it restarts, and its bootloader is another USB device
than its firmware. Only the socket that it is plugged into is sure to stay the same.
"""

import logging
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from serial.tools.list_ports_common import ListPortInfo

from tinykiln.device import ports
from tinykiln.device.failures import MissingBoardError
from tinykiln.device.ports import Unit
from tinykiln.targets import Board

_log = logging.getLogger(__name__)

RETURN_SECONDS = 20.0
#: A bootloader's port lingers after an upload, and the system takes a moment to set up a new one.
SETTLE_SECONDS = 1.5
_POLL_SECONDS = 0.05

#: What tells a port from the others that are attached at the same time.
_Sighting = tuple[str, str | None, str | None]


def other_ports(unit: Unit, board: Board) -> set[_Sighting]:
    """Notes the ports of all other devices, none of which must later be taken for this one."""
    if not board.port.may_change_port:
        return set()
    others = [port for port in ports.comports() if not ports.same_port(port.device, unit.port)]
    return set(map(_sighting, others))


def after_waiting(unit: Unit, board: Board) -> Unit:
    """Gives the unit as it is now. The run that held it before may have changed its port."""
    if not board.port.may_change_port or unit.usb_location is None:
        return unit
    return _wait(unit, board, others=(), settle_seconds=0)


def after_programming(unit: Unit, board: Board, others: Collection[_Sighting]) -> Unit:
    """Waits until the board's port is there, and has stayed for a moment."""
    if not board.port.may_change_port or unit.remote:
        return unit
    return _wait(unit, board, others, SETTLE_SECONDS)


def _wait(unit: Unit, board: Board, others: Collection[_Sighting], settle_seconds: float) -> Unit:
    deadline = time.monotonic() + RETURN_SECONDS
    seen = None
    seen_since = 0.0
    while time.monotonic() < deadline:
        port = _port_now(unit, board, others)
        state = port and (_sighting(port), port.pid)
        if state != seen:
            seen = state
            seen_since = time.monotonic()
        if port and time.monotonic() - seen_since >= settle_seconds:
            if ports.same_port(port.device, unit.port):
                return unit
            _log.info("%s is now on %s", board.name, port.device)
            return replace(unit, port=port.device, usb_location=port.location)
        time.sleep(_POLL_SECONDS)
    raise MissingBoardError(
        f"the serial port of {board.name} did not come back in {RETURN_SECONDS:g} s",
        evidence=[f"it was {unit}", *(f"{port.device} is there" for port in _usb_ports())],
        hint="Press its reset button, and run `validate`. A board that was put in its bootloader "
        "by hand may stay there until then.",
    )


def _port_now(unit: Unit, board: Board, others: Collection[_Sighting]) -> ListPortInfo | None:
    is_usb = unit.usb_location or unit.usb_serial or unit.is_blank
    if not is_usb and (Path(unit.port).exists() or not Path(unit.port).is_absolute()):
        return ListPortInfo(unit.port, skip_link_detection=True)

    pool = _usb_ports() if is_usb else []
    found = [port for port in pool if _sighting(port) not in others and _is_of(unit, board, port)]
    if len({ports.usb_socket(port.location) or port.device for port in found}) > 1:
        # Nothing tells which of these it is, and the wrong one is worse than none.
        return None
    # One device may have several ports, and then the board's is where it was before.
    found.sort(key=lambda port: (port.location != unit.usb_location, port.location or ""))
    return found[0] if found else None


def _is_of(unit: Unit, board: Board, port: ListPortInfo) -> bool:
    if unit.usb_location and port.location:
        return ports.usb_socket(port.location) == ports.usb_socket(unit.usb_location)
    if unit.usb_serial:
        return bool(port.serial_number == unit.usb_serial)
    return unit.is_blank and ports.has_ids_of(board, port)


def _usb_ports() -> list[ListPortInfo]:
    return [port for port in ports.comports() if port.vid]


def _sighting(port: ListPortInfo) -> _Sighting:
    return port.device, port.location, port.serial_number
