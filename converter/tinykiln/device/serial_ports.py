"""Opening a serial port, and saying why one cannot be opened."""

import errno
import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import serial

from tinykiln.device.failures import BusyError, MissingBoardError
from tinykiln.device.link import Line, Pace
from tinykiln.targets import Board

_log = logging.getLogger(__name__)

#: A start bit, eight data bits and a stop bit.
_BITS_PER_BYTE = 10
_READ_SECONDS = 0.05
_WRITE_SECONDS = 60
#: ModemManager holds a port that has just appeared for 10 to 20 s, to see whether it is a modem.
BUSY_SECONDS = 30.0
_BUSY_POLL_SECONDS = 0.1
#: The errors for a port that another program holds: in the driver, and by a lock on its file.
_BUSY = (errno.EBUSY, errno.EWOULDBLOCK)


@contextmanager
def open_port(port: str, board: Board) -> Iterator[Line]:
    """Opens the line to a real board, and gives the board time to leave its bootloader."""
    baud = board.serial.baud
    with open_serial(port, baud, board.serial.release_lines) as stream:
        time.sleep(board.quiet_seconds)
        yield Line(port, stream, Pace(baud / _BITS_PER_BYTE, board.clock_hz))


def open_serial(port: str, baud: int, release_lines: bool = False) -> serial.SerialBase:
    """Opens a device or a pyserial URL. If another program holds it, this waits for a while.

    DTR and RTS stay on, as the system sets them. A board with native USB sends nothing without
    DTR, and an ESP32 is reset by RTS without DTR, which turning them off would pass through.
    """
    deadline = time.monotonic() + BUSY_SECONDS
    told = False
    while True:
        try:
            return _open(port, baud, release_lines)
        # pyserial lets a URL without a port number escape as a TypeError or a KeyError.
        except (OSError, ValueError, TypeError, KeyError) as error:
            code = getattr(error, "errno", None)
            if code == errno.EACCES:
                raise _denied(port, str(error)) from error
            if code not in _BUSY:
                raise cannot_open(port, str(error)) from error
            if time.monotonic() >= deadline:
                raise BusyError(
                    f"another program still holds the serial port {port} after {BUSY_SECONDS:g} s",
                    evidence=[str(error)],
                    hint="Close any serial monitor that has it open.",
                ) from error
        if not told:
            _log.info("Waiting for %s, which another program such as ModemManager holds", port)
            told = True
        time.sleep(_BUSY_POLL_SECONDS)


def cannot_open(port: str, cause: str) -> MissingBoardError:
    return MissingBoardError(
        f"cannot open the serial port {port}",
        evidence=[cause],
        hint="Check its name, and that no other program has it open.",
    )


def _open(port: str, baud: int, release_lines: bool) -> serial.SerialBase:
    stream = serial.serial_for_url(
        port, baud, timeout=_READ_SECONDS, exclusive=True, do_not_open=True
    )
    if release_lines:
        stream.dtr = False
        stream.rts = False
    # Only a local port can have a timeout for writing.
    if isinstance(stream, serial.Serial):
        stream.write_timeout = _WRITE_SECONDS
    with warnings.catch_warnings():
        # pyserial's RFC 2217 calls deprecated methods, which would fail `pytest -W error`.
        warnings.simplefilter("ignore", DeprecationWarning)
        stream.open()
    return stream


def _denied(port: str, cause: str) -> MissingBoardError:
    # The group is usually dialout, but OpenOCD's udev rules give a probe's port to plugdev.
    hint = "Ask for the right to read and write it."
    with suppress(OSError, KeyError):
        group = Path(port).group()
        if group != "root":
            hint = (
                f"It belongs to the group {group}. Join that with "
                f"`sudo usermod -aG {group} $USER`, and log in again."
            )
    return MissingBoardError(
        f"cannot open the serial port {port}: permission denied", evidence=[cause], hint=hint
    )
