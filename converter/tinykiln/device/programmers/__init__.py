"""Programmers, one module each. The `[programmer]` table of a board file chooses one by `tool`."""

import logging
import shlex
from collections.abc import Callable
from typing import Any

from tinykiln import progress
from tinykiln.device.failures import MissingBoardError
from tinykiln.device.ports import Unit, locate
from tinykiln.device.programmers.avrdude import Avrdude
from tinykiln.device.programmers.base import Programmer, external_seconds, out_of_reach
from tinykiln.device.programmers.openocd import OpenOcd
from tinykiln.device.programmers.platformio import PlatformIoUploader
from tinykiln.errors import GateError, InputError, ToolError
from tinykiln.linking import Firmware
from tinykiln.linking.firmware import EXTERNAL_IMAGE
from tinykiln.targets import Board, Erasable, describe_span
from tinykiln.tools.tool import Tool, run

_log = logging.getLogger(__name__)

#: Each is made from the board and its `[programmer]` table.
_PROGRAMMERS: dict[str, Callable[[Board, Any], Programmer]] = {
    "openocd": OpenOcd,
    "avrdude": Avrdude,
    "platformio": PlatformIoUploader,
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


def locate_to_program(board: Board, port: str | None, probe: str | None) -> Unit:
    """As `locate`, but some boards can be written before they have a serial port."""
    try:
        return locate(board, port, probe)
    except MissingBoardError:
        if port or probe or not (board.programmer and programmer_for(board).may_find_blank_board()):
            raise
    return Unit(port="")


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
    images: dict[Erasable, int] = {board.flash: firmware.flash_bytes}
    if external := firmware.external_flash:
        images[external] = firmware.library.external_bytes
    for memory, size in images.items():
        if lost := memory.endangered(size):
            raise GateError(f"writing {model} to {board.name} would erase {lost[0]}")
    if unit.program:
        _log.info("Writing %s to %s with: %s", model, unit, shlex.join(unit.program))
        if external:
            _log.info(
                "That must also write %s: %s", external.name, _extent(external, images[external])
            )
        with progress.task(f"Programming {unit.name}"):
            _run_bench_command(firmware, unit)
        return
    refuse_if_loaded_by_hand(firmware)
    if unit.remote and board.programmer is None:
        raise out_of_reach(unit)
    programmer = programmer_for(board)
    route = programmer.route(unit)
    # Where a framework's firmware goes is up to its bootloader and its uploader.
    extent = f"{firmware.flash_bytes:,} bytes"
    if board.port.architecture is not None:
        extent = _extent(board.flash, firmware.flash_bytes)
    _log.info("Writing %s to %s through %s: %s", model, board.name, route, extent)
    if external:
        _log.info(
            "Writing its weights to %s: %s", external.name, _extent(external, images[external])
        )
    with progress.task(f"Programming {board.name}"):
        programmer.write(firmware, unit)


def _extent(flash: Erasable, image_bytes: int) -> str:
    extent = describe_span(range(flash.start, flash.start + image_bytes))
    if flash.sectors:
        extent += f", erasing up to {flash.erased(image_bytes)[-1]:#010x}"
    return extent


def _run_bench_command(firmware: Firmware, unit: Unit) -> None:
    command = list(unit.program)
    for file in firmware.folder.glob("firmware.*"):
        placeholder = "{" + file.suffix.removeprefix(".") + "}"
        command = [word.replace(placeholder, str(file)) for word in command]
    # It is empty if there is no such file, so that one command can serve every model.
    image = str(firmware.folder / EXTERNAL_IMAGE) if firmware.external_flash else ""
    command = [word.replace("{external}", image) for word in command]
    failure = f"cannot program {unit}"
    run(
        command,
        cwd=unit.folder,
        failure=failure,
        timeout=_BENCH_COMMAND_SECONDS + external_seconds(firmware),
    )
