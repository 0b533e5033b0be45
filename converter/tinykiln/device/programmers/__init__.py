"""Programmers, one module each. The `[programmer]` table of a board file chooses one by `tool`."""

import logging
import shlex
from collections.abc import Callable
from typing import Any

from tinykiln import progress
from tinykiln.device.ports import Unit
from tinykiln.device.programmers.avrdude import Avrdude
from tinykiln.device.programmers.base import Programmer, out_of_reach
from tinykiln.device.programmers.openocd import OpenOcd
from tinykiln.errors import GateError, InputError, ToolError
from tinykiln.linking import Firmware
from tinykiln.targets import Board, describe_span
from tinykiln.tools.tool import Tool, run

_log = logging.getLogger(__name__)

#: Each is made from the board and its `[programmer]` table.
_PROGRAMMERS: dict[str, Callable[[Board, Any], Programmer]] = {
    "openocd": OpenOcd,
    "avrdude": Avrdude,
}
#: A bench's own command may have to copy the firmware to another computer first.
_BENCH_COMMAND_SECONDS = 600


def programmer_for(board: Board) -> Programmer:
    if board.programmer is None:
        raise InputError(
            f"the board {board.name} has no [programmer] table",
            hint="Add one, or write the output of `build` yourself and then `validate`.",
        )
    return _PROGRAMMERS[board.programmer.tool](board, board.programmer)


def programmer_tools(board: Board) -> tuple[Tool, ...]:
    return programmer_for(board).tools if board.programmer else ()


def refuse_if_loaded_by_hand(firmware: Firmware) -> None:
    """Raises, with the steps to take, for a board that only its user can load."""
    board = firmware.board
    steps = board.port.loading_steps(firmware.folder / "firmware.bin")
    if steps and board.programmer is None:
        raise ToolError(
            f"the firmware is built, but {board.name} has no programmer, so load it by hand",
            evidence=steps,
            hint="Then run `validate` with the same model and options, and --port (PORT= for "
            "make). Or run without a board, with --emulate (EMULATE=1).",
        )


def program(firmware: Firmware, unit: Unit, model: str) -> None:
    """Writes firmware to a board, having said what will be written. `model` is for messages."""
    board = firmware.board
    if lost := board.flash.endangered(firmware.flash_bytes):
        raise GateError(f"writing {model} to {board.name} would erase {lost[0]}")
    if unit.program:
        _log.info("Writing %s to %s with: %s", model, unit, shlex.join(unit.program))
        with progress.task(f"Programming {unit.name}"):
            _run_bench_command(firmware, unit)
        return
    refuse_if_loaded_by_hand(firmware)
    if unit.remote and board.programmer is None:
        raise out_of_reach(unit)
    programmer = programmer_for(board)
    route = programmer.route(unit)
    _log.info("Writing %s to %s through %s: %s", model, board.name, route, _extent(firmware))
    with progress.task(f"Programming {board.name}"):
        programmer.write(firmware, unit)


def _extent(firmware: Firmware) -> str:
    flash = firmware.board.flash
    extent = describe_span(range(flash.start, flash.start + firmware.flash_bytes))
    if flash.sectors:
        extent += f", erasing up to {flash.erased(firmware.flash_bytes)[-1]:#010x}"
    return extent


def _run_bench_command(firmware: Firmware, unit: Unit) -> None:
    command = list(unit.program)
    for file in firmware.folder.glob("firmware.*"):
        placeholder = "{" + file.suffix.removeprefix(".") + "}"
        command = [word.replace(placeholder, str(file)) for word in command]
    failure = f"cannot program {unit}"
    run(command, cwd=unit.folder, failure=failure, timeout=_BENCH_COMMAND_SECONDS)
