"""Emulators, one module each. The `[emulator]` table of a board file chooses one by its `tool`."""

from contextlib import AbstractContextManager

from tinykiln.device.emulators.base import Emulator
from tinykiln.device.emulators.process import HostProcess
from tinykiln.device.emulators.qemu import Qemu
from tinykiln.device.emulators.renode import Renode
from tinykiln.device.emulators.running import running
from tinykiln.device.emulators.simavr import Simavr
from tinykiln.device.link import Line
from tinykiln.errors import InputError
from tinykiln.linking import Firmware
from tinykiln.targets import Board, list_boards
from tinykiln.targets.ports.arduino import Arduino
from tinykiln.tools.tool import Tool

__all__ = ["Emulator", "emulate", "emulator_for", "emulator_tools"]

_EMULATORS: dict[str, Emulator] = {
    "renode": Renode(),
    "qemu": Qemu(),
    "simavr": Simavr(),
    "process": HostProcess(),
}


def emulator_for(board: Board) -> Emulator:
    board.require_port()
    if board.emulator is None and isinstance(board.port, Arduino):
        raise InputError(
            f"{board.name} cannot be emulated: of PlatformIO's boards, only some ATmegas can",
            hint=f"Drop --emulate and plug it in. Or emulate --board {_nearest(board).name}, which "
            "runs the same kernels without the Arduino core.",
        )
    if board.emulator is None:
        raise InputError(f"the board {board.name} has no [emulator] table")
    return _EMULATORS[board.emulator.tool]


def _nearest(board: Board) -> Board:
    """The built-in board with the most RAM among those that have the same kernels."""
    return max(list_boards(), key=lambda each: (each.cpu is board.cpu, each.ram.usable))


def emulator_tools(board: Board) -> tuple[Tool, ...]:
    return emulator_for(board).tools if board.emulator else ()


def emulate(firmware: Firmware) -> AbstractContextManager[Line]:
    """Runs firmware in its board's emulator, which is stopped however the block ends."""
    return running(emulator_for(firmware.board), firmware)
