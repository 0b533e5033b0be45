"""Lets layers read a slice where it lies in its source, so that it need not be copied."""

import bisect
from collections import Counter, defaultdict
from dataclasses import replace

from tinykiln.model.graph import Tensor
from tinykiln.model.layers.model import Excerpt, Routine
from tinykiln.model.layers.net import Net


def borrow_excerpts(net: Net) -> Net:
    """Turns excerpts into views. This pass comes last: the others take a view to be whole."""
    uses = _Uses(net)
    # For each excerpt that becomes a view, the tensor that holds its bytes and where they start.
    holders: dict[Tensor, Tensor] = {}
    starts: dict[Tensor, int] = {}
    layers = []
    for position, layer in enumerate(net.layers):
        if isinstance(layer, Excerpt):
            source = net.root(layer.inputs[0])
            holder = holders.get(source, source)
            if uses.can_borrow(position, layer, holder):
                holders[layer.output] = holder
                starts[layer.output] = starts.get(source, 0) + layer.start
                continue
        layers.append(layer)
    for view, root in net.views.items():
        if root in holders:
            holders[view] = holders[root]
            starts[view] = starts[root]
    return replace(net, layers=tuple(layers), views={**net.views, **holders}, starts=starts)


class _Uses:
    """When each tensor is written and read, by the positions of the layers."""

    def __init__(self, net: Net) -> None:
        self._net = net
        self._writes: dict[Tensor, list[int]] = defaultdict(list)
        for position, layer in enumerate(net.layers):
            self._writes[layer.output].append(position)
            # A routine may write to state through its inputs.
            if isinstance(layer, Routine) and not isinstance(layer, Excerpt):
                for tensor in layer.inputs:
                    if tensor.initial is not None:
                        self._writes[tensor].append(position)

        #: The last layer that reads each tensor, or would if every excerpt of it were a view.
        self._last_read: dict[Tensor, int] = {}
        #: The bytes of all the excerpts of each tensor.
        self._excerpt_bytes = Counter[Tensor]()
        for position, layer in reversed(list(enumerate(net.layers))):
            for source in map(net.root, layer.inputs):
                until = position
                if isinstance(layer, Excerpt) and layer.output.initial is None:
                    until = self._last_read.get(layer.output, position)
                    self._excerpt_bytes[source] += layer.output.nbytes
                self._last_read[source] = max(self._last_read.get(source, 0), until)

    def can_borrow(self, position: int, layer: Excerpt, holder: Tensor) -> bool:
        """Whether it is both safe and wise to leave an excerpt in the tensor that holds it."""
        net = self._net
        is_model_output = None in net.readers(layer.output)
        if layer.output.initial is not None or is_model_output:
            return False
        last_read = self._last_read.get(layer.output, position)
        if holder.initial is not None:
            # State must not be written between the excerpt and its last reader.
            writes = self._writes[holder]
            return bisect.bisect(writes, position) == bisect.bisect(writes, last_read)
        writer = net.writer(holder)
        made_at_once = isinstance(writer, Routine) and writer.height == 1
        if layer.height > 1 and not made_at_once:
            # The copy lets rows stream through, and a view would not.
            return False
        # A small part is not worth keeping all of a tensor for, unless it is read at once.
        mostly_used = 2 * self._excerpt_bytes[net.root(layer.inputs[0])] >= holder.nbytes
        return mostly_used or last_read == position + 1
