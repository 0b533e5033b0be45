"""No chip at all: the firmware as a process on this computer."""

from tinykiln.cpus import GENERIC, Architecture
from tinykiln.targets.ports.base import Port


class Native(Port, frozen=True):
    architecture = Architecture.NATIVE
    cores = (GENERIC,)
    sources = ("ports/native.c",)
    measures = False
    is_this_computer = True
