"""Puts straight-line code in the order that suits a cpu, and gives its values registers.

Kernels describe their work once, with each load just before its first use. Here instructions only
ever move up, and only as far as the free registers allow.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tinykiln.cpus import CORTEX_M4, CORTEX_M7, Cpu
from tinykiln.engines.aot.backends.armv7em.machine import Block, Op, Register

_LOOKAHEAD = 20
_MAC = ("sml", "smu", "smm")
_SIMD = ("sxt", "pkh", "ssat", "usat")
_SLOW = (*_MAC, "ldrsb", "str", "ssat", "usat")
#: What a taken branch costs.
BRANCH_CYCLES = {CORTEX_M4: 3, CORTEX_M7: 1}


class OutOfRegistersError(Exception):
    """The tile is too large."""


def _values(op: Op) -> set[Register]:
    return {register for register in (*op.reads, *op.writes) if not register.name}


class _Queue:
    """The instructions that are still to be placed, with the number of live values before each."""

    def __init__(self, ops: Sequence[Op], free: Sequence[Register]) -> None:
        self.ops, self.lines = list(ops), list[str]()
        self._limit, self._free = len(free), [register.name for register in free]
        self._rank = {name: rank for rank, name in enumerate(self._free)}
        self._names: dict[Register, str] = {}
        self._values = {op: _values(op) for op in ops}
        self._uses = Counter(value for values in self._values.values() for value in values)
        self._live, live, uses = [], set[Register](), self._uses.copy()
        for op in ops:
            self._live.append(len(live))
            uses.subtract(self._values[op])
            live = {value for value in live | self._values[op] if uses[value]}
        if max(self._live, default=0) > self._limit:
            raise OutOfRegistersError

    def _growth(self, op: Op) -> int:
        return sum((v not in self._names) - (self._uses[v] == 1) for v in self._values[op])

    def movable(self) -> Iterator[Op]:
        """The instructions that could come next."""
        touched, written, full = set[Register](), set[Register](), False
        for op, live in zip(self.ops[:_LOOKAHEAD], self._live, strict=False):
            free = written.isdisjoint(op.reads) and touched.isdisjoint(op.writes)
            if free and not (full and self._growth(op) > 0):
                yield op
            touched.update(op.reads, op.writes)
            written.update(op.writes)
            full |= live >= self._limit

    def place(self, op: Op) -> None:
        position, growth = self.ops.index(op), self._growth(op)
        self._live[: position + 1] = [live + growth for live in self._live[:position]]
        del self.ops[position]
        values = self._values[op]
        self._uses.subtract(values)
        self._free += [self._names[value] for value in values if not self._uses[value]]
        self._free.sort(key=self._rank.__getitem__)
        for value in values - self._names.keys():
            self._names[value] = self._free.pop(0)
        self.lines.append(op.text(self._names))


def _group_loads(queue: _Queue) -> int:
    """On the Cortex-M4 a load takes two cycles, or one if it follows another."""
    cycles, loaded = 0, None
    while queue.ops:
        loads = (op for op in queue.movable() if op.is_load and loaded not in op.reads)
        follower = next(loads, None) if loaded else None
        op = follower or queue.ops[0]
        cycles += 2 if op.is_load and not follower else 1
        loaded = op.writes[0] if op.is_load else None
        queue.place(op)
    return cycles


def _units(op: Op) -> set[str]:
    """The Cortex-M7's units that an instruction needs, of those that it has only one of."""
    if op.mnemonic.startswith(_MAC):
        return {"mac"}
    if op.mnemonic.startswith("str"):
        return {"store"}
    units = {"simd"} if op.mnemonic.startswith(_SIMD) else set()
    shifts = op.mnemonic in ("asr", "lsl") or any(isinstance(o, str) for o in op.operands)
    return units | {"shift"} if shifts or op.mnemonic.endswith("sat") else units


def _earliness(op: Op) -> list[int]:
    """How many cycles before the usual stage the Cortex-M7 needs each register that is read."""
    units, usual = _units(op), [0] * (len(op.reads) - 1)
    if "mac" in units and len(op.reads) == 3:
        return [*usual, -1]  # Sums are forwarded from one multiply to the next.
    if "store" in units:
        return [-1, 1]
    shifted = "shift" in units and op.mnemonic not in ("asr", "lsl", "sxtb16")
    return [*usual, int(op.is_load or shifted)][: len(op.reads)]


def _issue_in_pairs(queue: _Queue) -> int:
    """The Cortex-M7 issues two instructions a cycle, which must also finish in order.

    A SIMD instruction can only be the first of the two.
    """
    units = {op: _units(op) for op in queue.ops}
    slow = {op: op.mnemonic.startswith(_SLOW) for op in queue.ops}
    needs = {op: list(zip(op.reads, _earliness(op), strict=True)) for op in queue.ops}
    ready: dict[Register, int] = {}

    def can_issue(op: Op) -> bool:
        return all(ready.get(register, 0) + early <= cycle for register, early in needs[op])

    def choose(options: list[Op], *preferences: Callable[[Op], bool]) -> Op:
        op = next((op for suits in preferences for op in options if suits(op)), options[0])
        if op.writes and "store" not in units[op]:
            ready[op.writes[0]] = cycle + 1 + slow[op]
        queue.place(op)
        return op

    cycle = 0
    while queue.ops:
        cycle += 1
        if options := list(filter(can_issue, queue.movable())):
            first = choose(options, lambda op: "simd" in units[op], lambda op: not slow[op])
            busy = units[first] | {"simd"}
            options = [
                op
                for op in queue.movable()
                if busy.isdisjoint(units[op]) and slow[op] >= slow[first] and can_issue(op)
            ]
            if options:
                choose(options, lambda op: "mac" in units[op])
    return cycle


def schedule(cpu: Cpu, note: str, ops: Sequence[Op], free: Sequence[Register]) -> Block:
    queue = _Queue(ops, free)
    cycles = _issue_in_pairs(queue) if cpu.dual_issue else _group_loads(queue)
    return Block(note, tuple(queue.lines), cycles)
