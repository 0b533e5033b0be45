"""Says which instructions may come next, and gives values their registers as they are placed.

Kernels describe their work with each load just before its first use. Instructions only ever move
up from there: as far as their dependencies allow, and while there are registers to spare. Which of
them does come next is the choice of a CPU's pipeline.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from tinykiln.engines.aot.backends.armv7em.assembler.instructions import Instruction, Spelling
from tinykiln.engines.aot.backends.armv7em.assembler.operands import Register, RegisterClass

#: An instruction moves up past at most this many others.
_LOOKAHEAD = 20


class OutOfRegistersError(Exception):
    """Even in the order given, the instructions need more registers than are free."""


class _RegisterPool:
    """The free registers of one class, and the values that will want them."""

    def __init__(
        self, kind: RegisterClass, free: Sequence[Register], instructions: Sequence[Instruction]
    ) -> None:
        self._kind = kind
        self._free = [register.name for register in free if register.kind is kind]
        self._size = len(self._free)
        self._held: set[Register] = set()
        self._values = {
            each: [r for r in dict.fromkeys((*each.reads, *each.writes)) if self._wants_one(r)]
            for each in instructions
        }
        #: How many of the instructions that are still to be placed use each value.
        self._uses = Counter(value for values in self._values.values() for value in values)
        #: For each of those instructions, how many values would be live just before it.
        self._live: list[int] = []
        live: set[Register] = set()
        uses = self._uses.copy()
        for instruction in instructions:
            self._live.append(len(live))
            for value in self._values[instruction]:
                uses[value] -= 1
                if uses[value]:
                    live.add(value)
                else:
                    live.discard(value)
        if max(self._live, default=0) > self._size:
            raise OutOfRegistersError

    def _wants_one(self, register: Register) -> bool:
        return not register.name and register.kind is self._kind

    def _growth(self, instruction: Instruction) -> int:
        """How many more values would be live after the instruction, if it came next."""
        growth = 0
        for value in self._values[instruction]:
            if value not in self._held:
                growth += 1
            if self._uses[value] == 1:
                growth -= 1
        return growth

    def has_room(self, instruction: Instruction, position: int) -> bool:
        """Whether there would be registers enough, were it to pass all that come before it."""
        growth = self._growth(instruction)
        return growth <= 0 or position == 0 or max(self._live[:position]) + growth <= self._size

    def place(self, instruction: Instruction, position: int, names: dict[Register, str]) -> None:
        growth = self._growth(instruction)
        self._live[: position + 1] = [live + growth for live in self._live[:position]]
        values = self._values[instruction]
        # A value that is read for the last time gives up its register, which a result may take.
        for value in values:
            self._uses[value] -= 1
            if not self._uses[value] and value in self._held:
                self._free.append(names[value])
                self._free.sort(key=self._kind.members.index)
        for value in values:
            if value not in self._held:
                self._held.add(value)
                names[value] = self._free.pop(0)


def _dependencies(
    instructions: Sequence[Instruction],
) -> Iterator[tuple[Instruction, set[Instruction]]]:
    """Each instruction, with those that it must follow for their registers, flags or memory."""
    last_writer: dict[Register, Instruction] = {}
    readers: dict[Register, list[Instruction]] = defaultdict(list)
    accesses: list[Instruction] = []
    stores: list[Instruction] = []
    for instruction in instructions:
        used = (*instruction.reads, *instruction.writes)
        earlier = {last_writer[register] for register in used if register in last_writer}
        for register in instruction.writes:
            earlier.update(readers.pop(register, ()))
            last_writer[register] = instruction
        for register in instruction.reads:
            readers[register].append(instruction)
        if instruction.address:
            is_store = instruction.opcode.access == "store"
            earlier.update(filter(instruction.shares_memory_with, accesses if is_store else stores))
            accesses.append(instruction)
            if is_store:
                stores.append(instruction)
        yield instruction, earlier


class Scheduler:
    def __init__(self, instructions: Sequence[Instruction], free: Sequence[Register]) -> None:
        #: The instructions that are still to be placed, in the order that they were given.
        self.waiting = list(instructions)
        self.placed: list[Spelling] = []
        self._names: dict[Register, str] = {}
        kinds = {register.kind for each in instructions for register in each.writes}
        self._pools = [_RegisterPool(kind, free, instructions) for kind in kinds]
        #: For each instruction, those that must come after it, and how many it still waits for.
        self._successors: dict[Instruction, list[Instruction]] = defaultdict(list)
        self._blockers: dict[Instruction, int] = {}
        for instruction, earlier in _dependencies(instructions):
            self._blockers[instruction] = len(earlier)
            for each in earlier:
                self._successors[each].append(instruction)

    def ready(self, wanted: Callable[[Instruction], bool] = bool) -> Iterator[Instruction]:
        """The instructions that could come next, of those that are `wanted`."""
        for position, instruction in enumerate(self.waiting[:_LOOKAHEAD]):
            if self._blockers[instruction] or not wanted(instruction):
                continue
            if all(pool.has_room(instruction, position) for pool in self._pools):
                yield instruction

    def place(self, instruction: Instruction) -> None:
        position = self.waiting.index(instruction)
        del self.waiting[position]
        for successor in self._successors[instruction]:
            self._blockers[successor] -= 1
        for pool in self._pools:
            pool.place(instruction, position, self._names)
        self.placed.append(instruction.spelling(self._names))
