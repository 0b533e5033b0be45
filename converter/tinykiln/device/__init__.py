"""Puts firmware on a real or emulated board, talks to it, and judges what it computes."""

from tinykiln.device.accuracy import DeviceAccuracy, Scorer
from tinykiln.device.bench import Bench
from tinykiln.device.emulators import Emulator, emulate, emulator_for, emulator_tools
from tinykiln.device.link import Line
from tinykiln.device.locks import reserve
from tinykiln.device.ports import Unit, locate
from tinykiln.device.profile import Profile
from tinykiln.device.programmers import program, programmer_tools, refuse_if_loaded_by_hand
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
    "compare",
    "connect",
    "emulate",
    "emulator_for",
    "emulator_tools",
    "leading_up_to",
    "locate",
    "open_port",
    "program",
    "programmer_tools",
    "refuse_if_loaded_by_hand",
    "reserve",
]
