"""Gives each constant of a schedule a name and a place.

Where the passes of a loop read different arrays, those are stored end to end in one constant, so
that a pass needs only an offset and flash needs no table of pointers. No array is stored twice.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tinykiln.engines.aot.schedule.tree import Call, FlashArray, RolledLoop, Schedule, each_call
from tinykiln.engines.aot.symbols import Constant, Symbols
from tinykiln.engines.names import words

#: Kernels may read any constant a word at a time.
_ALIGNMENT = 4

#: Arrays that have the same type and bytes, and are read in the same way from the same memory, are
#: one array.
_Key = tuple[str, bytes, bool, bool]


class ArrayPlace(NamedTuple):
    constant: Constant
    #: How many elements of the constant lie before the array.
    start: int


def step_name(call: Call) -> str:
    """What the names of a step's function and of its constants start with."""
    return f"step{call.step}_{words(call.kernel.name).lower()}"


class ConstantPool:
    """Adds the arrays of a schedule to `symbols`. Each is named for the first step to read it."""

    def __init__(self, schedule: Schedule, symbols: Symbols) -> None:
        self._symbols = symbols
        self._arrays: dict[_Key, FlashArray] = {}
        self._keys: dict[tuple[Call, str], _Key] = {}
        #: For each step, the bytes of the arrays that no earlier step reads, and their constants.
        #: Those in external flash are counted apart.
        self.own_bytes: dict[int, int] = defaultdict(int)
        self.own_external_bytes: dict[int, int] = defaultdict(int)
        self.own_names: dict[int, dict[str, None]] = defaultdict(dict)

        first_uses: dict[_Key, tuple[Call, str]] = {}
        for call in each_call(schedule):
            for name, array in call.arrays.items():
                key = (array.values.dtype.name, array.values.tobytes(), array.far, array.external)
                self._keys[call, name] = key
                self._arrays.setdefault(key, array)
                first_uses.setdefault(key, (call, name))

        groups = self._groups(schedule)
        self._places: dict[_Key, ArrayPlace] = {}
        for key, (call, name) in first_uses.items():
            if key not in self._places:
                self._store(f"{step_name(call)}_{name}", groups[key])
            array = self._arrays[key]
            own = self.own_external_bytes if array.external else self.own_bytes
            own[call.step] += array.values.nbytes
            self.own_names[call.step][self._places[key].constant.name] = None

    def place(self, call: Call, name: str) -> ArrayPlace:
        """Where one of `call.arrays` is."""
        return self._places[self._keys[call, name]]

    def _groups(self, schedule: Schedule) -> dict[_Key, list[_Key]]:
        """For each array, all those that must be in one constant with it."""
        groups = {key: [key] for key in self._arrays}
        for keys in self._alternatives(schedule):
            largest = max((groups[key] for key in keys), key=len)
            for key in keys:
                if groups[key] is not largest:
                    joining = groups[key]
                    largest += joining
                    groups.update(dict.fromkeys(joining, largest))
        return groups

    def _alternatives(self, schedule: Schedule) -> Iterator[list[_Key]]:
        """For each argument in the body of a loop, the arrays that its passes give."""
        for loop in (node for node in schedule if isinstance(node, RolledLoop)):
            for calls in loop.positions:
                by_argument = defaultdict(list)
                for call in calls:
                    for name in call.arrays:
                        # Each kernel has its own arguments, but they share the tables of rows.
                        owner = call.definition.name if name in call.args else None
                        by_argument[owner, name].append(self._keys[call, name])
                yield from by_argument.values()

    def _store(self, name: str, keys: Sequence[_Key]) -> None:
        first = self._arrays[keys[0]]
        if len(keys) == 1:
            constant = self._symbols.constant(
                name, first.values, first.far, first.layout, external=first.external
            )
            self._places[keys[0]] = ArrayPlace(constant, 0)
            return
        parts = []
        for key in keys:
            values = self._arrays[key].values.ravel()
            padding = -values.nbytes % _ALIGNMENT // values.itemsize
            parts.append(np.pad(values, (0, padding)))
        layout = f"{len(parts)} arrays end to end, for the passes of a loop"
        if first.layout:
            layout += f". Each holds {first.layout}"
        longest = max(part.nbytes for part in parts)
        constant = self._symbols.constant(
            name, np.concatenate(parts), first.far, layout, longest, first.external
        )
        start = 0
        for key, part in zip(keys, parts, strict=True):
            self._places[key] = ArrayPlace(constant, start)
            start += part.size
