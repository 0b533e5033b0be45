"""Ports of no chip, which link firmware for a core so that it can be measured."""

from tinykiln.cpus import CPUS
from tinykiln.targets.ports.base import CortexM, Rv32


class AnyCortexM(CortexM, frozen=True, tag="cortex-m"):
    cores = tuple(cpu for cpu in CPUS if cpu.architecture is CortexM.architecture)
    sources = (*CortexM.sources, "ports/stand_in.c")
    is_stand_in = True


class AnyRv32(Rv32, frozen=True, tag="rv32"):
    sources = (*Rv32.sources, "ports/stand_in.c")
    is_stand_in = True
