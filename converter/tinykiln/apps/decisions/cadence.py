"""How a model's frames, one for each invoke, lie in time."""

from dataclasses import dataclass
from typing import Self

from tinykiln.model.graph import Graph


@dataclass(frozen=True)
class Cadence:
    #: For how many frames one moment of the input can still affect the output.
    frames_remembered: int = 1

    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls()
