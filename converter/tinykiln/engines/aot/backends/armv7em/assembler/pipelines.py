"""The order that suits each CPU's pipeline, and the cycles that instructions take in that order."""

from collections.abc import Callable, Sequence

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em.assembler.function import BasicBlock
from tinykiln.engines.aot.backends.armv7em.assembler.instructions import Instruction
from tinykiln.engines.aot.backends.armv7em.assembler.opcodes import ExecutionUnit
from tinykiln.engines.aot.backends.armv7em.assembler.operands import Register
from tinykiln.engines.aot.backends.armv7em.assembler.scheduler import Scheduler


def schedule(
    cpu: Cpu, note: str, instructions: Sequence[Instruction], free: Sequence[Register]
) -> BasicBlock:
    """Orders straight-line code, and gives its values the `free` registers."""
    scheduler = Scheduler(instructions, free)
    cycles = _DualIssue(scheduler).run() if cpu.dual_issue else _single_issue(scheduler)
    return BasicBlock.of(note, scheduler.placed, cycles)


def branch_cycles(cpu: Cpu) -> int:
    """What a taken branch costs. The Cortex-M7 predicts those of loops."""
    return 1 if cpu.dual_issue else 3


def _is_single_load(instruction: Instruction) -> bool:
    return instruction.opcode.access == "load" and instruction.words == 1


def _single_issue(scheduler: Scheduler) -> int:
    """On the Cortex-M4 a load takes two cycles, or one if it is pipelined after another load.

    That needs an address which does not come from the load before. So loads are put in runs.
    """
    cycles = 0
    just_loaded: Register | None = None
    while scheduler.waiting:
        pipelined = None
        if just_loaded:
            loads = scheduler.ready(_is_single_load)
            pipelined = next((load for load in loads if just_loaded not in load.reads), None)
        instruction = pipelined or scheduler.waiting[0]
        if instruction.words > 1:
            cycles += 1 + instruction.words
        elif _is_single_load(instruction) and not pipelined:
            cycles += 2
        else:
            cycles += 1
        just_loaded = instruction.writes[0] if _is_single_load(instruction) else None
        scheduler.place(instruction)
    return cycles


class _DualIssue:
    """The Cortex-M7 issues two instructions a cycle, which must also finish in order.

    A SIMD instruction can only be the first of the two.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._cycle = 0
        #: The cycle from which each register's new value can be used.
        self._available: dict[Register, int] = {}
        self._units = {each: self._units_of(each) for each in scheduler.waiting}

    def run(self) -> int:
        while self._scheduler.waiting:
            self._cycle += 1
            if options := list(self._scheduler.ready(self._has_operands)):
                first = _preferred(options, self._uses("simd"), _is_quick)
                self._issue(first)
                self._issue_second(first)
        return self._cycle

    def _issue_second(self, first: Instruction) -> None:
        busy = self._units[first] | {"simd"}

        def can_pair(each: Instruction) -> bool:
            if not busy.isdisjoint(self._units[each]):
                return False
            return each.opcode.latency >= first.opcode.latency and self._has_operands(each)

        if options := list(self._scheduler.ready(can_pair)):
            self._issue(_preferred(options, self._uses("mac")))

    def _has_operands(self, instruction: Instruction) -> bool:
        # The shifter is a stage ahead of the adder, so it needs its register a cycle sooner.
        shifts_for_adder = instruction.shifted and not instruction.opcode.units
        for register, early in instruction.reads.items():
            ready_at = self._available.get(register, 0) + early
            if shifts_for_adder and register is instruction.operands[-2]:
                ready_at += 1
            if ready_at > self._cycle:
                return False
        return True

    def _issue(self, instruction: Instruction) -> None:
        if instruction.writes and instruction.opcode.access != "store":
            self._available[instruction.writes[0]] = self._cycle + instruction.opcode.latency
        # Several registers move two at a time.
        self._cycle += (instruction.words - 1) // 2
        self._scheduler.place(instruction)

    def _uses(self, unit: ExecutionUnit) -> Callable[[Instruction], bool]:
        return lambda instruction: unit in self._units[instruction]

    @staticmethod
    def _units_of(instruction: Instruction) -> frozenset[ExecutionUnit]:
        units = instruction.opcode.units
        return units | {"shift"} if instruction.shifted else units


def _is_quick(instruction: Instruction) -> bool:
    return instruction.opcode.latency == 1


def _preferred(
    options: list[Instruction], *preferences: Callable[[Instruction], bool]
) -> Instruction:
    """The first option that meets the first preference that any does, or else the first of all."""
    for suits in preferences:
        for option in options:
            if suits(option):
                return option
    return options[0]
