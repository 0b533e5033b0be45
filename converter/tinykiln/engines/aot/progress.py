"""The counters of `model_push`, which a window and an input by rows both keep in the arena."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from tinykiln.engines.library import ArenaBlock
from tinykiln.model.graph import Tensor
from tinykiln.model.layers import Work

#: The C struct `push_progress` has at most this many words.
_WORDS = 4
#: The calls and the counting that `model_push` does for a row, priced as three kernels' calls.
COUNTING_A_ROW = Work({"schedule: call": 3})


def new_counters() -> Tensor:
    """To the planner they are state like any other, so init fills them with zeros."""
    zeros = np.zeros(_WORDS, np.int32)
    return Tensor("progress", zeros.shape, zeros.dtype, initial=zeros)


def renamed(
    blocks: Iterable[ArenaBlock], kinds: Mapping[tuple[str, int], str]
) -> Iterator[ArenaBlock]:
    """`kinds` says what pushing keeps, by the planner's kind of block and its offset."""
    for block in blocks:
        yield replace(block, kind=kinds.get((block.kind, block.span.start), block.kind))
