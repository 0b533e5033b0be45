"""The order that suits a Cortex-M55, and the cycles that instructions take in that order.

It issues one instruction a cycle, in order. A vector instruction holds one of three pipes for two
cycles, so the work is quickest where neighbours use different pipes.
"""

from collections.abc import Sequence

from tinykiln.engines.aot.backends.armv7em.assembler import BasicBlock, Instruction, Register
from tinykiln.engines.aot.backends.armv7em.assembler.scheduler import Scheduler
from tinykiln.engines.aot.backends.helium.opcodes import Pipe, VectorOpcode

#: The cycles until a scalar load has its result.
_LOAD_LATENCY = 2


class _VectorPipeline:
    def __init__(self) -> None:
        #: The first cycle in which the next instruction could issue.
        self.cycle = 0
        #: The cycle from which each register's new value can be used, and each pipe is free.
        self._available: dict[Register, int] = {}
        self._free: dict[Pipe | None, int] = {}

    def start_of(self, instruction: Instruction) -> int:
        start = max(self.cycle + _is_predicated(instruction), self._free.get(_pipe(instruction), 0))
        for register, early in instruction.reads.items():
            if register in self._available:
                is_vector = isinstance(instruction.opcode, VectorOpcode)
                start = max(start, self._available[register] + (early if is_vector else 0))
        return start

    def issue(self, instruction: Instruction) -> None:
        start = self.start_of(instruction)
        opcode = instruction.opcode
        busy = 1
        latency = _LOAD_LATENCY if opcode.access == "load" else 1
        if isinstance(opcode, VectorOpcode):
            busy = opcode.busy
            latency = opcode.latency
        if instruction.writes and opcode.access != "store":
            self._available[instruction.writes[0]] = start + latency
        if pipe := _pipe(instruction):
            self._free[pipe] = start + busy
        self.cycle = start + max(busy - 1, 1)


def _pipe(instruction: Instruction) -> Pipe | None:
    """Scalar loads and stores share the pipe of the vector ones."""
    if isinstance(instruction.opcode, VectorOpcode):
        return instruction.opcode.pipe
    return "memory" if instruction.opcode.access else None


def _is_predicated(instruction: Instruction) -> bool:
    """Such an instruction comes after a VPST, which takes a cycle of its own."""
    return isinstance(instruction.opcode, VectorOpcode) and instruction.opcode.is_predicated


def schedule(
    note: str, instructions: Sequence[Instruction], free: Sequence[Register]
) -> BasicBlock:
    """Orders straight-line code, and gives its values the `free` registers.

    Each time it takes the instruction that can start soonest. Of those, a multiply goes first,
    since that pipe is usually the busiest, and otherwise the first in the order given.
    """
    scheduler = Scheduler(instructions, free)
    pipeline = _VectorPipeline()

    def urgency(instruction: Instruction) -> tuple[int, bool]:
        start = pipeline.start_of(instruction) - _is_predicated(instruction)
        return start, _pipe(instruction) != "multiply"

    while scheduler.waiting:
        instruction = min(scheduler.ready(), key=urgency)
        pipeline.issue(instruction)
        scheduler.place(instruction)
    lines = tuple(spelling.wide for spelling in scheduler.placed)
    size = 4 * len(lines) + 2 * sum(map(_is_predicated, instructions))
    return BasicBlock(note, lines, pipeline.cycle, size)
