"""Modelled cycles, RAM and flash of one inference, checked against the reference."""

import bisect
import ctypes
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import capstone
import numpy as np
import unicorn

from benchmarks.machine import FLASH, Machine, link
from benchmarks.timing import M4_REFILL, m4_cycles, m7_cycles
from tests.support.builder import random_inputs
from tinykiln.cpus import CORTEX_M4, CORTEX_M7, Cpu
from tinykiln.engines import compile_graph
from tinykiln.model.graph import Array, Graph
from tinykiln.model.reference import Reference

_FPU = {CORTEX_M4: "fpv4-sp-d16", CORTEX_M7: "fpv5-sp-d16"}
#: The instruction caches of an STM32F4 and an STM32F746.
_CACHE_BYTES = {CORTEX_M4: 1024, CORTEX_M7: 4096}


@dataclass(frozen=True)
class Measurement:
    cycles_by_function: Counter[str]
    #: The share of cycles spent in as much of each function's hottest code as a cache holds.
    cached_share: float
    #: The arena and the deepest stack. A library has no other RAM.
    ram: int
    flash: int
    wrong_bytes: int

    @property
    def cycles(self) -> int:
        return self.cycles_by_function.total()


@cache
def _counters() -> ctypes.CDLL:
    package, source = Path(unicorn.__file__).parent, Path(__file__).with_name("counters.c")
    engine = next((package / "lib").glob("libunicorn.so*"))
    with tempfile.TemporaryDirectory() as folder:
        options = ["-O2", "-shared", "-fPIC", f"-I{package / 'include'}", "-o", f"{folder}/c.so"]
        subprocess.run(["cc", *options, source, engine], check=True)
        return ctypes.CDLL(f"{folder}/c.so")


def _counted_invoke(machine: Machine) -> Array:
    """The table of `counters.c`."""
    table = np.zeros((machine.flash_bytes // 2 + 4096, 4), np.uint64)
    cpu, address = machine.cpu._uch, ctypes.c_void_p(table.ctypes.data)
    failed = _counters().start_counting(cpu, address, ctypes.c_uint64(FLASH))
    machine.cpu.ctl_flush_tb()
    machine.call("invoke")
    if failed or _counters().stop_counting(cpu):
        raise RuntimeError("Unicorn refused the counting hooks")
    return table


def _price(machine: Machine, core: Cpu, table: Array) -> tuple[Counter[str], float]:
    decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    decoder.detail = True
    hottest = sorted(np.flatnonzero(table[:, 0]).tolist(), key=lambda at: -int(table[at, 0]))
    code = [machine.cpu.mem_read(FLASH + 2 * at, int(table[at, 3])) for at in hottest]
    blocks = [list(decoder.disasm(bytes(block), 0)) for block in code]
    is_m4 = core is CORTEX_M4
    prices = map(m4_cycles, blocks) if is_m4 else m7_cycles(blocks)
    starts = sorted((address - 1, name) for name, address in machine.functions.items())
    cycles, filled, cached = Counter[str](), Counter[str](), 0
    for at, price in zip(hottest, prices, strict=True):
        entries, taken, unaligned, size = table[at].tolist()
        _, name = starts[bisect.bisect(starts, FLASH + 2 * at, key=lambda start: start[0]) - 1]
        cost = round(entries * price) + M4_REFILL * taken * is_m4 + unaligned
        cycles[name] += cost
        filled[name] += size
        cached += cost * (entries > 1 and filled[name] <= _CACHE_BYTES[core])
    return cycles, cached / cycles.total()


def measure(graph: Graph, core: Cpu, optimize: Literal["speed", "ram"] = "speed") -> Measurement:
    library = compile_graph(graph, core, optimize=optimize)
    flags = ("-O2", "-mfloat-abi=hard", f"-mfpu={_FPU[core]}")
    machine = Machine(library, core, link(library, core, flags))
    (sample,) = random_inputs(graph, 1)
    machine.write_inputs(sample)
    cycles, cached_share = _price(machine, core, _counted_invoke(machine))
    expected = Reference(graph).run(sample)
    wrong = sum(
        np.count_nonzero(actual.view(np.uint8) != np.ravel(expected[tensor]).view(np.uint8))
        for tensor, actual in zip(graph.outputs.values(), machine.read_outputs(), strict=True)
    )
    ram = library.arena_bytes + machine.stack_bytes
    return Measurement(cycles, cached_share, ram, machine.flash_bytes, int(wrong))
