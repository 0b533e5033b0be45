"""One run at a time on each board. The system drops a lock however its holder ends."""

import hashlib
import logging
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from tinykiln.device.failures import BusyError
from tinykiln.device.ports import Unit
from tinykiln.errors import InputError, ToolError

_log = logging.getLogger(__name__)

_DEFAULT_WAIT_SECONDS = 1800
_POLL_SECONDS = 0.05


@contextmanager
def reserve(units: Sequence[Unit]) -> Iterator[Unit]:
    """Locks the first of them that is free, waiting for one if need be."""
    with _first_free([_keys(unit) for unit in units], " or ".join(map(str, units))) as index:
        yield units[index]


@contextmanager
def hold(name: str) -> Iterator[None]:
    """Locks something that several boards share."""
    with _first_free([[name]], name):
        yield


@contextmanager
def _first_free(choices: Sequence[Sequence[str]], names: str) -> Iterator[int]:
    """Holds all the keys of one of the choices, and gives its index."""
    wait = _seconds_to_wait()
    deadline = time.monotonic() + wait
    told = False
    while True:
        for index, keys in enumerate(choices):
            with ExitStack() as held:
                if all(_take(key, held) for key in keys):
                    yield index
                    return
        if time.monotonic() >= deadline:
            raise BusyError(
                f"another run still holds {names} after {wait:g} s",
                hint="Stop that run, or set TINYKILN_LOCK_WAIT to more seconds.",
            )
        if not told:
            _log.info("Waiting for %s, which another run holds", names)
            told = True
        time.sleep(_POLL_SECONDS)


def _keys(unit: Unit) -> list[str]:
    """What to lock. Another run may name the same board by its port or by its probe."""
    if unit.is_blank:
        return ["a blank board"]
    if unit.remote or sys.platform == "win32":
        # The options after a URL do not make it another port.
        port = unit.port.lower().partition("?")[0]
    else:
        # A device may be reached through symbolic links.
        port = os.path.realpath(unit.port)
    keys = [f"port {port}", *(f"probe {number}" for number in sorted(unit.serial_numbers))]
    if unit.usb_location:
        # This outlasts the name of a port that comes back under another.
        keys.append(f"usb {unit.usb_location}")
    return keys


def _take(key: str, held: ExitStack) -> bool:
    """Adds a lock to those `held`, or returns False if another run has it."""
    # Not the cache or TMPDIR: users and CI jobs each have their own, and share the boards.
    shared = Path(tempfile.gettempdir() if sys.platform == "win32" else "/tmp", "tinykiln-locks")
    folder = Path(os.environ.get("TINYKILN_LOCKS") or shared)
    path = folder / f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:32]}.lock"
    try:
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o777)
        held.enter_context(filelock.FileLock(path, timeout=0, mode=0o666))
    except filelock.Timeout:
        return False
    except OSError as error:
        raise ToolError(
            f"cannot make a lock in {folder}: {error.strerror}",
            hint="Set TINYKILN_LOCKS to a folder that all users of the bench can write to.",
        ) from error
    return True


def _seconds_to_wait() -> float:
    text = os.environ.get("TINYKILN_LOCK_WAIT") or str(_DEFAULT_WAIT_SECONDS)
    with suppress(ValueError):
        seconds = float(text)
        if not math.isnan(seconds):
            return seconds
    raise InputError(f"TINYKILN_LOCK_WAIT must be a number of seconds, not {text!r}")
