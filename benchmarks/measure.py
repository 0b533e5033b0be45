"""Modelled cycles, RAM and flash of one inference, checked against the reference."""

import bisect
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import capstone
import numpy as np

from benchmarks.chips import CHIPS
from benchmarks.counters import BlockTally, counted_invoke
from benchmarks.helium_machine import Case, Image
from benchmarks.helium_pipeline import timed_run
from benchmarks.machine import Machine, link
from benchmarks.timing import M4_REFILL, m4_cycles, m7_cycles
from tests.support.builder import random_inputs
from tinykiln.arithmetic import divide_up
from tinykiln.cpus import CORTEX_M4, CORTEX_M55, Cpu
from tinykiln.engines import Library
from tinykiln.engines.aot.compile import Compiler
from tinykiln.engines.aot.plan import Plan
from tinykiln.model.graph import Array, Graph
from tinykiln.model.reference import Reference

#: What cycles go to: the core's own work, or a stall for constants in flash, for instructions that
#: are not in the cache, for instructions that lie across two words, or for slow RAM. On a
#: Cortex-M55 the only stall is for alignment, and there it is that of loads and stores.
Cause = Literal["core", "constants", "code", "alignment", "ram"]
_FLAGS = ("-O2", "-mfloat-abi=hard")


class Account(NamedTuple):
    """One of the places where cycles are spent."""

    step: int
    #: Whether they are in the step's kernel, and not in the schedule around it.
    in_kernel: bool
    function: str
    cause: Cause


@dataclass(frozen=True)
class Measurement:
    library: Library
    spent: dict[Account, float]
    #: The arena and the deepest stack. A library has no other RAM.
    ram: int
    flash: int
    wrong_bytes: int

    @property
    def chip_cycles(self) -> int:
        """The core's cycles and the chip's stalls."""
        return self.cycles_where()

    @property
    def estimate_error(self) -> float:
        """How far the compiler's estimate is above the chip cycles, as a share of them."""
        assert self.library.cycles is not None
        return self.library.cycles / self.chip_cycles - 1

    def cycles_where(self, **wanted: object) -> int:
        """The cycles of the accounts whose fields have these values."""
        total = 0.0
        for account, cycles in self.spent.items():
            if all(getattr(account, field) == value for field, value in wanted.items()):
                total += cycles
        return round(total)

    def cycles_by(self, *fields: str) -> Counter[Any]:
        """The cycles for each value of a field of `Account`, or for each tuple of several."""
        totals: Counter[Any] = Counter()
        for account, cycles in self.spent.items():
            values = tuple(getattr(account, field) for field in fields)
            totals[values if len(fields) > 1 else values[0]] += round(cycles)
        return totals


def _steps_in_call_order(library: Library, plan: Plan) -> Iterator[int]:
    for segment in plan.segments:
        turns = []
        for slot in segment:
            variant = library.steps[slot.task].variant
            assert variant is not None
            for call in range(divide_up(variant.height, variant.band)):
                turns.append((slot.start + call * slot.period, slot.task))
        for _, step in sorted(turns):
            yield step


def _priced(machine: Machine, core: Cpu, tallies: Sequence[BlockTally]) -> dict[Account, float]:
    decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    decoder.detail = True
    blocks = {}
    for address, size in {(tally.address, tally.size) for tally in tallies}:
        blocks[address] = list(decoder.disasm(bytes(machine.cpu.mem_read(address, size)), address))
    if core is CORTEX_M4:
        prices = {address: float(m4_cycles(block)) for address, block in blocks.items()}
        refill = M4_REFILL
    else:
        prices = dict(zip(blocks, m7_cycles(list(blocks.values())), strict=True))
        refill = 0

    chip = CHIPS[core]
    # The lowest bit of a function's address only says that it is Thumb code.
    names = {address - 1: name for name, address in machine.functions.items()}
    starts = sorted(names)
    spent: dict[Account, float] = {}
    for tally in tallies:
        function = names[starts[bisect.bisect(starts, tally.address) - 1]]
        block = blocks[tally.address]
        straddling = sum(each.size == 4 and each.address % 4 != 0 for each in block)
        by_cause: dict[Cause, float] = {
            "core": tally.entries * prices[tally.address] + tally.taken * refill + tally.unaligned,
            "constants": tally.flash_hits * chip.flash_hit + tally.flash_misses * chip.flash_miss,
            "code": tally.code_misses * chip.code_miss + tally.jump_misses * chip.jump_miss,
            "alignment": tally.entries * straddling * chip.straddle,
            "ram": tally.ram_misses * chip.ram_miss,
        }
        for cause, cycles in by_cause.items():
            account = Account(tally.step, bool(tally.in_kernel), function, cause)
            spent[account] = spent.get(account, 0) + cycles
    return spent


class _Run(NamedTuple):
    spent: dict[Account, float]
    outputs: Sequence[Array]
    stack_bytes: int
    flash_bytes: int


def run_on_chip(library: Library, core: Cpu, sample: Sequence[Array], steps: Sequence[int]) -> _Run:
    chip = CHIPS[core]
    machine = Machine(library, core, link(library, core, (*_FLAGS, f"-mfpu={chip.fpu}")))
    machine.write_inputs(sample)
    spent = _priced(machine, core, counted_invoke(machine, chip, steps))
    outputs = machine.read_outputs()
    return _Run(spent, outputs, machine.stack_bytes, machine.flash_bytes)


def _run_on_helium(library: Library, sample: Sequence[Array], steps: Sequence[int]) -> _Run:
    with tempfile.TemporaryDirectory() as folder:
        image = Image([Case(library, [sample])], Path(folder), flags=_FLAGS, edges=1)
        outcome, tallies = timed_run(image, steps)
    spent: dict[Account, float] = defaultdict(float)
    for tally in tallies:
        place = (tally.step, tally.in_kernel, tally.function)
        spent[Account(*place, "core")] += tally.cycles
        spent[Account(*place, "alignment")] += tally.unaligned_cycles
    ((outputs,),) = outcome.outputs
    return _Run(dict(spent), outputs, outcome.stack_bytes, image.flash_bytes)


def measure(graph: Graph, core: Cpu, **goal: Any) -> Measurement:
    """Runs one inference on the modelled chip. `goal` has any arguments of `Compiler.library`."""
    compiler = Compiler(graph, core)
    library = compiler.library(**goal)
    (sample,) = random_inputs(graph, 1)
    steps = list(_steps_in_call_order(library, compiler.plan(**goal)))
    if core is CORTEX_M55:
        run = _run_on_helium(library, sample, steps)
    else:
        run = run_on_chip(library, core, sample, steps)

    expected = Reference(graph).run(sample)
    wrong = 0
    for tensor, actual in zip(graph.outputs.values(), run.outputs, strict=True):
        wanted = np.ravel(expected[tensor])
        wrong += int(np.count_nonzero(actual.view(np.uint8) != wanted.view(np.uint8)))
    ram = library.arena_bytes + run.stack_bytes
    return Measurement(library, run.spent, ram, run.flash_bytes, wrong)
