"""No chip at all: the firmware as a process on this computer."""

from tinykiln.cpus import GENERIC
from tinykiln.targets.ports.base import Architecture, Emulator, Port


class Native(Port, frozen=True):
    architecture = Architecture.NATIVE
    emulator = Emulator.PROCESS
    cores = (GENERIC,)
    sources = ("ports/native.c",)
    measures = False
