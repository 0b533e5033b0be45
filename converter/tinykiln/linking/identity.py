"""How firmware says what it is, so that stale firmware is never taken for a wrong result."""

import hashlib
from dataclasses import dataclass
from typing import Self

from tinykiln.engines import Library
from tinykiln.targets import Board

PROTOCOL_VERSION = 1


@dataclass(frozen=True)
class Identity:
    version: int
    model: bytes
    #: Tells apart builds of one model whose checksums or arenas differ.
    steps: bytes
    board: bytes

    @classmethod
    def of(cls, library: Library, board: Board) -> Self:
        steps = [
            step.tensor and (step.tensor.index, [int(channel) for channel in step.channels or ()])
            for step in library.steps
        ]
        return cls(
            PROTOCOL_VERSION,
            hashlib.sha256(library.graph.source).digest()[:8],
            hashlib.sha256(repr((steps, int(library.arena_bytes))).encode()).digest()[:4],
            board.name.encode(errors="replace")[:24],
        )

    @classmethod
    def decode(cls, hello: bytes) -> Self:
        return cls(int.from_bytes(hello[:1]), hello[1:9], hello[9:13], hello[13:])

    def encode(self) -> bytes:
        return bytes([self.version]) + self.model + self.steps + self.board
