"""What the Signal operators have in common."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.arithmetic import Ints
from tinykiln.model.graph import Array
from tinykiln.model.operators.base import Operand, Operator, OperatorRule, rule

SAMPLES = Operand("input", ("int16",))
SAMPLES_OUT = Operand("output", ("int16",))
BANDS = Operand("input", ("uint32",))
BANDS_OUT = Operand("output", ("uint32",))

#: So many values can be counted, in bytes too, with the 16-bit `int` of an AVR.
_MOST_VALUES = 4095


def table(role: str) -> Operand:
    return Operand(role, ("int16",), constant=True, most_values=2**15)


def has_options(**ranges: tuple[int, int]) -> OperatorRule:
    """Makes the rule that there are just these options, each from its least to its greatest value.

    TFLite Micro finds an option by its place among the others, so one more would displace it.
    """

    def holds(op: Operator) -> bool:
        if set(op.node.options) != set(ranges):
            return False
        return all(low <= op.option(name) <= high for name, (low, high) in ranges.items())

    clauses = [
        f"`{name}` of {low}" if low == high else f"`{name}` from {low:,} to {high:,}"
        for name, (low, high) in ranges.items()
    ]
    return OperatorRule(f"the options {', '.join(clauses)}", holds)


@rule("a 1-D input")
def one_dimension(op: Operator) -> bool:
    return len(op.input.shape) == 1


@rule(f"a 1-D input of at most {_MOST_VALUES:,} values")
def short_vector(op: Operator) -> bool:
    return len(op.input.shape) == 1 and op.input.size <= _MOST_VALUES


def bit_length(x: ArrayLike) -> Ints:
    """How many bits each value takes. A float64 holds every 32-bit integer exactly."""
    return np.frexp(np.asarray(x, np.float64))[1].astype(np.int64)


def as_words(pairs: Array | Sequence[tuple[int, int]]) -> Array:
    """Packs pairs of 16-bit numbers, which lie along the last axis, for the C `read_pair`."""
    return np.asarray(pairs).astype("<i2", order="C").view("<i4").ravel()
