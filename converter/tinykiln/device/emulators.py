"""Running the very ELF that would be flashed, behind a serial device."""

import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO

from tinykiln.device.link import Line, Pace
from tinykiln.device.ports import open_port
from tinykiln.errors import ToolError
from tinykiln.files import write_file
from tinykiln.linking import Firmware
from tinykiln.linking.recipe import Command, Recipe, firmware_source
from tinykiln.rendering import render
from tinykiln.targets import Board, Emulator
from tinykiln.targets.ports.atmega import Atmega
from tinykiln.tools import catalog, conda
from tinykiln.tools.tool import Tool

_TOOLS = {Emulator.RENODE: (catalog.RENODE,), Emulator.SIMAVR: (catalog.SIMAVR,)}
_PACES = {
    Emulator.RENODE: Pace(50_000, 150e6, seconds_to_start=120),
    Emulator.SIMAVR: Pace(20_000, 20e6),
    Emulator.PROCESS: Pace(1e6, 500e6),
}
# Renode only logs these and carries on. The second would be a bus fault on silicon.
_RENODE_FAILURE = re.compile(r"There was an error|non existing peripheral|CPU abort|Fatal error")


def emulator_tools(board: Board) -> tuple[Tool, ...]:
    return _TOOLS.get(board.port.emulator, ())


@contextmanager
def emulate(firmware: Firmware) -> Iterator[Line]:
    """However the block ends, the emulator ends with it."""
    board, emulator = firmware.board, firmware.board.port.emulator
    board.require_port()
    if sys.platform == "win32":
        raise ToolError("emulated boards need a pty, which Windows lacks", hint="Use WSL.")
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tinykiln-")))
        # Every emulator ends when our side of the pty closes, so none outlives a killed parent.
        theirs, ours = os.openpty()
        stack.callback(os.close, ours)
        with os.fdopen(theirs, "rb", buffering=0), (work / "log").open("wb") as log:
            line = stack.enter_context(open_port(os.ttyname(ours), board, _PACES[emulator]))
            launch = _renode if emulator is Emulator.RENODE else _filter
            try:
                child = launch(firmware, work, theirs, log)
            except OSError as error:
                raise ToolError(f"cannot start {emulator.value}: {error.strerror}") from error
            stack.enter_context(child)
            stack.callback(_kill, child)
        watch = _Watch(emulator.value, child, stack.enter_context((work / "log").open("rb")))
        yield replace(line, name=f"the emulated {board.name}", check=watch.check)
        watch.check()


@dataclass
class _Watch:
    name: str
    child: Popen[bytes]
    log: IO[bytes]
    recent: str = ""

    def check(self) -> None:
        status = self.child.poll()
        self.recent = self.recent[-2000:] + self.log.read(1 << 20).decode(errors="replace")
        if failure := _RENODE_FAILURE.search(self.recent):
            start = self.recent.rfind("\n", 0, failure.start()) + 1
            lines = self.recent[start:].splitlines()[:8]
            raise ToolError(f"{self.name} reported a fault", evidence=lines)
        if status is not None:
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise ToolError(f"{self.name} stopped: {cause}", evidence=self.recent.splitlines()[-8:])


def _kill(child: Popen[bytes]) -> None:
    if child.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


def _renode(firmware: Firmware, work: Path, line: int, log: IO[bytes]) -> Popen[bytes]:
    board = firmware.board
    shutil.copy(firmware.elf, work)
    for name, template in (("board.repl", board.port.platform), ("run.resc", "run.resc.j2")):
        values = {"board": board, "settings": board.settings(), "line": line}
        write_file(work / name, render(f"firmware/renode/{template}", **values))
    # Its settings and scratch files stay in our folder, out of the way of other runs.
    private = {"XDG_CONFIG_HOME": str(work), "TMPDIR": str(work), "DOTNET_EnableDiagnostics": "0"}
    return Popen(
        [catalog.RENODE.require(), "--disable-gui", "--console", "--plain", "run.resc"],
        stdin=PIPE,
        stdout=log,
        stderr=log,
        pass_fds=[line],
        cwd=work,
        env=conda.environment(catalog.RENODE) | private,
        start_new_session=True,
    )


def _filter(firmware: Firmware, work: Path, line: int, log: IO[bytes]) -> Popen[bytes]:
    """For programs whose standard input and output are the serial line."""
    board = firmware.board
    command: list[str | Path] = [firmware.elf]
    if isinstance(board.port, Atmega):
        command = [_simavr_bridge(), board.port.chip, str(board.clock_hz), firmware.elf]
    return Popen(command, stdin=line, stdout=line, stderr=log, cwd=work, start_new_session=True)


def _simavr_bridge() -> Path:
    build: Command = [catalog.SIMAVR.require(), "-O2", "simavr.c", "-lsimavr", "-o", "simavr"]
    sources = {"simavr.c": firmware_source("emulators/simavr.c")}
    return Recipe("the bridge to simavr", sources, [[build]], ["simavr"]).make() / "simavr"
