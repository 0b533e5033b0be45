"""The largest model that is read. Each limit is far above what a microcontroller can hold."""

from collections import Counter
from dataclasses import dataclass

from tinykiln.errors import InputError


@dataclass(frozen=True)
class Limit:
    what: str
    most: int

    def enforce(self, count: int, subject: str = "it") -> None:
        if count > self.most:
            raise InputError(
                f"the model is too large: {subject} has {count:,} {self.what}, "
                f"and the limit is {self.most:,}",
                hint="No microcontroller holds such a model. Check that this is the right file.",
            )


class Tally:
    """Running totals for one file. Its tables can share content, so a small one can say a lot."""

    def __init__(self, *, enforced: bool = True) -> None:
        self._enforced = enforced
        self._totals: Counter[Limit] = Counter()

    def check(self, limit: Limit, count: int, subject: str = "it") -> None:
        if self._enforced:
            limit.enforce(count, subject)

    def add(self, limit: Limit, count: int) -> None:
        self._totals[limit] += count
        self.check(limit, self._totals[limit])


FILE_BYTES = Limit("bytes", 2**26)
OPERATORS = Limit("operators", 20_000)
LAYERS = Limit("layers once its operators are lowered", 50_000)
TENSORS = Limit("tensors", 100_000)
OPERANDS = Limit("operator inputs and outputs", 400_000)
RANK = Limit("dimensions", 6)
COMPUTED_VALUES = Limit("values in one computed tensor", 2**24)
ALL_VALUES = Limit("values in all its tensors", 2**28)
USED_VALUES = Limit("values in all its operands, with a scale counted as 64", 2**29)
DESCRIPTION_BYTES = Limit("bytes of names, options and scales", 2**26)
PORTS = Limit("inputs and outputs of an ONNX model", 256)
LOOP_STEPS = Limit("steps in all the loops of a float model", 2_000)
LOOP_DEPTH = Limit("loops inside one another", 4)
UNROLLED_OPERATORS = Limit("operators while its loops are unrolled", 100_000)
UNROLLED_OPERANDS = Limit("operator inputs while its loops are unrolled", 2**22)
PRODUCTS = Limit("multiplications and comparisons in one invoke", 2**35)
