"""Starting an emulator behind a serial device, watching it, and stopping it."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO

from tinykiln.device.emulators.base import Emulator, Launch
from tinykiln.device.link import Line
from tinykiln.device.serial_ports import open_serial
from tinykiln.errors import ToolError
from tinykiln.linking import Firmware

_LINES_OF_EVIDENCE = 8
#: How much of the log is kept between checks, and the most that one check reads.
_KEPT_CHARACTERS = 2000
_MOST_BYTES_READ = 1 << 20


@contextmanager
def running(emulator: Emulator, firmware: Firmware) -> Iterator[Line]:
    """Gives the line to the firmware. However the block ends, the emulator ends with it."""
    if sys.platform == "win32":
        raise ToolError("emulated boards need a pty, which Windows lacks", hint="Use WSL.")
    board = firmware.board
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tinykiln-")))
        theirs, ours = os.openpty()
        stack.callback(os.close, ours)
        # Once the emulator has its end of the pty and its log, our copies of those are closed.
        with os.fdopen(theirs, "rb", buffering=0), (folder / "log").open("wb") as log:
            stream = stack.enter_context(open_serial(os.ttyname(ours), board.serial.baud))
            try:
                child = _start(emulator.prepare(firmware, folder, theirs), folder, theirs, log)
            except OSError as error:
                raise ToolError(f"cannot start {emulator.name}: {error.strerror}") from error
            stack.enter_context(child)
            stack.callback(_kill, child)
        watch = _Watch(emulator, child, stack.enter_context((folder / "log").open("rb")))
        yield Line(
            f"the emulated {board.name}",
            stream,
            emulator.pace,
            check=watch.check,
            just_programmed=True,
        )
        watch.check()


def _start(launch: Launch, folder: Path, line: int, log: IO[bytes]) -> Popen[bytes]:
    return Popen(
        launch.command,
        stdin=line if launch.line_is_stdio else PIPE,
        stdout=line if launch.line_is_stdio else log,
        stderr=log,
        pass_fds=[line],
        cwd=folder,
        env=launch.environment,
        start_new_session=True,
    )


def _kill(child: Popen[bytes]) -> None:
    if child.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


@dataclass
class _Watch:
    emulator: Emulator
    child: Popen[bytes]
    log: IO[bytes]
    recent: str = ""

    def check(self) -> None:
        """Raises if the emulator has logged a fault or has stopped."""
        name = self.emulator.name
        status = self.child.poll()
        news = self.log.read(_MOST_BYTES_READ).decode(errors="replace")
        self.recent = self.recent[-_KEPT_CHARACTERS:] + news
        lines = self.recent.splitlines()
        for index, line in enumerate(lines):
            if any(sign in line for sign in self.emulator.fault_signs):
                evidence = lines[index : index + _LINES_OF_EVIDENCE]
                raise ToolError(f"{name} reported a fault", evidence=evidence)
        if status is not None:
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise ToolError(f"{name} stopped: {cause}", evidence=lines[-_LINES_OF_EVIDENCE:])
