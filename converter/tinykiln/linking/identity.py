"""How firmware says what it is, so that stale firmware is never taken for a wrong result."""

import hashlib
from dataclasses import dataclass
from typing import Self

from tinykiln.conversion.samples import Record
from tinykiln.engines import Library, Step
from tinykiln.targets import Board

PROTOCOL_VERSION = 1

_MODEL_HASH_BYTES = 8
_STEPS_HASH_BYTES = 4
_MOST_BOARD_NAME_BYTES = 24


@dataclass(frozen=True)
class Identity:
    """What firmware answers to a `HELLO`. It is the same with and without validation hooks."""

    version: int
    #: A hash of the `.tflite` file.
    model: bytes
    #: A hash that tells apart builds of one model whose steps or arenas differ.
    steps: bytes
    board: bytes

    @classmethod
    def of(cls, library: Library, board: Board) -> Self:
        plan = ([_what_it_traces(step) for step in library.steps], int(library.arena_bytes))
        description = repr(plan)
        if library.pushing:
            # Options can give a file from elsewhere a front end or scales that its bytes lack.
            description += f"{library.pushing}{library.graph.metadata.get(Record.KEY)!r}"
        return cls(
            PROTOCOL_VERSION,
            hashlib.sha256(library.graph.source).digest()[:_MODEL_HASH_BYTES],
            hashlib.sha256(description.encode()).digest()[:_STEPS_HASH_BYTES],
            board.name.encode(errors="replace")[:_MOST_BOARD_NAME_BYTES],
        )

    @classmethod
    def decode(cls, hello: bytes) -> Self:
        model_end = 1 + _MODEL_HASH_BYTES
        steps_end = model_end + _STEPS_HASH_BYTES
        return cls(
            version=int.from_bytes(hello[:1]),
            model=hello[1:model_end],
            steps=hello[model_end:steps_end],
            board=hello[steps_end:],
        )

    def encode(self) -> bytes:
        return bytes([self.version]) + self.model + self.steps + self.board


def _what_it_traces(step: Step) -> tuple[int | None, list[int]] | None:
    if step.tensor is None:
        return None
    return step.tensor.index, [int(channel) for channel in step.channels or ()]
