"""The order of a library's constants in an AVR's flash, and whether C can reach them all."""

from collections.abc import Iterable

from tinykiln.engines.aot.symbols import Constant

_DIRECTIVES = {1: ".byte", 2: ".word", 4: ".long"}
#: C indexes a table with an int, and passes the low 16 bits of its address.
_MOST_INDEXED_BYTES = 2**15 - 1
_MOST_TABLE_BYTES = 2**16 - 1


class FlashConstants:
    """Tables, which C reads, come first and together. The streams that assembly reads follow."""

    def __init__(self, constants: Iterable[Constant]) -> None:
        self.in_order = sorted(constants, key=lambda constant: constant.far)

    @property
    def total_bytes(self) -> int:
        return sum(constant.values.nbytes for constant in self.in_order)

    @property
    def tables_are_reachable(self) -> bool:
        tables = [constant for constant in self.in_order if not constant.far]
        if any(table.indexed_bytes > _MOST_INDEXED_BYTES for table in tables):
            return False
        return sum(table.values.nbytes for table in tables) <= _MOST_TABLE_BYTES

    @staticmethod
    def directive(constant: Constant) -> str:
        return _DIRECTIVES[constant.values.itemsize]
