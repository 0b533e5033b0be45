"""Puts firmware on a real or emulated board, talks to it, and judges what it computes."""

from tinykiln.device.accuracy import DeviceAccuracy, Scorer
from tinykiln.device.bench import Bench
from tinykiln.device.emulators import Emulator, emulate, emulator_for, emulator_tools
from tinykiln.device.link import Line
from tinykiln.device.locks import reserve
from tinykiln.device.ports import Unit, locate
from tinykiln.device.profile import Profile
from tinykiln.device.programmers import (
    locate_to_program,
    program,
    programmer_tools,
    refuse_if_loaded_by_hand,
)
from tinykiln.device.returning import after_programming, after_waiting, other_ports
from tinykiln.device.serial_ports import open_port
from tinykiln.device.session import Session, connect
from tinykiln.device.validation import Mismatch, Validation, ValidationError, compare, leading_up_to

__all__ = [
    "Bench",
    "DeviceAccuracy",
    "Emulator",
    "Line",
    "Mismatch",
    "Profile",
    "Scorer",
    "Session",
    "Unit",
    "Validation",
    "ValidationError",
    "after_programming",
    "after_waiting",
    "compare",
    "connect",
    "emulate",
    "emulator_for",
    "emulator_tools",
    "leading_up_to",
    "locate",
    "locate_to_program",
    "open_port",
    "other_ports",
    "program",
    "programmer_tools",
    "refuse_if_loaded_by_hand",
    "reserve",
]
