"""Reaching a board: in an emulator, or under a lock on a desk or a bench."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from typing import Self

from tinykiln import device
from tinykiln.api.convert import Model
from tinykiln.api.gate import gate
from tinykiln.api.options import BuildOptions
from tinykiln.device import Bench, Emulator, Line
from tinykiln.errors import InputError
from tinykiln.linking import Budget, Firmware
from tinykiln.targets import Board, BoardLike, load_board

BenchLike = Bench | str | PathLike[str]


@dataclass(frozen=True)
class BoardJob:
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
        """Reads the board and bench files. An empty port or probe counts as none."""
        if bench is not None and not isinstance(bench, Bench):
            bench = Bench.read(bench)
        if bench is not None and isinstance(board, str):
            board = bench.board(board)
        return cls(load_board(board), options, port or None, emulate, probe or None, bench)

    @property
    def emulator(self) -> Emulator | None:
        """What will stand in for the board, or None if a real one is to be used."""
        if self.emulate:
            return device.emulator_for(self.board)
        # The host board is always a process of ours, unless someone else has started it.
        started_elsewhere = self.port is not None or self._is_on_bench
        if self.board.port.is_this_computer and not started_elsewhere:
            return device.emulator_for(self.board)
        return None

    @property
    def _is_on_bench(self) -> bool:
        bench_boards = self.bench.boards if self.bench else ()
        return any(board.name == self.board.name for board in bench_boards)

    @property
    def counts_cycles(self) -> bool:
        """Whether the firmware's counter gives true cycles, as it does on a real board."""
        return self.emulator is None or self.emulator.counts_cycles

    def build(self, model: Model, on_budget: Callable[[Budget], None]) -> tuple[Budget, Firmware]:
        """Gates the model. `on_budget` sees the budget even if that is exceeded."""
        fitted = gate(model, self.board, self.options)
        on_budget(fitted.budget)
        return fitted.budget, fitted.require()

    @contextmanager
    def open(self, firmware: Firmware, model: Model, program: bool) -> Iterator[Line]:
        """Gives the line to the board. Its emulator or its lock lasts as long as the block."""
        if program or self.emulator:
            firmware.require_runnable()
        if self.emulator:
            with device.emulate(firmware) as line:
                yield line
            return
        if program and not self._is_on_bench:
            # The steps are of use before the board is plugged in. A bench may have a command.
            device.refuse_if_loaded_by_hand(firmware)
        if self.bench:
            units = self.bench.units(self.board, self.port, self.probe)
        else:
            locate = device.locate_to_program if program else device.locate
            units = [locate(self.board, self.port, self.probe)]
        with ExitStack() as held:
            unit = device.after_waiting(held.enter_context(device.reserve(units)), self.board)
            if program:
                was_blank = unit.is_blank
                others = device.other_ports(unit, self.board)
                device.program(firmware, unit, model.name)
                unit = device.after_programming(unit, self.board, others)
                if was_blank:
                    held.enter_context(device.reserve([unit]))
            line = held.enter_context(device.open_port(unit.port, self.board))
            yield replace(line, just_programmed=program)
