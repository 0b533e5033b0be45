"""A list of layers, with what passes need to know about the tensors between them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from tinykiln.model.graph import Tensor
from tinykiln.model.layers.model import Layer, View


@dataclass(frozen=True, eq=False)
class Net:
    layers: tuple[Layer, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    #: For each tensor that is only another's bytes under a different shape, that other: its root.
    views: Mapping[Tensor, Tensor]
    #: The channels that remain of tensors that have lost some.
    kept: Mapping[Tensor, tuple[int, ...]] = field(default_factory=dict)
    #: For views of only part of a tensor, where in it they start.
    starts: Mapping[Tensor, int] = field(default_factory=dict)

    @classmethod
    def of(
        cls, layers: Iterable[Layer], inputs: Iterable[Tensor], outputs: Iterable[Tensor]
    ) -> Self:
        """Takes the `View` layers out of the list, since they do no work."""
        views: dict[Tensor, Tensor] = {}
        working = []
        for layer in layers:
            if isinstance(layer, View):
                views[layer.output] = views.get(layer.inputs[0], layer.inputs[0])
            else:
                working.append(layer)
        return cls(tuple(working), tuple(inputs), tuple(outputs), views)

    def with_layers(self, layers: Iterable[Layer]) -> Self:
        return replace(self, layers=tuple(layers))

    def root(self, tensor: Tensor) -> Tensor:
        """The tensor that owns the bytes of this one, which is itself unless it is a view."""
        return self.views.get(tensor, tensor)

    def nbytes(self, tensor: Tensor) -> int:
        """The size of a tensor without the channels that it has lost."""
        root = self.root(tensor)
        if root in self.kept:
            return root.nbytes // root.shape[-1] * len(self.kept[root])
        return tensor.nbytes

    @cached_property
    def _writers(self) -> dict[Tensor, Layer]:
        return {layer.output: layer for layer in self.layers if layer.output.initial is None}

    @cached_property
    def _readers(self) -> dict[Tensor, list[Layer | None]]:
        readers: dict[Tensor, list[Layer | None]] = defaultdict(list)
        for layer in self.layers:
            for tensor in layer.inputs:
                readers[self.root(tensor)].append(layer)
        for tensor in self.outputs:
            readers[self.root(tensor)].append(None)
        return readers

    def writer(self, tensor: Tensor) -> Layer | None:
        return self._writers.get(self.root(tensor))

    def readers(self, tensor: Tensor) -> list[Layer | None]:
        """The layers that read a tensor, with None for the caller."""
        return self._readers.get(self.root(tensor), [])

    def sole_source(self, tensor: Tensor) -> Layer | None:
        """The layer that makes a tensor that has one reader, if it could run as late as that.

        A layer that reads state could not, since the state may have changed by then.
        """
        writer = self.writer(tensor)
        if writer is None or any(self.root(t).initial is not None for t in writer.inputs):
            return None
        return writer if len(self.readers(tensor)) == 1 else None
