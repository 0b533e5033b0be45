"""Reaching a board: in an emulator, or under a lock on a desk or a bench."""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Self

from tinykiln import device, progress
from tinykiln.api.build import gate
from tinykiln.api.convert import Model
from tinykiln.api.options import BuildOptions
from tinykiln.device import Bench, Line, Programmer, Unit
from tinykiln.errors import InputError
from tinykiln.linking import Budget, Firmware
from tinykiln.targets import Board, BoardLike, Emulator, load_board
from tinykiln.targets.programmers import OpenOcdSettings as OpenOcd
from tinykiln.tools.tool import run

_log = logging.getLogger(__name__)

BenchLike = Bench | str | PathLike[str]

_PROGRAM_SECONDS = 600


@dataclass(frozen=True)
class Job:
    """A board, what to build for it, and how to reach it."""

    board: Board
    options: BuildOptions
    port: str | None = None
    emulate: bool = False
    probe: str | None = None
    bench: Bench | None = None

    def __post_init__(self) -> None:
        for option, value in ("--port", self.port), ("--probe", self.probe):
            if self.emulate and value:
                raise InputError(f"{option} names a real board, so it cannot go with --emulate")

    @classmethod
    def of(
        cls,
        board: BoardLike,
        options: BuildOptions,
        port: str | None,
        emulate: bool,
        probe: str | None,
        bench: BenchLike | None,
    ) -> Self:
        listed = bench if bench is None or isinstance(bench, Bench) else Bench.read(bench)
        target = listed.board(board) if listed and isinstance(board, str) else load_board(board)
        return cls(target, options, port or None, emulate, probe or None, listed)

    @property
    def emulator(self) -> Emulator | None:
        # A host process is all that the host board ever is, unless someone else has started it.
        emulator = self.board.port.emulator
        listed = self.bench and any(each.name == self.board.name for each in self.bench.boards)
        own_process = emulator is Emulator.PROCESS and not (self.port or listed)
        return emulator if self.emulate or own_process else None

    @property
    def counts_cycles(self) -> bool:
        """Renode's counters follow instructions, and a process has none."""
        return self.emulator in (None, Emulator.SIMAVR)

    def build(self, model: Model, on_budget: Callable[[Budget], None]) -> tuple[Budget, Firmware]:
        fitted = gate(model, self.board, self.options)
        on_budget(fitted.budget)
        return fitted.budget, fitted.require()

    @contextmanager
    def open(self, firmware: Firmware, model: Model, program: bool) -> Iterator[Line]:
        """However the block ends, its emulator is stopped or its lock released."""
        if program:
            self.board.require_port()
        if self.emulator:
            with device.emulate(firmware) as line:
                yield line
            return
        if self.bench:
            units = self.bench.units(self.board, self.port, self.probe)
        else:
            units = [device.locate(self.board, self.port, self.probe)]
        with device.reserve(units) as unit:
            if program:
                self._program(unit, firmware, model)
            with device.open_port(unit.port, self.board) as line:
                yield line

    def _program(self, unit: Unit, firmware: Firmware, model: Model) -> None:
        if unit.program:
            _log.info("Writing %s to %s with: %s", model.name, unit, shlex.join(unit.program))
            command = list(unit.program)
            for file in firmware.folder.iterdir():
                command = [word.replace(f"{{{file.suffix[1:]}}}", str(file)) for word in command]
            with progress.task(f"Programming {unit.name}"):
                folder = self.bench.path.parent if self.bench else None
                run(command, cwd=folder, failure=f"cannot program {unit}", timeout=_PROGRAM_SECONDS)
            return
        # OpenOCD would write to whatever is plugged in here, and avrdude cannot open a URL.
        if unit.remote and not (unit.probe and isinstance(self.board.programmer, OpenOcd)):
            raise InputError(
                f"{unit} is a remote port, and nothing says how to program its board",
                hint="Give it a `program` command in a bench file, or name its probe if that is "
                "here, or program it yourself and then `validate`.",
            )
        Programmer(self.board, unit.port, unit.probe).write(firmware, model.name)
