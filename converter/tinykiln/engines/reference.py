"""The host reference of a whole library: what it makes of raw values, and then its graph."""

from collections.abc import Mapping, Sequence

from tinykiln.engines.library import Library
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.reference import Reference


class LibraryReference:
    def __init__(self, library: Library) -> None:
        self._pushing = library.pushing
        self._network = Reference(library.graph)
        self.reset()

    def reset(self) -> None:
        """Does what `init` does."""
        self._network.reset()
        self._push = self._pushing.source.start() if self._pushing else None

    def run(self, inputs: Sequence[Array], raw: Array | None = None) -> Mapping[Tensor, Array]:
        """All the tensors of one invoke, and of pushing `raw` in place of one input."""
        if raw is None or self._pushing is None or self._push is None:
            return self._network.run(inputs)
        pushed = self._push(raw)
        filled = list(inputs)
        filled[self._pushing.input] = pushed.input
        return {**pushed.tensors, **self._network.run(filled)}
